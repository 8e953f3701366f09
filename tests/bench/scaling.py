"""How a CPU run's cost grows with ranks, threads, exact sums, data, steps and sequence length."""

import argparse
import os
import statistics

import jobs
from workloads import WORKLOADS, batch, flops_per_token, steady_rate

TINY, LARGE = WORKLOADS["tiny"], WORKLOADS["gpt2-124m"]


def speed_and_memory(program, shape, precision, *overrides, ranks=2, threads=1):
    with jobs.training(program, shape, precision, *overrides, ranks=ranks, threads=threads) as run:
        return ranks * steady_rate(shape, run.wait_for(shape["steps"])), jobs.resident_mib(run.job)


def speed(*arguments, **options):
    return speed_and_memory(*arguments, **options)[0]


def cores(program, name, steps):
    shape = WORKLOADS[name] | {"micro_batches": 8, "steps": steps}
    one, two = (speed(program, shape, "auto", ranks=ranks) for ranks in (1, 2))
    threads = speed(program, shape, "auto", ranks=1, threads=2)
    return {
        f"Speed of two ranks, {name} | Twice one rank's": two / (2 * one),
        f"Speed of one rank with two threads, {name} | Twice one rank's": threads / (2 * one),
    }


def exact_sums(program, precision):
    plain, exact = (speed(program, LARGE, precision, f"comm.reduce={r}") for r in ("fp32", "exact"))
    return {f"A step with `comm.reduce: exact`, gpt2-124m, {precision} | Without": plain / exact}


def more_data(program):
    small, large = (
        jobs.whole_command_seconds(program, TINY, "fp32", "train.steps=20", data_mib=size)
        for size in (50, 500)
    )
    return {"A run of 20 steps on 500 MiB of text | On 50 MiB": large / small}


def longer_sequences(program):
    short = TINY | {"context": 640}
    long = short | {"sequence": 640, "steps": 8}
    (fast, small), (slow, large) = (speed_and_memory(program, s, "fp32") for s in (short, long))
    arithmetic = flops_per_token(long) / flops_per_token(short)
    return {
        "Time a FLOP at 640 tokens a sample | At 64": fast / slow / arithmetic,
        "Memory at 640 tokens a sample | Ten times that at 64": large / (10 * small),
    }


def more_steps(program):
    shape = TINY | batch(1, 16, 1)
    with jobs.training(program, shape, "fp32", "checkpoint.keep_every=1500") as run:
        early, small = run.wait_for(2000)[1000:], jobs.resident_mib(run.job)
        late, large = run.wait_for(20000)[19000:], jobs.resident_mib(run.job)
    return {
        "A step near 20,000 | Near 2,000": statistics.median(late) / statistics.median(early),
        "Memory after 20,000 steps | After 2,000": large / small,
    }


def after_a_save(program):
    shape = TINY | {"width": 512, "steps": 5} | batch(1, 64, 1)
    with jobs.training(program, shape, "fp32", "checkpoint.keep_every=40") as run:
        run.wait_for(10)
        before = jobs.resident_mib(run.job)
        run.wait_for(70)
        return {"Memory after a save | Before": jobs.resident_mib(run.job) / before}


def with_and_without_records(program, shape):
    """By the clock, which also sees what happens between steps. The final report is included."""
    off = ("report.timing=false", "report.tensorboard=false", "report.html=false")
    on = ("report.prometheus=run.prom", "profile.steps=10-12")
    first, second, third, fourth = (
        jobs.whole_command_seconds(program, shape, "fp32", "train.steps=100", *settings)
        for settings in (on, off, off, on)
    )
    return (first + fourth) / 2, (second + third) / 2


def records(program):
    """A busy machine's noise grows with the arithmetic and hides a cost of 2%. The records do not
    grow with it, so the second row times them on the same model with next to no arithmetic."""
    full, bare = with_and_without_records(program, TINY)
    idle = [with_and_without_records(program, TINY | batch(1, 1, 1)) for _ in range(3)]
    cost = statistics.median(on - off for on, off in idle)
    return {
        "A run of 100 steps of tiny, with all records | With none": full / bare,
        "The same, with the records' cost timed on batches of one token | With none": 1
        + cost / bare,
    }


def parts_of_a_step(program):
    with jobs.training(program, TINY, "fp32") as run:
        run.wait_for(100)
    first, *rest = run.steps
    names = ("data", "copy", "forward", "backward", "reduce", "optimizer", "checkpoint")
    parts = sum(step[f"{name}_s"] for step in rest for name in names)
    return {
        "The parts of 100 steps of tiny, added up | The clock": parts
        / (rest[-1]["time"] - first["time"])
    }


PARTS = {
    "cores": (lambda program: cores(program, "tiny", 12), 3),
    "cores-large": (lambda program: cores(program, "gpt2-124m", 2), 1),
    "exact": (lambda program: exact_sums(program, "fp32"), 1),
    "records": (records, 5),
    "parts": (parts_of_a_step, 1),
    "data": (more_data, 1),
    "sequence": (longer_sequences, 1),
    "steps": (more_steps, 0),
    "save": (after_a_save, 0),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=os.path.abspath, default="build/dptrain")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    jobs.print_head("Measured", "Yardstick", "Ratio")
    for measure, weight in map(PARTS.get, args.parts):
        rounds = [measure(args.program) for _ in range(max(1, weight * args.rounds))]
        style = ".3f" if measure is records else ".2f"
        for row in rounds[0]:
            ratios = [each[row] for each in rounds]
            jobs.print_row(row, jobs.spread(ratios, style) if weight else format(ratios[0], style))


if __name__ == "__main__":
    main()
