"""Signing in at a real provider, through a proxy with a path prefix that alternates between two gateways."""

import itertools
import json
import time
from base64 import urlsafe_b64decode
from contextlib import ExitStack
from hashlib import sha256
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx2
import msgspec
import pytest

from runglass.core.errors import Forbidden
from runglass.gateway.settings import AuthSettings
from runglass.gateway.settings.auth import GrantRule
from runglass.gateway.sign_in import cookies, sessions
from runglass.gateway.sign_in.cookies import Session
from runglass.gateway.sign_in.provider import Claims
from runglass.gateway.sign_in.sessions import Sessions
from testkit.gateways import Tenant, event
from testkit.oidc_provider import ACCOUNTS, CLIENT

PUBLIC = "https://tools.test/runglass"
REGISTER = 'mutation ($ns: String) { registerAttribute(namespace: $ns, key: "size", type: INT) { key } }'


class Proxy(httpx2.HTTPTransport):
    def __init__(self, gateways):
        super().__init__(verify=False)  # all that it sends is plain HTTP, and loading certificates is slow
        self._next = itertools.cycle(gateways)

    def handle_request(self, request):
        url = (
            str(request.url).replace(PUBLIC, next(self._next).url, 1)
            if request.url.scheme == "https"
            else None
        )
        sent = httpx2.Request(
            request.method, url or request.url, headers=request.headers, content=request.read()
        )
        assert sent.url.host in ("127.0.0.1", "localhost")
        return super().handle_request(sent)


class Visitor(httpx2.Client):
    def callback_url(self, user, **tampered):
        """Goes as far as the provider's redirect back. `tampered` changes the request to the provider."""
        url = httpx2.URL(self.get(f"{PUBLIC}/auth/sign-in").headers["location"]).copy_merge_params(tampered)
        while not str(url).startswith(PUBLIC):
            response = self.post(url, data={"user": user}) if "interaction" in url.path else self.get(url)
            url = url.join(response.headers["location"])
        return url

    def come_back(self, url):
        """Returns the problem that the console is told of."""
        console, _, problem = self.get(url).headers["location"].partition("#sign_in_problem=")
        assert console == f"{PUBLIC}/"
        return problem or None

    def sign_in(self, user):
        return self.come_back(self.callback_url(user))

    def session(self):
        return self.post(f"{PUBLIC}/auth/token").json()


@pytest.fixture(scope="module")
def gateways(oidc_provider, tmp_path_factory):
    """They share only the generated key, as the workers of one server do."""
    folder = tmp_path_factory.mktemp("sign-in")
    keys = {"secret": None, "generated_key_file": str(folder / "signing.key")}
    with (
        oidc_provider.gateway(folder, f"{PUBLIC}/", **keys) as one,
        oidc_provider.gateway(folder, PUBLIC, **keys) as two,
    ):
        for namespace in ("prod-eu", "dev-eu", "payroll"):
            one.tenant(namespace).ingest(event("order-1"))
        yield [one, two]


@pytest.fixture
def visit(oidc_provider, gateways, tmp_path):
    """Gives a new browser. With settings, it reaches a gateway of its own."""
    oidc_provider.configure(PUBLIC)
    with ExitStack() as running:

        def visit(**auth):
            own = [running.enter_context(oidc_provider.gateway(tmp_path, PUBLIC, **auth))] if auth else None
            return running.enter_context(Visitor(transport=Proxy(own or gateways), trust_env=False))

        yield visit


@pytest.fixture
def later(monkeypatch):
    def later(seconds):
        for module in (cookies, sessions):
            monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: time.time() + seconds))

    return later


def jwt_claims(token):
    return json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))


def namespaces(gateways, session):
    answer = Tenant(gateways[0], "", session["token"]).query("{ namespaces { name } }")
    return [each["name"] for each in answer["namespaces"]]


def test_a_user_gets_each_groups_scopes_in_that_groups_namespaces_only(visit, gateways):
    browser = visit()
    assert browser.session() == {"signInUrl": f"{PUBLIC}/auth/sign-in"}
    assert browser.sign_in("ana") is None

    session = browser.session()
    user = Tenant(gateways[1], "prod-eu", session["token"])
    assert (session["subject"], session["name"], namespaces(gateways, session)) == (
        "ana",
        "Ana",
        ["dev-eu", "prod-eu"],
    )
    assert 290 < session["expiresInSeconds"] <= 300
    assert user.query(REGISTER, ns="dev-eu")
    assert user.error(REGISTER, ns="prod-eu")["code"] == "FORBIDDEN"
    assert user.request("POST", "/ingest/prod-eu", json=event("new")).status_code == 403
    assert user.error('{ executions(namespace: "payroll") { totalCount } }')["code"] == "FORBIDDEN"


