"""Mirrors to test against: a folder, an S3 server on loopback, and an rclone that tests steer."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from interruptions import wait_until

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dptrain"
ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"

# Logs each call, and then obeys the files that the test has put beside it.
STEERED_RCLONE = r"""#!/bin/bash
here=${0%/*}
printf '%s\n' "${*@Q}" >>"$here/calls"
matches() {
    [[ -e $here/$1 && ${*:2} == *"$(<"$here/$1")"* ]]
}
if matches refuse "$@"; then
    echo >>"$here/refused"
    echo "2030/01/02 03:04:05 Failed to $1: the line is down" >&2
    exit 1
fi
if matches throttle "$@"; then
    export RCLONE_BWLIMIT=16k RCLONE_TRANSFERS=1 RCLONE_ORDER_BY=size,ascending
    echo $$ >"$here/pid"
fi
if matches freeze "$@"; then
    echo $$ >"$here/pid"
    kill -STOP $$
fi
while matches hold "$@"; do
    echo $$ >"$here/pid"
    sleep 0.02
done
exec REAL "$@"
"""


def require(program, reason):
    if program:
        return program
    return pytest.skip(reason)


def system_rclone():
    return require(shutil.which("rclone"), "the mirror's tests need rclone")


def recent_rclone():
    def serves_s3(path):
        shown = subprocess.run([path, "serve", "s3", "--help"], capture_output=True, check=False)
        return b"--auth-key" in shown.stdout

    found = filter(None, map(shutil.which, ["rclone", CACHE / "s3-server/bin/rclone"]))
    return require(next(filter(serves_s3, found), None), "run scripts/install-s3-server first")


def offline_environment(endpoint="http://127.0.0.1:1"):
    """With these, S3 means loopback: no look-up of credentials, and no real cloud."""
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "RCLONE_CONFIG": os.devnull,
    }


@contextlib.contextmanager
def s3_server(folder):
    """Serves folder/buckets/bucket as s3://bucket, and yields the endpoint."""
    (folder / "buckets/bucket").mkdir(parents=True)
    log = folder / "log"
    command = [recent_rclone(), "serve", "s3", folder / "buckets", "--addr=127.0.0.1:0"]
    command += [f"--auth-key={ACCESS_KEY},{SECRET_KEY}"]
    environment = {"HOME": str(folder), **offline_environment()}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=environment, stderr=errors) as child,
    ):

        def endpoint():
            assert child.poll() is None, log.read_text()
            return re.search(r"(http://127\.0\.0\.1:\d+)/", log.read_text())

        try:
            yield wait_until(endpoint)[1]
        finally:
            child.kill()


class Mirror:
    """What is on a mirror, seen through the folder that holds it."""

    def __init__(self, path, destination=None):
        self.path = path
        self.destination = str(destination or path)

    @property
    def folders(self):
        return sorted(self.path.glob("checkpoints/step-*-*"))

    @property
    def committed(self):
        return [folder for folder in self.folders if (folder / "state.json").exists()]

    @property
    def steps(self):
        return [int(folder.name.split("-")[1]) for folder in self.committed]

    @property
    def contents(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}


class SteeredRclone:
    """Stands before the real one on PATH. Each order applies to calls that hold its text."""

    def __init__(self, folder, real):
        self.folder = folder
        folder.mkdir()
        (folder / "rclone").write_text(STEERED_RCLONE.replace("REAL", shlex.quote(str(real))))
        (folder / "rclone").chmod(0o755)
        self.environment = {"PATH": f"{folder}:{os.environ['PATH']}"}

    def order(self, what, text):
        """`what` is refuse, throttle, freeze or hold."""
        (self.folder / "order").write_text(text)
        (self.folder / "order").rename(self.folder / what)

    def cancel(self, what):
        (self.folder / what).unlink()

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    @property
    def calls(self):
        return [shlex.split(line) for line in self.lines("calls")]

    @property
    def refusals(self):
        return len(self.lines("refused"))

    def wait_for_slow_call(self, job):
        """Returns the process id of a call that is held, frozen or throttled."""
        return int(wait_until(lambda: self.lines("pid"), job)[0])
