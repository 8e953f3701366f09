"""What NCCL is told, and what users are told of that."""

import re
import shutil

import pytest
from harness import MPIRUN, PROGRAM, ROOT

PROFILES = sorted((ROOT / "configs/nccl").glob("*.conf"))
BRIEF = "train.steps=1"


def settings_in(text):
    """The origin of each NAME=value that the banner or `check` shows."""
    return dict(re.findall(r"^(?:settings)? *((?:NCCL|FI)_\w+=.*?) \((.+)\)$", text, re.M))


def seen_by_nccl(run, rank):
    return {entry["setting"] for entry in run.record(rank) if entry["op"] == "nccl_setting"}


def warnings_of(run):
    return [line for line in run.stderr.splitlines() if line.startswith("dptrain: warning: ")]


JOB = """\
include: config.yaml
nccl:
  file: [nccl/ethernet.conf, nccl/aws-efa.conf]
  algo: [Ring, Tree]
  p2p_disable: true
  ib_disable: null
  socket_nthreads: 2
env: {FI_LOG_LEVEL: warn}
"""
IN_FORCE = {
    "FI_EFA_USE_HUGE_PAGE=0": "nccl/aws-efa.conf:",
    "FI_LOG_LEVEL=warn": "job.yaml:8",
    "FI_PROVIDER=efa": "nccl/aws-efa.conf:",
    "NCCL_ALGO=Ring,Tree": "job.yaml:4",
    "NCCL_BUFFSIZE=4194304": "command line",
    "NCCL_CONF_FILE=site.conf": "environment",
    "NCCL_CROSS_NIC=1": "site.conf:1",
    "NCCL_DEBUG=INFO": "environment, over nccl/aws-efa.conf:",
    "NCCL_NET=AWS Libfabric": "nccl/aws-efa.conf:",
    "NCCL_NSOCKS_PERTHREAD=4": "nccl/ethernet.conf:",
    "NCCL_NVLS_ENABLE=0": "the default",
    "NCCL_P2P_DISABLE=1": "job.yaml:5",
    "NCCL_SOCKET_IFNAME=^docker0,lo": "nccl/aws-efa.conf:",
    "NCCL_SOCKET_NTHREADS=2": "job.yaml:7, over site.conf:2",
}


@pytest.mark.parametrize("starter", ["launch", "mpirun", "mpirun, with the config on one node"])
def test_every_ranks_nccl_sees_exactly_what_check_printed(work, starter):
    shutil.copytree(ROOT / "configs/nccl", work.path / "nccl")
    work.write("job.yaml", JOB)
    work.write("node-b/text.txt", (work.path / "text.txt").read_bytes())
    for node in (".", "node-b"):
        work.write(f"{node}/site.conf", "NCCL_CROSS_NIC=1\nNCCL_SOCKET_NTHREADS=8\n")
    env = {"NCCL_DEBUG": "INFO", "NCCL_CONF_FILE": "site.conf"}
    job = ["job.yaml", BRIEF, "nccl.buffsize=4M"]

    check = work.execute([PROGRAM, "check", "-n", 3, "--gpu-memory=8GB", *job], env=env)
    printed = settings_in(check.stdout)
    assert printed.keys() == IN_FORCE.keys(), check.stderr
    assert all(printed[setting].startswith(origin) for setting, origin in IN_FORCE.items())

    elsewhere = ["-wdir", work.path / "node-b"] if "one node" in starter else []
    command = [*MPIRUN, "-np", 1, PROGRAM, *job, ":", "-np", 2, *elsewhere, PROGRAM, *job]
    if starter == "launch":
        command = [PROGRAM, "launch", "-n", 3, *job]
        env["ASAN_OPTIONS"] = "detect_leaks=0"
    run = work.execute(command, device="simulator", env=env)
    assert run.status == 0, run.stderr
    assert settings_in(run.stderr) == printed
    for rank in range(3):
        assert seen_by_nccl(run, rank) == printed.keys()


@pytest.mark.parametrize("profile", PROFILES, ids=lambda path: path.stem)
def test_a_profile_gives_reasons_and_arrives_as_written(work, profile):
    lines = profile.read_text().splitlines()
    active = {line: n for n, line in enumerate(lines, 1) if line and not line.startswith("#")}
    assert active and all(lines[n - 2].startswith("# ") for n in active.values())
    run = work.train(BRIEF, f"nccl.file={profile}")
    assert settings_in(run.stderr) == {line: f"{profile}:{n}" for line, n in active.items()}
    assert not warnings_of(run)


