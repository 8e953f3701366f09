"""A GPU proves itself before the first step. The references have unit tests of their own."""

import json
import re
import signal
import socket

import pytest
import tables
from harness import GPUS, MPIRUN, PROGRAM, assert_close
from interruptions import assert_same_run, logged_steps, signal_rank, state_of, wait_until
from timeline import peak_device_bytes

# The smallest model that takes flash attention.
MODEL = {"layers": 1, "heads": 1, "width": 32, "context": 8}
ON, OFF = "run.self_check=true", "run.self_check=false"
PASSED = re.compile(r"^self-check \d+ kernel calls( and the ranks' sums)? are right", re.M)


def set_up(work):
    train = {"steps": 4, "global_batch": 4, "precision": "bf16"}
    work.configure(model=MODEL, train=train, comm={"bucket_size": "32KiB"})


@pytest.fixture(autouse=True)
def small_model(work):
    set_up(work)


@pytest.fixture(scope="module")
def unchecked(shared_work):
    set_up(shared_work)
    return shared_work.train(OFF, ranks=2, device="simulator")


def with_fault(work, fault, *overrides, rank=None, ranks=2):
    env = {"GPUSIM_FAULT": fault} | ({} if rank is None else {"GPUSIM_FAULT_RANK": rank})
    return work.attempt(ON, *overrides, ranks=ranks, device="simulator", env=env)


def warnings_of(run):
    return [line for line in run.stderr.splitlines() if line.startswith("dptrain: warning: ")]


def assert_failed(run, *phrases):
    assert run.status == 1 and len(run.errors) == 1, run.stderr
    assert "MPI_ABORT" not in run.stderr and not run.folder.exists()
    for phrase in ("the self-check failed", *phrases):
        assert phrase in run.stderr
    assert re.search(
        r"versions +dptrain \S+, CUDA \S+ on a driver for \S+, cuBLAS [1-9]", run.stderr
    )


def test_it_is_on_by_default_and_changes_no_bit_and_takes_no_more_memory(work, unchecked):
    run = work.train("run.self_check=null", ranks=2, device="simulator")
    assert PASSED.search(run.stderr)[1] and not warnings_of(run)
    assert "self-check" not in unchecked.stderr
    assert_same_run(run, unchecked)
    assert peak_device_bytes(run.record()) == peak_device_bytes(unchecked.record())


def test_the_cpu_has_none(work):
    assert "self-check" not in work.train(ON).stderr


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize(
    "settings",
    [
        "model.family=llama model.dropout=0.1 train.precision=fp16 train.global_batch=3",
        "train.precision=tf32 train.micro_batch=1 comm.reduce=exact optimizer.shard=true",
    ],
    ids=["llama-fp16", "tf32-exact-sharded"],
)
def test_a_sound_gpu_passes(work, device, settings):
    run = work.train(ON, "train.steps=1", *settings.split(), ranks=2, device=device)
    assert PASSED.search(run.stderr)[1] and "self-check found" not in run.stderr


@pytest.mark.parametrize("device", GPUS)
def test_a_network_of_rows_and_its_evaluation_are_checked(work, device):
    work.write("flowers.csv", tables.as_csv(tables.flowers()))
    tables.configure(work, model={"family": "mlp", "hidden": [8], "norm": "rms"})
    settings = (ON, "data.validation_fraction=0.2", "train.steps=1")
    run = work.train(*settings, device=device)
    command = [PROGRAM, "eval", "config.yaml", f"run.dir={run.folder}", *settings]
    assert PASSED.search(run.stderr) and work.execute(command, device=device).status == 0
    if device == "simulator":
        wrong = work.execute(command, device=device, env={"GPUSIM_FAULT": "wrong-row_loss"})
        assert wrong.status == 1 and "operation  row_loss" in wrong.stderr


