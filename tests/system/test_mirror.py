"""checkpoint.mirror: a machine with an empty disk carries on where another one stopped."""

import os
import shutil
import signal

import mirrors
import pytest
from edits import HELD, assert_other_data, flip, stop, write_large
from harness import read_json_lines
from interruptions import saved_steps, wait_for_steps, wait_until
from mirror_site import CHECKPOINT_FILES, ENDLESS, shared_steps


@pytest.mark.parametrize(("device", "ranks"), [("cpu", 2), ("simulator", 1)])
def test_an_empty_disk_resumes_from_s3(s3, device, ranks):
    first = s3.train(3, device=device, ranks=ranks).column("step_s")
    s3.lose_disk()
    resumed = s3.train(6, device=device, ranks=ranks)
    assert shared_steps(resumed, first) == 3
    s3.assert_unbroken(resumed, 6, device=device, ranks=ranks)
    for name in ("config.yaml", "model/dptrain.json"):
        assert (s3.mirror.path / name).read_bytes() == (resumed.folder / name).read_bytes()
    *uploaded, end = read_json_lines(resumed.folder / "metrics.jsonl")
    assert read_json_lines(s3.mirror.path / "metrics.jsonl") == uploaded and end["event"] == "end"
    assert sorted(path.name for path in s3.mirror.committed[-1].iterdir()) == CHECKPOINT_FILES
    assert not list(resumed.folder.glob("checkpoints/*.partial"))


@pytest.mark.parametrize("client", [mirrors.system_rclone, mirrors.recent_rclone])
def test_a_kill_in_mid_upload_leaves_the_older_checkpoint(s3, client):
    rclone = s3.steer(client())
    s3.environment.update(rclone.environment)
    first = s3.train(10).column("step_s")
    rclone.order("throttle", "checkpoints/step-00000020")
    rclone.order("hold", "--include=/state.json")  # However long the kill is in coming.
    job = s3.start(20)
    wait_until(lambda: list(s3.mirror.path.glob("checkpoints/step-00000020-*/*")), job)
    job.process.kill()
    job.finish()
    rclone.cancel("hold")
    unfinished = s3.mirror.folders[-1]
    assert s3.mirror.steps == [10]

    s3.lose_disk()
    resumed = s3.train(30)
    assert shared_steps(resumed, first) == 10
    s3.assert_unbroken(resumed, 30)
    assert s3.mirror.steps == [10, 30]
    assert not list(unfinished.glob("*"))


def test_a_preempted_job_finishes_its_upload(site):
    job = site.start(ENDLESS)
    metrics = job.folder / "metrics.jsonl"
    wait_until(lambda: metrics.exists() and b'"loss"' in metrics.read_bytes(), job)
    job.process.terminate()
    stopped = job.finish()
    assert stopped.status == 75, stopped.stderr
    times = stopped.column("step_s")
    assert site.mirror.steps == [len(times)]
    assert not (site.mirror.path / "model").exists()
    site.lose_disk()
    assert shared_steps(site.train(len(times) + 1), times) == len(times)


def test_the_newer_of_local_and_mirror_wins(site):
    site.train(5)
    elsewhere = site.train(10, folder="elsewhere").column("step_s")
    assert shared_steps(site.train(12), elsewhere) == 10
    unmirrored = site.train(15, "checkpoint.mirror=null").column("step_s")
    assert site.mirror.steps[-1] == 12
    resumed = site.train(20)
    assert shared_steps(resumed, unmirrored) == 15
    site.assert_unbroken(resumed, 20)


