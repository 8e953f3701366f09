"""Preemption notices, from mocks of each cloud's metadata service."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from endless import (
    EndlessJob,
    assert_no_step_lost,
    assert_resumes_to_an_unbroken_runs_model,
    read_proc,
    send,
)
from harness import PROGRAM, Workspace
from metadata_mocks import Aws, Azure, Gcp, Service, machine_in


def warnings(run, phrase):
    return [line for line in run.stderr.splitlines() if "warning: " in line and phrase in line]


def thread_names(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [read_proc(pid, f"task/{task.name}/comm").strip() for task in tasks]


def train_until(work, settings, meanwhile, env=None):
    """Rank 1 is frozen during `meanwhile`, which keeps the run short while the polls take time."""
    with EndlessJob.under_mpirun(work, *settings, env=env) as job:
        job.wait_for_steps()
        other = job.rank(1)
        send([other], signal.SIGSTOP)
        meanwhile(job)
        send([other], signal.SIGCONT)
        return job.finish()


def preempt(work, service, env=None):
    def announce(job):
        job.wait_for(lambda: not service.false_alarms, "the last false alarm")
        service.announced.set()
        job.wait_for(service.delivered.is_set, "the notice")

    with service:
        run = train_until(work, service.settings(), announce, env)
    return SimpleNamespace(work=work, service=service, run=run)


def on_aws(work):
    false_alarms = [(503, Aws.NOTICE), (200, "<html>"), (401, Aws.NOTICE), (404, Aws.NOTICE)]
    return preempt(work, Aws(false_alarms, at_risk=True))


def on_gcp(work):
    with Service() as elsewhere:
        too_long = (200, "TRUE" + " " * 300_000)
        false_alarms = [(302, elsewhere.address), too_long, (200, "FALSE"), (200, "FALSE")]
        proxy = {"http_proxy": elsewhere.address, "no_proxy": "", "NO_PROXY": ""}
        case = preempt(work, Gcp(false_alarms), proxy)
    case.elsewhere = elsewhere
    return case


def on_azure(work):
    harmless = Azure.document(
        Azure.event("Preempt", "trainers_10"),
        Azure.event("Freeze", Azure.NAME),
        Azure.event("Redeploy", Azure.NAME, after=7 * 86400),
    )
    over = {"EventId": "5e1f", "EventStatus": "Started", "NotBefore": ""}
    rebooted = Azure.document(Azure.event("Reboot", Azure.NAME) | over)
    return preempt(work, Azure([rebooted, rebooted, harmless], switch_on_time=6.5))


def on_azure_without_a_name(work):
    return preempt(work, Azure([(500, "")], event="Reboot", name=socket.gethostname()))


def refused(work):
    def signal_after_some_polls(job):
        job.wait_for(lambda: len(service.requests) >= 6, "six polls")
        send([job.rank(0)], signal.SIGTERM)

    with Service() as service:
        return train_until(work, service.settings("aws"), signal_after_some_polls)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """Each scenario's result. They run side by side, because they mostly wait for a poll."""
    scenarios = [on_aws, on_gcp, on_azure, on_azure_without_a_name, refused]
    with ThreadPoolExecutor(len(scenarios)) as pool:
        results = {
            play: pool.submit(play, Workspace(tmp_path_factory.mktemp(play.__name__)))
            for play in scenarios
        }
    return lambda scenario: results[scenario].result()


@pytest.mark.parametrize(
    "scenario, event",
    [
        (on_aws, "terminate at 2031-05-06T07:08:09Z"),
        (on_gcp, "preempted"),
        (on_azure, "Preempt at "),
        (on_azure_without_a_name, "Reboot at "),
    ],
)
def test_a_notice_and_nothing_else_saves_and_exits_75(played, scenario, event):
    case = played(scenario)
    assert case.run.status == 75, case.run.stderr
    (line,) = warnings(case.run, "preemption notice from")
    assert event in line and not warnings(case.run, "cannot read")
    assert_no_step_lost(case.run)
    assert_resumes_to_an_unbroken_runs_model(case.work, case.run)