@pytest.mark.parametrize(
    "fault, phrases, keeps_bits",
    [
        ("wrong-algorithm", ("cuBLASLt's algorithm 66/1/", "its next algorithm"), True),
        ("wrong-epilogue", ("with a bias", "its next algorithm"), False),
        ("refused-product", ("cuBLAS failed", "its next algorithm"), False),
        ("wrong-flash_forward", ("flash attention", "general attention"), False),
        ("wrong-flash_query_gradient", ("attention_backward", "general attention"), False),
        ("wrong-flash_key_gradient", ("attention_backward", "general attention"), False),
        ("wrong-graph", ("a replayed graph gives other bits", "without CUDA graphs"), True),
        ("no-capture", ("capturing a graph", "without CUDA graphs"), True),
    ],
)
def test_a_fast_path_that_fails_everywhere_gives_way(work, unchecked, fault, phrases, keeps_bits):
    run = with_fault(work, fault)
    assert run.status == 0 and PASSED.search(run.stderr), run.stderr
    warning, *others = warnings_of(run)
    assert all(phrase in warning for phrase in phrases), warning
    assert all(" in matmul " in other for other in others), "only products give way one by one"
    if keeps_bits:
        assert_same_run(run, unchecked)
    assert_close(run.losses, unchecked.losses, 0.01)
    record = run.record()
    steps = record[max(i for i, e in enumerate(record) if e["op"] == "alloc") :]
    assert any(e["op"] == "replay" for e in steps) == ("without CUDA" not in warning)
    assert any("flash" in e.get("name", "") for e in steps) == ("flash" not in warning)


def test_no_seeded_zero_hides_a_fault(work):
    """At this shape the last value's gradient is one product, whose seed would round to 0."""
    sizes = ("model.context=16", "train.global_batch=2", "train.steps=1")
    assert (
        "general attention" in with_fault(work, "wrong-flash_key_gradient", *sizes, ranks=1).stderr
    )


def test_without_the_check_such_a_fault_trains_another_model(work, unchecked):
    env = {"GPUSIM_FAULT": "wrong-algorithm"}
    run = work.train(OFF, ranks=2, device="simulator", env=env)
    assert run.model_bytes != unchecked.model_bytes


def test_a_resume_falls_back_in_the_same_way(work):
    whole = with_fault(work, "wrong-flash_forward", "checkpoint.keep_every=2", ranks=1)
    (work.path / "cut/checkpoints").mkdir(parents=True)
    (whole.folder / "checkpoints/step-00000002").rename(work.path / "cut/checkpoints/step-00000002")
    resumed = with_fault(work, "wrong-flash_forward", "run.dir=cut", ranks=1)
    assert "resuming" in resumed.stderr and "general attention" in resumed.stderr
    assert (work.path / "cut/model/model.safetensors").read_bytes() == whole.model_bytes


@pytest.mark.parametrize(
    "fault, override, phrases",
    [
        (
            "wrong-products",
            "train.steps=4",
            ("operation  matmul bf16", "algorithm 66/2/", "report"),
        ),
        ("wrong-update", "train.steps=4", ("operation  update AdamW", "the only kernel", "report")),
        ("wrong-softmax", "train.precision=fp32", ("operation  attention fp32", "report")),
        ("wrong-graph", "train.cuda_graphs=true", ("train.cuda_graphs=false",)),
        ("illegal-address:30", "train.steps=4", ("illegal memory access",)),
    ],
)
def test_what_nothing_can_replace_ends_the_job_with_a_report(work, fault, override, phrases):
    assert_failed(with_fault(work, fault, override), *phrases)


@pytest.mark.parametrize(
    "fault", ["wrong-algorithm", "wrong-flash_forward", "wrong-graph", "wrong-cross_entropy"]
)
def test_a_gpu_that_fails_alone_is_named(work, fault):
    where = f"GPU 1 of {socket.gethostname()[:63]} (Simulated GPU, sm_80, GPU-00000000-"
    run = with_fault(work, fault, rank=1)
    assert_failed(run, "seems faulty", "1 of the job's 2", where)
    assert not warnings_of(run)


@pytest.mark.parametrize(
    "fault, rank, override, phrase",
    [
        ("wrong-sum", None, "optimizer.shard=false", "operation  all-reduce fp32"),
        ("wrong-sum", 1, "optimizer.shard=true", "operation  reduce-scatter and all-gather"),
        ("wrong-sum", 1, "comm.reduce=exact", "GPU 1 of"),
        ("rounded-sum", 1, "optimizer.shard=false", "its bits are not those on rank 0"),
    ],
)
def test_a_wrong_sum_ends_the_job(work, fault, rank, override, phrase):
    assert_failed(with_fault(work, fault, override, rank=rank), "sum is wrong", phrase)


