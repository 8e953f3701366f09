"""Jobs over two hosts with separate run folders."""

import re
import shutil
from dataclasses import replace
from signal import SIGTERM

import pytest
from endless import SETTINGS, assert_no_step_lost, newest_checkpoint, send, wait_until
from harness import MPIRUN, PROGRAM
from interruptions import faulty_disk
from launches import Launch, starts
from mirrors import Mirror
from sites import Site, require

EXACT = "comm.reduce=exact"  # Then no bit of the result depends on the split.


class SiteLaunch(Launch):
    length = ()  # The config's, which each start reads again.

    def __init__(self, site, host, *words, env=None):
        env = {**site.environment, **(env or {})}
        super().__init__(site.work, "--hostfile", "hosts", *words, wrapper=site.on(host), env=env)

    def supervisor(self):
        """`process` is only the way into the site."""
        return set(self.find("dptrain")) - set(self.ranks())

    def ranks(self):
        return self.find("dptrain", "OMPI_COMM_WORLD_SIZE=3")


@pytest.fixture
def site(work):
    with Site(work) as site:
        site.install_docker()
        work.write("hosts", "north slots=2\nsouth slots=1\n")
        yield site


def assert_same_as_on_one_host(site, run, host):
    assert run.status == 0, run.stderr
    run, alone = replace(run, folder=site.run_folder(host)), site.work.train(*SETTINGS, EXACT)
    assert run.losses == alone.losses and run.model_bytes == alone.model_bytes


@pytest.mark.parametrize(
    "origin, first, other", [("head", "north", "south"), ("south", "south", "north")]
)
def test_two_and_one_ranks_give_one_hosts_losses(site, origin, first, other):
    with SiteLaunch(site, origin, EXACT) as job:
        run = job.finish()
    assert starts(run) == [3] and "warning" not in run.stderr, run.stderr
    assert_same_as_on_one_host(site, run, first)
    assert [path.name for path in site.run_folder(other).iterdir()] == ["logs"]


def test_so_they_do_under_bare_mpirun(site):
    mpirun = [*site.on("north"), *MPIRUN, "--hostfile", "hosts", "-np", 3, "-x", "OMP_NUM_THREADS"]
    command = [*mpirun, PROGRAM, "config.yaml", "run.dir=run", *SETTINGS, EXACT]
    run = site.work.execute(command, env=site.environment)
    assert_same_as_on_one_host(site, run, "north")
    assert "because the job spans several hosts. So it saves every minute" in run.stderr


def test_a_hostfile_names_the_user_and_the_port(site):
    site.work.write("hosts", "north max_slots=2\nguest@south port=2222\n")
    with SiteLaunch(site, "north", EXACT) as job:
        assert_same_as_on_one_host(site, job.finish(), "north")
    assert (site.work.path / "logins").read_text() == "south -l guest -p 2222\n"


@pytest.mark.parametrize(
    "origin, lost, left, slots", [("north", "south", "north", 2), ("head", "north", "south", 1)]
)
def test_a_lost_host_ends_the_job_and_the_other_finishes_it(site, origin, lost, left, slots):
    work, mirror = site.work, Mirror(site.work.path / "mirror")
    words = [EXACT, "comm.timeout=4s", "checkpoint.every=20", "--max-restarts", 9]
    if lost == "north":
        require(shutil.which("rclone"), "the mirror needs rclone")
        words.append(f"checkpoint.mirror={mirror.destination}")
    work.configure(train={"steps": 10**9})
    with SiteLaunch(site, origin, *words) as job:
        job.folder = site.run_folder("north")
        job.wait_for_checkpoint()
        job.wait_for(lambda: lost != "north" or mirror.steps, "an upload")
        site.cut_off(lost)
        said = ""
        while "No route to host" not in said:  # The first restart, with the old hostfile.
            said += (line := job.process.stderr.readline())
            assert line, said
        wait_until(lambda: not job.ranks(), "the ranks' end")
        work.configure(train={"steps": newest_checkpoint(job.folder) + 30})
        work.write("hosts", f"{left} slots={slots}\n")
        said += job.process.stderr.read()
        run = replace(job.job.finish(), stderr=said)
    assert re.search(rf"comm.timeout \(4.*on {lost} is frozen, dead or cut off", said), said
    assert starts(run)[0] == 3 and starts(run)[-1] == slots and "resuming" in said
    assert "Segmentation fault" not in said
    assert_same_as_on_one_host(site, run, left)


def test_a_command_knows_its_place_and_gets_the_variables(site):
    site.work.write("hosts", "10.0.0.1 slots=2\n10.0.0.2 slots=1\n")
    names = "RANK LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK MASTER_ADDR NCCL_DEBUG NCCL_ALGO MINE"
    echo = "echo $(hostname) $" + names.replace(" ", " $")
    words = ["-x", "MINE", "nccl.algo=Ring", "--", "sh", "-c", echo]
    with SiteLaunch(site, "south", *words, env={"NCCL_DEBUG": "WARN", "MINE": "x"}) as job:
        run = job.finish()
    assert sorted(run.stdout.splitlines()) == [
        "north 1 0 2 1 10.0.0.2 WARN Ring x",
        "north 2 1 2 1 10.0.0.2 WARN Ring x",
        "south 0 0 1 0 10.0.0.2 WARN Ring x",
    ], run.stderr


def test_a_stop_reaches_the_ranks_of_other_hosts(site):
    site.work.configure(train={"steps": 10**9})
    with SiteLaunch(site, "head") as job:
        job.folder = site.run_folder("north")
        job.wait_for_steps()
        send(job.supervisor(), SIGTERM)
        run = job.finish()
    assert run.status == 75, run.stderr
    assert_no_step_lost(replace(run, folder=job.folder))


def test_a_host_that_shuts_down_lets_the_job_save(site):
    """Its init sends SIGTERM to every process, Open MPI's daemon among them."""
    site.work.configure(train={"steps": 10**9})
    slow = faulty_disk(DISK_DELAY_US=40_000)
    words = [word for name, value in slow.items() for word in ("-x", f"{name}={value}")]
    with SiteLaunch(site, "north", *words) as job:
        job.folder = site.run_folder("north")
        job.wait_for_steps()
        daemons = job.find("orted") + job.find("prted")
        assert daemons
        send([*daemons, job.rank(2)], SIGTERM)
        run = job.finish()
    assert run.status == 75, run.stderr
    assert_no_step_lost(replace(run, folder=job.folder))
