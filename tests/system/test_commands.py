"""dptrain launch CONFIG -- COMMAND: the user's own program in each rank."""

import json
import re
import sys
from signal import SIGINT, SIGKILL, SIGTERM

import pytest
from endless import send, wait_until
from harness import PROGRAM
from launches import Launch, launch, starts
from metadata_mocks import Gcp

DESCRIBE = """
import json, os, sys
with open(f"rank-{os.environ['RANK']}.json", "w") as file:
    json.dump({"arguments": sys.argv[1:], "variables": dict(os.environ)}, file)
"""
# It saves for longer than mpirun would let it after a SIGTERM of its own.
SAVE_SLOWLY = """
    trap 'echo >>asked-$RANK; sleep 0.5; touch saved-$RANK; exit' TERM
    touch ready-$RANK
    while :; do sleep 600 & wait; done"""
AWKWARD = ["", ":", "--", "-np", "--mca", "a b", "$HOME", "'\"\\", "*", "--help", "--tune", "é\n]"]


def shell(script):
    return "--", "bash", "-c", script


def names(work, pattern):
    return sorted(path.name for path in work.path.glob(pattern))


def wait_for_ranks(work, job):
    job.wait_for(lambda: len(names(work, "ready-*")) == 2, "both commands")


@pytest.fixture(scope="module")
def described(shared_work):
    shared_work.write("nccl.yaml", "nccl: {p2p_disable: true, buffsize: 4M}\nenv: {FI_X: y}\n")
    options = ["-n", 3, "-x", "MINE=a b", "nccl.yaml", "nccl.debug=WARN"]
    command = [PROGRAM, "launch", *options, "--", sys.executable, "-c", DESCRIBE, *AWKWARD]
    run = shared_work.execute(command, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert run.status == 0 and "warning" not in run.stderr, run.stderr
    return [json.loads((shared_work.path / f"rank-{rank}.json").read_text()) for rank in range(3)]


def test_arguments_arrive_unchanged(described):
    assert [rank["arguments"] for rank in described] == [AWKWARD] * 3


def test_each_rank_gets_torchruns_variables_and_the_settings(described):
    port = described[0]["variables"]["MASTER_PORT"]
    assert 1024 <= int(port) < 65536
    for rank, description in enumerate(described):
        expected = {
            **dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)),
            **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], "3"),
            "GROUP_RANK": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": port,
            "NCCL_P2P_DISABLE": "1",
            "NCCL_BUFFSIZE": "4194304",
            "NCCL_DEBUG": "WARN",
            "FI_X": "y",
            "MINE": "a b",
            "DPTRAIN_RUN_DIR": "runs/nccl",
        }
        assert {name: description["variables"].get(name) for name in expected} == expected


