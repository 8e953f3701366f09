"""Counts the instructions of kernels' hot loops, in nvdisasm's listing of their machine code.

A loop is known by its landmarks: the 128-bit loads and stores, and the barriers, of one trip. Its
count is that of the shortest way round that passes them, which leaves out dropout and the slow
paths of divisions.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple


class Landmarks(NamedTuple):
    """By the machine's own names: global and shared loads and stores, and barriers."""

    ldg: int = 0
    stg: int = 0
    lds: int = 0
    sts: int = 0
    bar: int = 0


@dataclass
class Loop:
    landmarks: Landmarks
    packs: int = 1  # Runs of 8 elements that a trip takes.


@dataclass
class Budget:
    instructions: int  # For 8 elements, through all the loops.
    registers: int
    loops: list[Loop]


# An H100 can issue about 9 instructions for each byte that its memory moves, so 300 for 8 logits.
# These are up to a tenth above what nvcc 13.0 makes. With 64 registers, 1,024 threads are resident.
BUDGETS = {
    "cross_entropy_kernel<__nv_bfloat16>": Budget(
        125, 64, [Loop(Landmarks(ldg=4, sts=4), 4), Loop(Landmarks(lds=4, stg=4), 4)]
    ),
    "add_norm_kernel<__nv_bfloat16>": Budget(230, 64, [Loop(Landmarks(3, 3, bar=2))]),
    "add_norm_backward_kernel<__nv_bfloat16>": Budget(265, 64, [Loop(Landmarks(7, 3, bar=1))]),
    "gelu_kernel<__nv_bfloat16, 8>": Budget(88, 32, [Loop(Landmarks(1, 1))]),
    "bias_backward_kernel<__nv_bfloat16, 8>": Budget(160, 48, [Loop(Landmarks(2, 1))]),
    "swiglu_kernel<__nv_bfloat16, 8>": Budget(135, 40, [Loop(Landmarks(2, 1))]),
    "swiglu_backward_kernel<__nv_bfloat16, 8>": Budget(185, 40, [Loop(Landmarks(3, 2))]),
    "rotary_kernel<__nv_bfloat16, 8>": Budget(88, 64, [Loop(Landmarks(6, 2), 2)]),
}


@dataclass
class Instruction:
    name: str
    is_conditional: bool
    target: int | None  # Of a branch.

    def passed(self, so_far: Landmarks) -> Landmarks:
        kind = self.name.split(".")[0].lower()
        if kind not in Landmarks._fields or (kind != "bar" and ".128" not in self.name):
            return so_far
        return so_far._replace(**{kind: getattr(so_far, kind) + 1})


def parse(listing: str) -> list[Instruction]:
    labels: dict[str, int] = {}
    lines: list[tuple[str, ...]] = []
    for line in listing.splitlines():
        if label := re.fullmatch(r"(\.L\w+):", line.strip()):
            labels[label[1]] = len(lines)
        elif found := re.match(r"\s*/\*[0-9a-f]+\*/\s+(@\S+ )?([A-Z][\w.]*)([^;]*);", line):
            lines.append(found.groups(""))
    code = []
    for guard, name, operands in lines:
        label = re.search(r"\.L\w+", operands) if name.startswith("BRA") else None
        is_conditional = bool(guard) or "," in operands
        code.append(Instruction(name, is_conditional, labels[label[0]] if label else None))
    return code


def trips(code: list[Instruction], start: int, end: int) -> dict[Landmarks, int]:
    """The fewest instructions from a loop's start to its closing branch, by what they pass."""
    arrivals: dict[int, dict[Landmarks, int]] = {start: {Landmarks(): 0}}
    for at in range(start, end + 1):
        instruction = code[at]
        stops = instruction.target is not None or instruction.name == "EXIT"
        onward = [at + 1] * (instruction.is_conditional or not stops or at == end)
        if instruction.target is not None and at < instruction.target <= end:
            onward.append(instruction.target)
        for so_far, count in arrivals.get(at, {}).items():
            passed = instruction.passed(so_far)
            for place in onward:
                ways = arrivals.setdefault(place, {})
                ways[passed] = min(ways.get(passed, count + 1), count + 1)
    return arrivals.get(end + 1, {})


def instructions_per_pack(listing: str, loops: list[Loop]) -> float | None:
    """None if a loop is not there. Where loops nest, the outer one is counted."""
    code = parse(listing)
    found = [
        trips(code, instruction.target, at)
        for at, instruction in enumerate(code)
        if instruction.target is not None and instruction.target < at
    ]
    total = 0.0
    for loop in loops:
        counts = [ways[loop.landmarks] for ways in found if loop.landmarks in ways]
        if not counts:
            return None
        total += max(counts) / loop.packs
    return total