def test_the_request_has_pkce_and_a_fresh_state_and_nonce_whatever_the_caller_sends(visit):
    browser, foreign = visit(), {"redirect_uri": "https://elsewhere.test/", "next": "//elsewhere.test"}
    headers = {"Host": "elsewhere.test", "X-Forwarded-Host": "elsewhere.test"}
    urls = [
        browser.get(f"{PUBLIC}/auth/sign-in", params=foreign, headers=headers).headers["location"]
        for _ in "ab"
    ]
    one, two = (dict(parse_qsl(urlsplit(url).query)) for url in urls)

    assert {name for name in one if one[name] != two[name]} == {"state", "nonce", "code_challenge"}
    assert (one["code_challenge_method"], one["redirect_uri"]) == ("S256", f"{PUBLIC}/auth/callback")
    assert one["scope"] == "openid profile email offline_access"
    assert browser.come_back(browser.callback_url("ana").copy_merge_params(foreign)) is None


def test_cookies_are_hidden_from_scripts_other_sites_and_other_paths(visit, gateways):
    browser = visit()
    headers = browser.get(browser.callback_url("ana")).headers.get_list("set-cookie")

    session = next(header for header in headers if header.startswith("__Secure-runglass-session="))
    assert {"HttpOnly", "Secure", "SameSite=strict", "Path=/runglass/auth"} < set(session.split("; "))
    assert not [name for name in browser.cookies if "attempt" in name]
    as_cookie = {"Cookie": session.partition(";")[0]}
    assert (
        gateways[0].http.post("/graphql", json={"query": "{ __typename }"}, headers=as_cookie).status_code
        == 401
    )


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"state": "another"}, "expired"),
        ({"state": ""}, "expired"),
        ({"state": "a;\r\nb=é"}, "expired"),
        ({"code": "another"}, "refused"),
        ({"code": ""}, "refused"),
        ({"iss": "https://elsewhere.test"}, "refused"),
        ({"error": "<b>access_denied</b>\n"}, "refused"),
    ],
)
def test_an_altered_answer_signs_nobody_in(visit, changes, problem):
    browser = visit()
    assert browser.come_back(browser.callback_url("ana").copy_merge_params(changes)) == problem
    assert "token" not in browser.session()


@pytest.mark.parametrize("tampered", [{"nonce": "another"}, {"nonce": ""}, {"code_challenge": "a" * 43}])
def test_a_code_that_was_issued_for_another_request_signs_nobody_in(visit, tampered):
    browser = visit()
    assert browser.come_back(browser.callback_url("ana", **tampered)) == "refused"
    assert "token" not in browser.session()


def test_an_answer_works_once_and_only_in_the_browser_that_asked(visit):
    asker, other = visit(), visit()
    url = asker.callback_url("ana")
    assert other.come_back(url) == "expired"
    assert (
        other.come_back(url.copy_set_param("state", other.callback_url("ben").params["state"])) == "refused"
    )
    assert "token" not in other.session()

    url = asker.callback_url("ana")
    assert [asker.come_back(url), asker.come_back(url)] == [None, "expired"]
    assert asker.session()["subject"] == "ana"


def test_two_tabs_can_sign_in_at_once_but_not_too_late(visit, later):
    browser = visit()
    first, second, late = (browser.callback_url("ana") for _ in range(3))
    assert [browser.come_back(first), browser.come_back(second)] == [None, None]
    later(sessions.ATTEMPT_SECONDS + 1)
    assert browser.come_back(late) == "expired"


def test_a_browser_holds_only_its_newest_attempts(visit):
    browser = visit()
    urls = [browser.callback_url("ana") for _ in range(sessions.MOST_ATTEMPTS + 2)]

    assert len([name for name in browser.cookies if "attempt" in name]) == sessions.MOST_ATTEMPTS
    assert [browser.come_back(url) for url in urls[:3]] == ["expired", "expired", None]


@pytest.mark.parametrize("path", ["token", "sign-out"])
def test_other_sites_can_neither_use_nor_end_a_session(visit, path):
    browser, url = visit(), f"{PUBLIC}/auth/{path}"
    browser.sign_in("ana")
    for origin in ("https://elsewhere.test", "https://app.tools.test", "https://tools.test:8443", "null"):
        response = browser.post(url, headers={"Origin": origin})
        assert (response.status_code, "set-cookie" in response.headers) == (403, False)
    assert browser.get(url).status_code == 405
    assert "token" in browser.post(f"{PUBLIC}/auth/token", headers={"Origin": "https://tools.test"}).json()