@pytest.mark.parametrize("damage", ["flipped bit", "missing file", "short marker"])
def test_a_damaged_checkpoint_is_passed_over(site, damage):
    site.train(5)
    times = site.train(10).column("step_s")
    newest = site.mirror.committed[-1]
    if damage == "flipped bit":
        data = bytearray((newest / "optimizer.safetensors").read_bytes())
        data[-1] ^= 1
        (newest / "optimizer.safetensors").write_bytes(data)
    elif damage == "missing file":
        (newest / "model.safetensors").unlink()
    else:
        os.truncate(newest / "state.json", 20)
    site.lose_disk()
    resumed = site.train(10)
    assert "passing over step 10 on the mirror" in resumed.stderr
    assert shared_steps(resumed, times) == 5
    site.assert_unbroken(resumed, 10)
    assert site.mirror.steps == [5, 10] and not newest.exists()


def test_a_damaged_model_on_the_mirror_is_sent_again(site):
    model = site.train(5).model_bytes
    weights = site.mirror.path / "model/model.safetensors"
    weights.write_bytes(model[:-1] + bytes([model[-1] ^ 1]))
    assert "model/ on the mirror" in site.train(5).stderr
    assert weights.read_bytes() == model


def test_uploads_go_on_from_a_run_folder_that_was_moved(site):
    job = site.start(ENDLESS)
    wait_for_steps(job, 1)
    moved = job.folder.rename(site.work.path / "moved")
    job.process.terminate()
    assert job.finish().status == 75 and not job.folder.exists()
    assert site.mirror.steps == saved_steps(moved) != []


def test_steps_on_unchecked_data_prune_nothing_and_are_taken_back_if_it_differs(site):
    path, settings = write_large(site.work), ("data.train=large.txt", "checkpoint.keep=1")
    folder = site.train(2, *settings).folder
    flip(path)
    hold = site.work.write("hold", "")
    stop(site.start(ENDLESS, *settings, env=HELD))
    _, unchecked = saved_steps(folder)
    assert site.mirror.steps == [2, unchecked]
    hold.unlink()
    assert_other_data(site.attempt(ENDLESS, *settings))
    assert saved_steps(folder) == site.mirror.steps == [2]
    flip(path)
    assert "after step 2," in site.train(3, *settings).stderr


def test_keep_applies_and_spares_other_names(site):
    strangers = ["notes.txt", "checkpoints/step-00000001/state.json", "checkpoints/step-best/x"]
    for name in strangers:
        site.work.write(f"mirror/{name}", "mine")
    rclone = site.steer()
    for steps in (3, 4, 5, 6, 7):
        site.train(steps, "checkpoint.keep=2", "checkpoint.keep_every=4", env=rclone.environment)
    assert site.mirror.steps == [4, 6, 7] and len(site.mirror.folders) == 3
    assert all((site.mirror.path / name).read_text() == "mine" for name in strangers)
    oldest = [call for call in rclone.calls if "/step-00000003-" in call[-1]]
    assert [call[0] for call in oldest] == ["copy", "copy", "delete", "purge"]
    assert "--exclude=/state.json" in oldest[0] and oldest[2][-1].endswith("/state.json")


def test_a_finished_run_uploads_its_model_only_if_the_mirror_lacks_it(site):
    site.train(5)
    rclone = site.steer()
    site.train(5, env=rclone.environment)
    assert not [call for call in rclone.calls if call[-1].endswith("/model")]
    (site.mirror.path / "model/dptrain.json").unlink()
    site.train(5, env=rclone.environment)
    uploads = [call for call in rclone.calls if call[-1].endswith("/model")]
    assert ["--include=/dptrain.json" in call for call in uploads] == [False, True, False]
    assert (site.mirror.path / "model/dptrain.json").exists()


def test_a_run_folder_that_is_emptied_is_saved_and_uploaded_again(site):
    job = site.start(ENDLESS)
    wait_for_steps(job, 1)
    job.process.send_signal(signal.SIGSTOP)
    for path in job.folder.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    job.process.send_signal(signal.SIGCONT)
    wait_until(lambda: site.mirror.committed, job)
    job.process.terminate()
    assert job.finish().status == 75
    step = site.mirror.steps[-1]
    site.lose_disk()
    assert f"after step {step:,}" in site.train(step + 1).stderr
