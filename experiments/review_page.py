"""Time how long a review page of 500 photographs takes to open, in Chromium."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import click
from playwright.sync_api import sync_playwright

from chimera.data.load import read
from chimera.data.options import Reading
from chimera.reports.pictures import LARGE, glow, thumbnail
from chimera.reports.review import Card, render
from chimera.runtime.task import Task

_IMAGES = 500


@click.command(help=__doc__)
@click.argument("data")
def main(data: str) -> None:
    """Each image's brightness stands in for its map, which is as large as any."""
    images = read(data, Reading("regression")).images
    pictures = [(thumbnail(image, LARGE), glow(image.mean(2), 0)) for image in images[:_IMAGES]]
    cards = [
        Card(f"{n}.jpg", "train", "a", "b", "", *pictures[n % len(pictures)])
        for n in range(_IMAGES)
    ]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = render("model", "run", Task("classification", (), ("a", "b")), cards, [], [])
        (file := Path(folder, "review.html")).write_text(page, encoding="utf-8")
        offline, seconds = "--host-resolver-rules=MAP * ~NOTFOUND", []
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[offline]
        )
        for _ in range(5):
            tab, start = browser.new_page(), time.monotonic()
            tab.goto(file.as_uri())
            tab.evaluate("document.getElementById('picture').decode()")
            seconds.append(time.monotonic() - start)
            tab.close()
    click.echo(f"{len(page) / 1e6:.0f} MB, and a median of {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    main()
