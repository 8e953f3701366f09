"""What a run leaves behind."""

import json
import math
import shutil
import signal

import numpy as np
import pytest
from harness import PROGRAM, ROOT, assert_close, sample_text
from interruptions import (
    OPEN_ENDED,
    checkpoint,
    faulty_disk,
    save_now,
    saved_steps,
    wait_for_steps,
    wait_until,
)


def test_metrics_have_every_step_once(work, device):
    run = work.train("train.steps=6", ranks=2, device=device)
    assert run.column("step") == [1, 2, 3, 4, 5, 6]
    assert run.column("tokens") == [64] * 6
    assert abs(run.losses[0] - math.log(256)) < 0.05
    assert all(value > 0 for value in run.column("grad_norm") + run.column("step_s"))
    assert run.stdout == "" and "step 6/6" in run.stderr


@pytest.mark.parametrize(
    "schedule, rates",
    [
        ("cosine", [0.5, 1, 0.2 + 0.4 * (1 + 0.5**0.5), 0.6, 0.2 + 0.4 * (1 - 0.5**0.5), 0.2, 0.2]),
        ("linear", [0.5, 1, 0.8, 0.6, 0.4, 0.2, 0.2]),
        ("constant", [0.5, 1, 1, 1, 1, 1, 1]),
        ("wsd", [0.5, 1, 1, 1, 0.6, 0.2, 0.2]),
    ],
)
def test_schedules(work, schedule, rates):
    settings = {"lr": 0.01, "min_lr": 0.002, "warmup_steps": 2, "decay_steps": "34%"}
    work.configure(optimizer={**settings, "schedule": schedule, "schedule_steps": 6})
    assert_close(work.train("train.steps=7").column("lr"), [0.01 * r for r in rates], 1e-15)


def test_weights_start_as_gpt2s_do(work):
    work.configure(model={"layers": 8, "width": 128, "context": 128}, train={"global_batch": 1})
    weights = work.train("train.steps=1", "optimizer.lr=0").weights
    assert len(weights) == 4 + 12 * 8
    assert weights["transformer.h.7.mlp.c_fc.weight"].shape == (128, 512)
    for name, tensor in weights.items():
        if tensor.ndim == 1:
            assert np.all(tensor == (0 if name.endswith("bias") else 1)), name
        else:
            deviation = 0.02 / 4 if "c_proj" in name else 0.02
            assert_close([tensor.mean() / deviation, tensor.std() / deviation], [0, 1], 0.03)
    assert len({tensor.flat[0] for tensor in weights.values() if tensor.ndim == 2}) == 2 + 4 * 8


def test_the_stored_config_repeats_the_run_from_any_folder(work):
    awkward = 'we[i]rd "${X}" \\ ü'
    work.write(f"{awkward}/a.txt", sample_text(4000))
    inside = ["env", "-C", awkward, PROGRAM, "../config.yaml", "data.train=*.txt"]
    first = work.execute(inside, folder=f"{awkward}/runs/config")
    assert first.status == 0, first.stderr
    assert work.train(config=first.folder / "config.yaml").model_bytes == first.model_bytes


def test_a_finished_run_is_never_overwritten(work):
    first = work.train(folder="run")
    model, metrics = first.model_bytes, first.events("step")
    assert "finished already" in work.train(folder="run", ranks=2).stderr
    other = work.attempt("optimizer.lr=0.5", folder="run")
    assert other.status == 2 and "optimizer.lr is 0.5 here and 0.01" in other.errors[0]
    assert (first.model_bytes, first.events("step")) == (model, metrics)


def test_an_unusable_run_folder_is_named(work):
    work.attempt(folder="text.txt/run", ranks=2).assert_refused("text.txt", "Not a directory")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start_and_freeze(work, *overrides, **options):
    job = work.start_training(*overrides, folder="runs/a", **options)
    wait_for_steps(job, 1)
    job.process.send_signal(signal.SIGSTOP)
    return job


