"""What a run goes on from, and what it refuses to."""

import ctypes
import json
import shutil
from pathlib import Path

import pytest
from harness import PROGRAM, assert_close, read_safetensors, sample_text
from interruptions import DROPOUT, assert_same_run, checkpoint, faulty_disk, saved_steps, state_of
from model_folders import safetensors_bytes

RECIPE = (DROPOUT, "optimizer.schedule_steps=40")
HALF = (*RECIPE, "train.steps=10", "checkpoint.every=4")
FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def half_done(work):
    """Checkpoints 4, 8 and 10 in the folder "run"."""
    return work.train(*HALF, folder="run").folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused_untouched(work, folder, overrides, *phrases):
    before = contents(folder)
    run = work.attempt(*overrides, folder=folder.name, ranks=2)
    assert run.status == 2 and len(run.errors) == 1, run.stderr
    assert all(phrase in run.errors[0] for phrase in phrases), run.errors
    assert contents(folder) == before


@pytest.mark.parametrize("extra", ["train.precision=bf16", "optimizer.name=sgd"])
def test_more_steps_continue_a_finished_run(work, device, extra):
    work.write("text.txt", sample_text(300))  # Five steps an epoch, the last one short.
    where = {"ranks": 2, "device": device}
    work.train(*RECIPE, extra, "train.steps=7", folder="run", **where)
    resumed = work.train(*RECIPE, extra, "train.steps=12", folder="run", **where)
    assert_same_run(resumed, work.train(*RECIPE, extra, "train.steps=12", **where))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_exact_sums_give_the_same_bytes_on_any_ranks(work, device, precision):
    work.write("text.txt", sample_text(700))
    work.configure(data={"validation_fraction": 0.2}, train={"global_batch": 19, "eval_every": 3})
    options = (*RECIPE, "comm.reduce=exact", f"train.precision={precision}")
    for leg, (ranks, threads) in enumerate([(2, 1), (3, 1), (1, 3), (8, 1)], 1):
        moved = (f"train.steps={3 * leg}", f"run.threads={threads}")
        run = work.train(*options, *moved, folder="run", ranks=ranks, device=device)
    assert_same_run(run, work.train(*options, "train.steps=12", device=device))
    rounded = work.train(*options, "train.steps=12", "comm.reduce=fp32", device=device)
    assert_close(run.losses, rounded.losses, 1e-4 if precision == "fp32" else 1e-2)


def test_exact_sums_are_the_same_over_mpi_and_nccl(work):
    options, where = (DROPOUT, "comm.reduce=exact", "train.steps=4"), {"device": "simulator"}
    over_mpi = work.train(*options, "comm.backend=mpi", ranks=3, **where)
    assert_same_run(over_mpi, work.train(*options, ranks=2, **where))


def test_exact_sums_fix_the_micro_batch_and_report_overflow(work, device):
    exact = (*HALF, "comm.reduce=exact")
    folder = work.train(*exact, "train.micro_batch=3", folder="run", device=device).folder
    changed = (*exact, "train.steps=12", "train.micro_batch=2")
    assert_refused_untouched(work, folder, changed, "train.micro_batch", "is 2 here and 3")
    work.train(*exact, "train.steps=12", folder="run", ranks=2, device=device)
    assert state_of(folder, 12)["micro_batch"] == 3
    wild = ("optimizer.name=sgd", "optimizer.lr=1e9", "optimizer.clip_norm=0", "checkpoint.every=1")
    run = work.attempt(*exact, *wild, ranks=2, device=device)
    first_skipped = run.column("skipped").index(True) + 1
    assert run.status == 3 and saved_steps(run.folder)[-1] == first_skipped


def test_fp32_sums_stay_close_after_a_move(work, device):
    work.train(*HALF, folder="run", ranks=2)
    moved = (*RECIPE, "train.steps=30", "train.micro_batch=2", "comm.bucket_size=1KiB")
    run = work.train(*moved, folder="run", ranks=3, device=device)
    assert_close(run.losses, work.train(*RECIPE, "train.steps=30", ranks=2).losses, 1e-4)


