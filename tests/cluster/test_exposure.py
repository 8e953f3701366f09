"""`checkpoint.every: auto` is a minute where a preemption would lose steps."""

from contextlib import ExitStack
from signal import SIGCONT, SIGINT, SIGSTOP, SIGUSR2
from time import sleep

from endless import EndlessJob
from harness import PROGRAM, Workspace
from interruptions import faulty_disk, logged_steps, saved_steps, wait_for_steps
from metadata_mocks import Aws, Gcp, Service, machine_in


class RegularGcp(Gcp):
    is_spot = False


class RefusingAws(Service):
    cloud = "aws"


# Each job's first save takes a minute. The last item is whether another is then due.
CASES = {
    "refused": (RefusingAws, [], True),
    "refused-with-a-chosen-interval": (RefusingAws, ["checkpoint.every=10m"], False),
    "spot-with-30-s": (Gcp, [], True),
    "spot-with-120-s": (Aws, [], False),
    "regular": (RegularGcp, [], False),
}


def suspend_in_a_save(stack, folder, provider, settings):
    folder.mkdir()
    work, service = Workspace(folder), stack.enter_context(provider())
    env = faulty_disk(DISK_DELAY_US=20_000, DISK_LOG="calls") | machine_in(work, service.cloud)
    words = [*service.settings("auto"), *settings]
    job = stack.enter_context(EndlessJob(work, [PROGRAM], *words, env=env))
    job.wait_for_steps()
    job.wait_for(lambda: len(service.requests) >= 7, "a few polls")
    job.process.send_signal(SIGUSR2)
    job.wait_for((folder / "calls").exists, "the save")
    job.process.send_signal(SIGSTOP)
    return job


def saves_again(job):
    job.process.send_signal(SIGCONT)
    job.wait_for(lambda: "saved step" in (job.folder / "logs/rank-0.log").read_text(), "the save")
    wait_for_steps(job.job, logged_steps(job.folder) + 1000)
    job.process.send_signal(SIGINT)
    assert job.finish().status == 4
    return len(saved_steps(job.folder)) > 2


def test_only_exposed_jobs_save_after_a_minute(tmp_path):
    """They sit that minute out together."""
    with ExitStack() as stack:
        jobs = {
            name: suspend_in_a_save(stack, tmp_path / name, provider, settings)
            for name, (provider, settings, _) in CASES.items()
        }
        sleep(60)
        found = {name: saves_again(job) for name, job in jobs.items()}
    assert found == {name: expected for name, (_, _, expected) in CASES.items()}
