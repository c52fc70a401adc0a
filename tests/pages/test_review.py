"""The review page in a real browser, and the loop of suggesting, correcting and training."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.backbones import ON_THE_NET
from tests.helpers import bands, brightness, invoke, run_json, save_image, write_folders

NAMES = ["=1+1", "<img src=x onerror=document.title=1>", 'a,"b"']
pytestmark = pytest.mark.usefixtures("net")
QUICK = [*ON_THE_NET, "--iterations", 0]


def opened(page, *arguments):
    ran = invoke("review", *arguments)
    assert ran.exit_code == 0, ran.stderr
    page.goto(Path("review.html").resolve().as_uri())


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page):
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(download.value.suggested_filename)
    return pd.read_csv("corrections.csv", keep_default_na=False)


def audited(name):
    run_json("audit", name)
    return pd.read_csv("audit.csv", keep_default_na=False).set_index("input").label


def test_labels_are_fixed_and_added_by_keyboard_and_the_next_job_has_them(page):
    images, labels = bands(130, size=16, noise=15)
    wrong = labels[:90].copy()
    wrong[:5] = (wrong[:5] + 1) % 3
    files = write_folders("data", images[:90], np.array(NAMES)[wrong])
    for number in range(90, 130):
        save_image(f"pool/<b>{number}.png", images[number])
    run_json("gaggle", "--data", "data", *QUICK)
    assert invoke("report", "data").exit_code == 0
    assert "Check the labels" in Path("report.html").read_text(encoding="utf-8")
    opened(page, "data", "--unlabelled", "pool", "--count", 7)
    keys = [button.text_content()[1:] for button in page.locator("#choices button").all()]
    truth = {f"data/{file}": NAMES[label] for file, label in zip(files[:5], labels, strict=False)}
    for _ in range(5):
        name = page.locator("#input").text_content().rpartition(" (")[0]
        press(page, str(keys.index(truth[name]) + 1))
    page.keyboard.type("ttypo\n")
    expect(page.locator("#problem")).to_contain_text("Press Enter again")
    press(page, "Escape", "Enter", "x", "2", "u", "1", "m")
    page.screenshot(path="review.png")
    page.reload()
    expect(page.locator("#progress")).to_have_text("8 of 14 decided")
    press(page, "Enter")
    table = saved(page)
    assert table.action.tolist() == ["relabel"] * 5 + ["confirm", "exclude", "add", "add"]
    assert "'=1+1" in set(table.label) and page.title().endswith("Chimera review")
    assert table.input[7].startswith("pool/<b>") and page.locator("#input b").count() == 0

    before = sorted(Path("data").rglob("*"))
    result = run_json(
        "gaggle", "--data", "data", "--corrections", "corrections.csv", *QUICK, "--promote"
    )
    now, changed = audited("data"), table[table.action != "exclude"]
    assert (
        len(now) == 91 and table.input[6] not in now and before == sorted(Path("data").rglob("*"))
    )
    assert [
        now[next(n for n in now.index if n.endswith(name))] for name in changed.input
    ] == changed.label.tolist()
    assert result["name"] == "data"
    opened(page, "data", "--unlabelled", "pool", "--count", 3)
    press(page, "Enter")
    again = saved(page)
    assert again[:9].equals(table) and again.input.is_unique and len(again) == 10


def test_numbers_and_several_labels_are_typed_and_toggled(page):
    images, levels = brightness(60)
    np.savez("n.npz", x=images, y=levels)
    run_json("gaggle", "--data", "n.npz", *QUICK)
    opened(page, "n", "--count", 3)
    page.keyboard.type("12,5\n")
    expect(page.locator("#problem")).to_contain_text("a point")
    page.locator("#typed").fill("")
    page.keyboard.type("-12.5\n")
    [(name, label, action)] = saved(page).to_numpy()
    assert (label, action) == (-12.5, "relabel") and name.startswith("n.npz[")
    np.savez("m.npz", x=images, y=(levels[:, None] > (90, 130, 170)).astype(int))
    run_json("gaggle", "--data", "m.npz", *QUICK)
    opened(page, "m", "--count", 3)
    had = set(page.locator("#label").text_content().removeprefix("Its label: ").split("|"))
    press(page, "1", "3", "Enter")
    assert set(str(saved(page).label[0]).split("|")) - {""} == (had - {"none"}) ^ {"0", "2"}


def test_suggest_skips_twins_and_labelled_images_and_its_table_can_be_filled_in(monkeypatch):
    images, labels = bands(80, size=16)
    write_folders("data", images[:60], labels[:60])
    for number, image in enumerate([*images[55:], images[70]]):
        save_image(f"pool/{number:02}.png", image)
    run_json("gaggle", "--data", "data", *QUICK)
    table = pd.read_csv(io.StringIO(invoke("suggest", "data", "pool", "--count", 30).stdout))
    assert len(table) == 20 and table.input.min() == "pool/05.png" and "prediction" in table
    table.assign(label=table.prediction)[:4].to_csv("filled.csv", index=False)
    counts = run_json("inspect", "--data", "data", "--corrections", "filled.csv")["splits"]
    assert sum(counts.values()) == 64
    from chimera.models.portfolio import PORTFOLIO

    monkeypatch.setitem(vars(PORTFOLIO.probes), "first_batch", "net")
    first = pd.read_csv(io.StringIO(invoke("suggest", "pool", "--count", 30).stdout))
    assert len(first) == 25 and not {"pool/15.png", "pool/25.png"} <= set(first.input)
