"""The page of one run, in a real browser."""

import pytest
from playwright.sync_api import expect

from testkit.console import (
    at,
    browser,
    card,
    link,
    page,
    row,
    visit,
)
from testkit.gateways import event

__all__ = ["browser", "page"]  # fixtures


def step(sequence, seconds, name, outcome, **members):
    return event("order", sequence, at=at(1, seconds), node_name=name, node_status=outcome, **members)


def test_steps_are_drawn_to_scale_with_their_true_outcomes_queue_time_and_attempts(page, sqlite_tenant):
    sqlite_tenant.ingest(
        step(1, 0, "copy", "started", node_id="a"),
        step(2, 1, "copy", "started", node_id="b"),
        step(3, 5, "copy", "finished", node_id="b"),
        step(4, 10, "copy", "timed out", node_id="a"),
        step(5, 10, "ship", "scheduled", node_id="c", attempt=1),
        step(6, 12, "ship", "failed", node_id="c", attempt=1, error_type="Busy"),
        step(7, 20, "ship", "scheduled", node_id="c", attempt=2),
        step(8, 25, "ship", "started", node_id="c", attempt=2),
        step(9, 55, "ship", "completed", node_id="c", attempt=2),
        step(10, 55, "bill", "started", node_id="d"),
        step(11, 56, "bill", "unsuccessful", node_id="d"),
    )
    visit(page, sqlite_tenant, "execution", workflow="order", id="order")
    expect(card(page, "Waiting on")).to_contain_text("bill")

    sqlite_tenant.ingest(event("order", 12, at=at(1, 60), status="failed"))
    expect(card(page, "Waiting on")).to_be_hidden()
    expect(page.locator(".outcome")).to_contain_text(
        ["Timed out 10s", "Completed 4s", "Completed 30s attempt 2, after Busy, queued 5s", "Abandoned"]
    )
    track = page.locator(".track").nth(2)
    whole = track.bounding_box()
    drawn = [
        (
            bar.get_attribute("class"),
            60 * (box["x"] - whole["x"]) / whole["width"],
            60 * box["width"] / whole["width"],
        )
        for bar in track.locator("i").all()
        for box in [bar.bounding_box()]
    ]
    expected = [("earlier", 10, 10), ("queued", 20, 5), ("work", 25, 30)]
    assert drawn == [
        (kind, pytest.approx(x, abs=0.3), pytest.approx(width, abs=0.3)) for kind, x, width in expected
    ]


def test_a_step_that_ends_after_the_thousandth_event_has_its_true_end(page, sqlite_tenant):
    notes = (event("order", n, "note", at=at(1, 1)) for n in range(2, 1_002))
    sqlite_tenant.ingest(step(1, 0, "wait", "started"), *notes, step(1_002, 90, "wait", "failed"))
    visit(page, sqlite_tenant, "execution", workflow="order")
    expect(page.locator(".outcome")).to_have_text(["Failed 1m 30s"])
    expect(card(page, "Events").locator(".hint")).to_have_text("The first 1,000 of 1,002")


def test_a_family_that_is_too_deep_to_show_says_so(page, sqlite_tenant):
    sqlite_tenant.ingest(
        event("level-0"), *(event(f"level-{n + 1}", parent_workflow_id=f"level-{n}") for n in range(11))
    )

    for level, notice in ((0, "levels below it"), (11, "levels above it")):
        visit(page, sqlite_tenant, "execution", workflow=f"level-{level}", id=f"level-{level}")
        expect(card(page, "Family").locator("footer")).to_contain_text([notice])


def test_a_run_shows_its_family_its_retries_and_its_writes(page, sqlite_tenant):
    retry = {"execution_id": "again", "run_attempt": 2, "first_execution_id": "order"}
    sqlite_tenant.ingest(
        event("order", at=at(4), attributes={"Stage": "packing", "Hold": "yes"}),
        event("order", 2, at=at(4, 1), attributes={"Stage": "shipping", "Hold": None}, status="failed"),
        event("order", at=at(3), **retry),
        event("parcel", at=at(2), parent_workflow_id="order", parent_execution_id="order"),
        event("label", at=at(2), due_at=at(1), parent_workflow_id="parcel", root_workflow_id="order"),
        event("loop", at=at(1), parent_workflow_id="loop", parent_execution_id="loop"),
    )
    visit(page, sqlite_tenant, "execution", workflow="label", id="label")
    expect(page.locator(".facts dt")).to_have_text(["Started", "Due", "Open for", "Parent", "Root"])
    expect(card(page, "Family").locator("tbody a")).to_have_text(["order", "parcel", "label"])
    link(page.locator(".facts"), "parcel").click()  # the child names only its parent's workflow
    expect(page.get_by_role("heading", name="parcel")).to_be_visible()
    sqlite_tenant.ingest(event("stamp", at=at(1), parent_workflow_id="parcel", root_workflow_id="order"))
    expect(link(card(page, "Family"), "stamp")).to_be_visible()

    link(card(page, "Family"), "order").click()
    expect(card(page, "Retries and other runs").locator("tbody a")).to_have_text(
        ["First run", "Retry, attempt 2"]
    )
    expect(row(page, "Hold")).to_contain_text(["Hold", "unset"])
    row(page, "Stage").get_by_text("2 writes").click()
    expect(row(page, "Stage").locator("p")).to_contain_text(["packing", "shipping"])

    visit(page, sqlite_tenant, "execution", workflow="loop", id="loop")
    expect(card(page, "Family")).to_contain_text("no parent and no children")
    visit(page, sqlite_tenant, "execution", workflow="order", id="absent")
    expect(page.get_by_text("No such run")).to_be_visible()
