"""Runs stages within one time budget, and rewrites the report and the archive after each."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
import traceback

from archive import write_archive

KEPT_LINES = 70
# How long an interrupted command may take to say where it was.
GRACE_SECONDS = 4
PASSED, FAILED, SKIPPED, CUT_SHORT = "passed", "FAILED", "skipped", "out of time"


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class OutOfTime(Exception):
    pass


def signal_group(process, number):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def run_until(deadline, words, log, **options):
    """The exit status, or None at the deadline. Ranks follow their mpirun when it is ended."""
    with subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
    ) as process:
        try:
            return process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            signal_group(process, signal.SIGINT)  # Python then prints its tracebacks.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            return None
        finally:
            signal_group(process, signal.SIGKILL)


def fenced(text):
    lines = text.rstrip().splitlines()
    if len(lines) > KEPT_LINES:
        lines = [f"({len(lines) - KEPT_LINES} lines left out)", *lines[-KEPT_LINES:]]
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return "\n".join([fence, *lines, fence])


class Report:
    """Each stage works in folder/stages/NAME, which stays unless the stage passes."""

    def __init__(self, folder, out, heading, budget):
        self.top, self.heading = folder, heading
        self.path, self.archive = out / "report.md", out / "logs.tar.gz"
        for needed in (out, folder / "logs"):
            needed.mkdir(parents=True, exist_ok=True)
        self.end = self.deadline = time.monotonic() + budget
        self.rows, self.parts, self.logs, self.kept = [], [], [], []
        self.name = self.folder = None
        self.passed = True

    def say(self, text):
        self.parts.append(text)

    def run(self, *command, show=True, **options):
        """What the command printed. The report gets it if it failed, or with `show`."""
        words = [str(word) for word in command]
        path = self.top / f"logs/{len(self.logs) + 1:02}-{self.name}.txt"
        self.logs.append(path)
        line = f"$ {shlex.join(words)}\n"
        path.write_text(line)
        with path.open("a") as log:
            status = run_until(self.deadline, words, log, **options)
        printed = path.read_text(errors="replace").removeprefix(line).replace("\0", "")
        if show or status != 0:
            self.say(fenced(line) + "\n\n" + fenced(printed))
        if status is None:
            raise OutOfTime(f"see logs/{path.name}")
        if status != 0:
            raise Failed(f"exit status {status}; see logs/{path.name}")
        return printed

    def outcome_of(self, work):
        try:
            if time.monotonic() >= self.deadline:
                return CUT_SHORT, "not started"
            return PASSED, work() or ""
        except Skipped as reason:
            return SKIPPED, reason
        except OutOfTime as reason:
            return CUT_SHORT, reason
        except Failed as reason:
            return FAILED, reason
        except Exception as error:  # A mistake in one stage must not cost the machine's other time.
            self.say(fenced(traceback.format_exc()))
            return FAILED, repr(error)

    def stage(self, name, seconds, work, is_test=True):
        """Returns whether it passed. A benchmark that runs out of time is no failure."""
        print(f"{name} ...", end=" ", flush=True)
        start = time.monotonic()
        self.deadline = min(self.end, start + seconds)
        self.name, self.folder = name, self.top / "stages" / name
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.say(f"## {name}")
        outcome, remark = self.outcome_of(work)
        self.passed &= outcome != FAILED and not (outcome == CUT_SHORT and is_test)
        self.say(f"{outcome}: {remark}" if remark else outcome)
        print(self.parts[-1], flush=True)
        self.rows.append(f"| {name} | {outcome} | {time.monotonic() - start:.0f} | {remark} |")
        if outcome in (PASSED, SKIPPED):
            shutil.rmtree(self.folder, ignore_errors=True)
        else:
            self.kept.append(self.folder)
        self.write()
        return outcome == PASSED

    def write(self):
        table = "\n".join(["| Stage | Outcome | Seconds | |", "|---|---|---|---|", *self.rows])
        self.path.write_text("\n\n".join([self.heading, table, *self.parts]) + "\n")
        write_archive(self.archive, self.top, self.logs, self.kept)
