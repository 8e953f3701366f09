"""Standard streams that are closed, or that nobody reads."""

import contextlib
import os
import select

import pytest
from endless import EndlessJob, assert_no_step_lost
from harness import PROGRAM, read_json_lines
from launches import Launch, scripted_mpirun

INTO_PIPE = ["sh", "-c", 'exec "$@" >pipe 2>&1', "-"]


@pytest.fixture
def full_pipe(work):
    os.mkfifo(work.path / "pipe")
    descriptor = os.open(work.path / "pipe", os.O_RDWR | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(descriptor, b"." * 4096)
    yield descriptor
    os.close(descriptor)


@pytest.mark.parametrize("command", [[], ["launch", "-n", 2]])
def test_a_full_pipe_holds_up_neither_steps_nor_a_stop(work, full_pipe, command):
    with EndlessJob(work, [*INTO_PIPE, PROGRAM, *command]) as job:
        job.wait_for_steps()
        job.process.terminate()
        run = job.job.finish(timeout=30)
    assert run.status == 75
    assert_no_step_lost(run)
    assert "goes on from step" in (run.folder / "logs/rank-0.log").read_text()


def test_a_reader_that_returns_gets_all_of_stdout_and_hears_what_stderr_lost(work, full_pipe):
    script = "yes | head -c 3000000 >&2; touch said; yes n | head -c 3000000; report outcome 0"
    wrapper = ["sh", "-c", 'exec "$@" 2>pipe', "-"]
    with Launch(work, wrapper=wrapper, env=scripted_mpirun(work, script)) as job:
        job.wait_for((work.path / "said").exists, "the messages")
        heard = b""
        while b"were dropped" not in heard:
            assert select.select([full_pipe], [], [], 30)[0]
            heard += os.read(full_pipe, 1 << 16)
        run = job.job.finish()
    assert run.status == 0 and run.stdout == "n\n" * 1500000


@pytest.mark.parametrize("command", [[], ["launch"]])
def test_closed_streams_are_not_taken_for_the_runs_files(work, command):
    closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-"]
    run = work.execute([*closed, PROGRAM, *command, "config.yaml", "run.dir=run"], folder="run")
    assert run.status == 0 and read_json_lines(run.folder / "metrics.jsonl")
    files = [path for path in run.folder.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"saved step" in path.read_bytes()] == ["rank-0.log"]
