"""The console with a real identity provider, and with a real engine's runs."""

from contextlib import suppress

import pytest
from playwright.sync_api import expect
from temporalio.client import WorkflowFailureError

from testkit.browser import running_browser, watched_page
from testkit.console import at, button, card, link, listed, view_of, visit
from testkit.gateways import event, wait_until
from testkit.oidc_provider import oidc_provider
from testkit.source_databases import Following
from testkit.temporal_fixtures import new_namespace, temporal
from testkit.temporal_step_workflows import start_order, step_worker

__all__ = ["new_namespace", "oidc_provider", "temporal"]  # fixtures

pytestmark = pytest.mark.slow


def test_single_sign_on_returns_to_the_view_reaches_the_explorer_and_signs_out(oidc_provider, tmp_path):
    with oidc_provider.gateway(tmp_path) as gateway, running_browser() as browser:
        oidc_provider.configure(gateway.url)
        gateway.tenant("prod-eu").ingest(event("order", at=at(1)))
        page = browser.new_page()
        page.goto(f"{gateway.url}/#page=executions&ns=prod-eu&range=7d")
        button(page, "Sign in with single sign-on").click()
        oidc_provider.sign_in(page, "ana")
        expect(listed(page)).to_have_text(["order"])
        assert view_of(page)["range"] == "7d"

        link(page, "Explorer").click()
        expect(page.locator("#token-status")).to_have_text("Signed in as Ana.")
        link(page, "Back to the console").click()
        page.get_by_title("Ana", exact=True).click()
        page.wait_for_url(f"{oidc_provider.issuer}/**")
        button(page, "Sign out").click()
        expect(button(page, "Sign in with single sign-on")).to_be_visible()
        assert "ns" not in view_of(page)


def test_a_temporal_runs_timeline_has_its_attempts_and_what_it_waits_on(temporal, sqlite_tenant):
    with temporal.portal.wrap_async_context_manager(step_worker(temporal.client)):
        pending = start_order(temporal, "pending")
        with suppress(WorkflowFailureError):
            temporal.do(start_order(temporal, "activities").result)
        wait_until(lambda: temporal.count("CloseTime IS NOT NULL") == 1)
        wait_until(
            lambda: any(
                a.attempt == 4 for a in temporal.do(pending.describe).raw_description.pending_activities
            )
        )
        Following(
            sqlite_tenant, **temporal.source(sqlite_tenant.namespace, ui_url="http://127.0.0.1:8233")
        ).once()

    with running_browser() as browser, watched_page(browser, sqlite_tenant.gateway.url) as page:
        visit(page, sqlite_tenant, "execution", workflow="activities")
        expect(page.locator(".timeline .name a")).to_have_text(["pay", "pay", "approve", "pack"])
        outcomes = page.locator(".outcome")
        expect(outcomes).to_contain_text(["queued", "attempt 3, after GatewayBusy", "Timed out", "Failed"])
        expect(outcomes.nth(1)).not_to_contain_text("queued")  # Temporal does not tell a retry's queue time
        expect(page.locator(".track .earlier")).to_have_count(1)
        assert link(page, "Open in the engine").get_attribute("href").startswith("http://127.0.0.1:8233/")

        visit(page, sqlite_tenant, "execution", workflow="pending")
        expect(card(page, "Waiting on")).to_contain_text(
            "Attempt 4 has yet to start. The last failure was GatewayBusy."
        )
