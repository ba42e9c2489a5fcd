"""Runs headless Chromium, and checks every page for errors and for requests that leak."""

import re
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from testkit.tools import TESTS, require_chromium, require_node

expect.set_options(timeout=20_000)


@contextmanager
def running_browser():
    """Playwright holds this thread's event loop meanwhile, so start any gateway first."""
    chromium = require_chromium()
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@contextmanager
def watched_page(browser, *origins, expected_errors="status of 401"):
    """Fails on a script error, a policy violation, or a request with a query string or another origin."""
    errors, urls = [], []
    with browser.new_context(timezone_id="UTC") as context:
        context.on("console", lambda message: message.type == "error" and errors.append(message.text))
        context.on("weberror", lambda error: errors.append(str(error.error)))
        context.on("request", lambda request: urls.append(request.url))
        yield context.new_page()
    assert [error for error in errors if not re.search(expected_errors, error)] == []
    allowed = (*(f"{origin}/" for origin in origins), "data:")
    assert [url for url in urls if not url.startswith(allowed) or urlsplit(url).query] == []


def accessibility_faults(page):
    """What axe finds on the page as it stands: each rule that is broken, with some of its elements."""
    require_node()
    if not page.evaluate("'axe' in window"):
        page.evaluate((TESTS / "node_modules/axe-core/axe.min.js").read_text(encoding="utf-8"))
    violations = page.evaluate(
        "axe.run({resultTypes: ['violations'], preload: false}).then(r => r.violations)"
    )
    return {each["id"]: [node["html"][:200] for node in each["nodes"][:3]] for each in violations}
