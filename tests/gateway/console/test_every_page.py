"""Every page keeps users' text as text, fits a phone, and passes axe's checks in light and dark."""

import pytest
from playwright.sync_api import expect

from testkit.browser import accessibility_faults
from testkit.console import (
    at,
    browser,
    button,
    link,
    listed,
    load,
    page,
    run,
    visit,
)
from testkit.gateways import event, wait_until

__all__ = ["browser", "page"]  # fixtures

MARKUP = """<img src=x onerror="alert('`')">"""
QUOTED = f"`{MARKUP.replace('`', '``')}`"
VIEWS = [
    {"page": "overview"},
    {"page": "executions"},
    {"page": "insights", "by": QUOTED, "previous": "1", "select": "Status = failed"},
    {"page": "steps"},
    {"page": "steps", "show": "list"},
    {"page": "execution", "workflow": MARKUP},
    {"page": "monitors"},
    {"page": "monitors", "monitor": MARKUP},
    {"page": "monitors", "show": "form", "by": QUOTED, "condition": "> 0"},
    {"page": "attributes", "key": MARKUP, "op": "EXISTS"},
]


@pytest.fixture(scope="module")
def awkward(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.register(**{MARKUP: "keyword"})
    step = {"node_name": MARKUP, "node_status": "started", "attempt": 2, "parent_workflow_id": "x" * 200}
    tenant.ingest(
        event(MARKUP, event_type=MARKUP, at=at(2), workflow_type=MARKUP, attributes={MARKUP: MARKUP}, **step)
    )
    load(tenant, *(run(f"{n}{'W' * 150}", 3, "failed", type="W" * 150) for n in range(2)))
    monitor = {"name": MARKUP, "description": MARKUP, "groupBy": [QUOTED], "condition": "> 0"}
    tenant.query("mutation ($m: MonitorInput!) { saveMonitor(monitor: $m) { name } }", m=monitor)
    wait_until(lambda: tenant.query("{ alerts { nodes { state } } }")["alerts"]["nodes"])
    return tenant


def each_view(page, tenant):
    for view in VIEWS:
        page.goto("about:blank")
        visit(page, tenant, **view)
        expect(page.locator("main").get_by_text(MARKUP, exact=True).first).to_be_visible()
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        assert page.get_by_role("alert").all_text_contents() == [], view
        yield view


def test_a_value_of_many_lines_takes_one_line_in_a_list(page, sqlite_tenant):
    sqlite_tenant.register(Note="keyword")
    load(sqlite_tenant, run("long", 1, Note="line\n" * 20), run("short", 2, Note="line"))
    visit(page, sqlite_tenant)
    expect(listed(page)).to_have_count(2)
    long, short = (each.bounding_box()["height"] for each in page.locator("tbody tr").all())
    assert long == pytest.approx(short, abs=2)


def test_markup_is_text_and_nothing_overflows_a_phone(page, awkward):
    page.set_viewport_size({"width": 375, "height": 700})
    for view in each_view(page, awkward):
        assert page.evaluate("[document.images.length, document.documentElement.scrollWidth]") == [0, 375], (
            view
        )
        for outcome in page.locator(".outcome").all():
            expect(outcome).to_be_visible()


@pytest.mark.slow
def test_axe_finds_no_fault_in_light_or_dark(page, awkward):
    faults = {}

    def check(name):
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            faults[name, scheme] = accessibility_faults(page)

    for view in each_view(page, awkward):
        check(str(view))
    page.get_by_title("Views").click()
    expect(page.get_by_text("None is saved yet")).to_be_visible()
    check("views")
    link(page, "Executions").click()
    page.get_by_label("Query").fill("S")
    expect(page.get_by_role("listbox")).to_be_visible()
    check("completion")
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    check("signing in")

    assert {name: found for name, found in faults.items() if found} == {}
