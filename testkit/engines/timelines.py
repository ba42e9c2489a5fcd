"""Opens a follower's runs in the console, and checks that each timeline is drawn from the run's steps."""

import re

import pytest
from playwright.sync_api import expect

from testkit.browser import running_browser, watched_page
from testkit.console import link, visit

# Each row's text, and the edges of its bar as fractions of the track.
_ROWS = """(rows) => rows.map((row) => {
  const bar = row.querySelector(".work")?.style;
  return {
    name: row.querySelector(".name a").textContent,
    status: row.querySelector(".status").textContent,
    notes: row.querySelector(".outcome .muted").textContent,
    parts: [...row.querySelectorAll(".track i")].map((part) => part.className),
    bar: bar && [parseFloat(bar.left) / 100, (parseFloat(bar.left) + parseFloat(bar.width)) / 100],
  };
})"""


def timelines(copy, *ids):
    """For each run, its rows as text. Lengths of time differ from one run to the next, and are left out."""
    runs, shown = copy.runs(), []
    with running_browser() as browser, watched_page(browser, copy.tenant.gateway.url) as page:
        for id in ids:
            page.goto("about:blank")
            visit(page, copy.tenant, "execution", workflow=runs[id]["workflowId"], id=id)
            expect(page.locator(".heading")).to_contain_text(id)
            engine_links = link(page, "Open in the engine").all()
            assert [each.get_attribute("href") for each in engine_links] == [*filter(None, [runs[id]["url"]])]
            rows = page.locator(".timeline li").evaluate_all(_ROWS)
            _check_the_scale(runs[id], rows)
            shown.append([_summary(row) for row in rows])
    return shown


def _summary(row):
    notes = re.sub(r"(?<=queued).*", "", row["notes"])
    earlier = "earlier attempts drawn" if "earlier" in row["parts"] else ""
    return ", ".join(filter(None, (row["name"], row["status"], notes, earlier)))


def _check_the_scale(run, rows):
    """An open run's scale ends at the browser's present, so only the order of its bars is known."""
    steps = list(run["steps"].values())
    assert [row["name"] for row in rows] == [step["name"] for step in steps]
    for step, row in zip(steps, rows, strict=True):
        assert "queued" in row["parts"] or not int(step["waitMs"] or 0), step
        assert bool(row["bar"]) == bool(step["started"] or step["closed"]), step
    drawn = [(step, row["bar"]) for step, row in zip(steps, rows, strict=True) if step["started"]]
    starts = [bar[0] for _, bar in sorted(drawn, key=lambda pair: pair[0]["started"])]
    assert starts == sorted(starts)
    if not run["closed"]:
        return
    times = [each.get(name) for each in (run, *steps) for name in ("scheduled", "started", "closed")]
    first, last = min(filter(None, times)), max(filter(None, times))
    for step, bar in drawn:
        shown = [first + edge * (last - first) for edge in bar]
        assert shown == pytest.approx([step["started"], step["closed"]], abs=2, rel=0), step