def test_the_lines_that_profiles_suggest_are_valid_too(work):
    text = "".join(path.read_text() for path in PROFILES)
    suggested = re.findall(r"^# ((?:NCCL|FI)_\w+=.*)", text, re.M)
    work.write("all.conf", "\n".join(suggested))
    run = work.train(BRIEF, "nccl.file=all.conf")
    assert suggested and set(settings_in(run.stderr)) == set(suggested)
    assert not warnings_of(run)


def test_doubtful_settings_draw_one_warning_each(work):
    env = {"NCCL_P2P_DISABLE": "true", "NCCL_VERSION": "2.19.3"}
    run = work.train(BRIEF, "nccl.socket_ifnam=eth0", ranks=2, env=env)
    misread, misspelt = warnings_of(run)
    assert "environment: NCCL reads NCCL_P2P_DISABLE=true as 0; write 1" in misread
    assert "command line: " in misspelt and "did you mean NCCL_SOCKET_IFNAME?" in misspelt


def test_check_warns_of_a_doubt_once(work):
    check = [PROGRAM, "check", "config.yaml", "nccl.socket_ifnam=eth0"]
    for command in (check, [*MPIRUN, "-np", 2, *check]):
        (warning,) = warnings_of(work.execute(command))
        assert "did you mean NCCL_SOCKET_IFNAME?" in warning


def test_sharding_without_rings_draws_a_warning(work):
    def warnings(algo, shard=True):
        check = [PROGRAM, "check", "config.yaml", f"optimizer.shard={shard}"]
        run = work.execute(check, env={"NCCL_ALGO": algo})
        assert run.status == 0, run.stderr
        return warnings_of(run)

    for algo in ("Tree", "^ring", "Ring;allgather:PAT", "Tree;reducescatter:Ring"):
        (warning,) = warnings(algo)
        assert f"environment: NCCL_ALGO={algo} leaves out Ring" in warning
    for algo in ("", "Tree,ring", "^Tree", "allreduce:Tree", "Ring;allreduce:^Ring"):
        assert not warnings(algo)
    assert not warnings("Tree", shard=False)


@pytest.mark.parametrize(
    "override, phrase",
    [("nccl.algo=Rnig", "did you mean Ring?"), ("nccl.buffsize=big", "a size, such as 4MiB")],
)
def test_a_value_that_nccl_would_misread_is_refused(work, override, phrase):
    work.attempt(override).assert_refused("command line", phrase)


def test_ranks_that_disagree_are_named(work):
    job = [PROGRAM, "config.yaml", BRIEF]
    run = work.execute([*MPIRUN, "-np", 1, *job, ":", "-np", 1, "env", "NCCL_ALGO=Tree", *job])
    assert run.status == 0, run.stderr
    (warning,) = warnings_of(run)
    assert "NCCL_ALGO is unset on rank 0" in warning and "Tree on rank 1" in warning


def test_the_env_section_reaches_mpi_before_it_starts(work):
    work.configure(env={"OMPI_MCA_btl_base_verbose": 10})
    run = work.train(BRIEF, ranks=2)
    assert "btl components" in run.stderr and not warnings_of(run)


@pytest.mark.parametrize(
    "override, value, warns",
    [
        ("comm.reduce=fp32", "0", False),
        ("nccl.algo=^Tree", "0", False),
        ("comm.reduce=exact", None, False),
        ("nccl.algo=NVLS,Ring", None, True),
        ("nccl.nvls_enable=1", "1", True),
    ],
)
def test_nvls_is_off_unless_sums_are_exact_or_it_is_asked_for(work, override, value, warns):
    run = work.train(BRIEF, override, ranks=2, device="simulator")
    wanted = {f"NCCL_NVLS_ENABLE={value}"} if value else set()
    for seen in (seen_by_nccl(run, 0), seen_by_nccl(run, 1), settings_in(run.stderr)):
        assert {setting for setting in seen if "NVLS_ENABLE" in setting} == wanted
    assert any("may not repeat" in line for line in warnings_of(run)) == warns


def test_bench_comm_measures_without_nvls_as_training_does(work):
    command = [*MPIRUN, "-np", 2, PROGRAM, "bench", "comm", "--max-size", "4KiB", "--iterations", 1]
    run = work.execute(command, device="simulator")
    assert run.status == 0 and "NCCL_NVLS_ENABLE=0" in seen_by_nccl(run, 1), run.stderr