def test_the_settings_are_shown_once_with_their_origin(work):
    work.write("nccl.yaml", "nccl: {buffsize: 4M}\n")
    command = [PROGRAM, "launch", "-n", 2, "nccl.yaml", "--", "true"]
    run = work.execute(command, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert run.status == 0 and run.stderr.count("NCCL_BUFFSIZE=4194304 (nccl.yaml:1)") == 1


def test_the_command_is_no_rank_of_the_mpi_job(described):
    prefixes = ("OMPI_COMM_WORLD", "PMIX_", "DPTRAIN_SUPERVISOR")
    assert not [name for name in described[1]["variables"] if name.startswith(prefixes)]


def test_the_users_address_and_port_stay(work):
    env = {"MASTER_ADDR": "localhost", "MASTER_PORT": 29511}
    run = launch(work, *shell("echo $MASTER_ADDR:$MASTER_PORT"), env=env)
    assert run.stdout == "localhost:29511\n"


@pytest.mark.parametrize(
    "words, phrase",
    [
        (["--"], "no command follows"),
        (["-x", "DPTRAIN_NOT_SET", "--", "true"], "DPTRAIN_NOT_SET"),
        (["nccl.algo=rung", "--", "true"], "Ring"),
    ],
)
def test_mistakes_are_refused_before_any_start(work, words, phrase):
    run = launch(work, *words)
    run.assert_refused(phrase)
    assert starts(run) == []


@pytest.mark.parametrize(
    "command, status, phrase",
    [
        (["--", "./absent"], 2, "cannot run ./absent"),
        (shell("exit $((RANK * 2))"), 2, "rank 1"),
        (shell("exit 75"), 75, "status 75"),
    ],
)
def test_no_restart_where_it_cannot_help(work, command, status, phrase):
    run = launch(work, "-n", 2, *command)
    assert run.status == status and starts(run) == [2] and phrase in run.stderr


def test_a_failure_stops_the_peers_and_restarts_all(work):
    script = f"""
        ((TORCHELASTIC_RESTART_COUNT == 0)) || {{ echo again; exit; }}
        if ((RANK == 1)); then
            until [ -e ready-0 ]; do sleep 0.02; done
            kill -TERM $$
        fi
        {SAVE_SLOWLY}"""
    run = launch(work, "-n", 2, *shell(script))
    assert run.status == 0 and starts(run) == [2, 2] and run.stdout == "again\n" * 2
    assert re.search(r"command of rank 1 on \S+ ended with signal 15", run.errors[0])
    assert names(work, "saved-*") == ["saved-0"]


def test_restarts_are_bounded(work):
    run = launch(work, "--max-restarts", 1, *shell("exit 9"))
    assert run.status == 1 and starts(run) == [1, 1] and "status 9" in run.errors[0]


def assert_all_saved(work, run, status):
    assert run.status == status and starts(run) == [2] and not run.errors, run.stderr
    assert names(work, "saved-*") == ["saved-0", "saved-1"]
    assert [path.read_text() for path in work.path.glob("asked-*")] == ["\n"] * 2


@pytest.mark.parametrize("number, status", [(SIGTERM, 75), (SIGINT, 4)])
def test_a_request_to_stop_is_one_sigterm_with_time_to_save(work, number, status):
    with Launch(work, "-n", 2, *shell(SAVE_SLOWLY)) as job:
        wait_for_ranks(work, job)
        job.process.send_signal(number)
        job.wait_for(lambda: names(work, "asked-*"), "SIGTERM")
        assert_all_saved(work, job.stop(number), status)


def test_so_is_a_clouds_notice(work):
    with Gcp() as cloud, Launch(work, "-n", 2, *cloud.settings(), *shell(SAVE_SLOWLY)) as job:
        wait_for_ranks(work, job)
        cloud.announced.set()
        assert_all_saved(work, job.finish(), 75)


def test_a_wrapper_script_need_not_pass_sigterm_on(work):
    work.write("inner", SAVE_SLOWLY)
    work.write("outer", "bash inner; echo done")
    with Launch(work, "-n", 2, *shell("bash outer; echo done")) as job:
        wait_for_ranks(work, job)
        assert_all_saved(work, job.stop(), 75)


def test_a_command_that_ignores_sigterm_is_killed_after_the_grace(work):
    script = "trap '' TERM; touch ready-$RANK; sleep 600"
    with Launch(work, "-n", 2, "preemption.grace=1s", *shell(script)) as job:
        wait_for_ranks(work, job)
        run = job.stop()
    assert run.status == 1 and starts(run) == [2] and "preemption.grace" in run.errors[0]


def test_a_command_that_dies_of_sigterm_draws_a_warning(work):
    with Launch(work, "-n", 2, *shell("touch ready-$RANK; exec sleep 600")) as job:
        wait_for_ranks(work, job)
        run = job.stop()
    assert run.status == 75 and run.stderr.count("may not have saved") == 1


def test_nothing_of_a_command_outlives_its_rank(work):
    """Both are killed, so that only the guard is left to clear away, as on another host."""
    script = "setsid sleep 600 & touch ready-$RANK; wait"
    with Launch(work, "-n", 2, "--max-restarts", 0, *shell(script)) as job:
        wait_for_ranks(work, job)
        job.wait_for(lambda: len(job.find("sleep")) == 2, "the commands' children")
        send([*job.find("dptrain-reaper"), job.rank(0), job.rank(1)], SIGKILL)
        wait_until(lambda: not job.find("sleep"), "their end")


def test_a_stop_file_stops_it_and_the_config_may_be_empty(work):
    work.write("config.yaml", "")
    with Launch(work, "-n", 2, *shell(SAVE_SLOWLY)) as job:
        wait_for_ranks(work, job)
        work.write("run/STOP", "")
        assert_all_saved(work, job.finish(), 4)
    assert not (work.path / "run/STOP").exists()
