"""The four precisions, the loss scale, and runs that diverge."""

import json
import re

import numpy as np
import pytest
from harness import PROGRAM, assert_close, read_safetensors
from interruptions import DROPOUT, assert_same_run, checkpoint, saved_steps, state_of

# So high and so restless that the scale falls, grows and overflows again within 20 steps.
SCALED = ("train.precision=fp16", "train.loss_scale=2097152", "train.loss_scale_window=2")
RECIPE = (*SCALED, DROPOUT, "optimizer.schedule_steps=20")
EXPLODING = ("optimizer.name=sgd", "optimizer.lr=1e12", "optimizer.clip_norm=0")


@pytest.fixture(scope="module")
def scaled(shared_work, device):
    return shared_work.train(*RECIPE, "checkpoint.keep_every=1", ranks=2, device=device)


def tensors(folder, step):
    files = sorted(checkpoint(folder, step).glob("*.safetensors"))
    return [path.read_bytes() for path in files]


def test_the_scale_halves_and_doubles(scaled):
    scale, clean = 2097152, 0
    for step in scaled.events("step"):
        assert step["loss_scale"] == scale and step["skipped"] == (step["grad_norm"] is None)
        clean = 0 if step["skipped"] else clean + 1
        scale *= 0.5 if step["skipped"] else 2 if clean % 2 == 0 else 1
    skipped = scaled.column("skipped")
    assert skipped[0] and any(skipped[skipped.index(False) :])


def test_a_skipped_step_changes_no_weight_or_moment(scaled):
    for step in scaled.events("step")[1:]:
        before, after = (tensors(scaled.folder, step["step"] + i) for i in (-1, 0))
        assert len(after) == 2 and (before == after) == step["skipped"]


def test_the_scale_resumes_with_the_run(shared_work, scaled, device):
    where = {"ranks": 2, "device": device, "folder": f"halves-{device}"}
    half = shared_work.train(*RECIPE, "train.steps=9", **where)
    assert state_of(half.folder, 9)["loss_scale"] == scaled.column("loss_scale")[9]
    resumed = shared_work.train(*RECIPE, **where)
    assert_same_run(resumed, scaled)
    assert resumed.column("loss_scale") == scaled.column("loss_scale")


def test_exact_sums_skip_the_same_steps_on_any_ranks(work):
    alone = work.train(*RECIPE, "comm.reduce=exact")
    assert any(alone.column("skipped")) and not all(alone.column("skipped"))
    assert_same_run(
        work.train(*RECIPE, "comm.reduce=exact", "optimizer.shard=true", ranks=3), alone
    )


def bench(work, *arguments, **options):
    return work.execute([PROGRAM, "bench", "precision", "config.yaml", *arguments], **options)


def test_the_benchmark_measures_what_training_does(work, device):
    result = bench(work, "--steps", 5, "--json", device=device)
    rows = {row["precision"]: row for row in map(json.loads, result.stdout.splitlines())}
    assert list(rows) == ["fp32", "tf32", "bf16", "fp16"] and not result.folder.exists()
    if device == "cpu":
        assert "sm_80" in rows.pop("tf32")["not_run"]
    losses = {}
    for name, row in rows.items():
        brief = ("train.steps=5", "optimizer.schedule_steps=20", f"train.precision={name}")
        losses[name] = work.train(*brief, device=device).losses
        distance = np.abs(np.subtract(losses[name], losses["fp32"])).max()
        # It prints nine digits.
        assert [row["loss"], row["distance"]] == pytest.approx([losses[name][-1], distance], 1e-8)
        assert row["tokens_per_s"] > 0 and row["skipped"] == 0
        assert (row["distance"] > 0) == (name != "fp32")
        assert_close(losses[name], losses["fp32"], 0.01)


def test_the_benchmarks_table(work):
    lines = bench(work, "--steps=2").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["precision", "fp32", "tf32", "bf16", "fp16"]
    assert "1.00x" in lines[1] and "not run" in lines[2]
    bench(work, "--steps=0").assert_refused("--steps")
    bench(work, "model.width=65536", "model.layers=48").assert_refused("does not fit")


