"""Whatever kills a job or fails its disk, the same command ends at the unbroken run's model."""

import contextlib
import os
import random
import re
import shutil
import signal
import time

import pytest
from interruptions import (
    DROPOUT,
    OPEN_ENDED,
    assert_same_run,
    checkpoint,
    faulty_disk,
    is_running,
    logged_steps,
    rank_processes,
    saved_steps,
    wait_for_steps,
    wait_until,
)

VALIDATED = ("data.validation_fraction=0.02", "train.eval_every=7")


def resumed_step(run):
    found = re.search(r"resuming +after step ([\d,]+)", run.stderr)
    return int(found[1].replace(",", "")) if found else 0


def kill_everything(job):
    """Stopping mpirun first keeps it from starting more ranks, or warning those it has."""
    job.process.send_signal(signal.SIGSTOP)
    ranks = rank_processes(job).values()
    for process_id in ranks:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process_id, signal.SIGKILL)
    job.process.kill()
    wait_until(lambda: not any(map(is_running, ranks)))


def test_kill_9_at_random_moments(work, device):
    kills = 50 if device == "cpu" else 9
    dice = random.Random(1)
    options = (*OPEN_ENDED, *VALIDATED, "model.layers=1", "checkpoint.keep=2")
    job = {"ranks": 2, "device": device}
    folder, inside_saves, resumes = work.path / "run", 0, 0
    for kill in range(kills):
        committed = max(saved_steps(folder), default=0)
        in_save = {"DISK_KILL": dice.randrange(2, 65)} if kill % 3 == 0 else {}
        env = faulty_disk(DISK_DELAY_US=100, **in_save)
        victim = work.start_training(*options, "checkpoint.every=3", folder="run", env=env, **job)
        if kill % 3 == 1:
            wait_for_steps(victim, logged_steps(folder) + dice.randrange(1, 9))
        if not in_save:
            time.sleep(dice.uniform(0, 0.02 if kill % 3 == 1 else 0.2))
            kill_everything(victim)
        run = victim.finish()
        assert run.status != 0 and "passing over" not in run.stderr
        if "\nstep " in run.stderr:  # It got as far as training, so older leftovers are gone.
            assert resumed_step(run) == committed, run.stderr
            resumes += committed > 0
            inside_saves += any(folder.glob("checkpoints/*[0-9].partial"))
    print(f"{kills} kills, {inside_saves} inside saves, {resumes} resumes")
    assert inside_saves >= kills // 5 and resumes >= kills // 3
    steps = f"train.steps={logged_steps(folder) + 5}"
    resumed = work.train(*options, steps, folder="run", **job)
    assert_same_run(resumed, work.train(*options, steps, **job))
    assert not any(folder.glob("**/*.partial"))


@pytest.mark.parametrize("fault", ["DISK_FAIL", "DISK_KILL"])
def test_a_fault_at_each_system_call_of_a_save(work, device, fault):
    """The last save of a continued run: it also prunes a checkpoint and replaces model/."""
    options = (DROPOUT, "model.layers=1", "optimizer.schedule_steps=4", "checkpoint.keep=1")
    unbroken = work.train(*options, "train.steps=4", device=device)
    start = work.train(*options, "train.steps=2", device=device).folder

    def continue_copy(name, **settings):
        shutil.copytree(start, work.path / name)
        env = faulty_disk(**settings)
        return work.attempt(*options, "train.steps=4", folder=name, env=env, device=device)

    assert continue_copy("listed", DISK_LOG="calls.txt").status == 0
    calls = (work.path / "calls.txt").read_text().splitlines()
    assert len(calls) > 100
    for number in range(1, len(calls) + 1, 1 if device == "cpu" else 13):
        name = f"fault-{number}"
        broken = continue_copy(name, **{fault: number})
        assert saved_steps(broken.folder), calls[number - 1]
        if broken.status == 0:  # Only tidying up may fail without failing the job.
            assert fault == "DISK_FAIL" and broken.model_bytes == unbroken.model_bytes
            assert not calls[number - 1].startswith(("write", "mkdir"))
        else:
            assert broken.status == (1 if fault == "DISK_FAIL" else -signal.SIGKILL)
        resumed = work.train(*options, "train.steps=4", folder=name, device=device)
        assert "passing over" not in resumed.stderr
        assert_same_run(resumed, unbroken)


def test_a_checkpoint_is_on_the_disk_before_it_gets_its_name(work):
    run = work.train("train.steps=1", folder="run", env=faulty_disk(DISK_LOG="calls.txt"))
    calls = (work.path / "calls.txt").read_text().splitlines()
    (commit,) = [i for i, call in enumerate(calls) if re.fullmatch("rename .*/step-0+1", call)]
    aside = f"{checkpoint(run.folder, 1)}.partial"
    flushed = {call.removeprefix("fsync ") for call in calls[:commit] if call.startswith("fsync")}
    files = ("model.safetensors", "optimizer.safetensors", "state.json.partial")
    assert flushed == {aside, f"{run.folder}/metrics.jsonl", *(f"{aside}/{name}" for name in files)}
    assert f"fsync {run.folder}/checkpoints" in calls[commit:]


def test_a_full_disk_keeps_old_checkpoints_and_training_goes_on(work):
    env = faulty_disk(DISK_FULL="full", DISK_LOG="calls.txt")
    options = (*OPEN_ENDED, "checkpoint.every=20", "checkpoint.keep=1")
    job = work.start_training(*options, folder="run", env=env)
    wait_until(lambda: saved_steps(job.folder), job)
    flag = work.write("full", "")
    for line in job.process.stderr:
        if "was not saved" in line:
            break
    assert "No space left" in line and "try again" in line
    kept = saved_steps(job.folder)
    assert kept
    flag.unlink()
    wait_until(lambda: max(saved_steps(job.folder)) > kept[-1], job)
    job.process.terminate()
    run = job.finish()
    assert run.status == 75
    assert run.column("step") == list(range(1, saved_steps(run.folder)[-1] + 1))


@pytest.mark.parametrize("ending", ["train.steps=30", "train.steps=1000000"])
def test_a_failed_last_save_is_exit_1(work, ending):
    work.train(*OPEN_ENDED, "train.steps=2", folder="run")
    env = faulty_disk(DISK_FAIL=5)
    job = work.start_training(*OPEN_ENDED, ending, folder="run", env=env, ranks=2)
    wait_for_steps(job, 10)
    if ending.endswith("000"):
        job.process.send_signal(signal.SIGUSR1)
    run = job.finish()
    assert run.status == 1 and len(run.errors) == 1 and "was not saved" in run.errors[0]
    assert saved_steps(run.folder) == [2]


def test_the_lock_keeps_a_second_job_out_and_dies_with_its_holder(work):
    first = work.start_training(*OPEN_ENDED, "checkpoint.every=50", folder="run", ranks=2)
    wait_until(lambda: saved_steps(first.folder), first)
    ranks = rank_processes(first).values()
    for process_id in ranks:
        os.kill(process_id, signal.SIGSTOP)
    second = work.attempt(*OPEN_ENDED, folder="run")
    assert second.status == 1 and "another job is using run" in second.errors[0]
    first.process.kill()  # Its ranks live on for a moment, and the next job must wait for them.
    for process_id in ranks:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process_id, signal.SIGCONT)
    assert "resuming" in work.train(*OPEN_ENDED, "train.steps=1", folder="run").stderr
    first.finish()
