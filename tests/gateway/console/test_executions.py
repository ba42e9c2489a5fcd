"""The list of runs and its query bar, in a real browser."""

import csv
import re

from playwright.sync_api import expect

from runglass.core.fields import Field
from runglass.core.model import Status, StepStatus
from runglass.core.values import AttributeType
from testkit.console import (
    at,
    browser,
    button,
    card,
    drag,
    link,
    listed,
    page,
    row,
    search,
    shop,
    view_of,
    visit,
)
from testkit.gateways import event

__all__ = ["browser", "page", "shop"]  # fixtures


def test_runs_are_filtered_sorted_and_shared(page, shop):
    visit(page, shop)
    expect(button(page, "All 60")).to_be_visible()
    button(page, "Failed 6").click()
    expect(listed(page)).to_have_count(6)
    page.get_by_title("Columns").click()
    page.get_by_label("Total").click()
    page.keyboard.press("Escape")
    button(page, "Total").click()
    by_total = [f"bad-{n}" for n in reversed(range(6))]
    expect(listed(page)).to_have_text(by_total)

    assert shop.token not in page.url
    page.reload()
    expect(listed(page)).to_have_text(by_total)

    search(page, "ORDER BY CloseTime")  # an alias, of a column that is not shown
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Closed")


def test_back_and_a_link_return_to_the_same_page_and_place(page, shop):
    page.set_viewport_size({"width": 1200, "height": 400})
    visit(page, shop)
    button(page, "Next").click()
    expect(listed(page)).to_have_count(10)
    second_page, names = page.url, listed(page).all_inner_texts()

    listed(page).last.click()
    expect(page.get_by_role("heading", name=names[-1])).to_be_visible()
    page.go_back()
    expect(listed(page)).to_have_text(names)
    expect(listed(page).last).to_be_in_viewport()

    other = page.context.new_page()  # it also borrows the token
    other.goto(second_page)
    expect(other.get_by_text("51 to 60")).to_be_visible()
    button(other, "Previous").click()
    expect(listed(other)).to_have_count(50)


def test_the_default_range_hides_nothing_that_a_query_asks_for(page, shop):
    page.goto(f"{shop.gateway.url}/#token={shop.token}&q=Status+%3D+running")  # an address with no page
    expect(listed(page)).to_have_text(["open"])
    page.get_by_label("Time range").select_option("1h")
    search(page, "ancient/1")
    expect(listed(page)).to_have_text(["ancient/1"])
    search(page, "ClosedAt < now - 30d OR Total = 100")
    expect(listed(page)).to_have_text(["bad-0", "ancient/1"])

    visit(page, shop, q="Region = eu")
    expect(page.get_by_text("also matches 1 run outside this time range")).to_be_visible()
    button(page, "Search all time").click()
    expect(button(page, "All 55")).to_be_visible()

    visit(page, shop)
    expect(page.get_by_text("1 open run began before this time range")).to_be_visible()
    button(page, "Show all open runs").click()
    expect(listed(page)).to_have_text(["open"])


def test_the_query_bar_completes_names_and_values_and_underlines_a_mistake(page, shop):
    visit(page, shop)
    expect(listed(page)).to_have_count(50)
    query = page.get_by_label("Query")
    page.keyboard.press("/")
    for typed, first in [
        ("reg", "Region"),
        ("= a", "apac"),
        ("a", "AND"),
        ("stat", "Status"),
        ("= f", "failed"),
    ]:
        page.keyboard.type(typed)
        expect(page.locator("#options code").first).to_have_text(first)
        page.keyboard.press("Tab")
    expect(page.get_by_text("Not applied yet")).to_be_visible()
    page.keyboard.press("Enter")
    expect(listed(page)).to_have_count(6)
    expect(page.get_by_text("Not applied yet")).to_be_hidden()
    assert view_of(page)["q"] == "Region = apac AND Status = failed"

    query.fill("Tal > 1")
    for key in ("Home", "ArrowRight", "o", "Tab"):
        page.keyboard.press(key)
    expect(query).to_have_value("Total > 1")

    search(page, "Region = '😀😀😀😀😀😀' AND Totl > 1")
    expect(page.locator("mark")).to_have_text("Totl")
    expect(page.get_by_role("alert")).to_contain_text('Did you mean "Total"?')

    search(page, "Total 7")
    button(page, "Find as an id").click()
    expect(query).to_have_value('WorkflowId = "Total 7" OR Id = "Total 7"')
    search(page, "YWJjZA==")
    expect(query).to_have_value('WorkflowId = "YWJjZA==" OR Id = "YWJjZA=="')


def test_the_consoles_names_are_the_languages(page, shop):
    visit(page, shop)
    found = page.evaluate("""async () => {
        const { RUNS, STEPS } = await import("./console/query/entities.js");
        const { TYPES } = await import("./console/attributes/page.js");
        const { forSteps } = await import("./console/query/language.js");
        const filter = forSteps("NOT (a IN (b, c) OR `d e` BETWEEN 1 AND 2) AND f = 'g AND h'");
        const fields = RUNS.subjects({ definitions: [] });
        return { fields, runs: RUNS.statuses, steps: STEPS.statuses, TYPES, filter };
    }""")

    assert [(each["type"], each["member"], each["selector"]) for each in found["fields"]] == [
        (field.type.name, field.graphql_name, {"field": field.enum_name}) for field in Field
    ]
    assert set(found["runs"]) == set(Status.__members__)
    assert set(found["steps"]) == set(StepStatus.__members__)
    assert set(found["TYPES"]) == set(AttributeType.__members__)
    assert found["filter"] == (
        "NOT (Execution.a IN (b, c) OR Execution.`d e` BETWEEN 1 AND 2) AND Execution.f = 'g AND h'"
    )


