"""Times the console's pages in headless Chromium, against a server of the benchmark's realistic runs.

Usage: RUNGLASS_URL=… RUNGLASS_TOKEN=… python -m benchmarks.console
"""

import os
from datetime import UTC, datetime, timedelta
from statistics import median
from urllib.parse import urlencode

from playwright.sync_api import Page, sync_playwright

from .dataset import NAMESPACE
from .programs import find
from .realistic import DAYS, END_MS, runs

_SAMPLES = 3
_END = datetime.fromtimestamp(END_MS / 1_000, UTC)
_MONTH = {"ns": NAMESPACE, "from": (_END - timedelta(days=DAYS)).isoformat(), "to": _END.isoformat()}
_VIEWS = {
    "Overview": {"page": "overview"},
    "Executions": {"page": "executions"},
    "Insights": {"page": "insights"},
    "Insights by type": {"page": "insights", "by": "WorkflowType"},
    "Insights by 20,000 customers": {"page": "insights", "by": "Customer", "rank": "failures"},
    "Insights, and what is different": {"page": "insights", "select": "Status = failed"},
    "Steps": {"page": "steps"},
    "List of steps": {"page": "steps", "show": "list"},
    "One run": {"page": "execution", "workflow": next(runs(1)).workflow_id},
    "Monitors": {"page": "monitors"},
    "Attributes": {"page": "attributes"},
}
# It notes when a page first has a figure, and when it has them all.
_WATCHER = """
window.watch = (start) => window.times = new Promise((resolve) => {
  let first;
  const observer = new MutationObserver(() => {
    if (!document.querySelector("main .answer[aria-busy=false], [role=alert]")) return;
    first ??= performance.now() - start;
    if (document.querySelector("[aria-busy=true]")) return;
    observer.disconnect();
    resolve([first, performance.now() - start, document.querySelector("[role=alert]")?.textContent]);
  });
  observer.observe(document, { subtree: true, childList: true, attributes: true });
});
watch(0);
"""


def _times(page: Page) -> tuple[float, float]:
    first, whole, failure = page.evaluate("times")
    if failure:
        raise SystemExit(failure)
    return first, whole


def _sample(page: Page, url: str, fragment: str) -> tuple[float, float, float]:
    """From a click in an open console to the first figure and to all, and from loading the address."""
    page.goto("about:blank")
    page.goto(f"{url}/#{fragment}")
    _, loaded = _times(page)
    other = "attributes" if "page=monitors" in fragment else "monitors"
    for each in (f"page={other}&ns={NAMESPACE}", fragment):
        page.evaluate("(hash) => { watch(performance.now()); location.hash = hash }", each)
        clicked = _times(page)
    return (*clicked, loaded)


def main() -> None:
    url, token = os.environ["RUNGLASS_URL"], os.environ["RUNGLASS_TOKEN"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find("chromium")) as browser,
    ):
        page = browser.new_page(viewport={"width": 1360, "height": 900})
        page.add_init_script(_WATCHER)
        print("| Page | First figure | All figures | From a link |\n|---|---:|---:|---:|")
        for name, view in _VIEWS.items():
            fragment = urlencode({**_MONTH, **view, "token": token})
            samples = [_sample(page, url, fragment) for _ in range(_SAMPLES)]
            print(
                f"| {name} |",
                *(f"{median(column):,.0f} |" for column in zip(*samples, strict=True)),
                flush=True,
            )


if __name__ == "__main__":
    main()
