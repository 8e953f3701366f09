"""Config files as people write them, and what they hear when one is wrong."""

import pytest
from harness import MPIRUN, PROGRAM, ROOT

PLAIN = """\
model:
  family: gpt2
  layers: 1
  heads: 2
  width: 16
  context: 8
data:
  train: text.txt
train:
  steps: 2
  global_batch: 4
optimizer:
  lr: 0.001
"""


def resolved(run):
    return (run.folder / "config.yaml").read_text()


def attempt(work, text, *overrides, **options):
    work.write("config.yaml", text)
    return work.attempt(*overrides, **options)


@pytest.fixture(scope="module")
def plain(shared_work):
    return attempt(shared_work, PLAIN)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("\n", "\r\n"),
        "\ufeff" + PLAIN,
        PLAIN.encode("utf-16"),
        "%YAML 1.1\n---\n" + PLAIN + "...\n",
        "---\n" + PLAIN + "---\n",
        PLAIN.rstrip(),
        PLAIN.replace("0.001", "1e-3  # peak").replace("16", "'16'").replace("gpt2", "GPT2"),
        PLAIN.replace("heads: 2", "heads: &two 2").replace("steps: 2", "steps: *two"),
        PLAIN.replace("  layers: 1\n", "  <<: {layers: 1, width: 99}\n"),
        "x-small: &small {layers: 1}\n" + PLAIN.replace("layers: 1", "<<: *small"),
        PLAIN.replace("optimizer:\n  lr", "comm:\noptimizer.lr"),
    ],
)
def test_ways_of_writing_one_config(shared_work, plain, text):
    run = attempt(shared_work, text)
    assert run.status == 0, run.stderr
    assert run.model_bytes == plain.model_bytes


@pytest.mark.parametrize(
    "override, line",
    [
        ("train.eval_every=10_000", "eval_every: 10000"),
        ("train.eval_every=1e4", "eval_every: 10000"),
        ("train.eval_every=010", "eval_every: 10"),
        ("run.seed=9223372036854775807", "seed: 9223372036854775807"),
        ("optimizer.lr=1e-4", "lr: 0.0001"),
        ("data.shuffle=yes", "shuffle: true"),
        ("data.shuffle=Off", "shuffle: false"),
        ("comm.bucket_size=25MB", "bucket_size: 25000000"),
        ("comm.bucket_size=2 MiB", "bucket_size: 2MiB"),
        ("comm.timeout=1h30m", "timeout: 5400s"),
        ("train.precision=BF16", "precision: bf16"),
        ("optimizer.betas=[0.9,0.99]", "betas: [0.9, 0.99]"),
        ("optimizer.warmup_steps=5 %", "warmup_steps: 5%"),
        ("optimizer={clip_norm: 2}", "clip_norm: 2"),
        ("optimizer.clip_norm=null", "clip_norm: 1"),
    ],
)
def test_ways_of_writing_a_value(work, override, line):
    assert f"  {line}\n" in resolved(work.train("train.steps=1", override))


@pytest.mark.parametrize(
    "overrides, phrase",
    [
        (["--steps=3"], "unknown option '--steps=3'"),
        (["model.vocab_size=100"], "256 tokens"),
        (["comm.backend=nccl"], "needs GPUs"),
    ],
)
def test_overrides_that_only_the_whole_program_can_refuse(work, overrides, phrase):
    """The loader's own refusals are in tests/unit/host/config_test.c."""
    work.attempt(*overrides).assert_refused(phrase)


def alias_bomb():
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["x-0: &a0 lol", *levels])