def test_a_damaged_cookie_or_another_deployments_is_no_session(visit):
    browser, elsewhere = visit(), visit(session_hours=1)
    browser.sign_in("ana")
    name = "__Secure-runglass-session"
    value, hint = browser.cookies[name], browser.cookies["__Secure-runglass-sign-out"]
    for client, sent in (
        (browser, value[:-30] + value[-29:]),
        (browser, hint),
        (browser, "."),
        (elsewhere, value),
    ):
        assert "token" not in client.post(f"{PUBLIC}/auth/token", headers={"Cookie": f"{name}={sent}"}).json()


@pytest.mark.parametrize(("user", "problem"), [("cy", "no_access"), ("nobody", "refused")])
def test_a_user_with_no_access_is_told_so(visit, user, problem):
    browser = visit()
    assert browser.sign_in(user) == problem
    assert "token" not in browser.session()


def test_renewal_asks_the_provider_only_when_due_and_follows_its_groups(
    visit, gateways, oidc_provider, later
):
    browser = visit()
    browser.sign_in("ana")
    oidc_provider.change(accounts={"ana": ACCOUNTS["ben"]})
    assert namespaces(gateways, browser.session()) == ["dev-eu", "prod-eu"]
    for seconds in (250, 600):
        later(seconds)
        assert (
            namespaces(gateways, browser.session()) == namespaces(gateways, browser.session()) == ["prod-eu"]
        )
    assert oidc_provider.grants == ["authorization_code", "refresh_token", "refresh_token"]


@pytest.mark.parametrize(("accounts", "problem"), [({}, "refused"), ({"ana": ACCOUNTS["cy"]}, "no_access")])
def test_a_session_ends_with_the_account_or_its_last_group(visit, oidc_provider, later, accounts, problem):
    browser = visit()
    browser.sign_in("ana")
    oidc_provider.change(accounts=accounts)
    later(300)
    assert browser.session()["problem"] == problem
    assert browser.session().keys() == {"signInUrl"}


@pytest.mark.parametrize("renewed", ["none", "bare"])
@pytest.mark.parametrize(("accounts", "end"), [({}, 590), (ACCOUNTS, 900)], ids=["account", "token"])
def test_groups_that_only_the_first_id_token_has_end_with_it_or_with_the_account(
    visit, oidc_provider, later, renewed, accounts, end
):
    oidc_provider.configure(PUBLIC, claimsInIdToken=True, renewedIdToken=renewed)
    browser = visit(session_hours=2)
    browser.sign_in("ana")
    later(300)
    session = browser.session()
    scopes = jwt_claims(session["token"])["runglass_scopes"]
    assert (session["name"], list(scopes)) == ("Ana", ["dev-*", "prod-*"])

    oidc_provider.change(accounts=accounts)
    later(end)
    assert browser.session()["problem"] == "refused"


def test_a_full_id_token_with_no_groups_ends_the_session(visit, oidc_provider, later):
    oidc_provider.configure(PUBLIC, claimsInIdToken=True, renewedIdToken="full")
    browser = visit(session_hours=2)
    browser.sign_in("ana")
    oidc_provider.change(accounts={"ana": {"name": "Ana"}})
    later(300)
    assert browser.session()["problem"] == "no_access"


@pytest.mark.parametrize("path", ["/token", "/me"])
def test_a_session_outlasts_the_providers_outage(visit, oidc_provider, later, path):
    browser = visit()
    browser.sign_in("ana")
    later(300)
    oidc_provider.change(failing=[path])
    assert browser.session() == {"signInUrl": f"{PUBLIC}/auth/sign-in", "problem": "unavailable"}
    oidc_provider.change(failing=[])
    assert browser.session()["subject"] == "ana"


@pytest.mark.parametrize(("has_refresh_token", "seconds"), [(True, 12 * 3600), (False, 600)])
def test_a_session_has_an_end(visit, oidc_provider, later, has_refresh_token, seconds):
    oidc_provider.configure(PUBLIC, refreshTokens=has_refresh_token)
    browser = visit()
    browser.sign_in("ana")
    later(seconds - 100)
    assert 90 < browser.session()["expiresInSeconds"] <= 100
    later(seconds)
    assert "token" not in browser.session()


def test_signing_out_revokes_the_session_and_leads_to_the_providers_page(visit, oidc_provider, later):
    browser, copy = visit(), visit()
    browser.sign_in("ana")
    copy.cookies = httpx2.Cookies(browser.cookies)

    url = httpx2.URL(browser.post(f"{PUBLIC}/auth/sign-out").json()["signOutUrl"])

    assert url.params.keys() == {"client_id", "id_token_hint", "post_logout_redirect_uri"}
    assert "Sign out" in browser.get(url).text
    assert "token" not in browser.session()
    assert "revoked" in oidc_provider.grants
    later(300)
    assert copy.session()["problem"] == "refused"