def test_a_job_goes_along_when_its_folder_is_moved(work, device):
    steps = 600 if device == "cpu" else 30
    settings = (f"train.steps={steps}", "checkpoint.every=10", "checkpoint.keep=1")
    old = start_and_freeze(work, *settings, f"profile.steps={steps}", device=device)
    (work.path / "runs").rename(work.path / "moved")
    new = work.train("train.steps=2", "optimizer.lr=0.5", folder="runs/a").folder
    before = contents(new)
    old.process.send_signal(signal.SIGCONT)
    run = old.finish()
    run.folder = work.path / "moved/a"
    assert run.status == 0 and f"runs/a was moved to {run.folder}" in run.stderr
    assert contents(new) == before
    assert saved_steps(run.folder) == [steps] and run.column("step") == list(range(1, steps + 1))
    assert run.model_bytes == (checkpoint(run.folder, steps) / "model.safetensors").read_bytes()
    assert (run.folder / "report.html").exists() and (run.folder / "trace.json").exists()


def test_a_job_whose_folder_is_deleted_ends_without_touching_its_successors(work):
    old = start_and_freeze(work, *OPEN_ENDED)
    shutil.rmtree(old.folder)
    new = work.train("train.steps=2", folder="runs/a").folder
    before = contents(new)
    old.process.send_signal(signal.SIGCONT)
    run = old.finish(timeout=30)
    assert run.status == 1 and "runs/a was deleted" in run.errors[0]
    assert contents(new) == before


def test_a_deleted_lock_file_is_made_again(work):
    job = work.start_training(*OPEN_ENDED, folder="run")
    wait_for_steps(job, 1)
    (job.folder / ".lock").unlink()
    job.process.send_signal(signal.SIGUSR2)
    wait_until(lambda: saved_steps(job.folder), job)
    assert (job.folder / ".lock").exists()


def test_a_disk_that_is_too_small_is_named_at_the_start(work):
    size = sum(map(len, contents(work.train().folder / "checkpoints").values()))
    small = faulty_disk(DISK_FREE=2 * size)
    work.attempt("checkpoint.every=5", env=small).assert_refused("the run's saves need")
    work.attempt(env=faulty_disk(DISK_FREE=size)).assert_refused("the run's saves need")
    work.attempt(env=faulty_disk(DISK_FREE=3 * size // 2)).assert_refused("checkpoint.every=0")
    assert "the disk of" not in work.train("checkpoint.every=0", env=small).stderr
    assert "the disk of" not in work.train(env=faulty_disk(DISK_FREE=5 * size)).stderr


def test_the_clocks_saves_keep_no_more_than_the_disk_holds(work):
    size = sum(map(len, contents(work.train().folder / "checkpoints").values()))
    tight = faulty_disk(DISK_FREE=7 * size // 2)
    job = work.start_training(*OPEN_ENDED, folder="run", env=tight)
    for _ in range(3):
        save_now(job)
    job.process.terminate()
    assert "checkpoint.keep is lowered to 2" in job.finish().stderr
    assert len(saved_steps(job.folder)) == 2


def test_a_moved_job_takes_only_its_own_requests(work):
    job = start_and_freeze(work, *OPEN_ENDED)
    moved = job.folder.rename(work.path / "moved")
    own = [work.write(f"moved/{name}", "") for name in ("SAVE", "STOP")]
    others = [work.write(f"runs/a/{name}", "") for name in ("SAVE", "STOP")]
    job.process.send_signal(signal.SIGCONT)
    assert job.finish().status == 4 and saved_steps(moved)
    assert [path.exists() for path in own + others] == [False, False, True, True]


def test_the_quickstart_learns(work):
    overrides = ("train.steps=40", "optimizer.warmup_steps=5", "train.eval_samples=24")
    run = work.train(*overrides, config=ROOT / "configs/quickstart.yaml", ranks=2)
    assert run.column("loss", "eval")[-1] < math.log(95)  # Guessing among printable ASCII.
    assert json.loads((run.folder / "model/config.json").read_text())["n_embd"] == 128
