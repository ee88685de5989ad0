"""Headless Chromium. Test files take the fixtures with `from tests.browser import browser, page`."""

import shutil
from contextlib import contextmanager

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


@contextmanager
def opened(browser, **options):
    """A page in a fresh profile. An uncaught script error fails the test."""
    errors = []
    with browser.new_context(**options) as context:
        context.on("weberror", lambda event: errors.append(event.error))
        yield context.new_page()
    assert not errors


@pytest.fixture
def page(browser):
    with opened(browser) as fresh:
        yield fresh


@pytest.fixture
def phone(browser):
    with opened(browser, viewport={"width": 340, "height": 640}, has_touch=True, is_mobile=True) as fresh:
        yield fresh


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(page, selector):
    """Presses Tab until the focus is there, and fails if it never is."""
    for _ in range(30):
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {selector}")


@contextmanager
def held(page, pattern):
    """Keeps matching requests from the server until the block ends, as a slow connection does."""
    waiting = []
    page.route(pattern, lambda route: waiting.append(route), times=1)
    yield
    [route] = waiting
    route.continue_()
