"""configs/slurm.sbatch and srun, under a real Slurm."""

import shutil
from dataclasses import replace

import pytest
from endless import SETTINGS, assert_no_step_lost, newest_checkpoint
from harness import PROGRAM, Result
from sites import Site
from slurm import BATCH_SCRIPT, Slurm

JOB = ("config.yaml", "run.dir=run", *SETTINGS)


@pytest.fixture
def site(work):
    with Site(work) as site:
        yield site


@pytest.fixture
def slurm(site):
    return Slurm(site, ["north"])


def start_endless(slurm, *options, ranks=("-n", 2)):
    slurm.work.configure(train={"steps": 10**9})
    job = slurm.submit(*options, BATCH_SCRIPT, *ranks, *JOB)
    job.wait_for_output("step 1/")
    steps = ("squeue", "--steps", "--noheader", "--format=%j")
    slurm.wait_for(lambda: "await-preemption" in slurm.call(*steps), "the idle step")
    return job


def result_of(job):
    return Result(0, "", job.output, job.slurm.site.run_folder("north"), None)


def preempt(slurm):
    slurm.submit("--partition=urgent", "--exclusive", "--wrap=true")


def run_to_the_end(job):
    work, run = job.slurm.work, result_of(job)
    assert_no_step_lost(run)
    work.configure(train={"steps": newest_checkpoint(run.folder) + 5})
    assert job.run_again() == "COMPLETED", job.output
    assert job["Restarts"] == "1" and "resuming" in job.output
    said = job.output.replace("warning: training is bound", "")  # On a busy machine it is.
    assert "dptrain: error" not in said and "dptrain: warning" not in said, job.output
    assert_no_step_lost(run)
    return run


def finish_and_compare(job):
    run = run_to_the_end(job)
    unbroken = job.slurm.work.train(*SETTINGS, ranks=2)
    assert run.losses == unbroken.losses and run.model_bytes == unbroken.model_bytes


def test_before_the_time_limit_it_saves_requeues_itself_and_then_finishes(slurm):
    job = start_endless(slurm, "--time=5")
    assert job.wait_for_end() == "PENDING" and "Requeueing" in job.output
    assert run_to_the_end(job).model_bytes  # Slurm took 30 s, and that is too much to train twice.


@pytest.mark.parametrize("partition", ["spot", "polite", "abrupt"])
def test_a_preempted_job_saves_and_is_requeued(slurm, partition):
    job = start_endless(slurm, f"--partition={partition}")
    preempt(slurm)
    assert job.wait_for_end() == "PENDING", job.output
    finish_and_compare(job)


def test_so_it_is_on_two_nodes(site):
    slurm = Slurm(site, ["north", "south"])
    job = start_endless(slurm, "--partition=polite", "--nodes=2", ranks=())
    preempt(slurm)
    assert job.wait_for_end() == "PENDING", job.output
    finish_and_compare(job)


def test_a_cancelled_job_saves_and_stays_cancelled(slurm):
    job = start_endless(slurm, ranks=())
    slurm.call("scancel", job.number)
    assert job.wait_for_end() == "CANCELLED" and "Requeueing" not in job.output
    assert_no_step_lost(result_of(job))


def test_a_requeued_job_that_finds_no_checkpoint_says_so(slurm):
    job = start_endless(slurm)
    slurm.call("scancel", "--batch", "--signal=USR1", job.number)
    assert job.wait_for_end() == "PENDING" and "STARTING OVER" not in job.output
    for path in result_of(job).folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    slurm.work.configure(train={"steps": 2})
    assert job.run_again() == "COMPLETED" and "STARTING OVER" in job.output


def test_srun_needs_pmix(slurm):
    split = slurm.attempt("srun", "-n2", PROGRAM, *JOB)
    assert split.status == 2 and "srun started 2 tasks, but MPI has joined only 1" in split.stderr
    folder = slurm.site.run_folder("north")
    assert not list(folder.iterdir())
    joined = slurm.attempt("srun", "-n2", "--mpi=pmix", PROGRAM, *JOB)
    assert joined.status == 0, joined.stderr
    assert replace(joined, folder=folder).losses == slurm.work.train(*SETTINGS, ranks=2).losses
