"""One experiment against one mirror, and checks that the mirror's tests share."""

import json
import shutil

import mirrors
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