@pytest.mark.parametrize(
    "text, phrase",
    [
        (PLAIN + "#" * (1 << 20), "larger than the limit of 1 MiB"),
        ("x-a: " + "[" * 500_000, "deeper than the limit of 32"),
        (alias_bomb(), "limit of 100000"),
        ("x-a: &a [*a]", "inside its own anchor"),
        ("".join(f"x-{n}: 1\n" for n in range(50_000)), "more than 1000 keys"),
        ("include: config.yaml", "deeper than the limit of 8"),
        (f"include: [{', '.join(['empty.yaml'] * 100)}]", "limit of 64"),
        (b"model: \xff\xfe\n", "save the file as UTF-8"),
    ],
    ids=["size", "nesting", "aliases", "cycle", "keys", "include-depth", "includes", "encoding"],
)
def test_limits(work, text, phrase):
    work.write("empty.yaml", "")
    attempt(work, text).assert_refused(phrase)


def test_an_error_is_printed_once_however_many_ranks(work):
    attempt(work, PLAIN.replace("layers", "layres"), ranks=4).assert_refused("config.yaml:3")
    work.attempt(config="gone.yaml", ranks=2).assert_refused("cannot read gone.yaml")


def test_control_characters_cannot_reach_the_terminal(work):
    run = attempt(work, PLAIN + '"\\e[2Jkey": 1\n')
    run.assert_refused("?[2Jkey")
    assert "\x1b" not in run.stderr


def test_includes_are_relative_to_their_file_and_lose_to_it(work):
    work.write("a b/parts/base.yaml", PLAIN + "run: {seed: 5}\n")
    work.write("a b/parts/fast.yaml", "optimizer: {lr: 0.5}\nrun: {seed: 6}\n")
    work.write("a b/job.yaml", "run: {seed: 7}\ninclude: [parts/base.yaml, parts/fast.yaml]\n")
    text = resolved(work.train("model.layers=2", config="a b/job.yaml"))
    assert all(line in text for line in ("seed: 7", "lr: 0.5", "layers: 2", "width: 16"))


def test_a_setting_without_effect_draws_a_warning(work):
    run = work.train("train.steps=1", "optimizer.momentum=0.5", ranks=2)
    assert run.stderr.count("optimizer.momentum has no effect with AdamW") == 1


def two_ranks(work, first, second):
    ranks = [
        ["-np", 1, "-wdir", work.path / where, PROGRAM, *rest] for where, *rest in (first, second)
    ]
    return work.execute([*MPIRUN, *ranks[0], ":", *ranks[1]])


def test_ranks_whose_configs_differ_stop(work):
    work.write("config.yaml", PLAIN)
    work.write("node/config.yaml", PLAIN.replace("0.001", "0.002"))
    run = two_ranks(work, [".", "config.yaml"], ["node", "config.yaml"])
    run.assert_refused("rank 1", "optimizer.lr is 0.002 here and 0.001 on rank 0")
    run = two_ranks(work, [".", "config.yaml"], [".", "config.yaml", "run.seed=2"])
    run.assert_refused("run.seed is 2 here and 1 on rank 0")


def test_only_rank_0_needs_the_config_file(work):
    work.write("node/text.txt", (work.path / "text.txt").read_bytes())
    run = two_ranks(work, [".", "config.yaml"], ["node", "config.yaml", "run.seed=2"])
    run.assert_refused("configs differ")
    assert two_ranks(work, [".", "config.yaml"], ["node", "config.yaml"]).status == 0
    assert (work.path / "runs/config/model").is_dir()
    assert [path.name for path in (work.path / "node/runs/config").iterdir()] == ["logs"]


def test_help_and_version(work):
    assert work.execute([PROGRAM, "--help"]).stdout.startswith("Usage:")
    assert work.execute([PROGRAM, "--version"]).stdout.startswith("dptrain 0.")
    work.execute([PROGRAM]).assert_refused("no config file")


def test_the_manual_has_the_current_reference(work):
    reference = work.execute([PROGRAM, "--help-config"]).stdout
    assert "`bucket_size`" in reference
    assert reference in (ROOT / "docs/config.md").read_text()


def test_a_mistyped_command_is_not_reported_as_a_missing_file(work):
    result = work.execute([PROGRAM, "train", "config.yaml"])
    result.assert_refused("'train' is neither a command nor a config file")
