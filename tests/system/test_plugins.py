"""Networks through the C API."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
from harness import BUILD, MPIRUN, PROGRAM, ROOT
from interruptions import checkpoint
from tables import TEST_PLUGIN, configure, model_config, plugin, predict, predictions


@pytest.fixture(autouse=True)
def table(work):
    configure(work, plugin(stack={"sizes": [6, 5]}))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed")
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", prefix], check=True, capture_output=True
    )
    return prefix


def compile_with_pkg_config(installed, source, library):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(installed / "lib/pkgconfig")}
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "dptrain"], env=environment, text=True
    )
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, "-o", library, *shlex.split(flags)], check=True
    )


def test_the_example_builds_outside_the_tree_and_trains_under_mpirun(work, installed):
    example = shutil.copytree(
        installed / "share/dptrain/examples/residual-mlp", work.path / "residual-mlp"
    )
    assert len((example / "residual-mlp.c").read_text().splitlines()) < 60
    for arguments in (
        ["-S", example, "-B", "build", f"-DCMAKE_PREFIX_PATH={installed}"],
        ["--build", "build"],
    ):
        subprocess.run(["cmake", *arguments], cwd=work.path, check=True, capture_output=True)
    data = ["data.train=flowers.csv", "data.validation=flowers.csv", "data.label_column=species"]
    data += ["data.train_labels=null", "data.validation_labels=null", "train.epochs=30"]
    command = [*MPIRUN, "-np", 2, installed / "bin/dptrain", example / "residual-mlp.yaml", *data]
    run = work.execute(
        [*command, "model.options.width=8", "optimizer.lr=0.02"], folder="runs/residual-mlp"
    )
    assert run.status == 0 and run.column("accuracy", "eval")[-1] > 0.9, run.stderr
    # Stored models have this fingerprint, so it must never change.
    assert model_config(run)["graph"] == "c9e38ce79a4eacd1"
    compile_with_pkg_config(installed, example / "residual-mlp.c", work.path / "again.so")
    assert len(predictions(work, run.folder, "flowers.csv", "--library", "again.so")) == 60
    assert "--library" in predict(work, run.folder, "flowers.csv").errors[0]


def test_the_manual_shows_the_example_as_it_is():
    assert (ROOT / "examples/residual-mlp/residual-mlp.c").read_text() in (
        ROOT / "docs/plugins.md"
    ).read_text()


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("int other;", "needs DP_PLUGIN"),
        (
            "void f(dp_graph *g) {}\nconst dp_plugin dptrain_plugin = {99, f};",
            "version 99 of the C API",
        ),
        (
            "void gone(void);\nvoid f(dp_graph *g) { gone(); }\nDP_PLUGIN(f)",
            "undefined symbol: gone",
        ),
        ("void f(dp_graph *g) {}\nDP_PLUGIN(f)", "the model has no operations"),
    ],
    ids=["no model", "newer", "unlinked", "empty"],
)
def test_a_library_that_will_not_do_is_refused(work, installed, source, phrase):
    compile_with_pkg_config(
        installed, work.write("bad.c", f"#include <dptrain.h>\n{source}\n"), work.path / "bad.so"
    )
    work.attempt("model.library=bad.so", "model.options=null").assert_refused(phrase)


@pytest.mark.parametrize(
    ("override", "phrase"),
    [
        ("model.library=gone.so", "there is no file gone.so"),
        ("model.library=flowers.csv", "must be a shared library"),
        (
            "model.options.haed=false",
            "model.options.haed: the model does not read it; did you mean 'head'?",
        ),
        ("model.options.head=3", "expected true or false"),
        ("model.options.stack.sizes=[1,2,3,4]", "up to 3 positive whole numbers"),
        ("model.options.kind=100%s", "there is no kind 100%s"),
        (
            "model.options.head=no",
            "(loss): its input is [rows, 5], and the data's classes are [rows, 3]",
        ),
        ("model.options=3", "expected a map"),
        ("model.dropout=0.1", "a plugin reads model.options"),
    ],
)
def test_mistakes_are_named(work, override, phrase):
    work.attempt(override).assert_refused(phrase)


def test_it_resumes_bit_for_bit_with_recomputing_and_sharding(work, device):
    configure(work, plugin(kind="tangle", dropout=0.2), train={"precision": "bf16"})
    whole = work.train("checkpoint.keep_every=5", ranks=2, device=device)
    shutil.copytree(checkpoint(whole.folder, 5), checkpoint(work.path / "cut", 5))
    frugal = ("train.recompute=block", "optimizer.shard=true")
    resumed = work.train(*frugal, folder="cut", ranks=2, device=device)
    assert "after step 5" in resumed.stderr and resumed.model_bytes == whole.model_bytes


def test_options_that_keep_the_graph_may_change_for_fine_tuning(work):
    configure(work, plugin(kind="tangle"))
    start = (f"model.from={work.train().folder}/model", "model.options=null")
    tuned = work.train(*start, "model.options.dropout=0.1")
    assert model_config(tuned)["options"] == {"kind": "tangle", "dropout": "0.1"}
    work.attempt(*start, "model.options.kind=stack").assert_refused("another network")


def test_another_build_of_the_library_is_noticed(work):
    run, stale = work.train("train.steps=2"), {"STALE_PLUGIN": 1}
    resumed = work.attempt(folder=run.folder, env=stale)
    assert resumed.status == 2 and "another network" in resumed.errors[0]
    predict(work, run.folder, "flowers.csv", "--library", TEST_PLUGIN, env=stale).assert_refused(
        "another network"
    )
    job = ["-np", 1, PROGRAM, "config.yaml"]
    mixed = work.execute([*MPIRUN, *job, ":", "-x", "STALE_PLUGIN=1", *job])
    mixed.assert_refused("every node needs the same library")


def test_a_language_model_trains_generates_and_is_trained_on(work, device):
    configure(work, {**plugin(kind="language"), "context": 8}, {"train": "text.txt"})
    run = work.train(device=device)
    assert run.losses[-1] < 0.7 * run.losses[0]
    command = [PROGRAM, "generate", run.folder, "--prompt=the", "--max-tokens=9", "--json"]
    assert (
        len(
            json.loads(work.execute([*command, "--library", TEST_PLUGIN], device=device).stdout)[
                "ids"
            ]
        )
        == 9
    )
    again = work.train(
        f"model.from={run.folder}/model", "model.options=null", "optimizer.lr=0", device=device
    )
    assert again.model_bytes == run.model_bytes and model_config(again) == model_config(run)
