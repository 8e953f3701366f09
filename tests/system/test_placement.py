"""Which cores the ranks get, and what they say of a start that wastes or splits the job."""

import os
from pathlib import Path

import pytest
from endless import EndlessJob, read_proc
from harness import MPIRUN, PROGRAM
from interruptions import preloaded
from launches import Launch, launch, scripted_mpirun, starts

ON_ONE_CPU = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
SHOW_BINDING = ("--", "sh", "-c", 'echo "$RANK:${PRETENDED_BINDING-unbound}"')


@pytest.mark.parametrize(
    "options, masks",
    [
        (["-n", 3], [0b00000111, 0b00111000, 0b11000000]),
        (["-n", 2, "--no-bind"], ["unbound"] * 2),
        (["-n", 5], ["unbound"] * 5),
    ],
)
def test_launch_divides_eight_cores(work, options, masks):
    run = launch(work, *options, *SHOW_BINDING, env=preloaded("pretended_cores"))
    assert sorted(run.stdout.split()) == [f"{rank}:{mask}" for rank, mask in enumerate(masks)]


def test_finding_the_cores_loads_none_of_hwlocs_plugins(work):
    run = work.train("train.steps=1", env={"LD_DEBUG": "files"})
    assert "libhwloc" in run.stderr and "/hwloc_" not in run.stderr


def spare_cores():
    """Whether mpirun's binding of a lone rank leaves a core idle that the job could use."""
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {Path(topology.format(cpu)).read_text() for cpu in os.sched_getaffinity(0)}
    quotas = [Path("/sys/fs/cgroup", name) for name in ("cpu.max", "cpu/cpu.cfs_quota_us")]
    has_quota = any(path.exists() and path.read_text()[0].isdigit() for path in quotas)
    return len(cores) > 1 and not has_quota


@pytest.mark.skipif(not spare_cores(), reason="it takes two cores and no CPU quota")
@pytest.mark.parametrize("binding, warnings", [("core", 1), ("none", 0)])
def test_bare_mpirun_hears_of_a_binding_that_costs_speed(work, binding, warnings):
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", binding, "-np", 1]
    run = work.execute([*mpirun, PROGRAM, "config.yaml", "train.steps=1"])
    assert run.status == 0 and run.stderr.count("mpirun has bound rank 0") == warnings


def test_crowded_threads_sleep_while_they_wait(work):
    with Launch(work, "-n", 2, "run.threads=2", wrapper=ON_ONE_CPU) as job:
        job.wait_for_steps()
        assert "OMP_WAIT_POLICY=passive" in read_proc(job.rank(1), "environ")
        run = job.stop()
    assert run.status == 75 and "2 threads" in run.stderr and "spin" not in run.stderr


def test_threads_that_could_not_be_calmed_draw_a_warning(work):
    run = work.execute([*ON_ONE_CPU, PROGRAM, "config.yaml", "train.steps=1", "run.threads=2"])
    assert run.status == 0 and "1 CPUs for 2 threads, which will spin" in run.stderr


def test_a_rank_of_one_thread_is_not_started_again(work):
    with EndlessJob(work, [*ON_ONE_CPU, *MPIRUN, "-np", 2, PROGRAM]) as job:
        job.wait_for_steps()
        assert "OMP_WAIT_POLICY" not in read_proc(job.rank(1), "environ")


def test_one_of_sruns_tasks_refuses_to_train_alone(work):
    task = {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 1}
    work.attempt(env=task).assert_refused("srun started 4 tasks", "--mpi=pmix")
    run = launch(work, env=task)
    run.assert_refused("srun started 4 tasks", "without srun")
    assert starts(run) == []


@pytest.mark.parametrize(
    "env",
    [
        {"SLURM_NTASKS": 4},
        {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 0, "SLURM_PTY_PORT": 1},
    ],
)
def test_a_batch_script_or_a_shell_may_run_one_rank(work, env):
    assert len(work.train("train.steps=1", env=env).losses) == 1


def test_launch_fills_each_node_of_an_allocation(work):
    env = {**scripted_mpirun(work, 'echo "$*"; report outcome 0'), "SLURM_JOB_NUM_NODES": 3}
    run = launch(work, device="simulator", env={**env, "GPUSIM_GPUS": 4})
    assert "-np 12 --map-by ppr:4:node" in run.stdout


def test_a_requeued_job_without_a_checkpoint_says_so(work):
    requeued = {"env": {"SLURM_RESTART_COUNT": 2}, "folder": "run"}
    assert "STARTING OVER" in work.train("train.steps=1", **requeued).stderr
    assert "STARTING OVER" not in work.train("train.steps=2", **requeued).stderr
