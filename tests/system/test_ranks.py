"""The result does not depend on how the batch is split."""

import pytest
from harness import GPUS, REAL_GPUS, assert_close, sample_text

# 45 training samples: with a global batch of 7, each epoch ends with a step of 3.
UNEVEN = ("train.global_batch=7", "model.dropout=0.2", "data.validation_fraction=0.2")


@pytest.fixture(scope="module")
def short_text(shared_work):
    shared_work.write("text.txt", sample_text(455))
    return shared_work


@pytest.fixture(scope="module")
def one_rank(short_text):
    return short_text.train(*UNEVEN)


@pytest.mark.parametrize("ranks, micro_batch", [(1, 3), (2, "auto"), (3, 1), (3, 2), (8, 5)])
def test_any_split_gives_one_cpu_ranks_results(short_text, one_rank, device, ranks, micro_batch):
    run = short_text.train(*UNEVEN, f"train.micro_batch={micro_batch}", ranks=ranks, device=device)
    assert run.column("samples") == ([7] * 6 + [3]) * 2 + [7] * 6
    assert_close(run.losses, one_rank.losses, 1e-4)
    assert_close(run.column("grad_norm"), one_rank.column("grad_norm"), 1e-4)
    assert_close(run.column("loss", "eval"), one_rank.column("loss", "eval"), 1e-4)
    assert run.column("samples", "eval") == [11]


def test_ranks_may_share_gpus_over_mpi(short_text, one_rank):
    options = (*UNEVEN, "comm.backend=mpi", "train.micro_batch=2")
    run = short_text.train(*options, ranks=3, device="simulator", env={"GPUSIM_GPUS": 2})
    assert [run.record(rank)[0]["gpu"] for rank in range(3)] == [0, 1, 0]
    assert not any(entry["op"] == "all_reduce" for entry in run.record())
    assert_close(run.losses, one_rank.losses, 1e-4)


def test_dropout_and_the_seed_matter(short_text, one_rank):
    for change in ("model.dropout=0", "run.seed=2"):
        assert abs(short_text.train(*UNEVEN, change).losses[0] - one_rank.losses[0]) > 1e-3


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_same_command_gives_the_same_bytes(short_text, device, precision):
    options = (*UNEVEN, "train.steps=8", "train.micro_batch=2", f"train.precision={precision}")
    first, second = (
        short_text.train(*options, ranks=3, device=device, env={"GPUSIM_SEED": seed})
        for seed in (1, 2)
    )
    assert first.model_bytes == second.model_bytes
    assert first.losses == second.losses


def test_bf16_follows_fp32(short_text, one_rank, device):
    run = short_text.train(*UNEVEN, "train.precision=bf16", ranks=2, device=device)
    assert run.losses != one_rank.losses
    assert_close(run.losses, one_rank.losses, 0.01)


@pytest.mark.parametrize("env", [{"DPTRAIN_CPU_ISA": "portable"}, {"OMP_NUM_THREADS": 3}])
def test_cpu_kernels_and_threads_agree(short_text, one_rank, env):
    run = short_text.train(*UNEVEN, env=env)
    assert ("portable" if "DPTRAIN_CPU_ISA" in env else "3 threads") in run.stderr
    assert_close(run.losses, one_rank.losses, 1e-4)


def test_accumulation_steps_set_the_global_batch(work):
    work.configure(train={"global_batch": None, "accumulation_steps": 2, "micro_batch": 3})
    run = work.train(ranks=2)
    assert run.column("samples")[0] == 12
    assert "global_batch: 12" in (run.folder / "config.yaml").read_text()


@pytest.mark.parametrize("device", GPUS)
def test_nccl_is_used_when_asked_for_even_on_one_gpu(short_text, one_rank, device):
    ranks = REAL_GPUS if device == "gpu" else 1
    run = short_text.train(*UNEVEN, "comm.backend=nccl", ranks=ranks, device=device)
    assert "over NCCL" in run.stderr and ("Simulated" in run.stderr) == (device == "simulator")
    assert_close(run.losses, one_rank.losses, 1e-4)


@pytest.mark.parametrize("shard", ["false", "true"])
def test_shared_memory_sums_what_mpi_sums(short_text, shard):
    """One bucket of several outboxes, in parts that do not fill the last."""
    options = ("model.width=96", "comm.bucket_size=25MiB", "comm.reduce=exact", "train.steps=3")
    options += ("train.micro_batch=2", f"optimizer.shard={shard}")
    shared = short_text.train(*options, ranks=3)
    mpi = short_text.train(*options, "comm.backend=mpi", ranks=3)
    assert "over shared memory" in shared.stderr and "over MPI" in mpi.stderr
    assert shared.model_bytes == mpi.model_bytes


def test_mpi_sums_where_memory_cannot_be_shared(short_text, one_rank):
    run = short_text.train(*UNEVEN, ranks=2, env={"OMPI_MCA_osc": "^sm"})
    assert "over MPI" in run.stderr
    assert_close(run.losses, one_rank.losses, 1e-4)
