"""The browser's half, in Chromium: the provider is another site, and two gateways are behind a prefix."""

import pytest
from playwright.sync_api import expect

from runglass.gateway.sign_in import sessions
from testkit.browser import running_browser
from testkit.gateways import event, wait_until

pytestmark = pytest.mark.slow

# With this lifetime, a token is always due for renewal.
SHORT_SECONDS = 40
START = "import('./console/session.js').then((module) => (window.session = module).start())"
TOKEN = "session.token()"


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


def start_bare(tab, url):
    """Runs the module with no console around it, which is quicker. Returns its state."""
    tab.goto(f"{url}/healthz")
    tab.evaluate(START)
    return tab.evaluate("session.state()")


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
    token = (
        page.wait_for_event("request", lambda sent: "graphql" in sent.url).headers["authorization"].split()[1]
    )
    assert token not in page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")

    # Another site's form reaches the route, with no cookie and to no effect.
    other.goto(f"{oidc_provider.issuer}/.well-known/openid-configuration")
    other.set_content(f'<form method="post" action="{url}/auth/sign-out"><button>Go</button></form>')
    with other.expect_response(f"{url}/auth/sign-out") as sent:
        other.get_by_role("button").click()
    assert sent.value.status == 403
    assert "runglass" not in sent.value.request.all_headers().get("cookie", "")
    other.wait_for_url(f"{url}/auth/sign-out")

    # An outage keeps the token that a tab has, and is explained to one that has none.
    page.evaluate(START)  # the console's own copy of the module is inside its bundle
    oidc_provider.change(failing=["/token"])
    assert page.evaluate(TOKEN)
    assert "cannot be reached" in start_bare(other, url)["problem"]
    oidc_provider.change(failing=[])

    # A new tab is signed in. The provider would end the session if both tabs used one refresh token.
    assert start_bare(other, url)["subject"] == "Ben"
    renewals = oidc_provider.grants.count("refresh_token")
    for tab in tabs:
        tab.evaluate(f"void (window.renewed = (async () => {{ await {TOKEN}; return {TOKEN}; }})())")
    assert all(tab.evaluate("window.renewed") for tab in tabs)
    assert oidc_provider.grants.count("refresh_token") >= renewals + 2
    assert "revoked" not in oidc_provider.grants

    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url(f"{oidc_provider.issuer}/**")
    wait_until(lambda: not other.evaluate("session.state().signedIn"))
    assert not start_bare(other, url)["signedIn"]
    assert errors == []
