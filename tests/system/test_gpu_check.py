"""The report of make gpu-check must never show a failure, or a test that did not end, as a pass."""

import os
import subprocess
import sys
import tarfile
import time
from types import SimpleNamespace

import pytest
from harness import MPIRUN, PROGRAM, ROOT
from shared_gpu import AS_SEPARATE_HOSTS

sys.path += [str(ROOT / "tests/gpu_check"), str(ROOT / "tests/bench")]
import archive
import check
from machine import Machine
from report import Report, Skipped
from speed import last_json


def new_report(folder, budget=60):
    return Report(folder / "build", folder / "out", "# Title", budget)


def archived(report):
    with tarfile.open(report.archive) as files:
        return {entry.name: files.extractfile(entry).read() for entry in files}


@pytest.mark.parametrize(
    "script, is_test, outcome, passed",
    [
        ("true", True, "passed", True),
        ("exit 77", True, "FAILED", False),
        ("exit 1", False, "FAILED", False),
        ("sleep 60", True, "out of time", False),
        ("sleep 60", False, "out of time", True),
    ],
)
def test_each_outcome_is_reported(tmp_path, script, is_test, outcome, passed):
    def work():
        report.run("sh", "-c", f"echo '```'; {script}")

    report = new_report(tmp_path)
    report.stage("One", 0.3 if "sleep" in script else 60, work, is_test)
    text = report.path.read_text()
    assert report.passed == passed and f"| One | {outcome} |" in text
    assert "sleep" in script or "````\n```\n````" in text


def test_a_skip_gives_its_reason_and_a_spent_budget_starts_nothing(tmp_path):
    def skip():
        raise Skipped("it takes two GPUs")

    report = new_report(tmp_path)
    assert not report.stage("One", 60, skip) and report.passed
    assert "| skipped | 0 | it takes two GPUs |" in report.path.read_text()
    spent = new_report(tmp_path, budget=0)
    assert not spent.stage("Two", 60, pytest.fail) and not spent.passed


def test_a_mistake_in_a_stage_fails_only_that_stage(tmp_path):
    report = new_report(tmp_path)
    assert not report.stage("One", 60, lambda: {}["mfu"]) and report.stage("Two", 60, str)
    assert not report.passed and "KeyError: 'mfu'" in report.path.read_text()


STUCK_TESTS = """
import time
def test_fine(tmp_path):
    (tmp_path / "dull.txt").touch()
def test_wrong(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("a loss")
    (tmp_path / "model.safetensors").touch()
    assert 2 + 2 == 5
def test_stuck(tmp_path):
    (tmp_path / "stuck").touch()
    time.sleep(600)
"""


def test_a_deadline_keeps_the_tracebacks_and_the_run_folders(tmp_path, monkeypatch):
    wait = subprocess.Popen.wait

    def expire_once_stuck(process, timeout=None):
        monkeypatch.undo()
        while process.poll() is None and not list(report.folder.rglob("stuck")):
            time.sleep(0.05)
        return wait(process, 0)

    def work():
        (report.folder / "test_some.py").write_text(STUCK_TESTS)
        words = (sys.executable, "-m", "pytest", "-p", "tracebacks", "--tb=line", "--basetemp=runs")
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        monkeypatch.setattr(subprocess.Popen, "wait", expire_once_stuck)
        report.run(*words, cwd=report.folder, env=env)

    report = new_report(tmp_path)
    assert not report.stage("some", 60, work)
    files = archived(report)
    log = files["logs/01-some.txt"].decode()
    assert "FAILED test_some.py::test_wrong\n" in log and "line 11 in test_stuck" in log
    assert files["stages/some/runs/test_wrong0/metrics.jsonl"] == b"a loss"
    assert not [name for name in files if name.endswith(("dull.txt", ".safetensors"))]
    assert sorted(os.listdir(tmp_path / "out")) == ["logs.tar.gz", "report.md"]


def test_the_archive_stays_small_and_says_what_it_lacks(tmp_path, monkeypatch):
    def work():
        for index in range(8):
            (report.folder / f"{index}.txt").write_bytes(os.urandom(100_000))
        report.run("sh", "-c", "echo first; seq 100000; echo last; exit 1")

    monkeypatch.setattr(archive, "FILE_BYTES", 50_000)
    monkeypatch.setattr(archive, "ARCHIVE_BYTES", 100_000)
    report = new_report(tmp_path)
    report.stage("some", 60, work)
    files = archived(report)
    assert report.archive.stat().st_size < 250_000 and b"stages/some/" in files["left-out.txt"]
    assert b"\nfirst\n" in files["logs/01-some.txt"] and files["logs/01-some.txt"].endswith(
        b"last\n"
    )


