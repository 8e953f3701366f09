"""A run's files, as TensorBoard, Prometheus' parser and a browser read them."""

import os
import shutil
import signal
import time

import numpy as np
import pytest
from harness import PROGRAM
from prometheus_client.parser import text_string_to_metric_families
from selenium import webdriver
from selenium.webdriver.support.color import Color
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

AWKWARD = 'r\\un "<img src=x onerror=alert(1)>" & ü'
TAGS = {
    "train/loss": "loss",
    "train/lr": "lr",
    "train/grad_norm": "grad_norm",
    "time/step_s": "step_s",
}


def steps_in_files(folder):
    """Without the purging that a reader may or may not do."""
    return [
        event.step
        for path in sorted((folder / "tensorboard").glob("*"))
        for event in LegacyEventFileLoader(str(path)).Load()
        if any(value.tag == "train/loss" for value in event.summary.value)
    ]


def assert_same_as_metrics(run, reader=None):
    reader = (reader or EventAccumulator(str(run.folder / "tensorboard"), {"scalars": 0})).Reload()
    for tag, field, kind in [
        *((t, f, "step") for t, f in TAGS.items()),
        ("validation/loss", "loss", "eval"),
    ]:
        expected = [(event["step"], np.float32(event[field])) for event in run.events(kind)]
        assert [(point.step, point.value) for point in reader.Scalars(tag)] == expected
    assert steps_in_files(run.folder) == run.column("step")


@pytest.fixture
def validated(work):
    work.configure(data={"validation_fraction": 0.1}, train={"eval_every": 50})


def test_tensorboard_has_each_step_of_a_killed_run_once(work, validated):
    work.train("train.steps=100", folder="run")
    job = work.start_training("train.steps=1000000", folder="run")
    while job.process.poll() is None and max(steps_in_files(job.folder), default=0) < 200:
        time.sleep(0.2)
    job.process.kill()
    assert job.finish().status == -signal.SIGKILL
    watching = EventAccumulator(str(job.folder / "tensorboard"), {"scalars": 0}).Reload()
    run = work.train("train.steps=160", folder="run")
    assert run.column("step") == list(range(1, 161))
    assert_same_as_metrics(run)
    assert_same_as_metrics(run, watching)


def test_a_long_run_has_several_files_and_a_new_machine_makes_them_again(work):
    work.configure(
        model={"layers": 1},
        data={"validation_fraction": 0.01},
        train={"global_batch": 1, "eval_every": 7000},
    )
    run = work.train("train.steps=24000", "report.html=false", folder="run")
    first, _ = sorted((run.folder / "tensorboard").iterdir())
    work.train("train.steps=24010", "report.html=false", folder="run")
    assert first.stat().st_size > 0 and steps_in_files(run.folder) == list(range(1, 24011))
    shutil.rmtree(run.folder / "tensorboard")
    assert_same_as_metrics(work.train("train.steps=24020", "report.html=false", folder="run"))


def test_prometheus_reads_its_file(work, validated):
    run = work.train("report.prometheus=run.prom", folder=AWKWARD)
    families = text_string_to_metric_families((work.path / "run.prom").read_text())
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert all(sample.labels["run"] == str(run.folder) for sample in samples.values())
    values = [
        samples[f"dptrain_{name}"].value
        for name in ("step", "loss", "validation_loss", "exit_status")
    ]
    assert values == [20, run.losses[-1], run.column("loss", "eval")[-1], 0]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        if os.environ.get("DPTRAIN_REQUIRE_CUDA"):
            pytest.fail("there is no chromedriver")
        pytest.skip("there is no chromedriver")
    options = webdriver.ChromeOptions()
    offline = (
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    )
    for argument in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--window-size=1200,900",
        *offline,
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def select(browser, selector):
    return browser.find_elements("css selector", selector)


def test_a_browser_shows_two_runs_in_light_and_dark(work, validated, browser):
    work.train("train.steps=60", "checkpoint.every=20", folder=AWKWARD)
    work.train("train.steps=100", "checkpoint.every=20", folder=AWKWARD)
    work.train("train.steps=80", "optimizer.lr=0.003", folder="other")
    assert work.execute([PROGRAM, "report", AWKWARD, "other"]).stdout == "report.html\n"
    browser.get((work.path / "report.html").as_uri())
    assert [heading.text for heading in select(browser, "h2")] == [AWKWARD, "other"]
    assert "onerror" in select(browser, "pre")[0].get_attribute("textContent")
    assert not select(browser, "img, script") and not browser.get_log("browser")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    charts = select(browser, "figure")
    assert len(charts) == 4
    for chart in charts:
        longer, shorter = (line.rect["width"] for line in select(chart, "[class=line]"))
        assert shorter / longer == pytest.approx(79 / 99, abs=0.01)
        assert (len(select(chart, ".restart")), len(select(chart, ".c0 .save"))) == (1, 5)
    for scheme, is_dark in (("light", False), ("dark", True)):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        (body,) = select(browser, "body")
        page, ink = (
            Color.from_string(body.value_of_css_property(p)).green
            for p in ("background-color", "color")
        )
        assert abs(page - ink) > 180 and (page < ink) == is_dark


def test_a_million_steps_stay_small_and_keep_their_spike(work, browser):
    line = '{{"event":"step","step":{},"loss":{},"lr":0.1,"grad_norm":1,"tokens_per_s":9}}\n'
    losses = 3 + np.random.default_rng(0).random(1_000_000).round(3)
    losses[250_000] = 9
    save = '{"event":"save","step":%d}\n'
    work.write(
        "run/metrics.jsonl",
        "".join(
            line.format(s, x) + (save % s if s % 50 == 0 else "") for s, x in enumerate(losses, 1)
        ),
    )
    assert work.execute([PROGRAM, "report", "run"]).status == 0
    assert (work.path / "run/report.html").stat().st_size < 2e6
    browser.get((work.path / "run/report.html").as_uri())
    chart = select(browser, "figure")[0]
    points = np.array(
        [p.split(",") for p in select(chart, ".band")[0].get_dom_attribute("points").split()], float
    )
    (x, top), (left, _), (right, bottom) = (
        points[points[:, 1].argmin()],
        points.min(0),
        points.max(0),
    )
    assert (x - left) / (right - left) == pytest.approx(0.25, abs=0.005)
    assert (bottom - top) / (bottom - points[0, 1]) == pytest.approx(6, rel=0.02)
