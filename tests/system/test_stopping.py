"""Being asked to stop or to save, and ranks that no longer answer."""

import os
import signal

import pytest
from harness import MPIRUN, PROGRAM, REAL_GPUS, sample_text
from interruptions import (
    OPEN_ENDED,
    assert_same_run,
    faulty_disk,
    is_running,
    logged_steps,
    rank_processes,
    saved_steps,
    signal_rank,
    state_of,
    wait_for_steps,
    wait_until,
)

ROUTES = {
    "term-rank-1": (lambda job: signal_rank(job, 1, signal.SIGTERM), 75),
    "usr1-rank-0": (lambda job: signal_rank(job, 0, signal.SIGUSR1), 75),
    "usr1-mpirun": (lambda job: job.process.send_signal(signal.SIGUSR1), 75),
    "int-rank-2": (lambda job: signal_rank(job, 2, signal.SIGINT), 4),
    "stop-file": (lambda job: (job.folder / "STOP").touch(), 4),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_stops_all_ranks_and_loses_no_step(work, device, route):
    stop, status = ROUTES[route]
    options, where = (*OPEN_ENDED, "train.micro_batch=1"), {"ranks": 3, "device": device}
    job = work.start_training(*options, folder="run", **where)
    wait_for_steps(job, 3)
    stop(job)
    run = job.finish()
    assert run.status == status and not run.errors and "MPI_ABORT" not in run.stderr, run.stderr
    last = run.column("step")[-1]
    assert saved_steps(run.folder) == [last] and run.stderr.count("goes on from step") == 1
    assert not (run.folder / "STOP").exists() and not (run.folder / "model").exists()
    steps = f"train.steps={last + 3}"
    resumed = work.train(*options, steps, folder="run", **where)
    assert_same_run(resumed, work.train(*options, steps, **where))


@pytest.mark.parametrize("wrapper, status", [("env --default-signal", 75), ("nohup", 4)])
def test_a_hangup_saves_unless_under_nohup(work, wrapper, status):
    command = [*wrapper.split(), PROGRAM, "config.yaml", "run.dir=run", *OPEN_ENDED]
    job = work.start(command, folder="run")
    wait_for_steps(job, 3)
    job.process.send_signal(signal.SIGHUP)
    if wrapper == "nohup":
        wait_for_steps(job, logged_steps(job.folder) + 100)
        job.process.send_signal(signal.SIGINT)
    run = job.finish()
    assert run.status == status and saved_steps(run.folder) == run.column("step")[-1:]


def test_a_stuck_report_does_not_spoil_a_stop(work):
    job = work.start_training(*OPEN_ENDED, "comm.timeout=2s", ranks=2)
    wait_for_steps(job, 3)
    os.mkfifo(job.folder / "report.html.partial")  # Opening it waits for a reader.
    (job.folder / "STOP").touch()
    run = job.finish()
    assert run.status == 4 and "report.html is taking too long" in run.stderr, run.stderr
    assert not run.errors and saved_steps(run.folder) == run.column("step")[-1:]


def test_more_signals_do_not_abort_the_save(work):
    env = faulty_disk(DISK_DELAY_US=2000)
    job = work.start_training(*OPEN_ENDED, env=env)
    wait_for_steps(job, 3)
    job.process.terminate()
    wait_until(lambda: any(job.folder.glob("checkpoints/*.partial")), job)
    job.process.terminate()
    run = job.finish()
    assert run.status == 75 and saved_steps(run.folder) == run.column("step")[-1:]


@pytest.fixture
def endless_text(work):
    """So many samples that a step or an evaluation over them would outlast the test."""
    work.write("endless.txt", sample_text(4000) * 10_000)
    return "endless.txt"


def test_a_long_accumulation_is_dropped_on_all_ranks(work, device, endless_text):
    options, where = (*OPEN_ENDED, f"data.train={endless_text}"), {"ranks": 2, "device": device}
    work.train(*options, "train.steps=2", folder="run", **where)
    huge = ("train.global_batch=4000000", "train.micro_batch=1", "checkpoint.allow_changes=true")
    job = work.start_training(*options, *huge, folder="run", **where)
    assert any("resuming" in line for line in job.process.stderr)
    signal_rank(job, 1, signal.SIGTERM)
    run = job.finish(timeout=60)
    assert run.status == 75 and run.column("step") == [1, 2] and saved_steps(run.folder) == [2]


def test_an_evaluation_that_was_cut_short_is_made_up(work, device, endless_text):
    options = (*OPEN_ENDED, f"data.validation={endless_text}", "train.eval_every=2")
    where = {"ranks": 2, "device": device}
    job = work.start_training(*options, folder="run", **where)
    wait_for_steps(job, 2)
    signal_rank(job, 0, signal.SIGTERM)
    run = job.finish(timeout=60)
    assert run.status == 75 and state_of(run.folder, 2)["evaluation_pending"]
    rest = (*options, "train.eval_samples=5", "train.steps=5")
    resumed = work.train(*rest, folder="run", **where)
    assert resumed.column("step", "eval") == [2, 4, 5]
    assert_same_run(resumed, work.train(*rest, **where))


def test_a_stop_is_noticed_while_waiting_for_data(work):
    job = work.start_training(*OPEN_ENDED, env=faulty_disk(DATA_HANG=8 * 5 + 1))
    wait_for_steps(job, 5)
    job.process.terminate()
    run = job.finish(timeout=60)
    assert run.status == 75 and saved_steps(run.folder) == [5]


def test_no_step_is_taken_after_a_dropped_one(work):
    """Rank 1 drops step 3 when rank 0 has already enqueued step 4, whose one sample is its own."""
    work.write("text.txt", sample_text(17 * 8 + 1))
    rank = [PROGRAM, "config.yaml", *OPEN_ENDED, "train.global_batch=16", "run.dir=run"]
    rank += ["report.timing=false"]  # Or the hosts meet after each step.
    command = [*MPIRUN, "-np", 1, *rank, ":", "-np", 1, "env", "DATA_HANG=9", *rank]
    job = work.start(command, device="simulator", env=faulty_disk(), folder="run")
    wait_for_steps(job, 1)
    wait_until(lambda: (job.records / "rank-0.jsonl").read_text().count('"update"') == 4, job)
    signal_rank(job, 1, signal.SIGTERM)
    run = job.finish()
    assert run.status == 75 and run.column("step") == [1, 2] and saved_steps(run.folder) == [2]


def test_a_stop_before_the_first_step_is_honoured_once(work):
    work.write("run/STOP", "")
    run = work.attempt(folder="run", ranks=2)
    assert run.status == 4 and "nothing is lost" in run.stderr and not saved_steps(run.folder)
    assert len(work.train(folder="run").losses) == 20


@pytest.mark.parametrize("request_by", ["signal", "file", "clock"])
def test_saving_on_request_or_by_the_clock(work, device, request_by):
    every = ["checkpoint.every=50ms"] if request_by == "clock" else []
    where = {"ranks": 2, "device": device}
    job = work.start_training(*OPEN_ENDED, *every, "checkpoint.keep=1000", **where)
    wait_for_steps(job, 2)
    if request_by == "signal":
        signal_rank(job, 1, signal.SIGUSR2)
    elif request_by == "file":
        (job.folder / "SAVE").touch()
    step = wait_until(lambda: saved_steps(job.folder), job)[0]
    wait_for_steps(job, step + 2)
    signal_rank(job, 0, signal.SIGTERM)
    assert job.finish().status == 75 and not (job.folder / "SAVE").exists()
    unbroken = work.train(*OPEN_ENDED, f"train.steps={step}", **where)
    assert state_of(job.folder, step)["files"] == state_of(unbroken.folder, step)["files"]


@pytest.mark.parametrize("grace, saves_again", [("1s", False), ("1h", True)])
def test_a_save_that_cannot_fit_the_grace_is_not_begun(work, grace, saves_again):
    options = (*OPEN_ENDED, "model.layers=1", "checkpoint.every=5", f"preemption.grace={grace}")
    job = work.start_training(*options, env=faulty_disk(DISK_DELAY_US=15_000))
    wait_for_steps(job, 15)  # Step 5 is saved and timed, and step 10 is being written.
    job.process.terminate()
    run = job.finish()
    assert run.status == 75
    assert (saved_steps(run.folder)[-1] == run.column("step")[-1]) == saves_again
    for phrase in ("but preemption.grace is", "finishes the one under way"):
        assert (phrase in run.stderr) != saves_again


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_a_frozen_or_dead_rank_ends_the_job(work, device, fate):
    count = 2 if device == "gpu" and REAL_GPUS == 2 else 3  # Over NCCL wherever that can be.
    timeout = 15 if device == "gpu" else 2  # Its start takes seconds.
    job = work.start_training(*OPEN_ENDED, f"comm.timeout={timeout}s", ranks=count, device=device)
    wait_for_steps(job, 3)
    ranks = rank_processes(job)
    signal_rank(job, 1, fate)
    run = job.finish(timeout=60)
    if fate == signal.SIGSTOP:
        assert run.status == 1 and run.errors
        assert all(": rank 1 on" in error and "frozen" in error for error in run.errors)
    else:
        assert run.status == 128 + fate and "rank 1 " in run.stderr
    wait_until(lambda: not any(map(is_running, ranks.values())), timeout=20)


def test_slow_work_on_one_rank_is_not_a_timeout(work):
    env = faulty_disk(DISK_DELAY_US=30_000)
    run = work.train("comm.timeout=2s", "train.steps=2", "model.layers=1", ranks=2, env=env)
    assert saved_steps(run.folder) == [2]


@pytest.mark.parametrize(
    "hang, complaint",
    [
        ({"DATA_HANG": 20}, "waiting for the data files"),
        ({"DISK_HANG": 5}, "waiting for the disk"),
        ({"DISK_HANG": 85}, "stuck in a call that does not return"),
    ],
)
def test_a_hung_file_system_ends_the_job(work, hang, complaint):
    run = work.attempt("comm.timeout=1s", "model.layers=1", env=faulty_disk(**hang))
    assert run.status == 1 and complaint in run.errors[0]
