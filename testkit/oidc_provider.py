"""A real OpenID Connect provider on loopback (npm's oidc-provider), and gateways that sign in with it."""

import subprocess
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from runglass.gateway.settings import AuthSettings, ServerSettings
from runglass.gateway.settings.auth import GrantRule
from testkit.gateways import SECRET, running_gateway, settings_for
from testkit.tools import TESTS, require_node

CLIENT = {"client_id": "console", "client_secret": "the console's secret: 100% + more"}
ACCOUNTS = {
    "ana": {"name": "Ana", "groups": ["on-call", "developers"]},
    "ben": {"name": "Ben", "groups": ["on-call"]},
    "cy": {"name": "Cy", "groups": ["sales"]},
}
RULES = (
    GrantRule(groups="on-call", namespaces="prod-*", scopes=("read", "edit")),
    GrantRule(groups="developers", namespaces="dev-*", scopes=("admin", "ingest")),
)


class OidcProvider:
    def __init__(self, issuer, proxy_url, http):
        self.issuer, self.proxy_url, self.http = issuer, proxy_url, http

    def configure(self, *public_urls, client=(), **options):
        """Starts afresh, with one client for the gateways at these addresses."""
        registered = CLIENT | {
            "redirect_uris": [f"{url}/auth/callback" for url in public_urls],
            "post_logout_redirect_uris": [f"{url}/" for url in public_urls],
            "grant_types": ["authorization_code", "refresh_token"],
        }
        registered = {key: value for key, value in (registered | dict(client)).items() if value is not None}
        body = {"clients": [registered], "refreshTokens": True, **options}
        self.http.post("/test/configure", json=body).raise_for_status()
        self.change(accounts=ACCOUNTS, failing=[], grants=[])

    def change(self, **state):
        """Sets `accounts`, the paths that are `failing`, or the `upstreams` that the proxy alternates."""
        return self.http.post("/test/state", json=state).json()

    @property
    def grants(self):
        """Each grant type that the token endpoint has honoured, and "revoked" for each revocation."""
        return self.change()["grants"]

    @contextmanager
    def gateway(self, folder, public_url=None, **auth):
        """A gateway whose users get `RULES`. The provider knows it once `configure` has its address."""
        usual = {"oidc_issuer": self.issuer, "secret": SECRET, "grants": RULES, **CLIENT}
        sections = {"auth": AuthSettings(**usual | auth), "server": ServerSettings(public_url=public_url)}
        with running_gateway(settings_for(f"sqlite:///{folder / 'runglass.db'}", **sections)) as gateway:
            yield gateway

    def sign_in(self, page, user):
        """Fills in the provider's form, once a browser's page is on its way there."""
        page.get_by_label("User", exact=True).fill(user)
        page.get_by_role("button", name="Continue").click()


@contextmanager
def running_oidc_provider():
    command = [require_node(), TESTS / "oidc_provider.mjs"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}  # it exits when its input closes
    with ExitStack() as running:
        process = running.enter_context(subprocess.Popen(command, text=True, **pipes))
        running.callback(process.terminate)
        issuer, proxy_url = process.stdout.readline().split()
        http = running.enter_context(httpx2.Client(base_url=issuer, trust_env=False))
        yield OidcProvider(issuer, proxy_url, http)


@pytest.fixture(scope="session")
def oidc_provider():
    with running_oidc_provider() as provider:
        yield provider
