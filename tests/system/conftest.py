"""Fixtures for the tests of checkpoint.mirror."""

import os

import mirrors
import pytest
from mirror_site import Site
from mirrors import Mirror


@pytest.fixture
def site(work, monkeypatch):
    mirrors.system_rclone()
    for name in [name for name in os.environ if name.startswith(("AWS_", "RCLONE_"))]:
        monkeypatch.delenv(name)
    site = Site(work)
    yield site
    for job in site.jobs:
        if job.process.poll() is None:
            job.process.kill()
            job.finish()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    with mirrors.s3_server(folder) as endpoint:
        yield endpoint, folder / "buckets/bucket"


@pytest.fixture
def s3(site, server):
    endpoint, bucket = server
    name = site.work.path.name
    site.mirror = Mirror(bucket / name / "a run", f"s3://bucket/{name}/a run")
    site.environment = mirrors.offline_environment(endpoint)
    return site
