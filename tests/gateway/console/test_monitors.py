"""Monitors, alerts and saved views, in a real browser."""

import re

from playwright.sync_api import expect

from testkit.console import (
    at,
    browser,
    button,
    card,
    link,
    listed,
    load,
    page,
    row,
    run,
    shop,
    view_of,
    visit,
)
from testkit.gateways import wait_until

__all__ = ["browser", "page", "shop"]  # fixtures


def test_a_chart_becomes_a_monitor_whose_alert_leads_to_the_cause_in_three_clicks(page, shop):
    visit(page, shop, "insights", by="WorkflowType")
    link(card(page, "Failure rate"), "Monitor this").click()
    trial = card(page, "When it would have fired")
    expect(page.get_by_label("For each")).to_have_value("WorkflowType")
    page.get_by_label("That match").fill("ClosedAt > now - 1d")
    page.get_by_label("Smallest group").fill("1000")
    page.get_by_label("Name", exact=True).fill("Failing")
    expect(trial).to_contain_text("It would not have fired")
    page.get_by_label("Smallest group").fill("0")
    page.keyboard.press("Tab")
    expect(row(trial, "order")).to_contain_text(["order", "100%"])
    page.get_by_label("Seconds between checks").fill("1")
    button(page, "Save monitor").click()
    expect(page.get_by_role("heading", name="Failing")).to_be_visible()
    wait_until(lambda: shop.query("{ alerts { nodes { state } } }")["alerts"]["nodes"])

    link(page, "Overview").click()
    expect(row(card(page, "Firing"), "Failing")).to_contain_text(["order", "10%"])
    link(card(page, "Firing"), "Why?").click()
    link(row(card(page, "What is different"), "apac"), "List").click()
    expect(listed(page)).to_have_count(6)
    link(page, "bad-0").click()
    expect(row(page, "Region")).to_contain_text(["apac"])

    link(page, "Monitors").click()
    page.get_by_label("Mute Failing").focus()
    for key in ("ArrowDown", "Escape"):  # this only opens and closes the list
        page.keyboard.press(key)
    expect(page.get_by_label("Mute Failing")).to_have_value("")
    page.get_by_label("Mute Failing").select_option(label="For 1h")
    expect(card(page, "Firing")).to_contain_text("Firing, muted")
    button(page, "Unmute").click()
    link(page, "Change").click()
    page.get_by_label("Measure").fill("p95:Nothing")
    button(page, "Save monitor").click()
    expect(card(page, "Change a monitor").get_by_role("alert")).to_contain_text("Nothing")
    link(page, "Cancel").click()
    link(page, "Change").click()
    page.get_by_label("Name", exact=True).fill("Orders fail")
    button(page, "Save monitor").click()
    expect(page.get_by_role("heading", name="Orders fail")).to_be_visible()
    assert shop.query("{ monitors { name } }")["monitors"] == [{"name": "Orders fail"}]
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_text("No such monitor")).to_be_visible()


def test_a_view_is_saved_for_everyone_in_the_namespace(page, shop):
    def open_views():
        page.get_by_title("Views").click()

    visit(page, shop, "insights", by="Region", q="Total > 99", rank="rate")
    open_views()
    page.get_by_label("Name of this view").fill("Large orders")
    button(page, "Save").click()
    expect(link(page, "Large orders")).to_be_visible()

    visit(page, shop, "monitors", token=shop.gateway.token(shop.namespace, subject="reader"))
    expect(page.get_by_title("reader")).to_be_visible()
    open_views()
    link(page, "Large orders").click()
    expect(card(page, "By Region").locator("tbody tr")).to_contain_text(["apac"])
    assert view_of(page)["q"] == "Total > 99"

    open_views()
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_role("alert")).to_contain_text("use a token that grants this")


def test_a_monitor_keeps_only_the_conditions_that_let_it_fire(page, shop):
    visit(page, shop, status="RUNNING", q="Region = eu")
    link(page, "Monitor this").click()
    expect(page.get_by_label("That match")).to_have_value("Region = eu")

    visit(page, shop, q=f"ClosedAt > '{at(30)}' AND Total BETWEEN 1 AND 200", status="FAILED")
    link(page, "Monitor this").click()
    expect(page.get_by_label("That match")).to_have_value("Total BETWEEN 1 AND 200 AND ClosedAt > now - 1h")

    for query in ("WorkflowType = scheduled-report", "Status != running"):
        visit(page, shop, q=query)
        link(page, "Monitor this").click()
        expect(page.get_by_label("That match")).to_have_value(f"{query} AND StartedAt > now - 1h")

    burst = {"q": "ClosedAt > now - 15m", "measure": "count where Status = failed", "condition": "> 5"}
    visit(page, shop, "monitors", show="form", **burst)
    expect(card(page, "When it would have fired")).to_contain_text("It would have fired once")


def test_each_kind_of_past_alert_leads_to_the_runs_of_its_own_time(page, sqlite_tenant):
    def follow(cell, **monitor):
        visit(page, sqlite_tenant, "monitors", show="form", q="ClosedAt > now - 2h", **monitor)
        rows = card(page, "When it would have fired").locator("tbody tr")
        expect(rows.last).to_contain_text(monitor["condition"])
        rows.last.locator(cell).click()

    load(
        sqlite_tenant,
        *(run(f"{when}-bad-{n}", when, "failed", seconds=90) for when in (20, 5) for n in range(3)),
        *(run(f"{when}-good", when) for when in (20, 5)),
    )
    follow(".figure", measure="count where Status = failed", condition="> 2")
    expect(listed(page)).to_have_text([re.compile("^20-bad")] * 3)
    for measure, condition, counts in [
        ("count where Status = failed", "> 2", "3 selected runs, against 1 other"),
        ("p95:Duration", "> 1m", "3 selected runs, against 1 other"),
        ("ratio where Status = completed", "< 50%", "3 selected runs, against 1 other"),
    ]:
        follow(".next a", measure=measure, condition=condition)
        expect(card(page, "What is different")).to_contain_text(counts)

    follow(".next a", measure="count", condition="< 1")  # with no runs, the charts show when they stopped
    expect(row(page, "All runs")).to_contain_text(["8"])


def test_the_overview_says_when_a_monitor_cannot_be_checked(page, sqlite_tenant):
    sqlite_tenant.register(Score="int")
    load(sqlite_tenant, run("w", 1, Score=1))
    monitor = {"name": "Scores", "query": "Score > 100", "condition": "> 0", "everySeconds": 1}
    sqlite_tenant.query("mutation ($m: MonitorInput!) { saveMonitor(monitor: $m) { name } }", m=monitor)
    sqlite_tenant.query('mutation { unregisterAttribute(key: "Score") }')
    wait_until(lambda: sqlite_tenant.query("{ monitors { state } }")["monitors"] == [{"state": "UNKNOWN"}])
    visit(page, sqlite_tenant, "overview")
    expect(card(page, "Firing")).to_contain_text("1 monitor cannot be checked: Scores")
