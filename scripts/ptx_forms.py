"""Holds each wrapper in kernels/cuda/ptx.cuh to the instruction that the simulator stands in for.

The simulator never compiles that file. So each wrapper is called in a kernel of its own, and the
PTX must be the form given here: every qualifier, and which argument is which operand.
"""

import re
from pathlib import Path

PARAMETERS = {
    **dict.fromkeys(["a0", "a1", "a2", "a3", "b0", "b1"], "uint32_t"),
    **dict.fromkeys(["c0", "c1", "c2", "c3", "x"], "float"),
    **dict.fromkeys(["to", "from"], "void *"),
}
OUT = "{out0, out1, out2, out3}"
MMA = "mma.sync.aligned.m16n8k16.row.col.f32"
FRAGMENTS = f"{OUT}, {{a0, a1, a2, a3}}, {{b0, b1}}, {{c0, c1, c2, c3}};"
LDMATRIX = "ldmatrix.sync.aligned.m8n8.x4"
COPY = "cp.async.cg.shared.global [shared to], [global from], 16"
STORE = "st.global.v4.u32"
# What the simulator does for each call.
FORMS = {
    "dp_mma(bf16(), c, a, b0, b1); keep(c)": f"{MMA}.bf16.bf16.f32 {FRAGMENTS}",
    "dp_mma(f16(), c, a, b0, b1); keep(c)": f"{MMA}.f16.f16.f32 {FRAGMENTS}",
    "dp_ldmatrix<false>(a, from); keep(a)": f"{LDMATRIX}.shared.b16 {OUT}, [shared from];",
    "dp_ldmatrix<true>(a, from); keep(a)": f"{LDMATRIX}.trans.shared.b16 {OUT}, [shared from];",
    "dp_copy_async(to, from, true)": f"{COPY}, 16;",
    "dp_copy_async(to, from, false)": f"{COPY}, 0;",
    "dp_await_copies()": "cp.async.wait_all;",
    "dp_store_chunk((uint4 *)to, {a0, a1, a2, a3})": f"{STORE} [global to], {{a0, a1, a2, a3}};",
    "float y[] = {dp_exp2(x)}; keep(y)": "ex2.approx.ftz.f32 out0, x;",
    "float y[] = {dp_reciprocal(x)}; keep(y)": "rcp.approx.ftz.f32 out0, x;",
}
PREAMBLE = """#include "kernels/cuda/launch.cuh"
__device__ uint32_t results[4];
template <typename T, int N> __device__ void keep(T (&values)[N]) {
    for (int i = 0; i < N; i++)
        ((volatile T *)results)[i] = values[i];
}
"""


def probes() -> str:
    parameters = ", ".join(f"{kind} {name}" for name, kind in PARAMETERS.items())
    arrays = "uint32_t a[] = {a0, a1, a2, a3}; float c[] = {c0, c1, c2, c3};"
    return PREAMBLE + "".join(
        f'extern "C" __global__ void probe{i}({parameters}) {{ {arrays} {call}; }}\n'
        for i, call in enumerate(FORMS)
    )


def origins(ptx: str) -> dict[str, str]:
    """What each register holds, in the terms of FORMS."""
    held: dict[str, str] = {}
    for name, to, source in re.findall(r"([a-z][\w.]+)\s+(%\w+), ([^;]+);", ptx):
        if parameter := re.fullmatch(r"\[\w+_param_(\d+)\]", source):
            held[to] = list(PARAMETERS)[int(parameter[1])]
        elif name.startswith("cvta.to."):
            held[to] = f"{name.split('.')[2]} {held.get(source)}"
        elif name.startswith(("mov.", "cvt.u32.u64")):
            held[to] = held.get(source, source)
    return held


def form_of(probe: str) -> str:
    """Its inline PTX, with names for the registers."""
    parts = re.split(r"// (?:begin|end) inline asm", probe)
    if len(parts) != 3:
        return f"{len(parts) // 2} pieces of inline PTX"
    before, instruction, after = parts
    kept = re.findall(r"st\.volatile\S*\s+\[[^]]*\], (%\w+);", after)
    outputs = {register: f"out{i}" for i, register in enumerate(kept)}
    inputs = origins(before)
    # A result's first mention is as a destination.
    named = re.sub(
        r"%\w+", lambda m: outputs.pop(m[0], None) or inputs.get(m[0], m[0]), instruction
    )
    return " ".join(named.split())


def wrong_forms(ptx: str) -> list[str]:
    bodies = {part.split("(")[0]: part for part in ptx.split(".entry ")[1:]}
    emitted = {call: form_of(bodies[f"probe{i}"]) for i, call in enumerate(FORMS)}
    return [
        f"{call} emits '{form}', and the simulator runs '{FORMS[call]}'"
        for call, form in emitted.items()
        if form != FORMS[call]
    ]


def unchecked_assembly(folder: Path) -> list[str]:
    wrappers = set(re.findall(r"__forceinline__ \w+ (\w+)\(", (folder / "ptx.cuh").read_text()))
    checked = set(re.findall(r"dp_\w+", " ".join(FORMS)))
    problems = [f"{name} has no form in ptx_forms.py" for name in sorted(wrappers - checked)]
    return problems + [
        f"{path.name} has inline PTX, which belongs in ptx.cuh"
        for path in sorted(folder.glob("*.cu*"))
        if path.name != "ptx.cuh" and re.search(r"\b(asm|__asm__|DP_PTX)\b", path.read_text())
    ]
