"""Times dptrain and PyTorch DDP in turns, on two ranks of one thread each, and prints tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jobs
from workloads import WORKLOADS, flops_per_token, steady_rate

HERE = Path(__file__).resolve().parent
RANKS = 2
# Without these, glibc returns PyTorch's large tensors to the kernel and faults them in each step.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


class Peer:
    """PyTorch, which compiles once and then sleeps between its turns."""

    def __init__(self, shape, precision, folder):
        self.shape, self.log = shape, folder / "log"
        flags = ["--shape", json.dumps(shape), "--precision", precision]
        script = [sys.executable, HERE / "pytorch_ddp.py", "--rendezvous", folder / "rendezvous"]
        with self.log.open("w") as log:
            self.job = subprocess.Popen(
                [*jobs.mpirun(RANKS), *script, *flags],
                env=os.environ | PEER_ENVIRONMENT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def steps(self, mode, count):
        print(mode, count, file=self.job.stdin, flush=True)
        for line in self.job.stdout:
            if line.startswith("["):
                return json.loads(line)
        sys.exit(f"PyTorch failed:\n{self.log.read_text()}")

    def rate(self, mode):
        """It is warm already, and its steps take about twice as long as dptrain's."""
        seconds = self.steps(mode, max(1, self.shape["steps"] // 2))
        return RANKS * steady_rate(self.shape, seconds[:1] + seconds)


def large_product_rate(program, precision):
    """FLOP/s of oneDNN on one core, at its best of five, while the other core does the same."""
    with jobs.prepared(WORKLOADS["quickstart"], precision) as folder:
        command = [*jobs.mpirun(RANKS), program, "bench", "train", "--json", "--steps=1"]
        report = json.loads(subprocess.check_output([*command, "config.yaml"], cwd=folder))
    return report["flops_per_s"] / report["mfu"]


def one_round(program, shape, precision, peer):
    limit = RANKS * large_product_rate(program, precision) / flops_per_token(shape)
    with jobs.training(program, shape, precision) as run:
        ours = RANKS * steady_rate(shape, run.wait_for(shape["steps"]))
        memory = jobs.resident_mib(run.job)
    return ours, peer.rate("eager"), peer.rate("compiled"), limit, memory


def measure(program, shape, precision, rounds):
    """The rounds, and the peer's start-up and its memory before it has loaded a compiler."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        peer = Peer(shape, precision, Path(folder))
        peer.steps("eager", 1)
        start_up = time.perf_counter() - start
        peer.steps("eager", 1)
        memory = jobs.resident_mib(peer.job)
        peer.steps("compiled", 1)
        results = [one_round(program, shape, precision, peer) for _ in range(rounds)]
        peer.job.communicate()
    return results, start_up, memory


def compare(program, name, precision, rounds):
    shape = WORKLOADS[name]
    results, peer_start_up, peer_memory = measure(program, shape, precision, rounds)
    ours, eager, compiled, limits, memory = zip(*results, strict=True)
    best = max(eager, compiled, key=statistics.median)
    jobs.print_row(
        *(name, precision),
        *(f"{statistics.median(rates):,.0f}" for rates in (ours, eager, compiled)),
        jobs.spread([a / b for a, b in zip(ours, best, strict=True)], ".2f"),
        jobs.spread([a / b for a, b in zip(ours, limits, strict=True)], ".0%"),
        f"{statistics.median(a / b for a, b in zip(best, limits, strict=True)):.0%}",
        f"{max(memory):,.0f} of {peer_memory:,.0f} ({max(memory) / peer_memory:.0%})",
    )
    return peer_start_up


def supported_precisions():
    flags = Path("/proc/cpuinfo").read_text()
    return ["fp32", "bf16"] if "bf16" in flags else ["fp32"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=os.path.abspath, default="build/dptrain")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "bf16"])
    parser.add_argument("--rounds", type=int, default=3, help="the small workloads get thrice that")
    args = parser.parse_args()
    jobs.print_head(
        *("Workload", "Precision", "dptrain, tokens/s", "PyTorch eager", "PyTorch compiled"),
        *("Ratio", "Share of the limit", "PyTorch's share", "Memory against PyTorch's, MiB"),
    )
    start_ups = {}
    for name in args.workloads:
        rounds = args.rounds * (3 if WORKLOADS[name]["steps"] > 10 else 1)
        for precision in args.precisions or supported_precisions():
            start_ups[name] = compare(args.program, name, precision, rounds)
    if "tiny" in start_ups:
        one_step = (args.program, WORKLOADS["tiny"], "fp32", "train.steps=1")
        ours = jobs.spread([jobs.whole_command_seconds(*one_step) for _ in range(5)], ".2f")
        print(f"\nA whole run of one step of tiny takes {ours} s.")
        print(f"PyTorch finishes its first step after {start_ups['tiny']:.1f} s.")


if __name__ == "__main__":
    main()