@pytest.mark.parametrize("lack", ["revocation", "refreshTokens"])
def test_a_copied_cookie_ends_at_sign_out_on_every_gateway_though_nothing_is_revoked(
    visit, oidc_provider, lack
):
    oidc_provider.configure(PUBLIC, **{lack: False})
    browser, other_device = visit(), visit()
    for each in (browser, other_device):
        each.sign_in("ana")
    copy = {"Cookie": f"__Secure-runglass-session={browser.cookies['__Secure-runglass-session']}"}
    assert "token" in visit().post(f"{PUBLIC}/auth/token", headers=copy).json()

    browser.post(f"{PUBLIC}/auth/sign-out")

    answers = [browser.post(f"{PUBLIC}/auth/token", headers=copy).json() for _ in "ab"]
    assert [each.get("problem") for each in answers] == ["refused", "refused"]
    assert "revoked" not in oidc_provider.grants
    assert "token" in other_device.session()


def test_signing_out_works_while_the_provider_is_down(visit, oidc_provider):
    browser = visit()
    browser.sign_in("ana")
    oidc_provider.change(failing=["/token/revocation"])
    browser.post(f"{PUBLIC}/auth/sign-out")
    assert "token" not in browser.session()


@pytest.mark.parametrize(("audience", "problem"), [("runglass", None), ("another-api", "no_access")])
def test_a_public_client_with_roles_in_the_access_token(visit, oidc_provider, gateways, audience, problem):
    client = {"client_secret": None, "token_endpoint_auth_method": "none"}
    claims = {"realm_access": {"roles": [42, "viewer"]}}
    oidc_provider.configure(PUBLIC, client=client, api="urn:runglass", accessTokenClaims=claims)
    browser = visit(
        client_secret=None,
        audience=audience,
        roles_claim="realm_access.roles",
        grants=(GrantRule(roles="viewer", namespaces="*"),),
        sign_in_scope="openid offline_access",
        sign_in_parameters="prompt=consent",
    )
    assert browser.sign_in("cy") == problem
    assert browser.session().get("subject") == (None if problem else "cy")


def test_a_machines_token_from_the_provider_gets_its_subjects_grant(oidc_provider, tmp_path):
    client = {"grant_types": ["authorization_code", "client_credentials"]}
    oidc_provider.configure(PUBLIC, client=client, api="urn:runglass")
    token = oidc_provider.http.post("/token", data={"grant_type": "client_credentials", **CLIENT}).json()
    rule = GrantRule(subjects=CLIENT["client_id"], namespaces="orders", scopes="ingest")
    with oidc_provider.gateway(tmp_path, grants=(rule,)) as gateway:
        machine = Tenant(gateway, "orders", token["access_token"])
        assert machine.ingest(event("order-1"))
        assert machine.error("{ namespaces { name } }")["code"] == "FORBIDDEN"


def test_failures_are_logged_with_their_cause_and_no_secret(visit, oidc_provider, caplog):
    browser = visit(client_secret="a mistaken secret")
    url = browser.callback_url("ana")
    assert browser.come_back(url) == "refused"
    oidc_provider.change(failing=["/token"])
    assert visit().sign_in("ana") == "unavailable"
    assert "invalid_client" in caplog.text
    assert "mistaken" not in caplog.text
    assert url.params["code"] not in caplog.text


def test_a_session_too_large_for_a_cookie_is_refused(visit):
    names = tuple(sha256(bytes([number])).hexdigest() for number in range(200))
    assert visit(grants=(GrantRule(subjects="ana", namespaces=names),)).sign_in("ana") == "too_large"


def test_with_no_client_nothing_is_offered(sqlite_gateway):
    assert sqlite_gateway.http.post("/auth/token").json() == {}
    assert sqlite_gateway.http.get("/auth/sign-in").status_code == 404


def test_a_group_that_a_renewal_took_away_does_not_come_back():
    grants = [{"groups": name, "namespaces": name, "scopes": "read"} for name in ("orders", "billing")]
    given = {"oidc_issuer": "http://127.0.0.1:1", "audience": "runglass", "grants": grants}
    sessions = Sessions(msgspec.convert(given, AuthSettings), None, None, None, "")
    first = Claims({"sub": "user", "name": "A user", "exp": 2**32, "groups": ["orders", "billing"]}, {})
    session = Session(0, "user", sessions._access(first.merged), 0, "refresh")
    sessions._note_id_token(session, first)

    fewer = sessions._renewed_access(session, Claims({"sub": "user", "groups": ["orders"]}, {}), True)

    assert list(fewer.scopes_by_namespace) == ["orders"]
    with pytest.raises(Forbidden):
        sessions._renewed_access(session, Claims({"sub": "user"}, {}), True)
