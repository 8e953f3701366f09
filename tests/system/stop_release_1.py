"""Lets release 1 start, stop and finish each job in release-1/, and stores what it wrote.

    DPTRAIN_BUILD=OLD/build PYTHONPATH=tests python3 tests/system/stop_release_1.py [NAME ...]

OLD is release 1's source, built with -DDPTRAIN_TESTS=ON. A job is a folder with job.yaml and its
data. The stored runs stand for those that users have, so run this for a new job only.
"""

import json
import shutil
import socket
import sys
from contextlib import closing
from pathlib import Path

import mirrors
from harness import BUILD, ROOT, Workspace
from interruptions import preloaded, saved_steps, state_of, wait_for_steps
from tables import TEST_PLUGIN

STORED = Path(__file__).parent / "release-1"
SCRATCH = Path("/tmp/example")  # Checkpoints record absolute paths, so it is the same everywhere.
OUTPUTS = ("run", "mirror", "ended.json", "ended.safetensors")
REFUSED_TODAY = ("doubled-end", "dropped-label")
STOPPED_BY_USER = 4


def store(name, work):
    target = STORED / name
    kept = "mirror" if name == "mirror" else "run"
    overrides = [f"checkpoint.mirror={work.path}/mirror"] if name == "mirror" else []
    job = {"config": "job.yaml", "folder": "run", "ranks": 3 if name == "sharded-exact" else 1}
    env = mirrors.offline_environment()

    slowly = {**env, **preloaded("delays"), "DELAY_PRODUCT": 30_000}
    running = work.start_training(*overrides, env=slowly, **job)
    wait_for_steps(running, 3)
    work.write("run/STOP", "")
    stopped = running.finish()
    assert stopped.status == STOPPED_BY_USER, stopped.stderr
    step = saved_steps(stopped.folder)[-1]
    state = state_of(stopped.folder, step)
    assert state["format"] == 1, f"{BUILD} is not release 1"
    shutil.copytree(work.path / kept, target / kept, ignore=shutil.ignore_patterns("logs", ".*"))
    if name in REFUSED_TODAY:
        return

    run = work.train(*overrides, env=env, **job)
    ended = {
        "run_id": state["run_id"],
        "stopped_at": step,
        "losses": run.losses,
        "rates": run.column("lr"),
        "validation": run.column("loss", "eval"),
    }
    (target / "ended.json").write_text(json.dumps(ended) + "\n")
    (target / "ended.safetensors").write_bytes(run.model_bytes)


def remake(name):
    for path in (STORED / name / output for output in OUTPUTS):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    with closing(Workspace(shutil.copytree(STORED / name, SCRATCH / name))) as work:
        store(name, work)
    private = [f'"{socket.gethostname()}"', str(ROOT), str(BUILD), str(Path.home())]
    for path in filter(Path.is_file, (STORED / name).rglob("*")):
        assert not [word for word in private if word.encode() in path.read_bytes()], path


if __name__ == "__main__":
    SCRATCH.mkdir()
    try:
        shutil.copy(TEST_PLUGIN, SCRATCH)
        for job_name in sys.argv[1:] or sorted(path.name for path in STORED.iterdir()):
            remake(job_name)
    finally:
        shutil.rmtree(SCRATCH)
