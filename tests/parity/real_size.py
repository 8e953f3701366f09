"""One step of a real model's shape on a GPU: the loss and every gradient against PyTorch's."""

import argparse
import shutil
import sys
import traceback
from contextlib import closing
from pathlib import Path

import torch
from harness import Workspace
from random_models import OneStep, head_rows
from workloads import GPT2_124M, QWEN25_05B, gpt2, llama

SHAPES = {"gpt2-124m": GPT2_124M, "qwen2.5-0.5b": QWEN25_05B}
TOYS = {
    "gpt2-124m": gpt2(1, 1, 8, 8, 37),
    "qwen2.5-0.5b": llama(1, 2, 8, 8, 37, kv_heads=1, ffn_width=16),
}
# More than the head takes at once. Qwen's first chunk then has over 2^31 logits.
MANY_ROWS = 18 * 1024
ROOMY_BYTES = 60e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SHAPES)
    parser.add_argument("--folder", type=Path, required=True, help="for the runs")
    parser.add_argument("--rehearse", action="store_true", help="a toy, on the simulator")
    args = parser.parse_args()
    shape = (TOYS if args.rehearse else SHAPES)[args.model]
    length, device = (8, "simulator") if args.rehearse else (1024, "gpu")
    gpu = None if args.rehearse else torch.cuda.get_device_properties(0)
    half = "fp16" if gpu and gpu.major < 8 else "bf16"
    settings = ["train.recompute=block"] * bool(gpu and gpu.total_memory < ROOMY_BYTES)
    failures = []
    with closing(Workspace(args.folder.resolve())) as work:
        step = OneStep(work, shape, length, MANY_ROWS // length, device)
        for samples, precision in ((2, half), (2, "fp32"), (MANY_ROWS // length, half)):
            try:
                run = step.compare(samples, precision, *settings)
            except AssertionError:  # The other cases tell where the fault lies.
                traceback.print_exc()
                failures.append(f"{precision} with {samples} samples")
                continue
            chunk = head_rows(run)
            shutil.rmtree(run.folder)
    if failures:
        sys.exit(f"dptrain differs from PyTorch in {', '.join(failures)}")
    assert chunk < MANY_ROWS, f"the head took all rows in one chunk of {chunk}"
    print(f"all gradients agree, also with {MANY_ROWS:,} rows in chunks of {chunk:,}")


if __name__ == "__main__":
    main()
