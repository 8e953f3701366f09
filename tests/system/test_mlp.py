"""Training, resuming, evaluating and using a model of rows."""

import json
import math
import shutil

import pytest
from harness import PROGRAM, assert_close
from interruptions import checkpoint
from tables import CLASSES, NAMES, as_csv, configure, flowers, model_config, predict, predictions

DEEP = {"family": "mlp", "hidden": [9, 8], "activation": "gelu", "norm": "layer", "dropout": 0.2}
DATA = {"train": "flowers.csv", "label_column": "species", "validation": "unseen.csv"}
UNSEEN = flowers(31, seed=1)


def set_up(work):
    configure(work, DEEP, DATA, optimizer={"schedule_steps": 12}, train={"label_smoothing": 0.1})
    work.write("unseen.csv", as_csv(UNSEEN))


@pytest.fixture(autouse=True)
def tables(work):
    set_up(work)


@pytest.fixture(scope="module")
def trained(shared_work):
    set_up(shared_work)
    return shared_work.train("checkpoint.keep_every=6")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_run_resumes_bit_for_bit(work, device, precision):
    settings, options = (
        (f"train.precision={precision}", "optimizer.shard=true"),
        {"ranks": 2, "device": device},
    )
    whole = work.train(*settings, "checkpoint.keep_every=5", **options)
    shutil.copytree(checkpoint(whole.folder, 5), checkpoint(work.path / "cut", 5))
    resumed = work.train(*settings, "train.recompute=block", folder="cut", **options)
    assert "after step 5" in resumed.stderr and resumed.model_bytes == whole.model_bytes
    assert model_config(resumed) == model_config(whole)
    assert resumed.events("eval") == whole.events("eval")


def test_three_ranks_give_one_ranks_figures_and_count_each_row_once(work, device, trained):
    run = work.train("train.micro_batch=3", ranks=3, device=device)
    assert_close(run.losses, trained.losses, 1e-4)
    (result,), (expected,) = run.events("eval"), trained.events("eval")
    assert (result["samples"], result["accuracy"]) == (31, expected["accuracy"])


def test_eval_and_predict_agree_with_validation(work, device, trained):
    (expected,) = trained.events("eval")
    (work.path / "flowers.csv").unlink()
    command = [PROGRAM, "eval", "config.yaml", "--checkpoint", trained.folder]
    result = json.loads(work.execute(command, device=device).stdout)
    assert_close(result["accuracy"], expected["accuracy"], 1e-9)  # It prints nine digits.
    assert "perplexity" not in result
    work.write("new.csv", as_csv([["x", *row[2::-1]] for row in UNSEEN], ["more", *NAMES[2::-1]]))
    rows = predictions(work, trained.folder / "model", "new.csv", "--probabilities", device=device)
    pairs = list(zip(rows, (row[3] for row in UNSEEN), strict=True))
    assert sum(row["prediction"] == label for row, label in pairs) / 31 == expected["accuracy"]
    loss = -sum(math.log(float(row[f"probability_{label}"])) for row, label in pairs) / 31
    assert_close([loss, result["loss"]], [expected["loss"]] * 2, 1e-5)


def test_formulas_stay_text(work):
    names = dict(zip(CLASSES, ["=1+1", "@SUM(A1)", "-2"], strict=True))
    work.write("flowers.csv", as_csv([[*row[:3], names[row[3]]] for row in flowers()]))
    run = work.train("data.validation=null", "train.steps=60", "optimizer.schedule_steps=60")
    ids = ['+cmd|"/c calc"!A0', "-1.5", "a;=b\nc"]
    work.write(
        "new.csv",
        as_csv([[i, *row] for i, row in zip(ids, flowers(3), strict=True)], ["=id", *NAMES]),
    )
    rows = predictions(work, run.folder, "new.csv", "--keep", "=id")
    assert [row["prediction"] for row in rows] == ["'=1+1", "'@SUM(A1)", "-2"]
    assert [row["'=id"] for row in rows] == [f"'{ids[0]}", *ids[1:]]


def test_predict_fills_a_cell_only_when_told_to(work, trained):
    mean = model_config(trained)["columns"][1]["mean"]
    work.write("new.csv", as_csv([[7, mean, 1500], [7, "", 1500]], NAMES[:3]))
    predict(work, trained.folder, "new.csv").assert_refused("new.csv:3: column 'stem'", "--missing")
    given, filled = predictions(work, trained.folder, "new.csv", "--missing=mean")
    assert given == filled


def test_predict_and_generate_refuse_what_is_not_theirs(work, trained):
    work.write("new.csv", "stem\n1\n")
    predict(work, trained.folder, "new.csv").assert_refused("no column is named 'Petal length'")
    work.execute([PROGRAM, "generate", trained.folder]).assert_refused("use dptrain predict")
    work.configure()
    predict(work, work.train("train.steps=1").folder, "new.csv").assert_refused("dptrain generate")


def test_a_later_run_on_other_rows_keeps_the_models_figures(work, trained):
    work.write("flowers.csv", as_csv([row[::-1] for row in UNSEEN[:15]], NAMES[::-1]))
    branch = work.train(f"checkpoint.init_from={checkpoint(trained.folder, 6)}")
    tuned = work.train(f"model.from={trained.folder}/model", "model.hidden=null", "optimizer.lr=0")
    assert model_config(branch) == model_config(tuned) == model_config(trained)
    assert tuned.model_bytes == trained.model_bytes


def test_changed_rows_do_not_resume_but_another_way_to_save_them_does(work, trained):
    shutil.copytree(checkpoint(trained.folder, 6), checkpoint(work.path / "cut", 6))
    work.write("flowers.csv", as_csv(flowers(seed=2)))
    changed = work.attempt(folder="cut")
    assert changed.status == 2 and "training data has other contents" in changed.stderr
    work.write("flowers.csv", as_csv(flowers(), delimiter="\t").encode("utf-16"))
    assert work.train(folder="cut").model_bytes == trained.model_bytes


def test_the_other_commands_take_a_table(work, trained):
    planned = json.loads(work.execute([PROGRAM, "check", "--json", "config.yaml"]).stdout)
    assert planned["parameters"] == sum(weight.size for weight in trained.weights.values())
    assert (
        "samples/s" in work.execute([PROGRAM, "bench", "train", "--steps=2", "config.yaml"]).stdout
    )
    assert work.execute([PROGRAM, "export", trained.folder, "copy"]).status == 0
    assert predictions(work, "copy", "unseen.csv") == predictions(
        work, trained.folder, "unseen.csv"
    )