def test_without_fp32_the_table_has_no_ratios(work):
    work.configure(model={"context": 4096, "width": 128, "layers": 1}, train={"global_batch": 1})
    work.write("text.txt", b"x" * 10_000)
    small = {"GPUSIM_MEMORY_MIB": 1100, "GPUSIM_RECORD_ONLY": 1}
    _, fp32, _, bf16, _ = bench(
        work, "--steps=2", device="simulator", env=small
    ).stdout.splitlines()
    assert "not run" in fp32 and bf16.split()[2] == bf16.split()[-2] == "-"


def test_tf32_is_refused_by_name_where_it_is_missing(work):
    work.attempt("train.precision=tf32").assert_refused("train.precision", "tf32 needs", "use fp32")
    turing = {"device": "simulator", "env": {"GPUSIM_CAPABILITY": 75}}
    work.attempt("train.precision=tf32", **turing).assert_refused("tf32 needs", "sm_75")


def test_awkward_sizes_draw_a_hint_on_tensor_cores_only(work):
    odd = ("train.steps=1", "model.width=18", "data.sequence_length=7")
    hinted = work.train(*odd, "train.precision=bf16", device="simulator").stderr
    assert "model.width is 18" in hinted and "such as 24" in hinted and "length is 7" in hinted
    assert "multiples of 8" not in work.train(*odd, device="simulator").stderr


def test_padding_the_vocabulary_shows_nowhere(work, device):
    run = work.train("model.vocab_size=257", "train.steps=1", "optimizer.lr=0", device=device)
    moments = read_safetensors(checkpoint(run.folder, 1) / "optimizer.safetensors")
    assert run.weights["transformer.wte.weight"].shape == (257, 16)
    assert moments["transformer.wte.weight.first_moment"].shape == (257, 16)
    assert_close(run.losses, [np.log(257)], 0.05)  # With the padding it would be log(320).


def test_divergence_is_explained_and_reaches_no_checkpoint(work, device):
    options = ("train.max_skipped=6", "checkpoint.every=1", "checkpoint.keep=100")
    run = work.attempt(*EXPLODING, *options, ranks=2, device=device)
    assert run.status == 3 and len(run.errors) == 1 and "MPI_ABORT" not in run.stderr
    skipped = [step["step"] for step in run.events("step") if step["skipped"]]
    assert len(skipped) == 6 and skipped[-1] == run.column("step")[-1]
    assert f"diverged at step {skipped[0]}: it and all steps up to {skipped[-1]}" in run.errors[0]
    assert re.search(r"on rank 0, .* operation \d+, \w+ .* for samples \d+", run.errors[0])
    assert "optimizer.lr" in run.errors[0] and not (run.folder / "model").exists()
    assert saved_steps(run.folder)[-1] == skipped[0]
    for path in run.folder.glob("checkpoints/*/*.safetensors"):
        assert all(np.isfinite(tensor).all() for tensor in read_safetensors(path).values())


def test_a_run_that_ends_while_it_diverges_is_no_success(work):
    run = work.attempt(*EXPLODING, "train.steps=6")
    assert run.status == 3 and "up to 6 were skipped" in run.errors[0]


def test_an_overflow_at_the_scales_floor_ends_the_run(work, device):
    floor = ("train.precision=fp16", "train.loss_scale=4e9", "train.min_loss_scale=1e9")
    run = work.attempt(*floor, "data.shuffle=false", ranks=2, device=device)
    assert run.status == 3 and run.column("loss_scale") == [4e9, 2e9, 1e9]
    assert "backward pass of operation 16, head_loss (transformer.wte.weight)" in run.errors[0]
    assert "for samples 16, 17, 18, 19; 1 other rank" in run.errors[0] and "bf16" in run.errors[0]


def test_a_weight_that_fp16_cannot_hold_is_named(work):
    run = work.attempt(*EXPLODING, "train.precision=fp16", "train.max_skipped=2")
    assert run.status == 3 and "the parameter transformer.wte.weight is not finite" in run.errors[0]