def test_auto_keeps_what_the_first_start_made_of_it(work):
    work.configure(
        train={"global_batch": None, "accumulation_steps": 2, "micro_batch": 2, "precision": "auto"}
    )
    work.train("train.steps=4", folder="run", ranks=2, device="simulator")
    run = work.train("train.steps=6", folder="run", ranks=3)
    assert "parameters, bf16" in run.stderr and run.column("samples") == [8] * 6


def test_the_stored_config_resumes_and_a_finished_run_is_left_alone(work, half_done):
    before = contents(half_done)
    moved = shutil.move(half_done, work.path / "moved here")
    again = work.train("comm.timeout=5m", config=f"{moved}/config.yaml", folder="moved here/")
    assert "finished already" in again.stderr
    assert list(contents(moved).values()) == list(before.values())
    longer = work.train("train.steps=20", config=f"{moved}/config.yaml", folder="moved here")
    assert_same_run(longer, work.train(*RECIPE))


def test_a_run_that_is_past_the_steps_asked_for_says_whose_model_it_has(work):
    model = work.train("train.steps=3", folder="run").model_bytes
    for loses_model in (False, True):
        if loses_model:
            shutil.rmtree(work.path / "run/model")
        again = work.train("train.steps=2", folder="run")
        assert (
            "its model is that of step 3. For a model of 2 steps, set a new run.dir" in again.stderr
        )
        assert again.model_bytes == model


def test_keep_and_keep_every(work):
    run = work.train("checkpoint.every=2", "checkpoint.keep=2", "checkpoint.keep_every=7")
    assert saved_steps(run.folder) == [7, 14, 18, 20]
    assert (checkpoint(run.folder, 20) / "model.safetensors").read_bytes() == run.model_bytes
    moments = read_safetensors(checkpoint(run.folder, 20) / "optimizer.safetensors")
    assert {f"{name}.{n}_moment" for name in run.weights for n in ("first", "second")} == set(
        moments
    )


def flip_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


DAMAGE = {
    "optimizer.safetensors: it does not match": lambda c: flip_last_bit(
        c / "optimizer.safetensors"
    ),
    "model.safetensors: it has 3 bytes": lambda c: (c / "model.safetensors").write_text("abc"),
    "model.safetensors: No such file": lambda c: (c / "model.safetensors").unlink(),
    "state.json does not match": lambda c: edit(c / "state.json", '"epoch": 0', '"epoch": 1'),
    "state.json is not valid JSON": lambda c: (c / "state.json").write_text("{"),
    "state.json: No such file": lambda c: (c / "state.json").unlink(),
}


