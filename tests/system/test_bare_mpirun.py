"""SIGTERM to an mpirun that nothing supervises."""

import subprocess
from contextlib import contextmanager
from signal import SIGKILL, SIGSTOP, SIGTERM

import pytest
from endless import EndlessJob, assert_no_step_lost, read_proc, send, wait_until
from harness import MPIRUN, PROGRAM
from interruptions import faulty_disk

AS_SHIPPED = {"OMPI_MCA_odls_base_sigkill_timeout": 1}  # Other tests do without that wait.
AS_PID_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
IN_SHELL = ["sh", "-c", '"$@"; exit', "-"]


def is_suspended(process):
    return "State:\tT" in read_proc(process.pid, "status")


def has_pending_signal(process):
    return f"ShdPnd:\t{0:016}" not in read_proc(process.pid, "status")


def test_it_loses_no_step_to_a_save_of_five_seconds(work, device):
    env = faulty_disk(**AS_SHIPPED, DISK_DELAY_US=80_000, DISK_LOG="calls")
    with EndlessJob.under_mpirun(work, "model.layers=1", env=env, device=device) as job:
        job.wait_for_steps()
        job.process.terminate()
        run = job.finish()
    assert_no_step_lost(run)
    assert len((work.path / "calls").read_text().splitlines()) * 0.08 >= 5
    assert "goes on from step" in (run.folder / "logs/rank-0.log").read_text()
    assert "warning" not in run.stderr, run.stderr
    assert run.events("start")[0]["save_every_s"] == 600


@pytest.mark.parametrize("second", [SIGTERM, SIGKILL])
def test_the_job_saves_even_if_mpirun_does_not_wait(work, second):
    """Open MPI 4's exits on a second signal."""
    env = faulty_disk(**AS_SHIPPED, DISK_DELAY_US=40_000)
    with EndlessJob.under_mpirun(work, "model.layers=1", env=env) as job:
        job.wait_for_steps()
        if second == SIGTERM:
            job.process.terminate()
            job.wait_for(lambda: not has_pending_signal(job.process), "the first signal's arrival")
        job.process.send_signal(second)
        run = job.finish()
        wait_until(lambda: not job.processes(), "the ranks' end", timeout=30)
    assert_no_step_lost(run)


@contextmanager
def stuck_in_its_last_save(work, ranks):
    env = faulty_disk(**AS_SHIPPED, DISK_HANG=3)
    with EndlessJob(work, [*MPIRUN, "-np", ranks, PROGRAM], env=env) as job:
        job.wait_for_steps()
        job.process.terminate()
        job.wait_for(lambda: is_suspended(job.process), "mpirun's suspension")
        yield job
        job.process.wait(timeout=40)
        wait_until(lambda: not job.processes(), "the job's end")


@pytest.mark.parametrize("rank", [0, 1])
def test_mpirun_wakes_when_a_rank_dies(work, rank):
    with stuck_in_its_last_save(work, 2) as job:
        send([job.rank(rank)], SIGKILL)


def test_mpirun_wakes_when_all_else_is_killed(work):
    with stuck_in_its_last_save(work, 1) as job:
        send([*job.find("dptrain-holder"), job.rank(0)], SIGKILL)


def test_mpirun_wakes_when_its_only_rank_freezes(work):
    with stuck_in_its_last_save(work, 1) as job:
        send([job.rank(0)], SIGSTOP)


@pytest.mark.parametrize("fate", ["killed", "aborts"])
def test_a_failed_job_is_not_kept_waiting(work, fate):
    with EndlessJob.under_mpirun(work, env=AS_SHIPPED) as job:
        job.wait_for_steps()
        if fate == "killed":
            send([job.rank(1)], SIGKILL)
        else:
            work.write("text.txt", "")
        assert job.job.finish(timeout=40).status not in (0, 75)


@pytest.mark.parametrize(
    "words, cause",
    [
        ([*AS_PID_1, *MPIRUN, "-np", 1], "mpirun is the container's first process"),
        ([*MPIRUN, "-np", 1, *IN_SHELL], "mpirun is not the ranks' parent"),
        ([*AS_PID_1, *IN_SHELL, *MPIRUN, "-np", 1], "a shell is its first process"),
        ([*AS_PID_1, *IN_SHELL], "a shell is its first process"),
    ],
)
def test_where_nothing_helps_it_says_so_and_saves_every_minute(work, words, cause):
    if words[0] == "unshare" and subprocess.run([*AS_PID_1, "true"]).returncode != 0:
        pytest.skip("PID namespaces are not permitted")
    run = work.execute([*words, PROGRAM, "config.yaml", "run.dir=run"], folder="run")
    assert run.status == 0 and cause in run.stderr and "dptrain launch" in run.stderr, run.stderr
    assert run.events("start")[0]["save_every_s"] == 60
    assert "every: auto" in (run.folder / "config.yaml").read_text()
