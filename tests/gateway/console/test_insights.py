"""The overview, Insights and Steps, in a real browser."""

from datetime import UTC, datetime
from urllib.parse import unquote_plus

from playwright.sync_api import expect

from testkit.console import (
    HOUR,
    at,
    browser,
    button,
    card,
    drag,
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
from testkit.gateways import event

__all__ = ["browser", "page", "shop"]  # fixtures


def step(run, number, name, hours_ago, status="completed", seconds=1, attempt=1, **members):
    node = {"node_id": f"s{number}", "node_name": name, "attempt": attempt}
    return [
        event(run, 10 * number, node_status="scheduled", at=at(hours_ago), **node),
        event(run, 10 * number + 1, node_status="started", at=at(hours_ago, 2), **node),
        event(run, 10 * number + 2, node_status=status, at=at(hours_ago, 2 + seconds), **node, **members),
    ]


def test_groups_lead_to_their_runs_by_row_and_by_chart(page, shop):
    visit(page, shop, "insights")
    expect(card(page, "Totals").locator("td")).to_have_text(
        ["All runs", "60", "6", "10%", "1s", "10s", "10s", "Why?"]
    )
    page.get_by_label("Break down by").select_option("Region")
    expect(row(page, "apac")).to_have_text(["apac", "6", "6", "100%", "10s", "10s", "10s", "Why?"])
    operation = unquote_plus(link(card(page, "By Region"), "Open in explorer").get_attribute("href"))
    assert '"attribute": "Region"' in operation
    assert "bucket" not in operation
    link(page, "apac").click()
    expect(listed(page)).to_have_count(6)

    visit(page, shop, "insights", by="Region", **{"from": at(20), "to": at(0)})
    bars = card(page, "Runs started per hour").locator(".u-over")
    box = bars.bounding_box()
    bars.click(position={"x": box["width"] / 40, "y": box["height"] - 4})
    expect(listed(page)).to_have_count(6)
    assert view_of(page)["q"] == "Region = apac"
    assert datetime.fromisoformat(view_of(page)["to"]) == datetime.fromisoformat(at(19))


def test_a_small_group_among_many_is_ranked_to_the_top_and_groups_are_paged(page, sqlite_tenant):
    sqlite_tenant.register(Customer="keyword")
    load(
        sqlite_tenant,
        *(run(f"w{n}", 2, Customer=f"c{n % 30:02}") for n in range(120)),
        *(run(f"bad{n}", 2, "failed", Customer="unlucky") for n in range(2)),
        [event("open", at=at(2), attributes={"Customer": "unlucky"})],
        run("slow", 2, seconds=3_000, Customer="slow"),
    )
    visit(page, sqlite_tenant, "insights", by="Customer")
    groups = card(page, "By Customer").locator("tbody tr")
    expect(groups).to_have_count(25)
    button(page, "Next").click()
    expect(groups).to_have_count(7)

    button(page, "Failure rate").click()
    expect(groups.first.locator("td")).to_contain_text(["unlucky", "3", "2", "100%"])
    expect(card(page, "Runs started per hour").locator(".status").first).to_have_text("unlucky")

    page.get_by_label("Percentile").fill("99.9")
    page.keyboard.press("Enter")
    button(page, "Duration p99.9").click()
    expect(groups.first).to_contain_text("slow")
    expect(card(page, "Duration p99.9")).to_contain_text("Log scale")
    page.get_by_label("Smallest group").select_option("5")
    expect(groups).to_have_count(0)


def test_what_is_different_is_found_by_a_button_a_drag_or_the_keyboard_and_filters(page, shop):
    different = card(page, "What is different")
    visit(page, shop, "insights")
    button(page, "failed runs").click()
    expect(row(different, "apac")).to_contain_text(["Region", "100% (6)", "0% (0)"])
    button(page, "Close").click()
    button(page, "slow runs").click()
    expect(different).to_contain_text("DurationMs >= 10000ms")
    button(page, "Close").click()

    chart = card(page, "Runs started per hour")
    chart.get_by_role("group").focus()
    for key in ("ArrowLeft", *["Shift+ArrowLeft"] * 4, "Enter"):
        page.keyboard.press(key)
    expect(link(different, "54 selected runs")).to_be_visible()

    drag(page, card(page, "Duration"), 0.01, 0.99, down=0.3)
    expect(different).to_contain_text("DurationMs >= ")
    expect(link(different, "6 selected runs")).to_be_visible()
    button(page, "Close").click()

    drag(page, chart, 0.01, 0.5)
    expect(link(different, "6 selected runs")).to_be_visible()
    different.get_by_role("link", name="apac").click()
    expect(row(page, "All runs")).to_contain_text(["6", "6", "100%"])


def test_a_rate_is_marked_as_incomplete_while_its_runs_are_open(page, sqlite_tenant):
    load(sqlite_tenant, run("quick", 1), [event("hanging", at=at(1))])
    visit(page, sqlite_tenant, "insights")
    expect(card(page, "Failure rate")).to_contain_text("Shaded: incomplete")

    sqlite_tenant.ingest(event("hanging", 2, at=at(0), status="failed"))
    expect(card(page, "Failure rate")).not_to_contain_text("Shaded")


def test_odd_groups_are_told_apart_and_a_rare_failure_is_not_rounded_away(page, sqlite_tenant):
    sqlite_tenant.register(Tags="keyword_list")
    held = {"absent": {}, "empty": {"Tags": []}, "tagged": {"Tags": ["vip", "no value", ""]}}
    sqlite_tenant.ingest(*(event(id, at=at(n), attributes=held[id]) for n, id in enumerate(held)))
    visit(page, sqlite_tenant, "insights", by="Tags")
    expect(card(page, "By Tags").locator("em")).to_have_text(["no value", "empty text"])
    card(page, "By Tags").locator("em").first.click()
    expect(listed(page)).to_have_text(["absent", "empty"])

    visit(page, sqlite_tenant, "insights", by="Later")
    expect(page.get_by_text("There is no breakdown by Later")).to_be_visible()
    sqlite_tenant.register(Newer="keyword")
    visit(page, sqlite_tenant, "insights", by="Newer")
    expect(card(page, "By Newer")).to_be_visible()

    shares = "import('./console/parts/format.js').then(m => [0, 1 / 3000, 1e-7, 0.9999, 1].map(m.percent))"
    assert page.evaluate(shares) == ["0%", "0.03%", "0.00001%", ">99.9%", "100%"]


def test_the_period_before_lies_over_this_one_and_the_figures_stay_current(page, sqlite_tenant):
    load(sqlite_tenant, run("now", 2), *(run(f"then{n}", 26, "failed") for n in range(3)))
    visit(page, sqlite_tenant, "insights")
    page.get_by_label("Show the period before").click()
    expect(row(page, "All runs")).to_contain_text(["1was 3", "0was 3", "0%was 100%"])
    chart = card(page, "Runs started per hour")
    expect(chart).to_contain_text("Dashed")
    chart.get_by_role("group").focus()
    for _ in range(3 + (datetime.now(UTC).hour != HOUR.hour)):
        page.keyboard.press("ArrowLeft")
    expect(chart.locator(".readout div")).to_have_text(["Runs1", "Period before3"])

    load(sqlite_tenant, run("later", 2, "failed"))
    expect(row(page, "All runs")).to_contain_text(["2was 3", "1was 3", "50%was 100%"])


def test_runs_break_down_by_step_and_each_steps_figures_lead_to_its_runs(page, sqlite_tenant):
    sqlite_tenant.register(Region="keyword")
    load(
        sqlite_tenant,
        *([event(id, at=at(2), attributes={"Region": id[:2]})] for id in ("eu1", "eu2", "eu3", "us1")),
        step("eu1", 1, "charge", 2, "failed", seconds=30, attempt=3, error_type="Declined"),
        step("eu2", 1, "charge", 2, seconds=4),
        step("eu3", 1, "charge", 100, "failed"),  # before the range, unlike its run's next step
        step("eu3", 11, "pack", 2),
        step("us1", 1, "charge", 2),
    )
    visit(page, sqlite_tenant, "insights", q="Region = eu")
    page.get_by_label("Break down by").select_option("step")
    expect(row(page, "charge")).to_have_text(["charge", "2", "1", "50%", "1", "2s", "4s", "30s", "Why?"])
    link(page, "Why?").click()
    expect(card(page, "What is different")).to_contain_text("1 selected run, against 1 other")
    assert view_of(page)["q"].endswith("Name = charge")
    page.go_back()
    page.get_by_label("Break down by").select_option("ErrorType")
    link(page, "Declined").click()
    expect(row(page, "eu1")).to_contain_text(["charge", "Failed", "Declined", "3"])
    link(page, "eu1").click()
    expect(card(page, "Timeline")).to_contain_text("attempt 3, Declined")


def test_the_overview_spans_namespaces_and_each_figure_leads_to_its_runs(page, shop, sqlite_tenant):
    load(
        sqlite_tenant,
        *(run(f"then{n}", 100, seconds=10, type="export") for n in range(10)),
        *(run(f"now{n}", 3, seconds=40, type="export") for n in range(10)),
        *(step(f"then{n}", 1, "copy", 100, seconds=2) for n in range(10)),
        *(step(f"now{n}", 1, "copy", 3, seconds=10) for n in range(10)),
        [event("long", at=at(50), workflow_type="export"), event("long", 2, at=at(3), status="timed_out")],
        [event("not yet due", at=at(5), due_at=at(-5))],
    )
    page.goto(f"{shop.gateway.url}/#token={shop.gateway.token(shop.namespace, sqlite_tenant.namespace)}")
    expect(page.locator(".tiles b")).to_have_text(["71", "7", "9.9%", "2", "1"])
    expect(card(page, "Failing").locator("tbody tr")).to_contain_text(["order", "export"])
    expect(row(card(page, "Slower steps"), "copy")).to_contain_text(["10s", "2s", "×5.0"])
    expect(row(card(page, "Slower runs"), "export")).to_contain_text(["1d 23h", "10s"])

    link(row(card(page, "Failing"), "export"), "Why?").click()  # that run began before the range
    expect(card(page, "What is different")).to_contain_text("1 selected run, against 10 others")
    page.go_back()

    for figure, runs in [
        (link(card(page, "Failing"), "9.1%"), ["long"]),
        (link(card(page, "Stuck"), "1"), ["open"]),
        (page.locator(".tiles a").nth(1), [*["bad-"] * 6, "long"]),
    ]:
        figure.click()
        expect(listed(page)).to_contain_text(runs)
        expect(listed(page)).to_have_count(len(runs))
        page.go_back()
