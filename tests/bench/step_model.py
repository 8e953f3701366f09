"""Models a step on H100s from the simulator's record. It measures no time."""

import json
import math
import os
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from workloads import GPT2_124M, QWEN25_05B, batch, config_of

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("DPTRAIN_BUILD", ROOT / "build")) / "dptrain"
FLOPS, BYTES, GLOBAL_BATCH, LENGTH = 798e12, 3.0e12, 512, 1024
# Each with the samples of its micro-batch.
MODELS = {"gpt2-124m": (GPT2_124M, 64), "qwen2.5-0.5b": (QWEN25_05B, 32)}
# Assumed, by number of GPUs: an all-reduce's bus bandwidth, and its latency.
LINKS = {8: (360e9, 30e-6), 64: (300e9, 150e-6)}
# The launch that stands for an operation's whole cost, where its name is another.
OPERATIONS = {
    "flash_forward": "attention",
    "flash_key_gradient": "attention_backward",
    "token_gradient": "embedding_backward",
    "gradient_squares": "squares",
}
# What these move depends on data that the record lacks, so they are given their least bytes.
NOT_COUNTED = ("embedding", "embedding_backward", "update")
# By how their launches' names start.
GROUPS = {
    "The blocks' products": ("matmul",),
    "The head's products": ("head",),
    "Attention": ("attention", "flash"),
    "Norms": ("add_norm",),
    "The loss": ("cross_entropy",),
    "Activations and biases": ("gelu", "swiglu", "bias_backward"),
    "Rotary": ("rotary",),
    "The rest": ("",),
}


class Cost(NamedTuple):
    launches: int = 0
    flops: float = 0
    least_bytes: float = 0
    moved_bytes: float = 0
    asked_bytes: float = 0
    seconds: float = 0

    def __add__(self, other):
        return Cost(*(a + b for a, b in zip(self, other, strict=True)))


def simulate(*arguments, **settings):
    """What the command printed, and its record."""
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"GPUSIM_RECORD": folder, "GPUSIM_RECORD_ONLY": "1", "GPUSIM_CAPABILITY": "90"}
        command = [ROOT / "tests/gpusim/run", PROGRAM, "bench", *arguments]
        printed = subprocess.check_output(command, env={**os.environ, **settings}, text=True)
        record = Path(folder, "rank-0.jsonl").read_text()
    return [[json.loads(line) for line in text.splitlines()] for text in (printed, record)]


def key_of(name, sizes):
    return (name, *sorted(sizes)) if name == "matmul" else (name,)


def least_of_a_call(model, samples):
    """FLOPs and bytes, as the mean over the calls that a record cannot tell apart."""
    sizes = (f"--layers={MODELS[model][0]['layers']}", f"--samples={samples}")
    rows, _ = simulate("ops", f"--model={model}", *sizes, "--rounds=1", "--json")
    totals = defaultdict(lambda: [0, 0, 0])
    for row in rows[1:]:
        for i, field in enumerate(("flops", "bytes", "calls")):
            totals[key_of(row["operation"], row["sizes"])][i] += row[field]
    return {key: (flops / calls, size / calls) for key, (flops, size, calls) in totals.items()}


def last_step(model, samples):
    config = config_of({**MODELS[model][0], **batch(samples, LENGTH, 1), "steps": 5}, "bf16", "-")
    config |= {"run": {"self_check": False}, "comm": {"backend": "nccl"}}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file)
        file.flush()
        options = ("--steps=5", "--json", file.name, "data.tokenizer=none")
        _, record = simulate("train", *options, GPUSIM_TRAFFIC="1")
    ends = [i for i, e in enumerate(record) if e["op"] == "launch" and e["name"] == "update"]
    return record[ends[-2] + 1 : ends[-1] + 1]


def cost_of(name, entry, least, counted):
    key = key_of(name, [entry.get(size) for size in "mnk"])
    flops, size = least[key] if name == "matmul" else least.get(key, (0, entry.get("bytes", 0)))
    is_counted = counted and name not in NOT_COUNTED
    moved, asked = (counted["moved"], counted["asked"]) if is_counted else (size, size)
    return Cost(1, flops, size, moved, asked, max(flops / FLOPS, moved / BYTES))


def model_step(model, samples, gpus=8):
    """The cost of each group of launches, and the seconds of exposed all-reduce."""
    least, (bandwidth, latency) = least_of_a_call(model, samples), LINKS[gpus]
    classes = 64 * math.ceil(MODELS[model][0]["vocab_size"] / 64)
    groups, group, counted = dict.fromkeys(GROUPS, Cost()), None, None
    now = summed_at = exposed = 0
    for entry in last_step(model, samples):
        name = OPERATIONS.get(entry.get("name"), entry.get("name", entry["op"]))
        if entry["op"] == "traffic":  # Of the next launch.
            counted = entry
        elif entry["op"] == "all_reduce":
            sent = 2 * (gpus - 1) / gpus * entry["count"] * entry["element_bytes"]
            summed_at = max(summed_at, now) + latency + sent / bandwidth
        elif entry["op"] in ("launch", "matmul", "memset"):
            exposed = summed_at - now if name == "squares" else exposed
            cost, counted = cost_of(name, entry, least, counted), None
            now += cost.seconds
            if name != "add_partials":  # It belongs with the launch before it.
                kind = "head" if classes in map(entry.get, "mnk") else name
                group = next(title for title, starts in GROUPS.items() if kind.startswith(starts))
            groups[group] += cost
    return {**groups, "All": sum(groups.values(), Cost())}, exposed


def print_groups(title, groups):
    print(f"| {title} | Launches | TFLOP | Least GB | Moved GB | Asked GB | Modelled ms |")
    print(f"{'|---' * 7}|")
    for group, cost in groups.items():
        sizes = (cost.least_bytes, cost.moved_bytes, cost.asked_bytes)
        figures = (cost.flops / 1e12, *(size / 1e9 for size in sizes), 1e3 * cost.seconds)
        cells = [group, cost.launches, *(f"{figure:.1f}" for figure in figures)]
        if cost.launches:
            print(f"| {' | '.join(map(str, cells))} |")
    print()


def main():
    steps = {model: model_step(model, samples) for model, (_, samples) in MODELS.items()}
    for model, (groups, _) in steps.items():
        print_groups(f"{model}, {MODELS[model][1]} x {LENGTH:,}", groups)
    spread = {8: steps["gpt2-124m"], 64: model_step("gpt2-124m", GLOBAL_BATCH // 64, 64)}
    print(f"| GPUs | Compute, ms | Exposed all-reduce, ms | Tokens/s a GPU |\n{'|---' * 4}|")
    for gpus, (groups, exposed) in spread.items():
        compute = groups["All"].seconds
        rate = round(GLOBAL_BATCH * LENGTH / gpus / (compute + exposed), -3)
        print(f"| {gpus} | {1e3 * compute:.1f} | {1e3 * exposed:.1f} | {rate:,.0f} |")


if __name__ == "__main__":
    main()
