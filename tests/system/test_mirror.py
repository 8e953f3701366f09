"""checkpoint.mirror: a machine with an empty disk carries on where another one stopped."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import mirrors
import pytest
from edits import HELD, assert_other_data, flip, stop, write_large
from harness import read_json_lines
from interruptions import faulty_disk, is_running, saved_steps, wait_for_steps, wait_until
from mirrors import Mirror, SteeredRclone

# With a constant rate, a run that is given more steps later equals one that had them at once.
SETTINGS = ("model.dropout=0.1", "optimizer.schedule=constant")
ENDLESS = 10**8
CHECKPOINT_FILES = ["metrics.jsonl", "model.safetensors", "optimizer.safetensors", "state.json"]


class Site:
    """Runs one experiment, in one run folder unless told otherwise, against one mirror."""

    def __init__(self, work):
        self.work = work
        self.mirror = Mirror(work.path / "mirror")
        self.environment = mirrors.offline_environment()
        self.jobs = []

    def start(self, steps, *overrides, folder="run", env=None, **options):
        mirror = f"checkpoint.mirror={json.dumps(self.mirror.destination, ensure_ascii=False)}"
        settings = (*SETTINGS, f"train.steps={steps}", mirror, *overrides)
        environment = {**self.environment, **(env or {})}
        job = self.work.start_training(*settings, folder=folder, env=environment, **options)
        self.jobs.append(job)
        return job

    def attempt(self, steps, *overrides, **options):
        return self.start(steps, *overrides, **options).finish()

    def train(self, steps, *overrides, **options):
        result = self.attempt(steps, *overrides, **options)
        assert result.status == 0, result.stderr
        return result

    def lose_disk(self):
        shutil.rmtree(self.work.path / "run")

    def steer(self, real=None):
        folder = self.work.path / f"rclone-{len(self.jobs)}"
        return SteeredRclone(folder, real or mirrors.system_rclone())

    def assert_unbroken(self, result, steps, **options):
        unbroken = self.work.train(*SETTINGS, f"train.steps={steps}", **options)
        assert result.model_bytes == unbroken.model_bytes
        assert result.column("step") == list(range(1, steps + 1))
        assert result.losses == unbroken.losses
        assert (self.mirror.path / "model/model.safetensors").read_bytes() == unbroken.model_bytes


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


def shared_steps(result, earlier_times):
    """How many steps were taken over rather than trained again, told by their timings."""
    pairs = zip(result.column("step_s"), earlier_times, strict=False)
    return next((i for i, (a, b) in enumerate(pairs) if a != b), len(earlier_times))


def warnings(result):
    return [line for line in result.stderr.splitlines() if "warning" in line and "mirror" in line]


def assert_failed(result, status, *phrases):
    assert result.status == status, result.stderr
    assert len(result.errors) == 1, result.stderr
    for phrase in phrases:
        assert phrase in result.errors[0]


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


def test_another_experiment_is_refused(site):
    site.train(5)
    before = site.mirror.contents
    assert_failed(site.attempt(10, "optimizer.lr=0.5", folder="changed"), 2, "optimizer.lr")
    site.train(5, "run.seed=2", "checkpoint.mirror=null", folder="other")
    assert_failed(site.attempt(10, "run.seed=2", folder="other"), 2, "another run")
    assert site.mirror.contents == before


def test_a_dying_machines_late_upload_wins_if_it_is_further(site):
    site.train(5)
    rclone = site.steer()
    rclone.order("hold", "checkpoints/step-00000030")
    dying = site.start(30, "checkpoint.keep=1", env=rclone.environment)
    rclone.wait_for_slow_call(dying)
    site.train(20, folder="replacement")
    rclone.cancel("hold")
    late = dying.finish()
    assert late.status == 0, late.stderr
    assert site.mirror.steps == [30]
    assert (site.mirror.path / "model/model.safetensors").read_bytes() == late.model_bytes

    resumed = site.train(40, folder="third")
    assert shared_steps(resumed, late.column("step_s")) == 30
    site.assert_unbroken(resumed, 40)


def test_a_share_that_is_mounted_late_keeps_its_higher_step(site):
    site.train(30, folder="first")
    before = site.mirror.contents
    share = site.mirror.path.rename(site.work.path / "share")
    rclone = site.steer()
    rclone.order("hold", "mirror/checkpoints/step-")
    job = site.start(10, "optimizer.schedule_steps=30", "checkpoint.keep=1", env=rclone.environment)
    rclone.wait_for_slow_call(job)
    shutil.rmtree(site.mirror.path)
    share.rename(site.mirror.path)
    rclone.cancel("hold")
    late = job.finish()
    assert late.status == 0 and "has put step 30 on the mirror" in late.stderr
    assert before.items() <= site.mirror.contents.items()
    assert "after step 30" in site.train(31).stderr


def test_another_runs_share_that_is_mounted_in_mid_upload_gets_no_marker(site):
    """One checkpoint of a stranger's would lock the owner out."""
    site.train(30, "run.seed=2", folder="first")
    share = site.mirror.path.rename(site.work.path / "share")
    site.train(5)
    rclone = site.steer()
    rclone.order("hold", "mirror/checkpoints/step-")
    job = site.start(10, env=rclone.environment)
    rclone.wait_for_slow_call(job)
    shutil.rmtree(site.mirror.path)
    share.rename(site.mirror.path)
    rclone.cancel("hold")
    assert_failed(job.finish(), 2, "another run")
    assert site.mirror.steps == [30]


