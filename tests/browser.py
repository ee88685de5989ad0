"""Headless Chromium. Test files take the fixtures with `from tests.browser import browser, page`."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

# Without these, Chromium calls home.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Not for the whole session: while Playwright is open, its event loop keeps `asyncio.run` from working in this thread.
@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("no chromium on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=FLAGS) as chromium,
    ):
        yield chromium


@pytest.fixture
def page(browser):
    """A page in a fresh profile. An uncaught script error fails the test."""
    errors = []
    with browser.new_context() as context:
        opened = context.new_page()
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
    assert not errors