@pytest.mark.parametrize("gpus", [1, 8])
def test_each_part_fits_one_command_with_a_build(gpus):
    parts = check.parts_for(Machine(gpus), [])
    assert len(parts) == 3 and check.PART_SECONDS <= 600 - 30
    assert max(sum(s.seconds for s in part) for part in parts.values()) <= check.PART_SECONDS - 120


def test_only_takes_parts_and_stages_in_the_usual_order():
    parts = check.parts_for(Machine(1), [])
    first, second = check.choose(parts, ["speed", "main-job", "operations"])
    assert [stage.name for stage in first] == ["operations", "main-job"] and second == parts[
        "speed"
    ]
    assert check.choose(parts, []) == list(parts.values()) and not check.choose(parts, ["build"])
    with pytest.raises(ValueError, match="sped is no part or stage"):
        check.choose(parts, ["sped"])


def test_a_stage_gets_only_the_time_that_later_ones_can_spare():
    given = []
    report = SimpleNamespace(end=time.monotonic() + 500, stage=lambda _, s, *more: given.append(s))
    stages = [check.Stage("a", 10, None), check.Stage("b", 400, None, is_brief=True)]
    check.run_stages(report, stages, patience=1)
    assert 10 < given[0] <= 100 and given[1] == 400


def test_a_bundle_for_another_release_is_an_error(work):
    work.write("bundle/release", "warty x86_64\n")
    work.write("bundle/SHA256SUMS", "")
    command = [ROOT / "tests/gpu_check/with-bundle", "echo", "ran"]
    run = work.execute(command, env={"GPU_BUNDLE": "bundle"})
    assert (run.status, run.stdout) == (2, "") and "is for warty x86_64" in run.stderr


def test_two_ranks_share_a_gpu_under_nccl_only_as_separate_hosts(work):
    def attempt(*under):
        words = (PROGRAM, "config.yaml", "train.steps=1", "comm.backend=nccl")
        command = [*MPIRUN, "-np", 2, *under, *words]
        return work.execute(command, device="simulator", env={"GPUSIM_GPUS": 1})

    attempt("env", "NCCL_HOSTID=same").assert_refused("NCCL needs one each")
    run = attempt(*AS_SEPARATE_HOSTS)
    assert run.status == 0, run.stderr
    assert "all_reduce" in {entry["op"] for entry in run.record(1)}


def test_a_result_is_found_among_warnings():
    noise = "[rank0]: a warning\n[W1225 09:00:00] another\n[1,0] and one of MPI's\n3\n"
    assert last_json(f"{noise}[41.5, 0.25]\n{noise}") == [41.5, 0.25]
    assert last_json(f'{noise}{{"mfu": null}}\n') == {"mfu": None}
    with pytest.raises(ValueError):
        last_json(noise)


@pytest.mark.parametrize("status, count", [(0, 3), (100, 0)])
def test_the_driver_says_how_many_gpus_there_are(work, status, count):
    driver = f"int cuInit(unsigned flags) {{ return {status}; }}\n"
    work.write("driver.c", driver + "int cuDeviceGetCount(int *n) { *n = 3; return 0; }\n")
    assert work.execute(["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"]).status == 0
    env = {"LD_LIBRARY_PATH": ".", "PYTHONPATH": os.pathsep.join(sys.path)}
    script = "import harness; print(harness.REAL_GPUS)"
    assert work.execute([sys.executable, "-c", script], env=env).stdout == f"{count}\n"


FIND_CUBLAS = f"""
cmake_minimum_required(VERSION 3.22)
include("{ROOT}/cmake/Wheels.cmake")
dp_take_from_wheel(cublas ${{major}} cublasLt.h headers libcublasLt.so.${{major}} library_file)
message("found ${{library_file}}")
"""


@pytest.mark.parametrize("folder, major", [("cu13", 13), ("cublas", 12)])
def test_cublas_is_found_in_a_wheel_of_the_toolkits_version(work, folder, major):
    def find(*options):
        env = {"PYTHON": sys.executable, "PYTHONPATH": work.path / "site"}
        return work.execute(["cmake", *options, "-P", "find.cmake"], env=env).stderr.strip()

    work.write("find.cmake", FIND_CUBLAS)
    library = work.write(f"site/nvidia/{folder}/lib/libcublasLt.so.{major}", "")
    for header in ("cublasLt.h", "cublas_api.h", "driver_types.h"):
        work.write(f"site/nvidia/{folder}/include/{header}", "")
    assert find("-Dmajor=11") == "found"
    assert find(f"-Dmajor={major}", "-Dheaders=/own", "-Dlibrary_file=/own.so") == "found /own.so"
    assert find(f"-Dmajor={major}", "-Dheaders=/own") == f"found {library}"
    assert sorted(os.listdir(work.path / "wheels/cublas")) == ["cublasLt.h", "cublas_api.h"]