@pytest.mark.parametrize("reason", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_passed_over(work, half_done, reason):
    DAMAGE[reason](checkpoint(half_done, 10))
    work.write("run/checkpoints/step-00000011.partial/model.safetensors", "half")
    report = work.execute([PROGRAM, "inspect", "run"])
    assert report.status == 1 and reason in report.stdout and "after step 8" in report.stdout
    run = work.train(*RECIPE, folder="run")
    assert "passing over run/checkpoints/step-00000010: " in run.stderr and reason in run.stderr
    assert_same_run(run, work.train(*RECIPE))
    assert [path.name for path in half_done.glob("checkpoints/*.*")] == ["step-00000010.damaged"]


def make_unreadable(path):
    """A link to itself fails as a disk does: the file is neither missing nor wrong."""
    kept = path.rename(path.with_suffix(".kept"))
    path.symlink_to(path.name)
    return kept


def test_a_read_error_is_not_damage(work, half_done):
    state = checkpoint(half_done, 10) / "state.json"
    kept, before = make_unreadable(state), contents(half_done)
    failed = work.attempt(*RECIPE, folder="run")
    assert failed.status == 1 and "cannot read state.json" in failed.errors[0]
    assert contents(half_done) == before
    kept.replace(state)

    tensors = checkpoint(half_done, 10) / "optimizer.safetensors"
    kept = make_unreadable(tensors)
    job = work.start_training(*RECIPE, folder="run")
    assert "will try again" in job.process.stderr.readline()
    kept.replace(tensors)
    assert job.finish().status == 0 and not list(half_done.glob("checkpoints/*.damaged"))
    assert "after step 10" in (half_done / "logs/rank-0.log").read_text()


def test_an_export_does_not_take_an_older_step_after_a_read_error(work, half_done):
    make_unreadable(checkpoint(half_done, 10) / "model.safetensors")
    failed = work.execute([PROGRAM, "export", "run", "copy"])
    assert failed.status == 1 and "cannot read model.safetensors" in failed.errors[0]


def test_checkpoints_beyond_keep_make_room_before_a_save(work, half_done):
    """They pile up while the data is unchecked, and no save could succeed on a disk they fill."""
    failed = work.attempt(*RECIPE, "checkpoint.keep=2", folder="run", env=faulty_disk(DISK_KILL=4))
    assert failed.status == -9 and saved_steps(half_done) == [8, 10]


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "dptrain.json"])
def test_a_damaged_model_is_exported_again(work, half_done, name):
    before = contents(half_done / "model")
    path = half_done / "model" / name
    if name.endswith(".json"):
        path.write_bytes(path.read_bytes()[:20])
    else:
        flip_last_bit(path)
    report = work.execute([PROGRAM, "inspect", "run"])
    assert report.status == 1 and f"run/model  UNUSABLE: {name}" in report.stdout
    assert "The model is damaged" in work.train(*HALF, folder="run").stderr
    assert contents(half_done / "model") == before


def test_a_marker_without_a_checksum_is_judged_by_the_checkpoint(work, half_done):
    marker = half_done / "model/dptrain.json"
    marker.write_text(json.dumps({**json.loads(marker.read_text()), "weights": None}))
    edit(half_done / "model/config.json", "{", '{"mine": 1,')
    assert "finished already" in work.train(*HALF, folder="run").stderr
    flip_last_bit(half_done / "model/model.safetensors")
    assert "The model is damaged" in work.train(*HALF, folder="run").stderr


def test_it_never_starts_over_silently(work, half_done):
    assert_refused_untouched(work, half_done, (*RECIPE, "checkpoint.resume=never"), "holds a run")
    edit(checkpoint(half_done, 10) / "state.json", '"format": 2', '"format": 3')
    assert_refused_untouched(work, half_done, RECIPE, "format 3", "newer dptrain")
    edit(checkpoint(half_done, 10) / "state.json", '"format": 3', '"format": 2')
    for step in saved_steps(half_done):
        flip_last_bit(checkpoint(half_done, step) / "model.safetensors")
    assert_refused_untouched(work, half_done, RECIPE, "no checkpoint of run verifies")
    shutil.rmtree(half_done / "checkpoints")
    assert_refused_untouched(work, half_done, RECIPE, "a model but no checkpoint")


def test_the_model_folder_is_mended_and_keeps_the_users_files(work, half_done):
    notes = work.write("run/model/README.md", "Mine.")
    (half_done / "model/model.safetensors").unlink()
    mended = work.train(*HALF, folder="run")
    assert mended.model_bytes == (checkpoint(half_done, 10) / "model.safetensors").read_bytes()
    assert_same_run(work.train(*RECIPE, folder="run"), work.train(*RECIPE))
    assert notes.read_text() == "Mine."


def test_resume_always_needs_a_checkpoint(work, half_done):
    work.attempt(*RECIPE, "checkpoint.resume=always").assert_refused("must resume")
    assert len(work.train(*RECIPE, "checkpoint.resume=always", folder="run").losses) == 20


def test_a_users_own_config_is_never_replaced(work):
    mine = work.write("mine/config.yaml", "# Mine.\ninclude: ../config.yaml\n")
    run = work.attempt(config=mine, folder="mine")
    assert run.status == 2 and "did not write" in run.errors[0]
    assert mine.read_text().startswith("# Mine.")


