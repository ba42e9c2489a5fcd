"""Odd addresses and odd text in the query bar show a page or a message, and raise no script error."""

import json
import re
from urllib.parse import urlencode

import pytest
from hypothesis import strategies as st
from playwright.sync_api import expect

from testkit import odd_inputs, odd_requests
from testkit.console import browser, page, shop, visit
from testkit.fuzzing import fuzzed

__all__ = ["browser", "page", "shop"]  # fixtures

pytestmark = pytest.mark.slow

PAGES = ("overview", "executions", "insights", "steps", "execution", "monitors", "attributes")
MEMBERS = (
    *(
        "q",
        "range",
        "from",
        "to",
        "by",
        "select",
        "show",
        "workflow",
        "id",
        "monitor",
        "tz",
        "status",
        "columns",
    ),
    *("after", "at", "p", "rank", "order", "least", "previous", "silent", "measure", "condition", "every"),
)
WORDS = ("form", "list", "__proto__", "constructor", "Region", "Status = failed", "7d", "FAILED", "rate", "1")
VALUES = st.one_of(
    st.sampled_from(WORDS), odd_inputs.numerals, odd_inputs.times, odd_inputs.zones, odd_inputs.texts
)
TAKE_APART = """async (given) => {
  const text = JSON.parse(given);
  const { forSteps, isId, namesIn, split } = await import("./console/query/language.js");
  const { againstTheRest, forMonitor, until, windowOf } = await import("./console/query/clauses.js");
  const { RUNS } = await import("./console/query/entities.js");
  for (const each of [forSteps, namesIn, againstTheRest, windowOf]) each(text);
  isId(text, RUNS, []), forMonitor(text, text, "a"), until(text, "b");
  const input = document.querySelector("[aria-label=Query]");
  input.focus();
  input.value = text;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise(requestAnimationFrame);
  return text.startsWith(split(text).filter);
}"""


@fuzzed(st.sampled_from(PAGES), st.dictionaries(st.sampled_from(MEMBERS), VALUES, min_size=1, max_size=3))
def test_an_address(page, shop, name, view):
    if not page.url.startswith("http"):
        visit(page, shop)
    fragment = urlencode({"page": name, "ns": shop.namespace, **view}, errors="surrogatepass")
    page.evaluate("(hash) => { location.hash = hash; return new Promise(requestAnimationFrame) }", fragment)

    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    expect(page.locator("main")).not_to_be_empty()
    expect(
        page.get_by_text(re.compile("is not a function|Cannot read properties|Invalid time value"))
    ).to_have_count(0)


@fuzzed(odd_requests.filters | odd_inputs.texts, times=2)
def test_text_in_the_query_bar(page, shop, text):
    if not page.url.startswith("http"):
        visit(page, shop)
        expect(page.get_by_label("Query")).to_be_visible()

    assert page.evaluate(TAKE_APART, json.dumps(text))
