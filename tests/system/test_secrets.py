"""A made-up secret must turn up in no output and in no file that a job writes."""

import ctypes
import json
import shutil
import sys
from pathlib import Path

import pytest
from harness import MPIRUN, PROGRAM
from mirrors import system_rclone

SECRET = "dummy-swordfish"
REMOTE = f":local,secret_access_key={SECRET}:"


def assert_kept_secret(work, *results):
    assert [
        line for r in results for line in (r.stdout + r.stderr).splitlines() if SECRET in line
    ] == []
    written = [p for p in work.path.rglob("*") if p != work.path / "config.yaml"]
    assert [p for p in written if SECRET in p.name] == []
    assert [p for p in written if p.is_file() and SECRET.encode() in p.read_bytes()] == []


def succeed(work, *words, **options):
    result = work.execute([PROGRAM, *words], **options)
    assert result.status == 0, result.stderr
    return result


def test_a_run_that_moves_over_its_mirror_shows_and_stores_none(work):
    system_rclone()
    work.configure(
        data={"train": f"{REMOTE}{work.path}/text.txt", "cache_dir": "cache"},
        checkpoint={"mirror": f"{REMOTE}{work.path}/mirror"},
        preemption={"endpoint": f"http://me:{SECRET}@127.0.0.1:9"},
        env={"GITHUB_PAT": SECRET, "PGPASSWORD": SECRET, "OMP_STACKSIZE": "8M"},
    )
    first = work.train("train.steps=2")
    second = work.train("train.steps=4", folder="run", ranks=2)
    assert "after step 2" in second.stderr
    assert "GITHUB_PAT=<hidden>" in first.stderr and "OMP_STACKSIZE=8M" in first.stderr
    assert f":local,***:{work.path}/mirror" in (work.path / "mirror/config.yaml").read_text()
    commands = ["inspect run --json", "report run", "export run exported", "check config.yaml"]
    shown = [succeed(work, *words.split()) for words in commands]
    doctor = work.execute([PROGRAM, "doctor", "config.yaml"])
    assert "GITHUB_PAT=<hidden>" in doctor.stdout
    assert_kept_secret(work, first, second, *shown, doctor)


def test_a_stored_config_asks_for_the_address_again(work):
    system_rclone()
    mirror = f"checkpoint.mirror={REMOTE}{work.path}/mirror"
    work.train("train.steps=1", "data.validation_fraction=0.1", mirror, folder="run")
    stored = {"config": "run/config.yaml", "folder": "run"}
    refused = work.attempt("train.steps=2", **stored)
    assert refused.status == 2 and "add checkpoint.mirror=" in refused.errors[0]
    succeed(work, "eval", "run/config.yaml")
    assert work.train("train.steps=2", mirror, **stored).column("step") == [1, 2]


def seal(state):
    """As JSON, with the checksum that docs/checkpoints.md describes."""
    fields = {name: value for name, value in state.items() if name != "checksum"}
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    return json.dumps({**fields, "checksum": f"{xxh3(text, len(text)):016x}"})


def test_those_that_release_1_stored_go_no_further(work):
    shutil.copytree(Path(__file__).parent / "release-1/stream", work.path, dirs_exist_ok=True)
    (path,) = work.path.glob("run/checkpoints/*/state.json")
    state = json.loads(path.read_text())
    state["config"] = state["config"].replace("mirror: null", f'mirror: "{REMOTE}m"')
    state["config"] += f'env:\n  PGPASSWORD: "{SECRET}"\n'
    path.write_text(seal(state))
    report = succeed(work, "inspect", "run", "--json")
    assert ":local,***:m" in report.stdout
    resumed = work.train("checkpoint.keep=1", config="job.yaml", folder="run")
    assert_kept_secret(work, report, resumed)


def test_a_launched_script_gets_the_value_that_is_not_shown(work):
    work.configure(env={"GITHUB_PAT": SECRET})
    script = [sys.executable, "-c", "import os; print(os.environ['GITHUB_PAT'][::-1])"]
    env = {"ASAN_OPTIONS": "detect_leaks=0"}  # Open MPI keeps memory until exit.
    result = succeed(work, "launch", "-n", 2, "config.yaml", "--", *script, env=env)
    assert result.stdout.count(SECRET[::-1]) == 2
    assert_kept_secret(work, result)


@pytest.mark.parametrize("setting", [f"checkpoint.mirror={REMOTE}m", f"env.PW={SECRET}"])
@pytest.mark.parametrize("other_config", ["config.yaml", "elsewhere/../config.yaml"])
def test_ranks_that_differ_in_a_secret_say_so_without_it(work, setting, other_config):
    first = [PROGRAM, "config.yaml", setting]
    other = [PROGRAM, other_config, setting.replace(SECRET, SECRET + "2")]
    result = work.execute([*MPIRUN, "-np", 1, *first, ":", "-np", 1, *other])
    result.assert_refused("configs differ")
    assert_kept_secret(work, result)


@pytest.mark.parametrize(
    "words",
    [
        f"config.yaml checkpoint.init_from={REMOTE}run",
        f"config.yaml run.dir={REMOTE}run",
        f"config.yaml checkpoint.mirror=nonesuch://me:{SECRET}@bucket/x",
        f"config.yaml data.train=nonesuch://me:{SECRET}/a@bucket/x",
        f"config.yaml data.tokenizer=http://me:{SECRET}@127.0.0.1:9/x",
        f"config.yaml --env.PW={SECRET}",
        f"launch config.yaml --checkpoint.mirror={REMOTE}m",
        f"check config.yaml data.label_column=y model.family=mlp data.train={REMOTE}t.csv",
        f"inspect {REMOTE}run",
        f"report {REMOTE}run",
        f"export {REMOTE}run out",
    ],
)
def test_a_mistake_is_refused_without_it(work, words):
    result = work.execute([PROGRAM, *words.split()])
    result.assert_refused()
    assert_kept_secret(work, result)


@pytest.mark.parametrize("line", [f"PW={SECRET}", f"PW: *{SECRET}"])
def test_a_slip_in_the_file_is_refused_without_it(work, line):
    work.write("config.yaml", f"env:\n  {line}\n")
    result = work.attempt()
    result.assert_refused("config.yaml:")
    assert_kept_secret(work, result)


def test_a_run_folder_is_never_an_address(work):
    work.attempt(folder="s3://bucket/run").assert_refused("run.dir", "a path on this machine")
