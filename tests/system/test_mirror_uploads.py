"""Uploads to a mirror that is slow, stands still or is down."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
from interruptions import faulty_disk, is_running, wait_until
from mirror_site import CHECKPOINT_FILES, ENDLESS, assert_failed, shared_steps, warnings


def test_an_upload_that_stands_still_is_ended_and_tried_again(site):
    rclone = site.steer()
    rclone.order("freeze", "mirror/checkpoints/step-")
    job = site.start(5, "comm.timeout=3s", env=rclone.environment)
    frozen = rclone.wait_for_slow_call(job)
    rclone.cancel("freeze")
    result = job.finish(timeout=60)
    assert result.status == 0 and not is_running(frozen), result.stderr
    site.assert_unbroken(result, 5)


def test_an_upload_is_left_alone_only_while_a_share_takes_its_data(site):
    """A frozen rclone stands for one that waits in close()."""

    def set_unflushed(mebibytes):
        table = f"MemTotal: 1 kB\nDirty: {512 * mebibytes} kB\nWriteback: {512 * mebibytes} kB\n"
        site.work.write("next", table).rename(site.work.path / "meminfo")

    set_unflushed(1000)
    rclone = site.steer()
    rclone.order("freeze", "mirror/checkpoints/step-")
    env = {**rclone.environment, **faulty_disk(MEMINFO="meminfo")}
    job = site.start(5, "comm.timeout=3s", env=env)
    frozen = rclone.wait_for_slow_call(job)
    rclone.cancel("freeze")
    for left in range(990, 490, -10):
        set_unflushed(left)
        time.sleep(0.1)
    assert is_running(frozen)
    assert job.finish(timeout=60).status == 0 and not is_running(frozen)


def test_an_upload_that_is_only_slow_is_left_alone(site):
    rclone = site.steer()
    rclone.order("throttle", "--exclude=/state.json")
    site.train(5, "comm.timeout=3s", env=rclone.environment)
    assert len([call for call in rclone.calls if "--exclude=/state.json" in call]) == 1


def test_a_slow_upload_outlives_local_pruning_and_newer_ones_replace_each_other(site):
    rclone = site.steer()
    rclone.order("hold", "mirror/checkpoints/step-")
    job = site.start(ENDLESS, "checkpoint.every=5", "checkpoint.keep=1", env=rclone.environment)
    rclone.wait_for_slow_call(job)
    name = Path(rclone.calls[-1][-1]).name[: len("step-00000005")]
    seen = set()

    def saves_have_passed():
        seen.update(path.name for path in job.folder.glob("checkpoints/step-*[0-9]"))
        return len(seen) > 8 and not (job.folder / "checkpoints" / name).exists()

    wait_until(saves_have_passed, job)
    assert len(list(job.folder.glob("checkpoints/upload-*"))) <= 4
    rclone.order("hold", "--include=/config.yaml")
    wait_until(lambda: site.mirror.committed, job)
    assert site.mirror.committed[0].name.startswith(name)
    assert sorted(path.name for path in site.mirror.committed[0].iterdir()) == CHECKPOINT_FILES


def test_an_outage_in_training_only_warns(site):
    rclone = site.steer()
    job = site.start(ENDLESS, "checkpoint.every=50", env=rclone.environment)
    wait_until(lambda: site.mirror.committed, job)
    rclone.order("refuse", "lsf")
    wait_until(lambda: rclone.refusals >= 2, job)
    stale = site.mirror.steps[-1]
    rclone.cancel("refuse")
    wait_until(lambda: max(site.mirror.steps, default=0) > stale, job)
    job.process.send_signal(signal.SIGUSR1)
    result = job.finish()
    assert result.status == 75, result.stderr
    assert len(warnings(result)) == 1 and "the line is down" in warnings(result)[0]
    assert site.mirror.steps[-1] == result.column("step")[-1]


def test_a_mirror_that_is_down_at_the_last_save_is_a_fault_that_a_restart_repairs(site):
    rclone = site.steer()
    rclone.order("refuse", "copy")
    failed = site.attempt(5, env=rclone.environment)
    assert_failed(failed, 1, "mirror", "the line is down")
    assert site.mirror.steps == []
    times = failed.column("step_s")
    repaired = site.train(5)
    assert shared_steps(repaired, times) == 5 and site.mirror.steps == [5]
    site.assert_unbroken(repaired, 5)


@pytest.mark.parametrize(("signal_sent", "status"), [(signal.SIGTERM, 75), (signal.SIGKILL, -9)])
def test_rclone_is_cut_off_from_the_job_but_ends_with_it(site, signal_sent, status):
    script = site.work.write("bin/rclone", '#!/bin/bash\necho $$ >"$0.pid"\nexec sleep 600\n')
    script.chmod(0o755)
    job = site.start(5, env={"PATH": f"{script.parent}:{os.environ['PATH']}"})
    record = script.with_suffix(".pid")
    pid = int(wait_until(lambda: record.exists() and record.read_text(), job))
    process = Path(f"/proc/{pid}")
    wait_until(lambda: (process / "comm").read_text() == "sleep\n", job)
    wait_until(lambda: sorted(os.listdir(process / "fd")) == ["0", "1", "2"], job)
    assert os.getpgid(pid) == pid
    assert os.readlink(process / "fd/0") == os.devnull
    masks = re.findall(r"Sig(?:Blk|Ign):\t(\w+)", (process / "status").read_text())
    reserved = 3 << 31  # glibc's own two signals, which make ignores and no program may reset.
    assert [int(mask, 16) & ~reserved for mask in masks] == [0, 0]
    job.process.send_signal(signal_sent)
    assert job.finish().status == status
    wait_until(lambda: not is_running(pid))
