"""A pytest plugin for runs that a deadline may end before they print their summary."""

import faulthandler
import os
import shutil
import signal

import pytest

# This is imported before pytest captures the descriptor.
LOG = os.fdopen(os.dup(2), "w", buffering=1)
faulthandler.register(signal.SIGINT, LOG, chain=True)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure is printed at once, and only the tests that pass lose their folders."""
    report = (yield).get_result()
    if report.failed:
        LOG.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n")
    elif call.when == "call" and "tmp_path" in item.funcargs:
        shutil.rmtree(item.funcargs["tmp_path"], ignore_errors=True)
