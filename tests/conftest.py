from contextlib import closing

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402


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
