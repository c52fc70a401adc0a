"""The report of every kind of job, in a real browser. Screenshots go to the test's folder."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from chimera.commands import report
from chimera.reports.numbers import figure, interval, rounded
from tests.backbones import ON_THE_NET
from tests.helpers import FAST, bands, brightness, invoke, run_json, specks
from tests.regions import write_discs

pytestmark = pytest.mark.usefixtures("net")
PROBES = [*ON_THE_NET, "--iterations", 1]


def shown(page, name):
    """Check what every report owes, and give its verdict."""
    ran = invoke("report", name)
    assert ran.exit_code == 0, ran.stderr
    page.goto(Path("report.html").resolve().as_uri())
    page.screenshot(path=f"{name}.png", full_page=True)
    notes, text = page.locator(".note").all_text_contents(), page.locator("body").inner_text()
    assert len(notes) == len(set(notes)) and not re.search(r"\de[+-]\d\d\b|\bnan\b|\bNone\b", text)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.set_viewport_size({"width": 390, "height": 800})
    page.screenshot(path=f"{name}-phone.png")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.set_viewport_size({"width": 720, "height": 900})
    page.emulate_media(media="print")
    hidden = (
        "[...document.querySelectorAll('.scroll')].some(e => e.scrollHeight > e.clientHeight + 1)"
    )
    assert (
        not page.evaluate(hidden) and page.evaluate("document.documentElement.scrollWidth") <= 720
    )
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 1400, "height": 900})
    return page.locator("#verdict").inner_text()


def test_classes_with_operating_points_twins_and_200_candidates(page, monkeypatch):
    images, labels = bands(200, size=16, noise=110)
    images[1:3], labels[1:3] = images[0], labels[0]
    np.savez("classes.npz", x=images, y=np.array(["it's", "-b", "c d"])[labels])
    run_json("gaggle", "--data", "classes.npz", *PROBES)
    verdict = shown(page, "classes")
    assert (
        "Out of fold" in verdict
        and "clearly worse" in verdict
        and "validation images" not in verdict
    )
    expect(page.locator("#twins .gallery").first.locator("img")).to_have_count(3)
    assert all(
        text.startswith("v") for text in page.locator("#members li").all_text_contents()[1:2]
    )
    page.locator("#doubts img").first.click()
    expect(page.locator("dialog")).to_contain_text(re.compile(r"Predicted: .* \(\d+%\)"))
    for row in (page.locator("#cuts tr:has(code)").nth(at) for at in (0, -1)):
        rates = json.loads(
            invoke(*shlex.split(row.locator("code").inner_text())[1:], "--json").stdout
        )["test"]
        assert (
            interval("rate", rates["sensitivity_low"], rates["sensitivity_high"])
            in row.locator("td").nth(1).inner_text()
        )

    def with_copies(contents, render=report.render):
        """Training 200 would take minutes, so the job's own candidates come again."""
        result, candidates = contents.result, dict(contents.candidates)
        rows = list(result.rows)
        for version in range(len(rows) + 1, 206):
            row = rows[version % len(result.rows)]
            task = replace(candidates[row.key].trial.task, key=f"copy{version}", parent=row.key)
            trial = replace(candidates[row.key].trial, task=task)
            candidates[task.key] = replace(candidates[row.key], trial=trial, version=version)
            rows.append(replace(row, version=version, key=task.key, vote=0))
        return render(replace(contents, result=replace(result, rows=rows), candidates=candidates))

    monkeypatch.setattr(report, "render", with_copies)
    shown(page, "classes")
    expect(page.locator("#leaderboard tr")).to_have_count(202)
    expect(page.locator("body")).to_contain_text("The last 5 are left out")


def test_numbers_and_several_labels(page):
    images, levels = brightness(150)
    np.savez("prices.npz", x=images, y=2500 * levels)
    run_json("gaggle", "--data", "prices.npz", *PROBES)
    assert re.search(r"runs from 1\d\d,\d00 to \d\d\d,\d00.* errs most from", shown(page, "prices"))
    np.savez("labels.npz", x=images, y=(levels[:, None] > (90, 130, 170)).astype(int))
    run_json("gaggle", "--data", "labels.npz", *PROBES)
    assert "average precision" in shown(page, "labels")


def test_anomalies_and_outlines(page, tmp_path):
    images, flags, _ = specks(120)
    np.savez("anomalies.npz", x=images, y=flags)
    run_json("gaggle", "--data", "anomalies.npz", "--normal", 0, *PROBES, "--max-mflops", 60)
    assert re.search(
        r"\d+ of the 12 anomalous images, and \d of the 12 good", shown(page, "anomalies")
    )
    np.savez("good.npz", x=images[flags == 0])
    run_json("gaggle", "--data", "good.npz", "--task", "anomaly", *PROBES, "--max-mflops", 60)
    assert "A few anomalous images" in shown(page, "good")
    write_discs(tmp_path / "discs", 20)
    run_json("gaggle", "--data", "discs", *FAST, "--from", "scratch", "--iterations", 0)
    assert "its Dice" in shown(page, "discs")


def test_advice_follows_the_evidence(page):
    images, labels = bands(150, size=16)
    np.savez("chance.npz", x=images, y=np.random.default_rng(0).permutation(labels))
    run_json("gaggle", "--data", "chance.npz", *PROBES)
    assert "not clearly better than a guess" in shown(page, "chance")
    audit = run_json("audit", "chance")
    assert not page.locator("#labels").count() and not audit["most_doubted"]
    np.savez("rushed.npz", x=images // 2 + 40 * labels[:, None, None].astype("u1"), y=labels)
    run_json("gaggle", "--data", "rushed.npz", "--from", "net", "--time-limit", "0.1s")
    assert (
        "More time." in shown(page, "rushed")
        and "shortcut" not in page.locator("body").inner_text()
    )


def test_repeats_and_students(page):
    images, labels = bands(120)
    np.savez("repeats.npz", x=images, y=labels)
    run_json("gaggle", "--data", "repeats.npz", *PROBES, "--iterations", 0, "--repeats", 2)
    assert "Over 2 repeats, on 48 test images" in shown(page, "repeats")
    run_json("distil", "repeats", *FAST, "--from", "scratch")
    verdict = shown(page, "repeats-small")
    assert re.search(
        r"student has [\d.]+%, takes [\d.]+ [kM]B, and needs [\d.]*[1-9]\d* ms", verdict
    )
    assert "error" not in verdict.partition("teacher")[2].partition("What would")[0]
    assert page.locator("#students tr").count() > 4


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (rounded(311_812), "311,800"),
        (rounded(0.000021304), "0.00002130"),
        (rounded(9.9996), "10.00"),
        (figure("accuracy", 0.95, 0.24), "95%"),
        (figure("accuracy", 0.9287, 0.01), "92.9%"),
        (figure("accuracy", 0.997, 0.2), "99.7%"),
        (figure("mae", 311_812, 9000), "312,000"),
        (interval("auc", 0.8712, 0.9687), "0.87 to 0.97"),
    ],
)
def test_digits_follow_the_interval(written, expected):
    assert written == expected
