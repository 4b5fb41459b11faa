import shutil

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
    """Open a page from disk. The test fails if it logs an error, asks or fetches anything."""
    faults, pages = [], []

    def visit(path, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
        pages.append(page)

        def requested(request):
            if request.url != path.as_uri() and not request.url.startswith("data:"):
                faults.append(request.url)

        page.on("request", requested)
        page.on("console", lambda it: it.type == "error" and faults.append(it.text))
        page.on("pageerror", lambda it: faults.append(it.stack))
        page.on("dialog", lambda it: (faults.append(it.message), it.dismiss()))
        page.goto(path.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []
