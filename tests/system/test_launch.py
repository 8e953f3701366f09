"""dptrain launch: ranks, signals, restarts and what it leaves behind."""

import os
import re
import signal
import subprocess
import time
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2

import pytest
from endless import (
    assert_no_step_lost,
    assert_resumes_to_an_unbroken_runs_model,
    newest_checkpoint,
    read_proc,
    send,
    wait_until,
)
from harness import PROGRAM
from launches import Launch, launch, scripted_mpirun, starts

RECORD_EXIT = ("--on-exit", 'echo "$DPTRAIN_EXIT_STATUS $DPTRAIN_OUTCOME $DPTRAIN_RUN_DIR" >>exit')
OFTEN = "checkpoint.every=20"
AS_PID_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]


def recorded_exit(work):
    return (work.path / "exit").read_text()


def test_on_the_cpu_it_runs_one_rank_to_the_end(work):
    run = launch(work, "train.steps=5", "--on-exit", "ls run/model >exit; exit 9")
    assert run.status == 0 and run.stdout == "" and starts(run) == [1]
    assert "model.safetensors" in recorded_exit(work)
    assert "--on-exit command failed with status 9" in run.stderr


@pytest.mark.parametrize(
    "env, ranks", [({"GPUSIM_GPUS": 3}, 3), ({"CUDA_VISIBLE_DEVICES": "5,2"}, 2)]
)
def test_it_starts_one_rank_a_visible_gpu(work, env, ranks):
    run = launch(work, "train.steps=1", device="simulator", env=env)
    assert run.status == 0 and starts(run) == [ranks]
    assert len({run.record(rank)[0]["gpu"] for rank in range(ranks)}) == ranks


def test_an_unusable_gpu_is_an_error(work):
    run = launch(work, env={"CUDA_VISIBLE_DEVICES": "0", "DPTRAIN_CUDA_MODULE": "absent.so"})
    run.assert_refused("absent.so", "run.device=cpu")


def test_help(work):
    run = work.execute([PROGRAM, "launch", *RECORD_EXIT, "--help"])
    assert run.status == 0 and "--max-restarts" in run.stdout
    assert not (work.path / "exit").exists()


@pytest.mark.parametrize(
    "words, phrase",
    [
        (["-n", "0"], "-n takes a whole number"),
        (["--max-restarts=some"], "--max-restarts takes"),
        (["--hostfile="], "--hostfile needs a value"),
        (["--ranks"], "unknown option '--ranks'"),
        (["--hostfile", "absent"], "absent"),
        (["-n", "2", "optimizer.lr=fast"], "optimizer.lr"),
    ],
)
def test_mistakes_are_refused_before_any_start(work, words, phrase):
    run = launch(work, *words, *RECORD_EXIT)
    run.assert_refused(phrase)
    assert starts(run) == [] and recorded_exit(work).startswith("2 bad-input")


@pytest.mark.parametrize(
    "text, phrase",
    [
        ("# none yet\n", "has no slots"),
        ("\nlocalhost slots=two", "hosts:2: 'two' is not a number"),
        ("localhost slot=2", "hosts:1: expected slots=N"),
        ("slots=2", "not a host's name"),
        ("-oProxyCommand@localhost", "not a user's name"),
        ("localhost slots=3 max_slots=2", "max_slots is less than slots"),
        ("localhost\n^localhost", "has no slots"),
    ],
)
def test_a_bad_hostfile_is_refused(work, text, phrase):
    work.write("hosts", text)
    env = scripted_mpirun(work, "report outcome 0")
    launch(work, "--hostfile", "hosts", env=env).assert_refused(phrase)


def test_a_hostfile_takes_what_mpirun_takes(work):
    lines = ["me@192.0.2.1 cpu = 2 port=22 // far", "192.0.2.2", "localhost max_slots=3"]
    work.write("hosts", "\ufeff" + "\r\n".join([*lines, "^192.0.2.2", "192.0.2.1"]))
    script = 'while [ "$1" != --hostfile ]; do shift || exit; done; cat "$2"; report outcome 0'
    run = launch(work, "--hostfile", "hosts", env=scripted_mpirun(work, script))
    assert starts(run) == [6], run.stderr
    assert run.stdout == "localhost slots=3 max_slots=3\nme@192.0.2.1 slots=3 port=22\n"


def test_max_slots_gives_the_ranks_and_limits_them(work):
    work.write("hosts", "me@localhost max_slots=2")
    launch(work, "--hostfile", "hosts", "-n", 3).assert_refused("allows only 2 ranks")
    run = launch(work, "--hostfile", "hosts", "train.steps=1")
    assert run.status == 0 and starts(run) == [2], run.stderr


def test_every_host_is_told_where_the_libraries_are(work):
    env = scripted_mpirun(work, 'echo "$*" >words; report outcome 0')
    launch(work, env={**env, "LD_LIBRARY_PATH": f"{os.environ.get('LD_LIBRARY_PATH', '')}:/nccl"})
    assert " -x LD_LIBRARY_PATH " in (work.path / "words").read_text()


def test_a_missing_mpirun_is_not_retried(work):
    run = launch(work, env={"PATH": work.path})
    run.assert_refused("cannot run mpirun")


@pytest.mark.parametrize(
    "number, outcome",
    [
        (SIGTERM, "75 preempted"),
        (SIGUSR1, "75 preempted"),
        (SIGHUP, "75 preempted"),
        (SIGINT, "4 stopped"),
    ],
)
def test_a_signal_saves_and_gives_its_status(work, number, outcome):
    wrapper = ["setsid", "env", "--default-signal"]
    with Launch(work, "-n", 2, *RECORD_EXIT, wrapper=wrapper) as job:
        job.wait_for_steps()
        os.killpg(job.process.pid, number)  # As a terminal does.
        run = job.finish()
    assert run.status == int(outcome.split()[0]) and recorded_exit(work) == f"{outcome} run\n"
    assert starts(run) == [2] and "non-zero" not in run.stderr and not run.errors
    assert_no_step_lost(run)


def has_latched(pid):
    """Until the loader has run, no program can."""
    return re.search(r"SigBlk:\s*0*[1-9a-f]", read_proc(pid, "status"))


@pytest.mark.parametrize(
    "number, status, delay",
    [
        (SIGTERM, 75, 0),
        (SIGINT, 4, 0),
        (SIGUSR1, 75, 0.01),
        (SIGINT, 4, 0.05),
        (SIGUSR1, 75, 0.12),
        (SIGTERM, 75, 0.3),
    ],
)
def test_an_early_signal_is_neither_lost_nor_fatal(work, number, status, delay):
    with Launch(work, "-n", 2) as job:
        job.wait_for(lambda: has_latched(job.process.pid), "main")
        time.sleep(delay)
        run = job.stop(number)
    assert run.status == status and not run.errors and "non-zero" not in run.stderr, run.stderr


def test_a_request_waits_until_the_job_is_ready(work):
    script = """
        trap 'if [ -e ready ]; then report outcome 75; else report outcome 3; fi; exit' USR1
        touch started; sleep 0.3; touch ready; report ready 0
        while sleep 0.01; do :; done"""
    with Launch(work, env=scripted_mpirun(work, script)) as job:
        job.wait_for((work.path / "started").exists, "the start")
        assert job.stop().status == 75


def test_a_rank_still_hears_sigterm_and_is_not_restarted(work):
    with Launch(work, "-n", 2) as job:
        job.wait_for_steps()
        send([job.rank(1)], SIGTERM)
        run = job.finish()
    assert run.status == 75 and starts(run) == [2]


def test_sigterm_to_every_process_still_saves(work):
    with Launch(work, "-n", 2) as job:
        job.wait_for_steps()
        frozen = job.rank(1)
        send([frozen], signal.SIGSTOP)
        send(job.processes(), SIGTERM)
        time.sleep(0.3)  # Makes the save outlast an mpirun that heeds the signal.
        send([frozen], signal.SIGCONT)
        run = job.finish()
    assert run.status == 75, run.stderr
    assert_no_step_lost(run)


def test_sigusr2_saves_and_a_hangup_under_nohup_does_nothing(work):
    with Launch(work, "-n", 2, wrapper=["nohup"]) as job:
        job.wait_for_steps()
        assert os.sched_getaffinity(job.rank(0)) == os.sched_getaffinity(0)
        job.process.send_signal(SIGHUP)
        for _ in range(2):
            before = newest_checkpoint(job.folder)
            job.process.send_signal(SIGUSR2)
            job.wait_for(lambda step=before: newest_checkpoint(job.folder) > step, "a checkpoint")
        assert job.stop(SIGINT).status == 4


def test_restarts_reach_the_same_model_and_progress_resets_their_count(work):
    with Launch(work, "-n", 2, "--max-restarts", 1, OFTEN) as job:
        for _ in range(2):
            job.wait_for_checkpoint()
            job.wait_for_checkpoint()  # By now the first has been reported.
            job.kill_rank()
        job.wait_for_checkpoint()
        run = job.stop()
    assert run.status == 75 and starts(run) == [2, 2, 2], run.stderr
    assert_no_step_lost(run)
    assert_resumes_to_an_unbroken_runs_model(work, run)


def test_restarts_without_progress_are_bounded(work):
    env = scripted_mpirun(work, "report ready 0; report progress 7")
    run = launch(work, "--max-restarts", 2, *RECORD_EXIT, env=env)
    assert run.status == 1 and starts(run) == [1, 1, 1] and recorded_exit(work) == "1 fault run\n"
    assert re.findall(r"restart \d of 2 in (\d+) s", run.stderr) == ["1", "2"]
    assert "giving up after 2 restarts" in run.errors[-1]


def test_a_restart_after_a_checkpoint_must_resume(work):
    env = scripted_mpirun(work, 'echo "${@: -1}" >>last-words; report ready 0; report progress 7')
    launch(work, "--max-restarts", 1, "run.seed=5", env=env)
    first, second = (work.path / "last-words").read_text().split()
    assert first != second == "checkpoint.resume=always"


