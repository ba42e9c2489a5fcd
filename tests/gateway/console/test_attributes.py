"""The registry's page, in a real browser."""

import re

from playwright.sync_api import expect

from testkit.console import (
    at,
    browser,
    button,
    card,
    page,
    row,
    visit,
)
from testkit.gateways import event

__all__ = ["browser", "page"]  # fixtures


def test_attributes_are_registered_retyped_and_previewed(page, sqlite_tenant):
    sqlite_tenant.ingest(
        *(event(f"w{size}", at=at(1), attributes={"Size": size}) for size in (1, 7, 9, "big"))
    )
    visit(page, sqlite_tenant, "attributes")
    button(card(page, "Seen but not registered"), "Register").click()
    size = row(card(page, "Registered attributes"), "Size")
    size.get_by_label("Type of Size").select_option("INT")
    button(size, "Retype").click()
    expect(size.and_(page.locator(".number"))).to_have_text(["2", "4", "1", "0"])
    with page.expect_response(lambda response: "reprojectAttribute" in (response.request.post_data or "")):
        button(size, "Reproject").click()

    preview = card(page, "Predicate preview")
    preview.get_by_label("Key").fill("Size")
    preview.get_by_label("Operator").select_option("GT")
    preview.get_by_label("Value").fill("5")
    preview.get_by_label("Limit").fill("1")
    button(preview, "Preview").click()
    expect(preview.locator("tbody a")).to_have_text(re.compile("w[79]"))
    expect(preview.get_by_role("status")).to_contain_text(["1 unparseable", "More executions match"])
    preview.get_by_label("Value").fill("8")
    button(preview, "Preview").click()
    page.go_back()
    expect(preview.get_by_label("Value")).to_have_value("5")

    visit(page, sqlite_tenant, q="Size > 5")
    expect(page.get_by_text("Size has 1 unparseable and 0 stale")).to_be_visible()


def test_a_new_key_never_retypes_or_twins_another_and_any_key_can_be_unregistered(page, sqlite_tenant):
    sqlite_tenant.register(**{"Score": "int", "   ": "keyword"})
    visit(page, sqlite_tenant, "attributes")
    for typed, complaint in [("Score ", "already registered, as int"), ("  ", "Give a key")]:
        page.get_by_label("New key").fill(typed)
        expect(page.get_by_role("alert")).to_have_count(0)  # a notice goes with its cause
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(complaint)

    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Unregister").first.click()
    expect(button(page, "Unregister")).to_have_count(1)
    definitions = sqlite_tenant.query("{ attributeDefinitions { key type } }")["attributeDefinitions"]
    assert definitions == [{"key": "Score", "type": "INT"}]


def test_a_refusal_shows_beside_its_button_and_puts_the_type_back(page, sqlite_tenant):
    sqlite_tenant.register(Score="int")
    sqlite_tenant.ingest(event("w", attributes={f"key{n:02}": n for n in range(50)}))
    visit(page, sqlite_tenant, "attributes", token=sqlite_tenant.gateway.token(sqlite_tenant.namespace))
    page.get_by_label("Type of Score").select_option("BOOL")
    button(page, "Retype").click()
    expect(page.get_by_role("alert")).to_contain_text("use a token that grants this")
    expect(page.get_by_label("Type of Score")).to_have_value("INT")

    button(row(page, "key49"), "Register").click()
    expect(row(page, "key49").get_by_role("alert")).to_be_in_viewport()


def test_a_preview_takes_a_time_and_an_attribute_named_like_a_built_in_field(page, sqlite_tenant):
    sqlite_tenant.register(workflow="datetime")
    sqlite_tenant.ingest(
        *(event(f"w{n}", attributes={"workflow": at(n), "namespace": f"n{n}"}) for n in (1, 7))
    )
    preview = card(page, "Predicate preview")

    visit(page, sqlite_tenant, "attributes", key="workflow", op="LT", value=at(5)[:19].replace("T", " "))
    expect(preview.locator("tbody a")).to_have_text(["w7"])
    preview.get_by_label("Key").fill("namespace")
    preview.get_by_label("Value").fill("n1")
    button(preview, "Preview").click()
    expect(preview.locator("tbody a")).to_have_text(["w1"])