@pytest.mark.parametrize(
    "change, phrase, allowed",
    [
        ("model.width=32", "model.width is 32 here and 16", False),
        ("optimizer.name=sgd", "optimizer.name is sgd", False),
        ("data.sequence_length=4", "data.sequence_length is 4", False),
        ("data.train=other.txt", "training data has other contents", False),
        ("data.validation_fraction=0.5", "training data has 2,000 bytes here and 4,000", False),
        ("optimizer.lr=0.02", "optimizer.lr is 0.02 here and 0.01", True),
        ("run.seed=2", "run.seed is 2", True),
        ("train.global_batch=4", "train.global_batch is 4", True),
        ("data.validation=other.txt", "validation data", True),
    ],
)
def test_changes_are_refused_by_name(work, half_done, change, phrase, allowed):
    work.write("other.txt", sample_text(4000, seed=1))
    assert_refused_untouched(work, half_done, (*RECIPE, change), phrase)
    insisting = work.attempt(*RECIPE, change, "checkpoint.allow_changes=true", folder="run")
    assert insisting.status == (0 if allowed else 2), insisting.stderr


def test_moved_data_is_the_same_data(work, half_done):
    text = (work.path / "text.txt").read_bytes()
    work.write("elsewhere/a.txt", text[:1000])
    work.write("elsewhere/b.txt", text[1000:])
    run = work.train(*RECIPE, "data.train=elsewhere/*.txt", folder="run")
    assert_same_run(run, work.train(*RECIPE))


def test_a_changed_batch_goes_on_from_the_same_sample(work):
    frozen = ("optimizer.lr=0", "data.validation=text.txt")
    work.train(*frozen, "train.steps=5", folder="run")
    rest = ("train.steps=null", "train.epochs=1", "train.global_batch=100")
    run = work.train(*frozen, *rest, "checkpoint.allow_changes=true", folder="run")
    assert run.column("samples") == [8] * 5 + [100] * 4 + [59]
    mean = sum(event["loss"] * event["samples"] for event in run.events("step")) / 499
    assert_close([mean], run.column("loss", "eval")[-1:], 1e-6)


def test_branching_from_another_run(work, half_done):
    source, unbroken = f"checkpoint.init_from={checkpoint(half_done, 8)}", work.train(*RECIPE)
    same = work.train(*RECIPE, source, ranks=1)
    assert same.model_bytes == unbroken.model_bytes and same.losses == unbroken.losses[8:]
    assert state_of(same.folder, 20)["run_id"] != state_of(half_done, 10)["run_id"]

    work.write("other.txt", sample_text(900, seed=1))
    other = (*RECIPE, "checkpoint.init_from=run", "optimizer.lr=0.001", "data.train=other.txt")
    assert work.train(*other, "train.steps=12", folder="branch").column("step") == [11, 12]
    work.attempt(*other, "model.layers=3").assert_refused("init_from", "model.layers is 3")
    work.attempt(*other, "train.steps=10").assert_refused("at step 10 already")
    shutil.rmtree(half_done)
    work.attempt(*other).assert_refused("checkpoint.init_from", "No such file")
    assert work.train(*other, "train.steps=13", folder="branch").column("step") == [11, 12, 13]


@pytest.mark.parametrize(
    "ranks, saves, pair",
    [
        (2, "checkpoint.every=0", "0 and 1"),
        (2, "checkpoint.every=6", "0 and 1"),
        (3, "checkpoint.every=6", "1 and 2"),
    ],
)
def test_replicas_that_drifted_apart_are_not_saved(work, ranks, saves, pair):
    careless = {"GPUSIM_DROP_WAIT": "0:2"}  # The update no longer waits for the sums.
    run = work.attempt(saves, ranks=ranks, device="simulator", env=careless)
    assert run.status == 1 and f"ranks {pair} have drifted apart" in run.errors[0]
    assert not saved_steps(run.folder)


def test_lost_metrics_do_not_stop_a_resume(work, half_done):
    metrics = half_done / "metrics.jsonl"
    metrics.write_text(metrics.read_text().partition('"step","step":4,')[0])
    run = work.train(*RECIPE, "train.steps=12", folder="run")
    assert "was shortened" in run.stderr and run.column("step") == [1, 2, 3, 11, 12]


