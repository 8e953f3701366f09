"""The schedule of a run whose length changes, and of a branch."""

import pytest
from harness import assert_close, sample_text


@pytest.fixture(autouse=True)
def linear(work):
    work.configure(train={"steps": 4}, optimizer={"lr": 0.008, "schedule": "linear"})


def assert_rates(run, thousandths):
    assert_close(run.column("lr"), [rate / 1000 for rate in thousandths], 1e-15)


def test_a_longer_run_follows_its_new_length(work, device):
    work.train(folder="run", device=device)
    longer = work.train("train.steps=8", folder="run", ranks=2, device=device)
    assert longer.stderr.count("it ends at step 8 instead of 4") == 1
    assert_rates(longer, [6, 4, 2, 1, 3, 2, 1, 0.5])


def test_a_shorter_run_and_the_stored_config_do_too(work):
    work.train("train.steps=2", "optimizer.schedule_steps=8", folder="run")
    assert_rates(work.train(folder="run"), [7, 6, 2, 1])
    again = work.train("train.steps=8", config="run/config.yaml", folder="run")
    assert_rates(again, [7, 6, 2, 1, 3, 2, 1, 0.5])


def test_steps_that_a_fixed_schedule_leaves_at_zero_are_refused(work):
    work.attempt("optimizer.schedule_steps=2").assert_refused("schedule_steps", "steps 3 to 4")
    work.train("optimizer.schedule_steps=4", folder="run")
    longer = work.attempt("optimizer.schedule_steps=4", "train.steps=5", folder="run")
    assert longer.status == 2 and "learning rate of 0" in longer.errors[0]


def test_a_branch_onto_other_data_has_a_schedule_of_its_own(work):
    work.write("other.txt", sample_text(900, seed=1))
    work.train(folder="parent")
    branch = ("checkpoint.init_from=parent", "data.train=other.txt", "optimizer.warmup_steps=50%")
    fixed = (*branch, "optimizer.schedule_steps=8")
    work.train(*fixed, "train.steps=5", folder="branch")
    assert_rates(work.train(*fixed, "train.steps=8", folder="branch"), [4, 8, 4, 2])
    assert_rates(work.train(*branch, "train.steps=8"), [4, 8, 4, 2])


def test_another_parent_means_another_run(work):
    work.train("checkpoint.every=2", folder="parent")
    work.train("checkpoint.init_from=parent", "train.steps=5", folder="branch")
    earlier = "checkpoint.init_from=parent/checkpoints/step-00000002"
    for folder in ("branch", "parent"):
        other = work.attempt(earlier, "train.steps=5", folder=folder)
        assert other.status == 2 and "this is another run" in other.errors[0]
    work.train("train.steps=6", folder="branch")
    same = work.train("checkpoint.init_from=./parent/", "train.steps=7", folder="branch")
    assert same.column("step") == [5, 6, 7]
