"""An edit of the training data is noticed, however small it is and wherever it lies."""

import json
import signal

import numpy as np
import pytest
from edits import HELD, LARGE, ON_LARGE, UNSAMPLED, assert_other_data, flip, stop, write_large
from harness import MPIRUN, PROGRAM
from interruptions import (
    OPEN_ENDED,
    save_now,
    saved_steps,
    state_of,
    wait_for_steps,
    wait_until,
)


def large_text(work):
    return ["data.train=large.txt"], write_large(work), UNSAMPLED


def large_token_file(work):
    path = write_large(work, "large.bin", 2 * LARGE)
    with path.open("r+b") as file:
        file.write(bytes(4000))
    return ["data.train=large.bin", "model.vocab_size=256"], path, 2 * UNSAMPLED


def cached_records(work):
    line = json.dumps({"text": "b" * 87}) + "\n"
    path = work.write("records.jsonl", line * 120_000)
    return ["data.train=records.jsonl", "data.cache_dir=cache"], path, path.stat().st_size - 10


def large_array(work, width=300_000):
    rows = np.lib.format.open_memmap(work.path / "x.npy", "w+", np.uint8, (512, width))
    np.save(work.path / "y.npy", np.arange(len(rows)) % 2)
    config = {
        "model": {"family": "mlp", "hidden": [1]},
        "data": {"train": "x.npy", "train_labels": "y.npy"},
        "train": {"global_batch": 2},
        "optimizer": {"lr": 0.01},
        "preemption": {"notice": "none"},
    }
    work.write("config.yaml", json.dumps(config))
    return [], work.path / "x.npy", (work.path / "x.npy").stat().st_size - 10


KINDS = [large_text, large_token_file, cached_records, large_array]


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_notices_an_edit_that_the_fingerprint_misses(work, kind):
    settings, path, offset = kind(work)
    model = work.train(*settings, "train.steps=2", folder="run").model_bytes
    flip(path, offset)
    assert_other_data(work.attempt(*settings, "train.steps=2", folder="run"))
    edited = work.attempt(*settings, "train.steps=4", "checkpoint.keep=1", folder="run")
    assert_other_data(edited)
    assert saved_steps(edited.folder) == [2] and edited.model_bytes == model


@pytest.mark.parametrize("device", ["cpu", "simulator"])
def test_an_edit_during_the_run_is_not_saved(work, device):
    job = work.start_training(*OPEN_ENDED, folder="run", ranks=2, device=device)
    wait_for_steps(job, 1)
    # A signal that reaches the ranks at different steps asks for two saves.
    saved = save_now(job)
    wait_for_steps(job, saved + 10)
    flip(work.path / "text.txt", 2000)
    job.process.send_signal(signal.SIGUSR1)
    assert_other_data(job.finish())
    assert saved in saved_steps(job.folder) and max(saved_steps(job.folder)) < saved + 10


@pytest.mark.parametrize("kind", ["records", "labels"])
def test_an_edit_of_what_was_read_at_the_start_is_named_at_the_next_save(work, kind):
    if kind == "records":
        path = work.write("records.jsonl", (json.dumps({"text": "b" * 87}) + "\n") * 50)
        settings = [*OPEN_ENDED, "data.train=records.jsonl", "data.cache_dir=cache"]
    else:
        large_array(work, width=4)
        path, settings = work.path / "y.npy", ["train.steps=1000000"]
    job = work.start_training(*settings, folder="run")
    wait_for_steps(job, 1)
    save_now(job)
    warning, log = "files have changed since the start", job.folder / "logs/rank-0.log"
    assert warning not in log.read_text()
    flip(path, path.stat().st_size - 8)
    assert warning in stop(job).stderr


def test_data_that_is_only_touched_or_moved_costs_nothing(work):
    job = work.start_training(*OPEN_ENDED, folder="run")
    wait_for_steps(job, 1)
    (work.path / "text.txt").touch()
    save_now(job)
    (work.path / "text.txt").rename(work.path / "moved.txt")
    run = stop(job)
    assert saved_steps(run.folder)[-1] == run.column("step")[-1]


def test_the_end_waits_for_the_hash_and_a_stop_does_not(work):
    path = write_large(work)
    model = work.train(*ON_LARGE, "train.steps=2", folder="run").model_bytes
    path.touch()
    hold = work.write("hold", "")
    job = work.start_training(*ON_LARGE, "train.steps=4", folder="run", env=HELD)
    wait_until(lambda: saved_steps(job.folder) == [2, 4], job)
    job.process.terminate()
    stopped = job.finish()
    assert stopped.status == 75 and stopped.model_bytes == model
    hold.unlink()
    assert work.train(*ON_LARGE, "train.steps=4", folder="run").model_bytes != model
    assert saved_steps(job.folder) == [4]
    assert state_of(job.folder, 4)["training_hash"]["unchecked_steps"] == 0


def test_short_starts_each_take_the_hash_further(work):
    write_large(work, size=10**12)
    marks = []
    for _ in range(2):
        run = stop(work.start_training(*ON_LARGE, folder="run", env=HELD))
        step = saved_steps(run.folder)[-1]
        marks.append(state_of(run.folder, step)["training_hash"])
        work.write("hold", "")  # Now only the block before the first step is read.
    assert marks[1]["known"]["bytes"] == marks[0]["known"]["bytes"] + 1


@pytest.mark.parametrize("size", [4000, LARGE])
def test_each_copy_of_the_data_is_checked(work, size):
    """The small copy is edited during the run, and the large one differs from the start."""
    _, second = (write_large(work, f"copy-{rank}/data.txt", size) for rank in range(2))
    if size == LARGE:
        flip(second)
    in_own_folder = ["sh", "-c", 'cd copy-$OMPI_COMM_WORLD_RANK && exec "$@"', "sh"]
    settings = [work.path / "config.yaml", f"run.dir={work.path}/run", "data.train=data.txt"]
    length = ["train.steps=2"] if size == LARGE else OPEN_ENDED
    job = work.start([*MPIRUN, "-np", 2, *in_own_folder, PROGRAM, *settings, *length], folder="run")
    if size != LARGE:
        wait_for_steps(job, 1)
        flip(second, 2000)
    run = job.finish(timeout=60)
    assert_other_data(run)
    assert ("between ranks 0 and 1" if size == LARGE else "rank 1") in run.errors[0]
    assert not saved_steps(run.folder) and not (run.folder / "model").exists()


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_branch_onto_an_edit_that_the_fingerprint_misses_gets_a_warm_up(work, is_interrupted):
    path = write_large(work)
    work.train(*ON_LARGE, "train.steps=2", folder="parent")
    branch = (*ON_LARGE, "checkpoint.init_from=parent", "optimizer.warmup_steps=2")
    path.touch()
    same = work.train(*branch, "train.steps=4", folder="same")
    assert state_of(same.folder, 4)["schedule_start"] == 0
    flip(path)
    if is_interrupted:
        hold = work.write("hold", "")
        stop(work.start_training(*branch, folder="branch", env=HELD))
        hold.unlink()
        assert_other_data(work.attempt(*branch, folder="branch"))
    refused = work.attempt(*branch, "train.steps=4", folder="branch")
    assert_other_data(refused)
    assert "same command with checkpoint.new_data=true" in refused.errors[0]
    assert saved_steps(refused.folder) == [] and not (refused.folder / "model").exists()
    anew = (*branch, "train.steps=4", "checkpoint.new_data=true")
    rates = work.train(*anew, folder="branch").column("lr")
    assert rates == [0.005, 0.01]
    assert "this is another run" in work.attempt(*anew, folder="same").errors[0]
