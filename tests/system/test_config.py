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
    "old, new, phrases",
    [
        ("layers", "layres", ["config.yaml:3", "'model.layres'", "did you mean 'model.layers'"]),
        ("lr", "learning_rate", ["config.yaml:13", "did you mean 'optimizer.lr'"]),
        ("steps: 2", "lr: 2", ["config.yaml:10", "did you mean 'optimizer.lr'"]),
        ("optimizer:", "optimiser:", ["config.yaml:12", "did you mean 'optimizer'"]),
        ("train:\n", "training:\n", ["config.yaml:9", "did you mean 'train'"]),
        ("layers", "zzzzzz", ["config.yaml:3", "--help-config"]),
        ("heads: 2", "layers: 2", ["config.yaml:4", "duplicate key 'layers'", "line 3"]),
        ("optimizer:", "train.steps: 3\noptimizer:", ["config.yaml:12", "duplicate", ":10"]),
        ("steps: 2", "steps: many", ["config.yaml:10", "train.steps", "'many'"]),
        ("steps: 2", "steps: 2.5", ["config.yaml:10", "whole number"]),
        ("steps: 2", "steps: 0", ["config.yaml:10", "from 1 to"]),
        ("steps: 2", "steps: [2]", ["config.yaml:10", "found a list"]),
        ("steps: 2", "steps: 1,000", ["config.yaml:10", "10_000"]),
        ("0.001", "nan", ["config.yaml:13", "optimizer.lr"]),
        ("0.001", "-1", ["config.yaml:13", "optimizer.lr"]),
        ("gpt2", "bert", ["config.yaml:2", "expected gpt2"]),
        ("  width: 16\n", "", ["config.yaml", "model.width", "missing"]),
        ("  steps: 2\n", "", ["train.steps", "missing", "train.epochs"]),
        ("heads: 2", "heads: 3", ["config.yaml:4", "do not divide", "config.yaml:5"]),
        ("steps: 2", "steps: 2\n  epochs: 1", ["config.yaml:11", "contradicts train.steps"]),
        ("global_batch", "accumulation_steps", ["config.yaml:11", "train.micro_batch"]),
        ("  heads", "\theads", ["config.yaml:4", "not tabs"]),
        ("layers: ", "layers:\u00a0", ["config.yaml:4", "no-break spaces"]),
        ("model:", "```yaml\nmodel:", ["config.yaml:1", "Markdown fence"]),
        ("text.txt", "*.txt", ["config.yaml:8", "in quotes"]),
        ("text.txt", "${NO_SUCH_NAME}/a", ["config.yaml:8", "NO_SUCH_NAME is not set"]),
        ("optimizer:\n  lr: 0.001", "optimizer: adamw", ["config.yaml:12", "'key: value'"]),
        ("optimizer:", "---\noptimizer:", ["config.yaml:13", "second document"]),
        ("model:", "include: gone.yaml\nmodel:", ["config.yaml:1", "no file gone.yaml"]),
        ("model:", "nccl: {file: gone.conf}\nmodel:", ["config.yaml:1", "nccl.file", "gone.conf"]),
        ("model:", "nccl: {debug: A, NCCL_DEBUG: B}\nmodel:", ["duplicate key 'nccl.NCCL_DEBUG'"]),
        (PLAIN, "# nothing\n", ["config.yaml is empty"]),
    ],
)
def test_mistakes_are_named_with_file_line_and_key(work, old, new, phrases):
    attempt(work, PLAIN.replace(old, new, 1)).assert_refused(*phrases)


@pytest.mark.parametrize(
    "overrides, phrase",
    [
        (["train.stpes=3"], "command line: unknown key 'train.stpes'; did you mean 'train.steps'"),
        (["train.steps"], "expected key=value"),
        (["train.loss_scale=1e30"], "to 1.8446744073709552e+19"),
        (["train.steps="], "the value is empty"),
        (["--steps=3"], "unknown option '--steps=3'"),
        (["comm.bucket_size=25"], "such as 25MiB"),
        (["model.dropout=1"], "to below 1"),
        (["optimizer.betas=[0.9]"], "a list of two numbers"),
        (["data.sequence_length=9"], "longer than model.context"),
        (["model.vocab_size=100"], "256 tokens"),
        (["optimizer.min_lr=1"], "above optimizer.lr"),
        (["data.validation=text.txt", "data.validation_fraction=0.1"], "contradicts"),
        (["comm.backend=nccl", "run.device=cpu"], "nccl needs GPUs"),
        (["comm.backend=nccl"], "needs GPUs"),
    ],
)
def test_bad_overrides(work, overrides, phrase):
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