def test_sums_that_do_not_repeat_are_pointed_out(work):
    run = with_fault(work, "rounded-sum:2", "train.steps=1")
    (warning,) = warnings_of(run)
    assert run.status == 0 and "do not repeat bit for bit" in warning


def test_memory_is_measured_once_nccl_has_taken_its_share(work):
    def micro_batch(fault):
        env = {"GPUSIM_RECORD_ONLY": 1, "GPUSIM_MEMORY_MIB": 1560, "GPUSIM_FAULT": fault}
        sizes = ("model.width=512", "model.context=16", "train.global_batch=4096", "train.steps=1")
        return state_of(work.train(*sizes, ranks=2, device="simulator", env=env).folder, 1)

    work.write("text.txt", "many samples " * 6000)
    assert micro_batch("large-buffers")["micro_batch"] < micro_batch("")["micro_batch"] / 2


def test_a_stop_does_not_wait_for_the_check_and_trains_nothing_unchecked(work, unchecked):
    env = {"GPUSIM_PRODUCT_US": 100_000}
    job = work.start_training(ON, ranks=2, device="simulator", env=env)
    record = job.records / "rank-1.jsonl"
    wait_until(lambda: record.exists() and '"op":"matmul"' in record.read_text(), job)
    signal_rank(job, 1, signal.SIGTERM)
    stopped = job.finish()
    assert stopped.status == 75 and not PASSED.search(stopped.stderr), stopped.stderr
    assert logged_steps(job.folder) == 0
    resumed = work.train(ON, ranks=2, device="simulator", folder=job.folder.name)
    assert PASSED.search(resumed.stderr)
    assert_same_run(resumed, unchecked)


def test_one_model_of_gpu_in_a_mixed_job_falls_back_alone(work):
    job = [PROGRAM, "config.yaml", "run.dir=mixed", ON]
    other = ["env", "GPUSIM_NAME=Other", "GPUSIM_FAULT=wrong-flash_forward"]
    command = [*MPIRUN, "-np", 1, *job, ":", "-np", 1, *other, *job]
    run = work.execute(command, device="simulator", folder="mixed")
    assert run.status == 0, run.stderr
    (warning,) = warnings_of(run)
    assert "flash attention fails on Simulated Other" in warning
    last = [[e["name"] for e in run.record(rank) if e["op"] == "launch"][-60:] for rank in (0, 1)]
    assert "flash_forward" in last[0] and "flash_forward" not in last[1]


def doctor_says(work, *words, launcher=(), **env):
    command = [*launcher, PROGRAM, "doctor", "--json", "config.yaml", ON, *words]
    run = work.execute(command, device="simulator", env={"GPUSIM_GPUS": 2, **env})
    (found,) = [f for f in json.loads(run.stdout)["findings"] if f["check"] == "self-check"]
    assert run.status == (found["level"] == "error") and not (work.path / "runs").exists()
    return f"{found['level']}: {found['message']}"


@pytest.mark.parametrize("launcher", [(), (*MPIRUN, "-np", 2)], ids=["alone", "mpirun"])
def test_the_doctor_runs_it(work, launcher):
    sound = doctor_says(work, launcher=launcher)
    assert sound.startswith("ok: ") and ("the ranks' sums" in sound) == bool(launcher)
    fell_back = doctor_says(work, launcher=launcher, GPUSIM_FAULT="wrong-flash_forward")
    assert fell_back.startswith("warning: ") and "general attention" in fell_back


def test_the_doctor_names_a_faulty_gpu(work):
    fault = {"GPUSIM_FAULT": "wrong-gelu", "GPUSIM_FAULT_RANK": 1}
    said = doctor_says(work, launcher=(*MPIRUN, "-np", 2), **fault)
    assert said.startswith("error: ") and "GPU 1 of" in said and "operation  gelu" in said


def test_the_doctor_says_when_it_cannot_run_it(work):
    said = doctor_says(work, "model.heads=3")
    assert said.startswith("warning: it could not run") and "heads" in said
