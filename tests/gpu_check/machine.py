"""What the check runs on: real GPUs, or the simulator in a rehearsal."""

import importlib.util
import os
import sys

from harness import MPI_ENVIRONMENT, MPIRUN, PROGRAM, REAL_GPUS, ROOT
from report import Skipped


def has_module(name):
    return importlib.util.find_spec(name) is not None


def need_modules(*names):
    if missing := [name for name in names if not has_module(name)]:
        raise Skipped(f"this Python has no {' or '.join(missing)}; set PYTHON to one that has")


class Machine:
    def __init__(self, simulated_gpus=0):
        self.report, self.rehearsal = None, simulated_gpus > 0
        self.gpus = simulated_gpus or REAL_GPUS
        self.device = "simulator" if self.rehearsal else "gpu"
        self.cores = len(os.sched_getaffinity(0))

    @property
    def scratch(self):
        """The current stage's own folder."""
        return self.report.folder

    def on_gpus(self, *command, ranks=1, **options):
        wrapper = [ROOT / "tests/gpusim/run"] if self.rehearsal else []
        launcher = [*MPIRUN, "-np", ranks] if ranks > 1 else []
        simulated = {"GPUSIM_GPUS": str(self.gpus), "GPUSIM_CAPABILITY": "90"}
        variables = {**os.environ, **MPI_ENVIRONMENT, **simulated}
        return self.report.run(
            *wrapper, *launcher, *command, env=variables, cwd=self.scratch, **options
        )

    def job(self, *arguments, under=(), **options):
        """For a command that takes a config. A borrowed machine's cloud is not ours to ask."""
        settings = ("run.device=cuda", "preemption.notice=none")
        return self.on_gpus(*under, PROGRAM, *arguments, *settings, **options)

    def python(self, *arguments):
        """Returns the last line that it printed."""
        printed = self.report.run(sys.executable, "-u", *arguments, cwd=ROOT)
        return printed.strip().splitlines()[-1]
