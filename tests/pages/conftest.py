"""A real browser that reaches only this machine."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.backbones import write_backbone


@pytest.fixture
def net(client):
    write_backbone("net", "test_resnet")


@pytest.fixture
def page():
    """An error in the script of a page that Chimera wrote fails the test."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("it needs Chromium")
    with sync_playwright() as playwright:
        offline, errors = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", []
        browser = playwright.chromium.launch(executable_path=program, args=[offline])
        expect.set_options(timeout=60_000)
        tab = browser.new_page(viewport={"width": 1400, "height": 900})
        tab.on("pageerror", lambda error: errors.append((tab.url, error)))
        yield tab
        browser.close()
    assert not [error for url, error in errors if url.startswith("file:")]
