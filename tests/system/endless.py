"""Jobs that train until a test stops them, and the processes that they consist of."""

import contextlib
import os
import signal
import time
from pathlib import Path

from harness import MPIRUN, PROGRAM

SETTINGS = ("model.dropout=0.2", "optimizer.schedule_steps=1000", "optimizer.min_lr=1e-9")
FOLDER = "run"


def wait_until(condition, what, timeout=90):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.002)
    return value


def read_proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def program_of(pid):
    """Open MPI 5's mpirun turns into prterun."""
    return read_proc(pid, "comm").strip().replace("prterun", "mpirun")


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class EndlessJob:
    """As a context, it kills whatever a failed test leaves of it."""

    length = ("train.steps=1e9",)

    def __init__(self, work, launcher, *overrides, env=None, device="cpu"):
        self.mark = f"DPTRAIN_TEST_JOB={work.path}/{work.jobs}"
        marked = {
            "ASAN_OPTIONS": "detect_leaks=0",  # Open MPI keeps memory until exit.
            **(env or {}),
            "DPTRAIN_TEST_JOB": self.mark.partition("=")[2],
        }
        words = ["config.yaml", f"run.dir={FOLDER}", *self.length, *SETTINGS, *overrides]
        self.job = work.start([*launcher, *words], device=device, env=marked, folder=FOLDER)
        self.process, self.folder = self.job.process, self.job.folder

    @classmethod
    def under_mpirun(cls, work, *overrides, **options):
        return cls(work, [*MPIRUN, "-np", 2, PROGRAM], *overrides, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        send(self.processes(), signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def processes(self):
        """The environment of each live process of this job, by its id."""
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        found = {pid: read_proc(pid, "environ").split("\0") for pid in pids}
        return {pid: variables for pid, variables in found.items() if self.mark in variables}

    def find(self, name, variable=None):
        return [
            pid
            for pid, variables in self.processes().items()
            if program_of(pid) == name and variable in (None, *variables)
        ]

    def wait_for(self, condition, what):
        def holds():
            has_ended = self.process.poll() is not None
            value = condition()
            assert value or not has_ended, f"ended before {what}: {self.job.finish().stderr}"
            return value

        return wait_until(holds, what)

    def rank(self, number):
        variable = f"OMPI_COMM_WORLD_RANK={number}"
        return self.wait_for(lambda: self.find("dptrain", variable), f"rank {number}")[0]

    def wait_for_steps(self):
        metrics = self.folder / "metrics.jsonl"
        self.wait_for(lambda: metrics.exists() and b'"loss"' in metrics.read_bytes(), "a step")

    def wait_for_checkpoint(self):
        """For one that is newer than all so far."""
        before = newest_checkpoint(self.folder)
        self.wait_for(lambda: newest_checkpoint(self.folder) > before, "a checkpoint")

    def finish(self):
        return self.job.finish()


def newest_checkpoint(folder):
    steps = [path.name.removeprefix("step-") for path in folder.glob("checkpoints/step-*")]
    return max((int(step) for step in steps if step.isdigit()), default=0)


def assert_no_step_lost(run):
    saved = newest_checkpoint(run.folder)
    assert saved > 0 and run.column("step") == list(range(1, saved + 1))


def assert_resumes_to_an_unbroken_runs_model(work, run, device="cpu"):
    settings = (*SETTINGS, f"train.steps={newest_checkpoint(run.folder) + 3}")
    resumed = work.train(*settings, ranks=2, device=device, folder=FOLDER)
    unbroken = work.train(*settings, ranks=2, device=device)
    assert resumed.losses == unbroken.losses
    assert resumed.model_bytes == unbroken.model_bytes
