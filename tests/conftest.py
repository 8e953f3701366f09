import os
import re
from contextlib import closing

import pytest

pytest.register_assert_rewrite("harness", "mirror_site")

import harness  # noqa: E402

# What .ci/run cannot install: hardware, the kernel's permission, and Docker without its daemon.
EXCUSED_SKIPS = re.compile(
    "tf32|without a GPU|two cores|namespaces are not permitted|a mount namespace|cannot be mounted"
    "|no docker client"
)


def fail_unexpected_skip(report):
    if os.environ.get("DPTRAIN_NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not EXCUSED_SKIPS.search(reason):
            report.outcome, report.longrepr = "failed", f"unexpected skip: {reason}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    fail_unexpected_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_unexpected_skip((yield).get_result())


def pytest_addoption(parser):
    parser.addoption("--only-device", help="only the tests of that device: cpu, simulator or gpu")


def pytest_collection_modifyitems(config, items):
    def device_of(item):
        return item.callspec.params.get("device") if hasattr(item, "callspec") else None

    if wanted := config.getoption("--only-device"):
        items[:] = [item for item in items if device_of(item) == wanted]


@pytest.fixture
def work(tmp_path):
    with closing(harness.Workspace(tmp_path)) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def shared_work(tmp_path_factory):
    """For runs that several tests of a file look at."""
    with closing(harness.Workspace(tmp_path_factory.mktemp("shared"))) as workspace:
        yield workspace


@pytest.fixture(params=harness.DEVICES, scope="module")
def device(request):
    return request.param
