"""The report and the MLflow UI, in a real browser. Screenshots go to the test's folder."""

import json
import re
from urllib.parse import quote

import numpy as np
from playwright.sync_api import expect

from tests.helpers import RANGE_TESTED, bands, invoke, run_json
from tests.servers import free_port, server

NAMES = ["<script>document.title='x'</script>", "$\\frac$ & co", "\u732b"]


def test_the_report_and_the_ui(client, tmp_path, page):
    images, labels = bands(200)
    images[1], labels[1] = images[0], labels[0]
    np.savez("bands.npz", x=images, y=np.array(NAMES)[labels])
    result = run_json(
        "gaggle", "--data", "bands.npz", *RANGE_TESTED, "--figures", "--min-members", 2
    )
    assert invoke("report", "bands").exit_code == 0

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(uri := (tmp_path / "report.html").as_uri())
    page.screenshot(path="report.png", full_page=True)
    assert [url for url in requests if not url.startswith("data:")] == [uri]
    assert page.title() == "bands: Chimera report"
    expect(page.locator("#leaderboard tr")).to_have_count(2 + result["candidates"])
    expect(page.locator("#members section")).to_have_count(result["members"])
    expect(page.locator("figure")).to_have_count(8)
    expect(page.locator("#verdict dd").first).to_contain_text("On 40 test images")
    expect(page.locator("#summary")).to_contain_text(f"Recall of {NAMES[0]}")
    for gallery in ("mistakes", "twins", "maps"):
        expect(page.locator(f"#{gallery}")).to_contain_text("bands.npz[")
    expect(page.locator("#doubts")).to_contain_text(NAMES[0])
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    experiment, port = client.get_run(result["run_id"]).info.experiment_id, free_port()
    runs = client.search_runs([experiment], "tags.kind = 'candidate'", max_results=2)
    ids, home = json.dumps([run.info.run_id for run in runs]), f"http://127.0.0.1:{port}/#"
    with server("chimera", "ui", cwd=tmp_path, port=port) as post:
        post("api/2.0/mlflow/experiments/search", max_results=1)
        page.goto(f"{home}/experiments/{experiment}/runs?workflowType=machine_learning")
        expect(page.get_by_role("link", name="gaggle bands")).to_be_visible()
        expect(page.get_by_text(re.compile(r"bands\.npz")).first).to_be_visible()
        expect(page.get_by_text("Playground")).to_have_count(0)  # which the GenAI view has
        page.screenshot(path="runs.png")
        page.goto(
            f"{home}/compare-runs?runs={quote(ids)}&experiments={quote(json.dumps([experiment]))}"
        )
        for text in ("Comparing 2 Runs", runs[0].info.run_name, "depth", "val_accuracy"):
            expect(page.get_by_text(text).first).to_be_attached()
        page.screenshot(path="comparison.png")
        page.goto(f"{home}/models/bands/versions/1")
        expect(page.get_by_text("champion").first).to_be_visible()
        member = page.get_by_role("link", name=re.compile(r"^v\d+ batch")).first
        expect(member).to_be_visible()
        page.screenshot(path="ensemble.png")
        page.goto(f"http://127.0.0.1:{port}/{member.get_attribute('href')}")
        expect(page.get_by_role("link", name="bands-candidates").first).to_be_visible()
