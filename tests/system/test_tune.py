"""dptrain launch --tune. Verdicts are tested on made-up times, from a stand-in for mpirun."""

import os
import signal
import time

import pytest
from harness import PROGRAM

# The step time is 1,000 ms and then what `rules` makes of it, given the job's words and number.
STAND_IN = """#!/bin/bash
echo "$*" >>jobs.txt
job=$(wc -l <jobs.txt) ms=1000
for word; do
    [[ $word == run.dir=* ]] && folder=${word#*=}
done
source ./rules
mkdir -p "$folder"
printf '{"event":"step","step_s":%s}\\n' 9 9 9 9 9 "${ms}e-3" 7 "${ms}e-3" >"$folder/metrics.jsonl"
"""
SMALL, LARGE, TREE = "comm.bucket_size=1MiB", "comm.bucket_size=4MiB", "nccl.algo=Tree"


def start(work, *words, tries=(), **options):
    candidates = [word for candidate in tries for word in ("--try", candidate)]
    command = [PROGRAM, "launch", "--tune", "-n", 2, "--steps", 3, "--rounds", 3, *candidates]
    return work.start([*command, "config.yaml", *words], **options)


def start_made_up(work, rules, *words, env=None, **options):
    work.write("rules", rules)
    stand_in = work.write("bin/mpirun", STAND_IN)
    stand_in.chmod(0o755)
    path = f"{stand_in.parent}:{os.environ['PATH']}"
    return start(work, *words, env={"PATH": path, **(env or {})}, **options)


def jobs_of(work):
    return (work.path / "jobs.txt").read_text().splitlines()


def left_behind(work):
    return [path.name for path in work.path.iterdir() if "tune" in path.name or path.name == "runs"]


def test_gains_are_combined_into_a_file_that_can_be_included(work):
    rules = """
        [[ $* == *size=1* ]] && ms=$((ms - 100))
        [[ $* == *size=4* ]] && ms=$((ms - 50))
        [[ $* == *Tree* ]] && ms=$((ms - 80))
        [[ $* == *LL* ]] && { echo "dptrain: error: no such protocol" >&2; exit 1; }
    """
    work.configure(checkpoint={"mirror": "mirror"})
    run = start_made_up(work, rules, tries=[LARGE, SMALL, TREE, "nccl.proto=LL"]).finish()
    assert run.status == 0, run.stderr
    assert "NCCL_PROTO=LL: no such protocol" in run.stdout and "-18.0% +/- 0.0%" in run.stdout
    assert "include: config.tuned.yaml" in run.stdout
    assert "remove comm.bucket_size (config.yaml:" in run.stdout
    assert all("checkpoint.mirror=null" in job for job in jobs_of(work))
    assert left_behind(work) == ["config.tuned.yaml"]

    work.write("tuned.yaml", "include: [config.yaml, config.tuned.yaml]")
    trained = work.train("train.steps=1", "checkpoint.mirror=null", config="tuned.yaml")
    assert "NCCL_ALGO=Tree (config.tuned.yaml:" in trained.stderr
    assert "bucket_size: 1MiB" in (trained.folder / "config.yaml").read_text()


@pytest.mark.parametrize(
    "rules",
    [
        "[[ $* == *Tree* ]] && ms=$((job == 6 ? 1020 : 850))",
        "((job == 3)) && ms=500",
    ],
    ids=["noisy", "lucky once"],
)
def test_a_gain_within_the_noise_is_no_winner(work, rules):
    run = start_made_up(work, rules, tries=[TREE]).finish()
    assert run.status == 0 and "over 3 rounds" in run.stdout and "No winner" in run.stdout
    assert not left_behind(work)


def test_the_usual_candidates_leave_out_what_the_environment_fixes(work):
    rules = "((job > 2)) && ms=2000"
    run = start_made_up(work, rules, device="simulator", env={"NCCL_ALGO": "Ring"}).finish()
    assert run.status == 0 and "the environment sets NCCL_ALGO" in run.stderr
    tried = "".join(jobs_of(work))
    assert "nccl.NCCL_MAX_CTAS" in tried and "comm.bucket_size=100MiB" in tried
    assert "nccl.NCCL_ALGO" not in tried and "CROSS_NIC" not in tried


def write_steps(*steps):
    """Rules' text that ends the job with these (loss, norm, loss scale, seconds)."""
    line = '{"event":"step","loss":%s,"grad_norm":%s,"loss_scale":%s,"step_s":%s}\\n'
    figures = " ".join(str(figure) for step in steps for figure in step)
    return (
        f"""{{ mkdir -p "$folder"; printf '{line}' {figures} >"$folder/metrics.jsonl"; exit; }}"""
    )


def test_steps_that_are_not_finite_never_win(work):
    broken = write_steps(*[(1, 1, 1, 0.1)] * 7, ("null", "null", 1, 0.1))
    overflowing = write_steps(*[(1, "null", 8, 0.1)] * 7, (1, 1, 8, 2))
    rules = f"[[ $* == *Tree* ]] && {broken}\n[[ $* == *size=1* ]] && {overflowing}"
    run = start_made_up(work, rules, tries=[TREE, SMALL]).finish()
    assert run.status == 0 and "No winner" in run.stdout
    assert "Tree: the loss of step 8 is not finite" in run.stdout and "2000.000 ms" in run.stdout
    run = start_made_up(work, broken, tries=[TREE]).finish()
    assert run.status == 3 and "the config as it is failed" in run.errors[0]


def test_a_candidate_that_hangs_is_given_up(work):
    rules = "[[ $* == *Tree* ]] && exec sleep 100"
    run = start_made_up(work, rules, "--trial-timeout=3s", tries=[TREE]).finish()
    assert run.status == 0 and "had not finished" in run.stdout and "No winner" in run.stdout


def test_ctrl_c_ends_the_trial_and_writes_nothing(work):
    job = start_made_up(work, "echo $$ >new; mv new pid; exec sleep 100", tries=[TREE])
    while not (work.path / "pid").exists():
        assert job.process.poll() is None
        time.sleep(0.05)
    job.process.send_signal(signal.SIGINT)
    assert job.finish().status == 4 and not left_behind(work)
    assert not os.path.exists(f"/proc/{(work.path / 'pid').read_text().strip()}")


def test_each_candidate_gets_a_real_job_of_its_own(work):
    env = {"GPUSIM_RECORD_ONLY": 1, "ASAN_OPTIONS": "detect_leaks=0"}
    # With one GPU in sight, NCCL refuses this candidate's two ranks.
    tries = [f"{TREE} env.CUDA_VISIBLE_DEVICES=0"]
    run = start(work, tries=tries, device="simulator", env=env).finish()
    assert run.status == 0, run.stderr
    assert " ms " in run.stdout and "have 1 GPU between them" in run.stdout
    assert not left_behind(work)


@pytest.mark.parametrize(
    "words, phrase",
    [
        (["--try", "optimizer.lr=1"], "optimizer.lr changes more than the speed"),
        (["--try", "nccl.algo=Rnig"], "did you mean Ring?"),
        (["--try", "comm.bucket_size=8KiB"], "no candidate is left"),
        (["--output", "text.txt"], "text.txt exists"),
        (["--output", "no/such.yaml"], "cannot write beside"),
        (["-n", 1], "nothing to tune"),
        (["--on-exit", "true"], "--on-exit does not go with --tune"),
        (["--", "python"], "not a command's"),
    ],
)
def test_bad_usage_is_refused_before_any_job(work, words, phrase):
    start_made_up(work, "", *words).finish().assert_refused(phrase)
    assert not (work.path / "jobs.txt").exists() and not left_behind(work)