def test_a_fault_while_stopping_is_final(work):
    script = """
        trap 'report outcome 1; exit' USR1
        report ready 0; touch started
        while sleep 0.01; do :; done"""
    with Launch(work, env=scripted_mpirun(work, script)) as job:
        job.wait_for((work.path / "started").exists, "the start")
        run = job.stop()
    assert run.status == 1 and starts(run) == [1]


def test_a_signal_between_starts_gives_its_status(work):
    with Launch(work, "--max-restarts", 9, env=scripted_mpirun(work, "exit 1")) as job:
        assert any("restart 1 of 9" in line for line in job.process.stderr)
        run = job.stop()
    assert run.status == 75


@pytest.mark.parametrize(
    "settings, outcome",
    [
        (["data.train=absent.txt"], "2 bad-input"),
        (["optimizer.name=sgd", "optimizer.lr=1e12", "optimizer.clip_norm=0"], "3 diverged"),
    ],
)
def test_no_restart_where_it_cannot_help(work, settings, outcome):
    run = launch(work, "-n", 2, *RECORD_EXIT, *settings)
    assert run.status == int(outcome[0]) and recorded_exit(work) == f"{outcome} run\n"
    assert starts(run) == [2] and len(run.errors) == 1 and "non-zero" not in run.stderr


def test_the_hostfile_is_read_at_each_start(work):
    work.write("hosts", "localhost slots=2  # comment\n\nlocalhost\n")
    with Launch(work, "--hostfile", "hosts", OFTEN) as job:
        job.wait_for_checkpoint()
        assert len(job.find("dptrain", "OMPI_COMM_WORLD_SIZE=3")) == 3
        work.write("hosts", "localhost:2\n")
        job.kill_rank()
        job.wait_for_checkpoint()
        assert len(job.find("dptrain", "OMPI_COMM_WORLD_SIZE=2")) == 2
        run = job.stop()
    assert run.status == 75 and starts(run) == [3, 2]
    assert_no_step_lost(run)


def test_other_output_passes_through(work):
    script = """
        printf 'a@b\\n%020000d\\nunfinished'; report ready 0
        printf %s "${DPTRAIN_SUPERVISOR:0:5}"; sleep 0.1; echo "${DPTRAIN_SUPERVISOR:5} outcome 3"
        echo aside >&2; printf ' @dp'"""
    run = launch(work, env=scripted_mpirun(work, script))
    assert run.status == 3 and "aside" in run.stderr
    assert run.stdout == f"a@b\n{'0' * 20000}\nunfinished @dp"


def test_the_jobs_orphans_are_killed_and_no_others(work):
    env = scripted_mpirun(work, "setsid bash -c 'sleep 600 & wait' & sleep 0.1; report outcome 0")
    wrapper = ["bash", "-c", 'tail -f /dev/null &>/dev/null & exec "$@"', "-"]
    with Launch(work, env=env, wrapper=wrapper) as job:
        assert job.process.wait(timeout=60) == 0
        assert list(job.processes()) == job.find("tail") != []


def test_nothing_outlives_a_killed_launch(work):
    with Launch(work, "-n", 2, wrapper=["setsid"]) as job:
        job.wait_for_steps()
        os.killpg(job.process.pid, SIGKILL)
        wait_until(lambda: not job.processes(), "the job's end")


def test_an_mpirun_that_hangs_without_ranks_is_ended(work):
    with Launch(work, "-n", 2, "--max-restarts", 0) as job:
        job.wait_for_steps()
        ranks = [job.rank(0), job.rank(1)]
        send(job.find("mpirun"), signal.SIGSTOP)
        time.sleep(1)  # The reaper must have seen the ranks, and looks four times a second.
        send(ranks, SIGKILL)
        run = job.finish()
    assert run.status == 1 and "after its ranks have gone" in run.stderr


def test_a_lone_rank_that_freezes_is_a_fault(work):
    with Launch(work, "-n", 1, "--max-restarts", 0, "comm.timeout=1s") as job:
        job.wait_for_steps()
        send([job.rank(0)], signal.SIGSTOP)
        job.process.wait(timeout=30)
        run = job.finish()
    assert run.status == 1 and "rank 0 is frozen" in run.errors[-1], run.stderr


def test_as_pid_1_it_reaps_orphans_and_hears_sigterm(work):
    if subprocess.run([*AS_PID_1, "true"], capture_output=True).returncode != 0:
        pytest.skip("PID namespaces are not permitted")
    wrapper = [*AS_PID_1, "bash", "-c", '(sleep 600 &); exec "$@"', "-"]
    with Launch(work, "-n", 2, wrapper=wrapper) as job:
        job.wait_for_steps()
        (orphan,) = job.find("sleep")
        send([orphan], SIGKILL)
        job.wait_for(lambda: not read_proc(orphan, "stat"), "the orphan's reaping")
        first = [p for p in job.processes() if re.search(r"NSpid:.*\s1\n", read_proc(p, "status"))]
        send(first, SIGTERM)
        run = job.finish()
    assert run.status == 75, run.stderr
    assert_no_step_lost(run)
