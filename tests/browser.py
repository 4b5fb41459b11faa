"""Fixtures for pages in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests import needs


@pytest.fixture(scope="module")
def browser():
    """Playwright holds an event loop while it is open, so it does not outlast its module."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        needs.missing("Chromium is not installed; Debian's package is chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Open a file or the app. The test fails on an error, a prompt or a request for more."""
    faults, pages = [], []

    def visit(place, width=1280, **options):
        is_file = isinstance(place, Path)
        address = place.as_uri() if is_file else place
        own = ("data:", address if is_file else address.partition("?")[0])
        page = browser.new_page(
            viewport={"width": width, "height": 900}, offline=is_file, **options
        )
        pages.append(page)
        page.on("request", lambda it: it.url.startswith(own) or faults.append(it.url))
        page.on("console", lambda it: it.type == "error" and faults.append(it.text))
        page.on("pageerror", lambda it: faults.append(it.stack))
        page.on("dialog", lambda it: (faults.append(it.message), it.dismiss()))
        page.goto(address)
        return page

    yield visit
    found = list(faults)
    for page in pages:
        page.close()
    assert found == []