def test_two_ranks_share_one_poller(played):
    assert played(on_azure).service.count("compute/name") == 1


def test_aws_token_is_kept_until_it_is_refused(played):
    assert played(on_aws).service.count("api/token") == 2


def test_aws_raised_risk_saves_without_stopping(work):
    with Aws(at_risk=True) as service, EndlessJob.under_mpirun(work, *service.settings()) as job:
        job.wait_for(lambda: any(job.folder.glob("checkpoints/step-*")), "a checkpoint")
        send([job.rank(1)], signal.SIGINT)
        run = job.finish()
    assert run.status == 4 and len(warnings(run, "raised risk")) == 1


def test_no_proxy_or_redirect_is_followed(played):
    assert played(on_gcp).elsewhere.requests == []


def test_azure_gets_time_to_switch_on(played):
    assert played(on_azure).service.requests_while_switching_on == 1


def test_a_service_that_refuses_warns_once(played):
    (line,) = warnings(played(refused), "cannot read")
    assert "403" in line and "hop limit" in line and "host networking" in line


def test_a_request_under_way_holds_up_neither_steps_nor_the_end(work):
    with Azure(switch_on_time=600) as service:
        with EndlessJob.under_mpirun(work, *service.settings()) as job:
            job.wait_for(lambda: service.count("scheduledevents"), "the request")
            job.wait_for_steps()
            send([job.rank(0)], signal.SIGTERM)
            run = job.job.finish(timeout=60)
        assert service.requests_while_switching_on is None
    assert run.status == 75 and not warnings(run, "metadata")


def test_a_notice_on_the_simulator(work):
    with (
        Gcp() as service,
        EndlessJob.under_mpirun(work, *service.settings(), device="simulator") as job,
    ):
        job.wait_for_steps()
        service.announced.set()
        run = job.finish()
    assert run.status == 75, run.stderr
    assert_no_step_lost(run)
    assert_resumes_to_an_unbroken_runs_model(work, run, device="simulator")


@pytest.mark.parametrize("provider", [Aws, Gcp, Azure])
def test_by_default_the_cloud_is_told_from_sys(work, provider):
    work.write("config.yaml", json.dumps(work.configure() | {"preemption": {}}))
    with provider() as service:
        service.announced.set()
        settings = ("train.steps=1e9", f"preemption.endpoint={service.address}")
        job = work.start_training(*settings, env=machine_in(work, service.cloud))
        run = job.finish(timeout=30)
    assert run.status == 75 and warnings(run, "preemption notice from"), run.stderr


def test_auto_leaves_a_regular_azure_vm_alone(work):
    with Azure() as service:
        service.is_spot = False
        env = machine_in(work, "azure")
        with EndlessJob(work, [PROGRAM], *service.settings("auto"), env=env) as job:
            job.wait_for(lambda: service.requests, "the question")
            job.wait_for_steps()
            job.wait_for(lambda: "notice" not in thread_names(job.process.pid), "the poller's end")
    assert service.count("priority") == len(service.requests) == 1


def test_an_endpoint_outside_any_cloud_is_not_ignored_in_silence(work):
    with Gcp() as service:
        run = work.train(*service.settings("auto"), "train.steps=1")
    assert warnings(run, "preemption.endpoint is not watched") and not service.requests


def test_gcp_maintenance_saves_without_stopping(work):
    with Gcp([(200, "FALSE")] * 2) as service:
        service.maintenance = "TERMINATE_ON_HOST_MAINTENANCE"
        with EndlessJob(work, [PROGRAM], *service.settings()) as job:
            job.wait_for(lambda: any(job.folder.glob("checkpoints/step-*")), "a checkpoint")
            job.process.send_signal(signal.SIGINT)
            run = job.finish()
    assert run.status == 4 and len(warnings(run, "host maintenance")) == 1


def test_the_endpoint_must_be_http(work):
    with Gcp() as service:
        endpoint = service.address.replace("http", "ftp")
        run = work.attempt("preemption.notice=gcp", f"preemption.endpoint={endpoint}")
    run.assert_refused("preemption.endpoint", "http://")
