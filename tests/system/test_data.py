"""Which bytes become which samples, and data that cannot be used."""

import pytest
from harness import MPIRUN, PROGRAM, assert_close, sample_text

TEXT = sample_text(4000)
FROZEN = ("optimizer.lr=0", "data.shuffle=false")


def test_files_are_joined_in_sorted_order(work):
    whole = work.train()
    for index in range(100):
        work.write(f"my corpus/part {index:03}.txt", TEXT[index * 40 : (index + 1) * 40])
    work.write("my corpus/folder.txt/ignored", "x")
    listed = "['my corpus/part 09*', 'my corpus/part 0[0-8]*', 'my corpus/part 000.txt']"
    for files in ("my corpus/*.txt", listed, "~/*.txt", "${CORPUS}/*.txt"):
        env = {"HOME": work.path / "my corpus", "CORPUS": "my corpus"}
        assert work.train(f"data.train={files}", env=env).model_bytes == whole.model_bytes


def test_a_name_that_looks_like_a_glob_or_a_comment_is_a_name(work):
    work.write("notes [1] #2: ü.txt", TEXT)
    assert work.train("data.train=notes [1] #2: ü.txt").losses == work.train().losses


def test_an_epoch_sees_each_sample_once_in_any_order(work):
    epochs = ("train.steps=null", "train.epochs=2", "train.global_batch=64")
    ordered = work.train(*FROZEN, *epochs, "data.validation=text.txt")
    shuffled = work.train(*FROZEN, *epochs, "data.shuffle=true", ranks=3)
    assert ordered.column("samples") == ([64] * 7 + [51]) * 2
    assert ordered.losses[:8] == ordered.losses[8:]
    assert shuffled.losses[:8] != shuffled.losses[8:]
    for run in (ordered, shuffled):
        sums = [event["loss"] * event["samples"] for event in run.events("step")]
        means = [sum(sums[:8]) / 499, sum(sums[8:]) / 499]
        assert_close(means, ordered.column("loss", "eval") * 2, 1e-6)


def test_the_held_out_part_is_the_end(work):
    work.write("start.txt", TEXT[:3000])
    work.write("end.txt", TEXT[3000:])
    split = work.train("data.validation_fraction=0.25")
    files = work.train("data.train=start.txt", "data.validation=end.txt")
    assert split.model_bytes == files.model_bytes
    assert split.events("eval") == files.events("eval")


def test_a_stream_may_be_held_out_at_random(work):
    options = (*FROZEN, "train.steps=1", "train.global_batch=500")
    whole = work.train(*options)
    split = work.train(*options, "data.validation_fraction=0.25", "data.holdout=random", ranks=2)
    (trained,), (held,) = split.events("step"), split.events("eval")
    assert (trained["samples"], held["samples"]) == (374, 125)
    assert_close([(374 * trained["loss"] + 125 * held["loss"]) / 499], whole.losses, 1e-6)


def test_a_validation_file_that_the_glob_matches_is_not_trained_on(work):
    work.write("d/a.txt", TEXT)
    work.write("d/held.txt", sample_text(900, seed=1))
    (work.path / "link").symlink_to("d")
    both = work.train("data.train=d/*.txt", "data.validation=link/held.txt")
    assert both.model_bytes == work.train().model_bytes
    assert "left out of training: 1" in both.stderr
    listed = work.train("data.train=[d/a.txt,d/held.txt]", "data.validation=d/held.txt")
    assert listed.model_bytes == both.model_bytes
    assert "says nothing about new data" in work.train("data.validation=text.txt").stderr
    work.attempt("data.train=d/h*", "data.validation=d/*.txt").assert_refused("none is left")


def test_validation_runs_on_schedule_without_dropout_and_changes_nothing(work, device):
    options = (*FROZEN, "train.steps=5", "model.dropout=0.5")
    validate = ("data.validation=text.txt", "train.eval_every=2", "train.eval_samples=9")
    run = work.train(*options, *validate, device=device)
    assert run.column("step", "eval") == [2, 4, 5] and run.column("samples", "eval") == [9] * 3
    assert len(set(run.column("loss", "eval"))) == 1
    assert run.losses == work.train(*options, device=device).losses


@pytest.mark.parametrize(
    "override, phrases",
    [
        ("data.train=gone.txt", ["data.train", "gone.txt", "No such file"]),
        ("data.train=*.md", ["no file matches *.md"]),
        ("data.train=[text.txt, empty.txt]", ["empty.txt is empty"]),
        ("data.train=short.txt", ["short.txt is too short", "8 bytes", "needs 9"]),
        ("data.train=.", ["is a folder"]),
        ("data.train=/dev/null", ["not a regular file"]),
        ("data.validation=short.txt", ["data.validation", "short.txt is too short"]),
        ("data.validation_fraction=0.001", ["held-out end of", "text.txt is too short"]),
        ("data.validation_fraction=0.999", ["what is left of", "text.txt is too short"]),
    ],
)
def test_unusable_data_is_named(work, override, phrases):
    work.write("empty.txt", "")
    work.write("short.txt", "12345678")
    work.attempt(override).assert_refused(*phrases)


def test_one_sample_is_enough(work):
    work.write("text.txt", "123456789")
    run = work.train(ranks=2)
    assert run.column("samples") == [1] * 20 and run.losses[-1] < run.losses[0] - 1


@pytest.mark.parametrize(
    "text, phrase",
    [(b"!" + TEXT[1:], "differ from rank 0's"), (None, "No such file")],
    ids=["edited", "missing"],
)
def test_ranks_whose_data_differ_stop(work, text, phrase):
    work.write("node/text.txt" if text else "node/other.txt", text or TEXT)
    job = [PROGRAM, "config.yaml"]
    command = [*MPIRUN, "-np", 1, *job, ":", "-np", 1, "-wdir", work.path / "node", *job]
    work.execute(command).assert_refused("rank 1", "node/text.txt", phrase)
