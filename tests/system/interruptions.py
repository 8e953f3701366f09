"""Watching a job while it runs, and getting in its way."""

import json
import os
import signal
import time
from pathlib import Path

from harness import BUILD

DROPOUT = "model.dropout=0.1"
# With the schedule's length fixed, runs of any length agree on the steps that they share.
FIXED_SCHEDULE = ("optimizer.schedule_steps=5000", "optimizer.min_lr=1e-9")
OPEN_ENDED = (DROPOUT, *FIXED_SCHEDULE, "train.steps=1000000")


def preloaded(library):
    sanitizer = "verify_asan_link_order=0:detect_leaks=0:protect_shadow_gap=0"
    # LD_PRELOAD cannot hold a path with spaces, but the search path can.
    search = filter(None, [str(BUILD / "tests"), os.environ.get("LD_LIBRARY_PATH")])
    preload = {"LD_PRELOAD": f"lib{library}.so", "LD_LIBRARY_PATH": ":".join(search)}
    return {**preload, "ASAN_OPTIONS": sanitizer}


def faulty_disk(**settings):
    """The environment for disk_faults.c."""
    return {**preloaded("disk_faults"), **settings}


def wait_until(condition, job=None, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert job is None or job.process.poll() is None or condition(), job.finish().stderr
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return value


def logged_steps(folder):
    path = folder / "metrics.jsonl"
    return path.read_text().count('"event":"step"') if path.exists() else 0


def wait_for_steps(job, count):
    wait_until(lambda: logged_steps(job.folder) >= count, job)


def saved_steps(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("checkpoints/step-*[0-9]"))


def save_now(job):
    """Returns the step that was saved."""
    before = saved_steps(job.folder)
    wait_for_steps(job, logged_steps(job.folder) + 2)
    job.process.send_signal(signal.SIGUSR2)
    return wait_until(lambda: [s for s in saved_steps(job.folder) if s not in before], job)[-1]


def checkpoint(folder, step):
    return folder / f"checkpoints/step-{step:08}"


def state_of(folder, step):
    return json.loads((checkpoint(folder, step) / "state.json").read_text())


def rank_processes(job):
    """The ids of the ranks that the job's mpirun has started so far, by rank."""
    ranks = {}
    try:
        for listing in Path(f"/proc/{job.process.pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                for entry in Path(f"/proc/{child}/environ").read_bytes().split(b"\0"):
                    if entry.startswith(b"OMPI_COMM_WORLD_RANK="):
                        ranks[int(entry.split(b"=")[1])] = int(child)
    except OSError:
        pass  # The job is ending.
    return ranks


def signal_rank(job, rank, number):
    os.kill(rank_processes(job)[rank], number)


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except OSError:
        return False


def assert_same_run(run, unbroken):
    """The same bytes, and the same metrics with each step once."""
    assert run.model_bytes == unbroken.model_bytes
    for field in ("step", "loss", "lr", "grad_norm"):
        assert run.column(field) == unbroken.column(field)
    assert run.events("eval") == unbroken.events("eval")
