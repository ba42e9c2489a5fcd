"""Times the console's pages in headless Chromium, against a server of the benchmark's realistic runs.

Usage: RUNGLASS_URL=… RUNGLASS_TOKEN=… python -m benchmarks.console [PATTERN]

A regular expression picks some of the pages by name.
"""

import os
import re
import sys
from datetime import UTC, datetime, timedelta
from statistics import median
from urllib.parse import urlencode

from playwright.sync_api import Page, sync_playwright

from .dataset import NAMESPACE
from .programs import find
from .realistic import DAYS, END_MS, STEP_NAMES, TYPES, runs

_SAMPLES = 11  # after one that warms the server and the browser
_PAUSE_MS = 100  # the browser is still tidying up the page before
_END = datetime.fromtimestamp(END_MS / 1_000, UTC)
_MONTH = {"ns": NAMESPACE, "from": (_END - timedelta(days=DAYS)).isoformat(), "to": _END.isoformat()}


def _why(page: str, query: str, selection: str) -> dict[str, str]:
    """As the overview's links are: the range is in the query."""
    ended = 'ClosedAt >= "{from}" AND ClosedAt < "{to}"'.format_map(_MONTH)
    return {
        "page": page,
        "q": f"{query} AND {ended}",
        "select": selection,
        "range": "all",
        "from": "",
        "to": "",
    }


_VIEWS = {
    "Overview": {"page": "overview"},
    "Executions": {"page": "executions"},
    "Insights": {"page": "insights"},
    "Insights by type": {"page": "insights", "by": "WorkflowType"},
    "Insights by 20,000 customers": {"page": "insights", "by": "Customer", "rank": "failures"},
    "Insights, and what is different": {"page": "insights", "select": "Status = failed"},
    "Steps": {"page": "steps"},
    "Why? of a failing type": _why("insights", f"WorkflowType = {TYPES[0]}", "Status IN (failed, timed_out)"),
    "Why? of a slower step": _why("steps", f"Name = {STEP_NAMES[0]}", "DurationMs > 8s"),
    "List of steps": {"page": "steps", "show": "list"},
    "One run": {"page": "execution", "workflow": next(runs(1)).workflow_id},
    "Monitors": {"page": "monitors"},
    "Attributes": {"page": "attributes"},
}
# `watch` resolves when the page has all its figures and has been painted, or when it shows a failure.
_WATCHER = """
const watch = (start) => window.shown = new Promise((resolve) => {
  const end = (failure) => resolve([performance.now() - start, failure]);
  const observer = new MutationObserver(() => {
    const failure = document.querySelector("[role=alert]")?.textContent;
    const isWhole = document.querySelector("main .answer") && !document.querySelector("[aria-busy=true]");
    if (!failure && !isWhole) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(end, 0, failure));
  });
  observer.observe(document, { subtree: true, childList: true, attributes: true });
  setTimeout(end, 60000, "The page did not show its figures within a minute.");
});
window.turnTo = (hash) => new Promise((resolve) => {
  const start = performance.now();
  addEventListener("hashchange", () => resolve(watch(start)), { once: true, capture: true });
  location.hash = hash;
});
watch(0);
"""


def _milliseconds(page: Page, script: str, argument: str = "") -> float:
    milliseconds, failure = page.evaluate(script, argument)
    if failure:
        raise SystemExit(failure)
    return milliseconds


def _sample(page: Page, url: str, token: str, view: dict[str, str]) -> tuple[float, float]:
    """From loading the view's address, and from turning to it in an open console."""
    fragment = urlencode(_MONTH | view)
    page.goto("about:blank")
    page.wait_for_timeout(_PAUSE_MS)
    page.goto(f"{url}/#{fragment}&token={token}", wait_until="commit")
    linked = _milliseconds(page, "() => shown")
    other = "attributes" if view["page"] == "monitors" else "monitors"
    _milliseconds(page, "(hash) => turnTo(hash)", f"page={other}&ns={NAMESPACE}")
    page.wait_for_timeout(_PAUSE_MS)
    return linked, _milliseconds(page, "(hash) => turnTo(hash)", fragment)


def main() -> None:
    url, token = os.environ["RUNGLASS_URL"].rstrip("/"), os.environ["RUNGLASS_TOKEN"]
    pattern = sys.argv[1] if sys.argv[1:] else ""
    samples = {name: list[tuple[float, float]]() for name in _VIEWS if re.search(pattern, name)}
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find("chromium")) as browser,
    ):
        page = browser.new_page(viewport={"width": 1360, "height": 900})
        page.add_init_script(_WATCHER)
        # The pages take turns, so that a slow spell of the machine falls on all of them alike.
        for _ in range(1 + _SAMPLES):
            for name, taken in samples.items():
                taken.append(_sample(page, url, token, _VIEWS[name]))
    print("| Page | From a link (ms) | Within the console (ms) |\n|---|---:|---:|")
    for name, (_, *warm) in samples.items():
        cells = (
            f"{median(each):,.0f} ({min(each):,.0f} to {max(each):,.0f})" for each in zip(*warm, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
