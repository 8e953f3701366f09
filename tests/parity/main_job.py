"""The main job against PyTorch: GPT-2 in bf16 under mpirun, on a text that dptrain tokenizes,
through the self-check, flash attention, CUDA graphs and NCCL.

On GPUs it is GPT-2 124M. Without any, the simulator runs two of its layers as sm_90.
"""

import argparse
import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from harness import MPIRUN, PROGRAM, REAL_GPUS, ROOT, Workspace
from huggingface_hub import hf_hub_download
from random_models import FLASH_KERNELS, backward, random_model, start_from
from shared_gpu import AS_SEPARATE_HOSTS
from test_pytorch import make_optimizer
from tokenizers import Tokenizer
from workloads import GPT2_124M, gpt2

BUNDLE = ROOT / "gpu-bundle"
RATE, SEEDS = 1e-4, (1, 2, 3)
# `samples` is for each rank. dptrain runs only the first `seeds` of SEEDS.
SIZES = {
    "full": {"shape": GPT2_124M, "length": 1024, "samples": 2, "steps": 10, "seeds": 3},
    "simulated": {
        "shape": {**GPT2_124M, "layers": 2},
        "length": 256,
        "samples": 1,
        "steps": 5,
        "seeds": 1,
    },
    "toy": {"shape": gpt2(1, 1, 32, 32, 50257), "length": 32, "samples": 1, "steps": 5, "seeds": 1},
}


def find_text(path):
    """The manual is the only prose that every checkout has."""
    if path or (BUNDLE / "text.txt").exists():
        return (path or BUNDLE / "text.txt").read_bytes()
    return b"".join(page.read_bytes() for page in sorted(ROOT.glob("docs/*.md")))


def find_tokenizer(path):
    if path or (BUNDLE / "tokenizer.json").exists():
        return path or BUNDLE / "tokenizer.json"
    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


class MainJob:
    def __init__(self, work, args):
        self.work, self.size, self.ranks = work, argparse.Namespace(**SIZES[args.size]), args.ranks
        self.device = "gpu" if args.size == "full" else "simulator"
        self.gpus = REAL_GPUS if self.device == "gpu" else args.gpus
        self.is_toy = args.size == "toy"
        self.batch = self.ranks * self.size.samples
        if self.ranks > self.gpus:  # Their sums go through sockets, which is slow.
            self.size.seeds = 1
        shutil.copy(find_tokenizer(args.tokenizer), work.path / "tokenizer.json")
        tokenizer = Tokenizer.from_file(str(work.path / "tokenizer.json"))
        text = find_text(args.text).decode()
        needed = self.size.steps * self.batch * self.size.length + 1
        self.ids = tokenizer.encode(text).ids
        if len(self.ids) < needed:
            text *= needed // len(self.ids) + 2
            self.ids = tokenizer.encode(text).ids
        work.write("text.txt", text)

    def model(self, seed):
        return random_model(self.size.shape, self.device, seed)

    def in_pytorch(self, seed, dtype=None):
        model, losses = self.model(seed), []
        optimizer = make_optimizer("adamw", model, RATE)
        for step in range(self.size.steps):
            losses.append(0)
            for rank in range(self.ranks):
                first = step * self.batch + rank * self.size.samples
                samples, share = range(first, first + self.size.samples), 1 / self.ranks
                losses[-1] += share * backward(
                    model, self.ids, self.size.length, samples, dtype, share
                )
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        return np.array(losses)

    def in_dptrain(self, seed):
        """Graphs and NCCL are demanded, so that the job cannot go on without them."""
        data = {"train": "text.txt", "tokenizer": "tokenizer.json", "cache_dir": "cache"}
        train = {"steps": self.size.steps, "global_batch": self.batch, "precision": "bf16"}
        start_from(
            self.work,
            self.model(seed),
            {**data, "sequence_length": self.size.length},
            train={**train, "cuda_graphs": True},
            optimizer={"lr": RATE, "schedule": "constant"},
            comm={"backend": "nccl"},
        )
        torch.cuda.empty_cache()
        folder, sharing = f"run-{seed}", AS_SEPARATE_HOSTS if self.ranks > self.gpus else ()
        words = (
            PROGRAM,
            "config.yaml",
            f"run.dir={folder}",
            "run.device=cuda",
            "run.self_check=true",
        )
        simulated = {"GPUSIM_CAPABILITY": 90, "GPUSIM_GPUS": self.gpus}
        command = [*MPIRUN, "-np", self.ranks, *sharing, *words]
        run = self.work.start(command, self.device, simulated, folder).finish(timeout=None)
        print(run.stderr, flush=True)
        assert run.status == 0, f"exit status {run.status}"
        self.check_paths(run)
        return np.array(run.losses)

    def check_paths(self, run):
        assert "kernel calls" in run.stderr, "the job did not check itself"
        assert "general attention" not in run.stderr, "the self-check gave up flash attention"
        assert not any(run.column("skipped"))
        for rank in range(self.ranks if self.device == "simulator" else 0):
            counts = count_paths(run, rank)
            print(f"rank {rank}, in its last step: {json.dumps(counts)}")
            assert all(counts.values())


def count_paths(run, rank):
    """From the simulator's record, and only for the last step: the self-check takes them too."""
    record = run.record(rank)
    verdicts = [i for i, entry in enumerate(record) if entry.get("name") == "judge"]
    last_step = record[verdicts[-2] : verdicts[-1]]
    names = [entry.get("name") if entry["op"] == "launch" else entry["op"] for entry in last_step]
    return {name: names.count(name) for name in (*sorted(FLASH_KERNELS), "replay", "all_reduce")}


def compare(job):
    """The tolerance is test_half_precision.py's: twice autocast's distance from fp32's losses,
    which is averaged over three seeds."""
    ours, theirs = [], []
    for seed in SEEDS:
        exact, autocast = job.in_pytorch(seed), job.in_pytorch(seed, torch.bfloat16)
        assert job.is_toy or exact[-1] < exact[0] - 0.5, "PyTorch learns too little to compare"
        theirs.append(np.abs(autocast - exact).max())
        if len(ours) < job.size.seeds:
            losses = job.in_dptrain(seed)
            print(f"seed {seed}: step, and the loss of dptrain, PyTorch in fp32 and autocast")
            for step, row in enumerate(zip(losses, exact, autocast, strict=True), 1):
                print(f"{step:3}", *(f"{loss:10.6f}" for loss in row), flush=True)
            ours.append(np.abs(losses - exact).max())
    verdict = f"{np.mean(ours):.1e} from PyTorch's fp32 losses, and autocast {np.mean(theirs):.1e}"
    assert 0 < np.mean(ours) <= 2 * np.mean(theirs), verdict
    print(f"{job.ranks} rank(s) on {job.gpus} {job.device} device(s) are {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="to train on (the bundle's, or the manual)")
    parser.add_argument("--tokenizer", type=Path, help="GPT-2's file (the bundle's, or the hub's)")
    parser.add_argument("--size", choices=SIZES, default="full" if REAL_GPUS else "simulated")
    parser.add_argument("--ranks", type=int, default=REAL_GPUS or 2, help="may exceed the GPUs")
    parser.add_argument("--gpus", type=int, default=2, help="that the simulator has (2)")
    parser.add_argument("--folder", type=Path, help="for the runs (a temporary one)")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary,
        closing(Workspace((args.folder or Path(temporary)).resolve())) as work,
    ):
        compare(MainJob(work, args))


if __name__ == "__main__":
    main()