def test_a_container_layer_draws_a_warning(work):
    for name in ("lower", "upper", "scratch", "layer"):
        (work.path / name).mkdir()
    mount = "mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=scratch layer"
    inside = ["unshare", "--mount", "--map-root-user", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    if work.execute([*inside, "true"]).status != 0:
        pytest.skip("an overlay cannot be mounted here")
    run = work.execute([*inside, PROGRAM, "config.yaml", "run.dir=layer/run"])
    assert run.status == 0 and "container's own layer" in run.stderr


def test_inspect(work, half_done):
    text = work.execute([PROGRAM, "inspect", "run"])
    assert text.status == 0 and text.stdout.count("ok, format 2") == 3
    report = json.loads(work.execute([PROGRAM, "inspect", "--json", "run"]).stdout)
    assert (report["resume_step"], report["model_step"]) == (10, 10)
    assert [(c["step"], c["ok"]) for c in report["checkpoints"]] == [(s, True) for s in (10, 8, 4)]
    one = work.execute([PROGRAM, "inspect", checkpoint(half_done, 4), "--json"])
    assert json.loads(one.stdout)["checkpoints"][0]["epoch_position"] == 32
    work.execute([PROGRAM, "inspect", "."]).assert_refused("holds no checkpoint")
    work.execute([PROGRAM, "inspect"]).assert_refused("usage")


def test_a_stored_format_1_checkpoint_resumes(work, device):
    """The folder is as a release wrote it, with the losses that followed. Never regenerate it."""
    shutil.copytree(FORMAT_1, work.path, dirs_exist_ok=True)
    expected = json.loads((FORMAT_1 / "losses.json").read_text())
    run = work.train(config="job.yaml", folder="run", ranks=2, device=device)
    assert "after step 5" in run.stderr
    assert_close(run.losses, expected, 1e-5)


def xxh3(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype = ctypes.c_uint64
    return f"{function(data, ctypes.c_size_t(len(data))):016x}"


def move_tensors(folder, source, ending, name):
    """Moves some of a checkpoint's tensors to a file of their own, which state.json then lists."""
    state = json.loads((folder / "state.json").read_text())
    tensors, holds = read_safetensors(folder / source), state["files"][source]["holds"]
    for file, moved in ((source, False), (name, True)):
        data = safetensors_bytes({k: v for k, v in tensors.items() if k.endswith(ending) == moved})
        (folder / file).write_bytes(data)
        state["files"][file] = {"bytes": len(data), "xxh3": xxh3(data), "holds": holds}
    del state["checksum"]
    checksum = xxh3(json.dumps(state, sort_keys=True, separators=(",", ":")).encode())
    (folder / "state.json").write_text(json.dumps({**state, "checksum": checksum}))


def test_tensors_are_found_in_the_files_that_a_checkpoint_lists(work, half_done):
    move_tensors(checkpoint(half_done, 10), "model.safetensors", ".bias", "biases")
    move_tensors(checkpoint(half_done, 10), "optimizer.safetensors", ".second_moment", "squares")
    resumed = work.train(*RECIPE, "train.steps=12", folder="run")
    assert "after step 10" in resumed.stderr
    assert_same_run(resumed, work.train(*RECIPE, "train.steps=12"))


@pytest.mark.parametrize("name", ["squares", "../squares"])
def test_a_listed_file_that_is_damaged_or_elsewhere_is_not_used(work, half_done, name):
    newest = checkpoint(half_done, 10)
    move_tensors(newest, "optimizer.safetensors", ".second_moment", name)
    if name == "squares":
        (newest / name).write_bytes((newest / name).read_bytes()[:-1] + b"\x7f")
    resumed = work.train(*RECIPE, "train.steps=12", folder="run")
    assert "after step 8" in resumed.stderr
    assert_same_run(resumed, work.train(*RECIPE, "train.steps=12"))