def test_a_damaged_model_on_the_mirror_is_sent_again(site):
    model = site.train(5).model_bytes
    weights = site.mirror.path / "model/model.safetensors"
    weights.write_bytes(model[:-1] + bytes([model[-1] ^ 1]))
    assert "model/ on the mirror" in site.train(5).stderr
    assert weights.read_bytes() == model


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


def test_of_two_experiments_that_start_on_an_empty_mirror_the_later_one_gets_it(site):
    slow = site.steer()
    slow.order("hold", "checkpoints/step-00000005")
    earlier = site.start(5, env=slow.environment)
    slow.wait_for_slow_call(earlier)
    rclone = site.steer()
    rclone.order("hold", "checkpoints/step-00000010")
    later = site.start(10, "run.seed=2", folder="later", env=rclone.environment)
    rclone.wait_for_slow_call(later)
    slow.cancel("hold")
    assert_failed(earlier.finish(), 2, "another run")
    rclone.cancel("hold")
    assert later.finish().status == 0
    assert site.mirror.steps == [10] and len(site.mirror.folders) == 1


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


@pytest.mark.parametrize(
    ("destination", "env", "phrase"),
    [
        ("s3://bucket/x", {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "connection refused"),
        ("s3://bucket/x", {"AWS_SECRET_ACCESS_KEY": "the-wrong-secret"}, "403"),
        ("s3://no-bucket/x", {}, "the bucket does not exist"),
        ("store:no-bucket/x", {}, "the bucket does not exist"),
        ("unknown:bucket/x", {}, "didn't find section"),
    ],
)
def test_an_unreachable_mirror_is_not_an_empty_one(s3, destination, env, phrase):
    endpoint = s3.environment["AWS_ENDPOINT_URL"]
    store = {"TYPE": "s3", "PROVIDER": "Other", "ENV_AUTH": "true", "ENDPOINT": endpoint}
    s3.environment.update({f"RCLONE_CONFIG_STORE_{name}": value for name, value in store.items()})
    s3.mirror.destination = destination
    result = s3.attempt(5, env=env)
    assert_failed(result, 1, f"cannot reach the mirror {destination}", phrase)
    assert not (result.folder / "metrics.jsonl").exists()


def test_a_mirror_that_cannot_be_written_fails_before_training(site):
    rclone = site.steer()
    rclone.order("refuse", "touch")
    result = site.attempt(5, env=rclone.environment)
    assert_failed(result, 1, "cannot write to the mirror")
    assert not list(result.folder.glob("checkpoints/step-*"))


def test_files_of_the_users_are_never_replaced(site):
    theirs = site.work.write("mirror/model/model.safetensors", "precious")
    site.attempt(2).assert_refused("is not a mirror")
    assert theirs.read_text() == "precious"
    shutil.rmtree(site.mirror.path)
    site.train(2)
    site.lose_disk()
    theirs = site.work.write("run/model/model.safetensors", "precious")
    assert site.attempt(4).status == 2 and theirs.read_text() == "precious"


def test_bad_settings_are_refused(site):
    assert_failed(site.attempt(5, env={"PATH": site.work.path}), 2, "install rclone")
    site.mirror.destination = "s3://"
    assert_failed(site.attempt(5), 2, "names no bucket")


@pytest.mark.parametrize("options", ["key=hunter2", "key='hunter2:,x'", 'key="a""hunter2"'])
def test_a_connection_strings_secrets_are_not_printed(site, options):
    site.mirror.destination = f":nonesuch,{options}:bucket/x"
    result = site.attempt(5)
    assert_failed(result, 1, ":nonesuch,***:bucket/x")
    # Ubuntu 22.04's rclone knows no connection strings, and gives the second reason.
    assert "didn't find backend" in result.stderr or "invalid characters" in result.stderr
    assert "hunter2" not in result.stderr + result.stdout


def test_odd_characters_in_paths(site):
    odd = "it's $(odd) [*] é;\\:x"
    site.mirror = Mirror(site.work.path / f"-m/{odd}", f"-m/{odd}")
    folder = "--run:a*b c"
    first = site.train(5, folder=folder).column("step_s")
    shutil.rmtree(site.work.path / folder)
    resumed = site.train(10, "checkpoint.keep=1", folder=folder)
    assert shared_steps(resumed, first) == 5 and site.mirror.steps == [10]
    site.assert_unbroken(resumed, 10)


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


@pytest.mark.parametrize(
    ("destination", "given", "remote", "expected"),
    [
        ("gs://b/p", {}, ":gcs:b/p/", {"GCS_ENV_AUTH": "true", "GCS_BUCKET_POLICY_ONLY": "true"}),
        (
            "s3://b/p/",
            {"AWS_ENDPOINT_URL": "", "AWS_REGION": "eu-west-1", "AWS_CA_BUNDLE": "/ca.pem"},
            ":s3:b/p/",
            {"S3_PROVIDER": "AWS", "S3_REGION": "eu-west-1", "S3_ENDPOINT": None}
            | {"S3_ENV_AUTH": "true", "CA_CERT": "/ca.pem"},
        ),
        (
            "s3://b",
            {"RCLONE_S3_PROVIDER": "Minio", "RCLONE_TIMEOUT": "1h", "RCLONE_DRY_RUN": "true"},
            ":s3:b/",
            {"S3_PROVIDER": "Minio", "TIMEOUT": "1h", "DRY_RUN": None},
        ),
        ("-mine:", {}, "-mine:", {"S3_ENV_AUTH": None}),
    ],
)
def test_what_rclone_is_told(site, destination, given, remote, expected):
    """This rclone only takes notes, so no cloud is contacted."""
    notes = '#!/bin/bash\nprintf "%s\\n" "$@" >"$0.argv"\nenv -0 >"$0.env"\nexit 1\n'
    script = site.work.write("bin/rclone", notes)
    script.chmod(0o755)
    site.mirror.destination = destination
    result = site.attempt(5, env={"PATH": f"{script.parent}:{os.environ['PATH']}", **given})
    assert_failed(result, 1, "rclone ended with status 1")
    assert script.with_suffix(".argv").read_text().splitlines()[-2:] == ["--", remote]
    entries = script.with_suffix(".env").read_text().split("\0")[:-1]
    environment = dict(entry.split("=", 1) for entry in entries)
    assert {name: environment.get(f"RCLONE_{name}") for name in expected} == expected
    assert "AWS_CA_BUNDLE" not in environment