def test_dragging_the_histogram_narrows_the_view_whose_times_are_in_the_chosen_zone(page, shop):
    visit(page, shop)
    drag(page, card(page, "Counts"), 0.01, 0.5)
    expect(listed(page)).to_have_count(6)
    assert {"from", "to"} <= view_of(page).keys()

    expect(row(page, "bad-0")).to_contain_text([at(20)[:19].replace("T", " ")])
    page.get_by_label("Time zone").focus()
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    expect(row(page, "bad-0")).to_contain_text([at(20 - 9)[:19].replace("T", " ")])
    link(page, "bad-0").click()
    expect(page.locator(".facts")).to_contain_text(at(20 - 9)[:19].replace("T", " "))


def test_figures_follow_changes_until_they_are_paused_and_then_show_their_time(page, sqlite_tenant):
    page.clock.install()
    visit(page, sqlite_tenant, ns=sqlite_tenant.namespace, q="NOT IsTerminal AND Age > 1m")
    expect(page.get_by_text("Nothing is stored yet")).to_be_visible()
    sqlite_tenant.ingest(event("first", at=at(1)))
    expect(listed(page)).to_have_text(["first"])
    expect(button(page, "Running 1")).to_be_visible()

    with page.expect_request(lambda request: "attributes(keys" in (request.post_data or ""), timeout=10_000):
        page.clock.fast_forward(60_000)  # ages move with no write

    button(page, "Live").click()
    expect(button(page, "Paused")).to_have_text(re.compile(r"Paused \d\d:\d\d:\d\d"))
    sqlite_tenant.ingest(event("first", 2, status="failed"), event("second", at=at(1), status="waiting"))
    requests = []
    page.on("request", lambda request: requests.append(request.post_data))
    page.clock.run_for(60_000)
    expect(listed(page)).to_have_text(["first"])
    assert not any("attributes(keys" in body for body in filter(None, requests))
    button(page, "Paused").click()
    expect(listed(page)).to_have_text(["second"])
    expect(button(page, "Waiting 1")).to_be_visible()


def test_the_counts_follow_changes_on_a_later_page(page, sqlite_tenant):
    sqlite_tenant.ingest(*(event(f"w{n}", at=at(2)) for n in range(51)))
    visit(page, sqlite_tenant)
    button(page, "Next").click()
    expect(listed(page)).to_have_count(1)

    sqlite_tenant.ingest(event("older", at=at(3)))

    expect(button(page, "All 52")).to_be_visible()
    expect(listed(page)).to_have_count(2)


def test_an_export_has_every_page_and_is_safe_in_a_spreadsheet(page, sqlite_tenant):
    sqlite_tenant.register(Status="int")
    sqlite_tenant.ingest(
        event('=HYPERLINK("x"),\n', at=at(1), attributes={"Status": 2**63 - 1}),
        event("007", at=at(2), attributes={"Status": -5}),
        *(event(f"w{n}", at=at(3)) for n in range(1_000)),
    )
    visit(page, sqlite_tenant, columns="`Status`,Status")
    expect(page.get_by_role("cell", name=str(2**63 - 1))).to_be_visible()

    with page.expect_download() as download:
        button(page, "Export CSV").click()

    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["WorkflowId", "`Status`", "Status", "Id"]
    assert [each[:2] for each in rows[:2]] == [['\'=HYPERLINK("x"),\n', f"'{2**63 - 1}"], ["'007", "-5"]]
    assert len(rows) == 1_002


def test_namespaces_are_shown_alone_or_together(page, shop, sqlite_tenant):
    sqlite_tenant.ingest(event("elsewhere", at=at(1)))
    token = shop.gateway.token(shop.namespace, sqlite_tenant.namespace, default_namespace=shop.namespace)
    visit(page, shop, token=token)
    expect(button(page, "All 60")).to_be_visible()
    page.get_by_title("Namespaces").click()
    page.get_by_label(f"Include {sqlite_tenant.namespace}").click()
    expect(button(page, "All 61")).to_be_visible()
    expect(row(page, "elsewhere")).to_contain_text([sqlite_tenant.namespace])
    link(page, sqlite_tenant.namespace).click()
    expect(listed(page)).to_have_text(["elsewhere"])

    visit(page, shop, token=token, ns="prod-*")
    expect(page.get_by_text("None of your namespaces matches prod-*")).to_be_visible()
    link(page, "Show them all").click()
    expect(button(page, "All 61")).to_be_visible()


def test_a_token_is_asked_for_again_when_it_expires_and_signing_out_leaves_nothing(page, shop):
    def paste(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    page.goto(f"{shop.gateway.url}/#status=FAILED")
    expect(page.get_by_text("runglass token --namespace NAME")).to_be_visible()
    paste(shop.gateway.token(shop.namespace, ttl_seconds=-3_600))
    expect(page.get_by_role("alert")).to_contain_text("invalid or has expired")
    paste(shop.token)
    expect(listed(page)).to_have_count(6)
    assert shop.token not in str(page.context.storage_state())

    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0
    assert shop.namespace not in page.url


def test_the_policy_allows_nothing_inline(sqlite_gateway):
    policy = sqlite_gateway.http.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
