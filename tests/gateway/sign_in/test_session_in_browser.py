"""The browser's half, in Chromium: the provider is another site, and two gateways are behind a prefix."""

import pytest
from playwright.sync_api import expect

from runglass.gateway.sign_in import sessions
from testkit.browser import running_browser
from testkit.gateways import event

pytestmark = pytest.mark.slow

# With this lifetime, a token is always due for renewal.
SHORT_SECONDS = 40
TOKEN = "import('./console/session.js').then((session) => session.token())"


@pytest.fixture
def tabs(oidc_provider, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "TOKEN_SECONDS", SHORT_SECONDS)
    url = oidc_provider.proxy_url
    with oidc_provider.gateway(tmp_path, url) as one, oidc_provider.gateway(tmp_path, url) as two:
        one.tenant("prod-eu").ingest(event("order-1"))
        oidc_provider.configure(url)
        oidc_provider.change(upstreams=[one.url, two.url])
        with running_browser() as browser, browser.new_context() as context:
            yield context.new_page(), context.new_page()


def test_a_session_from_signing_in_to_signing_out(tabs, oidc_provider):
    (page, other), url = tabs, oidc_provider.proxy_url
    errors = []
    page.on("pageerror", errors.append)
    link = f"{url}/#page=attributes&ns=prod-eu"
    page.goto(link)

    # A refusal is explained, and the view survives it and the way through the provider.
    page.get_by_role("button", name="single sign-on").click()
    oidc_provider.sign_in(page, "nobody")
    expect(page.get_by_role("alert")).to_contain_text("did not sign you in")
    page.get_by_role("button", name="single sign-on").click()
    oidc_provider.sign_in(page, "ben")
    expect(page.get_by_role("navigation", name="Pages")).to_be_visible()
    assert page.url == link
    token = page.evaluate(TOKEN)
    assert token not in page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")

    # A new tab is signed in. The provider would end the session if both used one refresh token.
    other.goto(link)
    expect(other.get_by_role("navigation", name="Pages")).to_be_visible()
    for tab in tabs:
        tab.evaluate(f"void (window.renewed = (async () => {{ await {TOKEN}; return {TOKEN}; }})())")
    assert all(tab.evaluate("window.renewed") for tab in tabs)
    assert set(oidc_provider.grants) == {"authorization_code", "refresh_token"}

    # Another site's form reaches the route, with no cookie and to no effect.
    other.goto(f"{oidc_provider.issuer}/.well-known/openid-configuration")
    other.set_content(f'<form method="post" action="{url}/auth/sign-out"><button>Go</button></form>')
    with other.expect_response(f"{url}/auth/sign-out") as sent:
        other.get_by_role("button").click()
    assert (sent.value.status, "runglass" in sent.value.request.all_headers().get("cookie", "")) == (
        403,
        False,
    )
    other.goto(link)
    expect(other.get_by_role("navigation", name="Pages")).to_be_visible()

    page.get_by_role("button", name="Sign out").click()
    expect(other.get_by_role("button", name="single sign-on")).to_be_visible()
    page.wait_for_url(f"{oidc_provider.issuer}/**")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("button", name="single sign-on")).to_be_visible()
    assert errors == []


def test_an_outage_keeps_the_token_and_a_closed_account_ends_the_session(tabs, oidc_provider):
    page, other = tabs
    page.goto(f"{oidc_provider.proxy_url}/")
    page.get_by_role("button", name="single sign-on").click()
    oidc_provider.sign_in(page, "ben")
    expect(page.get_by_role("navigation", name="Pages")).to_be_visible()

    oidc_provider.change(failing=["/token"])
    assert page.evaluate(TOKEN)
    other.goto(f"{oidc_provider.proxy_url}/")
    expect(other.get_by_role("alert")).to_contain_text("cannot be reached")

    oidc_provider.change(failing=[], accounts={})
    other.reload()
    expect(other.get_by_role("alert")).to_contain_text("session has ended")
