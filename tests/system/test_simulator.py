"""The simulator exposes each planted defect, and passes the same programs without it."""

import subprocess

import pytest
from harness import BUILD, require_simulator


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
