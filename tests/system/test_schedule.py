"""The shape of a step on a GPU, from the simulator's record."""

import pytest
from harness import assert_close
from timeline import COMM, COMPUTE, COPY, WORK, Timeline, after_first_sum, waits_for

STEPS, MICRO_BATCHES = 6, 3
JOB = (f"train.steps={STEPS}", "train.global_batch=6", "train.micro_batch=1")
ON_TWO_GPUS = {"ranks": 2, "device": "simulator"}


@pytest.fixture(scope="module")
def run(shared_work):
    return shared_work.train(*JOB, **ON_TWO_GPUS)


@pytest.fixture(scope="module", params=[0, 1])
def timeline(run, request):
    return Timeline(after_first_sum(run.record(request.param)))


def steady_entries(timeline):
    updates = timeline.launches("update")
    assert len(updates) == STEPS
    return timeline.between(updates[3], updates[-1])  # By then every graph has been made.


def test_the_next_copy_does_not_wait_for_compute(timeline):
    copies, starts = timeline.find("copy", stream=COPY), timeline.launches("embedding")
    assert len(copies) == len(starts) == STEPS * MICRO_BATCHES
    for k, start in enumerate(starts[:-1]):
        assert waits_for(start, copies[k])
        assert not waits_for(copies[k + 1], start)


def test_the_host_stays_at_most_two_micro_batches_ahead(timeline):
    starts, ends = timeline.launches("embedding"), timeline.launches("position_gradient")
    for start, end in zip(starts[3:], ends[:-3], strict=True):
        assert waits_for(start, end, clock="host_knows")


def test_buckets_are_reduced_once_a_step_while_backward_goes_on(timeline):
    sums = timeline.find("all_reduce", element_bytes=4)
    buckets = len(sums) // STEPS
    assert buckets >= 4 and all(entry["stream"] == COMM for entry in sums)
    ends = timeline.launches("position_gradient")
    for step, update in enumerate(timeline.launches("update")):
        own = sums[step * buckets : (step + 1) * buckets]
        assert [e["address"] for e in own[1:]] == [e["address"] + 4 * e["count"] for e in own[:-1]]
        assert own[0]["address"] == sums[0]["address"]
        last_micro_batch = (step + 1) * MICRO_BATCHES - 1
        assert waits_for(own[0], ends[last_micro_batch - 1])
        assert not waits_for(own[0], ends[last_micro_batch])
        assert not waits_for(ends[last_micro_batch], own[0])
        assert waits_for(own[-1], ends[last_micro_batch]) and waits_for(update, own[-1])


def test_a_steady_step_allocates_and_plans_nothing(timeline):
    used = {entry["op"] for entry in steady_entries(timeline)}
    assert used == {*WORK, "record", "wait", "host_saw", "replay"}


def test_the_host_never_drains_the_device(timeline):
    newest, waits = None, 0
    for entry in steady_entries(timeline):
        if entry["op"] in WORK and entry["stream"] == COMPUTE:
            newest = entry
        elif entry["op"] == "host_saw" and entry["waited"] and newest:
            waits += 1
            assert not waits_for(entry, newest)
    assert waits > 0


@pytest.mark.parametrize("rank", [0, 1])
def test_everything_is_given_back(run, rank):
    timeline = Timeline(run.record(rank))
    allocated, freed = ({e["address"] for e in timeline.find(op)} for op in ("alloc", "free"))
    assert allocated == freed
    assert [entry["aborted"] for entry in timeline.find("nccl_close")] == [False]


NCCL_WAITS = ["0:1", "1:0", "0:2", "2:0", "host:0", "host:1"]


def test_the_list_of_waits_is_complete(timeline):
    signaller, kinds = {}, set()
    for entry in timeline.entries:
        if entry["op"] == "record":
            signaller[entry["event"]] = entry["stream"]
        elif entry["op"] in ("wait", "host_saw") and entry["event"] in signaller:
            kinds.add(f"{entry.get('stream', 'host')}:{signaller[entry['event']]}")
    assert kinds == set(NCCL_WAITS)


def goes_wrong(work, run, *overrides, **env):
    """A sanitizer may be the first to notice, and then ends the job."""
    job = work.start_training(*JOB, *overrides, **ON_TWO_GPUS, env=env)
    broken = job.finish(allow_reports=True)
    return broken.status != 0 or broken.losses != pytest.approx(run.losses, abs=1e-4)


@pytest.mark.parametrize("wait", NCCL_WAITS)
def test_every_kind_of_wait_is_needed(shared_work, run, wait):
    assert goes_wrong(shared_work, run, GPUSIM_DROP_WAIT=wait)


def test_staging_needs_the_host_to_wait_for_its_copies(shared_work, run):
    assert not goes_wrong(shared_work, run, "comm.backend=mpi")
    assert goes_wrong(shared_work, run, "comm.backend=mpi", GPUSIM_DROP_WAIT="host:2")


def test_the_kernels_need_their_barriers(shared_work, run):
    assert goes_wrong(shared_work, run, GPUSIM_FAULT="no-barrier")


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_other_schedules_give_the_same_bytes(shared_work, run, seed):
    other = shared_work.train(*JOB, **ON_TWO_GPUS, env={"GPUSIM_SEED": seed})
    assert other.model_bytes == run.model_bytes


def test_products_work_without_a_bias_epilogue(shared_work, run):
    other = shared_work.train(*JOB, **ON_TWO_GPUS, env={"GPUSIM_FAULT": "no-epilogue"})
    assert Timeline(other.record()).launches("add_bias")
    assert_close(other.losses, run.losses, 1e-5)


def test_a_full_size_model_launches_within_the_limits(work):
    """GPT-2 124M at batch 48, where batch x sequence x vocabulary is past 2^31."""
    work.configure(
        model={"layers": 12, "heads": 12, "width": 768, "context": 1024, "vocab_size": 50257},
        train={"steps": 2, "global_batch": 48, "precision": "auto"},
        comm={"bucket_size": None},
    )
    work.write("text.txt", b"x" * 100_000)
    run = work.train("comm.backend=nccl", device="simulator", env={"GPUSIM_RECORD_ONLY": 1})
    assert "124,439,808 parameters, bf16" in run.stderr and "1 micro-batch of 48" in run.stderr
    sums = Timeline(after_first_sum(run.record())).find("all_reduce", element_bytes=4)
    assert len(sums) == 2 * 19
