"""docker/run, the entry point and the package installer's guard, without a Docker engine."""

import json
import os
import shutil
import signal
import socketserver
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from endless import EndlessJob, assert_no_step_lost, wait_until
from harness import MPIRUN, PROGRAM, ROOT

ENTRY_POINT = ROOT / "docker/entrypoint"


class Engine(BaseHTTPRequestHandler):
    """Notes the container that the real client asks for, and declines to make it."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Api-Version", "1.44")
        self.end_headers()

    def do_POST(self):
        self.server.asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(500)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def container(tmp_path):
    if not shutil.which("docker"):
        pytest.skip("there is no docker client")

    def ask(*words, **variables):
        client = {"PATH": os.environ["PATH"], "DOCKER_HOST": f"unix://{path}", "HOME": folder}
        command = [ROOT / "docker/run", *words]
        run = subprocess.run(command, cwd=tmp_path, env=client | variables, capture_output=True)
        assert server.asked, run.stderr
        return server.asked.pop()

    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        path = f"{folder}/engine"
        with socketserver.UnixStreamServer(path, Engine) as server:
            server.asked = []
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            yield ask
            server.shutdown()


def mounts(asked):
    return {m["Target"]: (m["Source"], "ReadOnly" in m) for m in asked["HostConfig"]["Mounts"]}


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return path


def test_the_container_gets_what_nccl_and_a_save_need(container):
    command = ["dptrain", "launch", "my config.yaml", "--", "python", "-c", "'$x'", "--data", ""]
    asked = container(*command)
    host = asked["HostConfig"]
    assert (asked["Image"], asked["Cmd"], asked["StopTimeout"]) == ("dptrain", command, 300)
    assert [(r["Count"], r["Capabilities"]) for r in host["DeviceRequests"]] == [(-1, [["gpu"]])]
    assert {u["Name"]: u["Soft"] for u in host["Ulimits"]} == {"memlock": -1, "stack": 64 << 20}
    assert (host["NetworkMode"], host["ShmSize"], host["Init"]) == ("host", 16 << 30, True)


def test_options_and_awkward_folders_arrive_unchanged(container, tmp_path):
    data, runs = tmp_path / 'a:b, "c" é', tmp_path / "new $runs"
    data.mkdir()
    options = ["--data", data.name, f"--runs={runs}", "--gpus", "none", "--image", "mine:1"]
    asked = container(*options, "--stop-timeout", "9", "--ssh", ".", "--docker", "--hostname=h")
    assert mounts(asked) == {
        "/workspace": (str(tmp_path), False),
        "/data": (str(data), True),
        "/root/.ssh": (str(tmp_path), True),
        "/workspace/runs": (str(runs), False),
        "/root/.cache": ("dptrain-cache", False),
    }
    assert runs.is_dir() and not asked["HostConfig"]["DeviceRequests"]
    assert (asked["Image"], asked["StopTimeout"], asked["Hostname"]) == ("mine:1", 9, "h")


def test_settings_and_credentials_are_passed_on_but_never_printed(container, tmp_path):
    key = script(tmp_path / "key.json", "")
    wanted = {"NCCL_DEBUG": "INFO", "FI_PROVIDER": "efa", "AWS_SECRET_ACCESS_KEY": "made up"}
    others = {"NCCL_VERSION": "1", "EDITOR": "vi", "GOOGLE_APPLICATION_CREDENTIALS": str(key)}
    asked = container(**wanted, **others)
    variables = dict(entry.split("=") for entry in asked["Env"])
    assert mounts(asked)[variables.pop("GOOGLE_APPLICATION_CREDENTIALS")] == (str(key), True)
    assert variables == wanted
    printed = subprocess.check_output([ROOT / "docker/run", "--dry-run"], env=os.environ | wanted)
    assert b"AWS_SECRET_ACCESS_KEY" in printed and b"made up" not in printed


@pytest.mark.parametrize(
    "words, cause",
    [
        (["--data", "absent"], "no folder 'absent'"),
        (["--stop-timeout", "5m"], "whole seconds"),
        (["--image"], "needs a value"),
        (["-it"], "unknown option '-it'"),
    ],
)
def test_the_run_script_refuses_bad_usage(work, words, cause):
    run = work.execute([ROOT / "docker/run", "--dry-run", *words])
    assert run.status == 2 and cause in run.stderr and not run.stdout


def test_the_entry_point_keeps_nvidias_environment_and_not_its_banner(work):
    base = script(work.path / "base", 'echo banner; export MADE="it\'s \\$1"; exec "$@"')
    command = [ENTRY_POINT, "env", "sh", "-c", 'echo "$$ $MADE $0"; exit 3', "a b"]
    job = work.start(command, env={"DPTRAIN_BASE_ENTRYPOINT": base})
    run = job.finish()
    assert (run.status, run.stdout, run.stderr) == (
        3,
        f"{job.process.pid} it's $1 a b\n",
        "banner\n",
    )


def test_a_stop_during_nvidias_checks_starts_nothing(work):
    base = script(work.path / "base", 'touch begun; until [ -e go ]; do sleep .01; done; exec "$@"')
    job = work.start([ENTRY_POINT, "touch", "started"], env={"DPTRAIN_BASE_ENTRYPOINT": base})
    wait_until((work.path / "begun").exists, "the checks")
    job.process.send_signal(signal.SIGTERM)
    work.write("go", "")
    assert job.finish().status == 75 and not (work.path / "started").exists()


@pytest.mark.parametrize("shell", [[], ["bash", "-c", 'cd . && "$@"; exit $?', "-"]])
def test_stopping_a_container_that_runs_mpirun_saves(work, shell):
    with EndlessJob(work, [ENTRY_POINT, *shell, *MPIRUN, "-np", 2, PROGRAM]) as job:
        job.wait_for_steps()
        job.process.send_signal(signal.SIGTERM)
        run = job.finish()
    assert run.status == 75, run.stderr
    assert_no_step_lost(run)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_script_that_does_not_train_gets_the_signal_itself(work, number):
    text = f"trap 'exit 9' {number.name}; touch begun; while sleep .01; do :; done"
    job = work.start(["env", "--default-signal", ENTRY_POINT, script(work.path / "other", text)])
    wait_until((work.path / "begun").exists, "the script")
    job.process.send_signal(number)
    assert job.finish(timeout=30).status == 9


def test_the_image_gets_every_folder_of_sources():
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"}
    listing = subprocess.check_output([ROOT / "scripts/list-files", "c", "h", "cmake"], text=True)
    assert {Path(path).parts[0] for path in listing.splitlines()} <= allowed


@pytest.mark.skipif(os.geteuid() != 0, reason="the installer would ask for sudo")
@pytest.mark.parametrize("package", ["libopenmpi3", "libucx0", "libnccl2", "cuda-cudart-12-2", ""])
def test_the_installer_displaces_neither_mpi_nor_cuda(work, package):
    tools = work.path / "bin"
    for name in ("mpirun", "mpicc"):
        script(tools / name, "")
    script(tools / "cmake", "[ -e installed ] && echo cmake version 3.30")
    plan = f"echo Inst cmake; echo Inst {package or 'libuv1'} '[1]'"
    script(tools / "apt-get", f"case $* in *simulate*) {plan};; *install*) touch installed;; esac")
    path = f"{tools}:{os.environ['PATH']}"
    run = work.execute([ROOT / "scripts/install-packages", "build"], env={"PATH": path})
    assert (work.path / "installed").exists() == (not package), run.stderr
    assert run.status == (1 if package else 0) and package in run.stderr
