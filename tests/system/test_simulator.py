"""The simulator exposes each planted defect, and passes the same programs without it."""

import subprocess
import sys

import pytest
from harness import BUILD, ROOT, require_simulator

sys.path.append(str(ROOT / "tests/bench"))
import step_model
from workloads import GPT2_124M


def run_planted(name, seed=1):
    require_simulator()
    command = [BUILD / "tests/gpusim/gpusim_planted", name]
    env = {"GPUSIM_SEED": str(seed), "ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["sound", "sound-accesses", "sound-blocks"])
def test_sound_programs_pass(name):
    assert {run_planted(name, seed).stdout for seed in range(5)} == {"right\n"}


@pytest.mark.parametrize(
    "name", ["no-barrier", "no-wait", "early-refill", "never-written", "large-block"]
)
def test_races_and_bad_launches_give_wrong_results(name):
    assert {run_planted(name, seed).stdout for seed in range(5)} == {"wrong\n"}


@pytest.mark.parametrize(
    "name, complaint",
    [
        ("overrun", "overruns its device allocation"),
        ("shared-overrun", "overruns a shared array"),
        ("misaligned", "misaligned access"),
        ("half-warp", "only 16 lanes"),
        ("pageable-kernel", "touches pageable memory"),
        ("static-array", "touches pageable memory"),
        ("constant-array", "touches pageable memory"),
        ("two-writers", "writes what another block wrote"),
        ("two-writers-of-half", "writes what another block wrote"),
        ("writer-and-reader", "reads what another block wrote"),
        ("pageable-copy", "is not pinned memory"),
        ("host-touch", "host code touched device memory"),
        ("early-free", "uses a freed one"),
        ("legacy-stream", "legacy stream"),
        ("no-set-device", "before this thread's cudaSetDevice"),
    ],
)
def test_violations_end_the_program(name, complaint):
    result = run_planted(name)
    assert result.returncode == 70
    assert complaint in result.stderr


def test_the_step_model_counts_what_the_kernels_move(monkeypatch):
    """The loss moves its logits twice and no more, and a norm also reads its gain."""
    require_simulator()
    monkeypatch.setitem(step_model.MODELS, "gpt2-124m", ({**GPT2_124M, "layers": 1}, 1))
    groups, _ = step_model.model_step("gpt2-124m", 1)
    loss, norms = groups["The loss"], groups["Norms"]
    assert loss.least_bytes == 2 * 2 * 1024 * 50304
    assert loss.least_bytes < loss.moved_bytes < 1.01 * loss.least_bytes
    assert norms.least_bytes < norms.moved_bytes < norms.asked_bytes < 2 * norms.least_bytes
