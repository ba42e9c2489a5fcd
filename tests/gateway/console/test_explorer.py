from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.testclient import TestClient

from runglass.gateway.explorer import routes
from testkit.browser import running_browser, watched_page
from testkit.console import at, link, visit
from testkit.gateways import event


@pytest.fixture(scope="module")
def browser(sqlite_gateway):
    with running_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, demo, sqlite_gateway):
    expected = "status of 401|ERR_INTERNET_DISCONNECTED"
    with watched_page(browser, demo.url, sqlite_gateway.url, expected_errors=expected) as page:
        yield page


def run_query(page):
    expect(page.locator(".graphiql-query-editor")).to_contain_text("{")  # it loads after the button
    page.locator(".graphiql-execute-button").click()
    return page.locator(".result-window")


def paste_token(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.get_by_role("button", name="Use token").click()


def test_the_link_runs_the_default_query_and_shows_the_schema(page, demo):
    page.goto(demo.explorer_link)
    result = run_query(page)
    expect(result).to_contain_text('"name": "orders"')
    expect(result).to_contain_text('"workflowId"')
    page.get_by_label("Show Documentation Explorer").click()
    expect(page.locator(".graphiql-doc-explorer")).to_contain_text("Query")
    page.get_by_label("Open settings dialog").click()
    expect(page.get_by_role("dialog")).to_contain_text("Theme")


def test_the_token_leaves_the_address_bar_and_stays_in_the_tab(page, demo):
    page.goto(f"{demo.url}/graphiql#token={demo.token}")
    expect(page).to_have_url(f"{demo.url}/graphiql")
    page.reload()
    expect(run_query(page)).to_contain_text('"workflowId"')
    assert demo.token not in str(page.context.storage_state())
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_link_can_carry_a_query(page, demo):
    for alias in ("first", "second"):  # the second link changes only the fragment of an open page
        page.goto(f"{demo.url}/graphiql#token={demo.token}&query={quote(f'{{ {alias}: __typename }}')}")
        expect(page.locator(".graphiql-query-editor")).to_contain_text(alias)
        expect(run_query(page)).to_contain_text(f'"{alias}": "Query"')


def test_without_a_good_token_the_page_asks_for_one(page, demo):
    status = page.locator("#token-status")
    page.goto(f"{demo.url}/graphiql")
    expect(status).to_contain_text("runglass token")
    paste_token(page, "not-a-token")
    expect(status).to_contain_text("invalid or has expired")
    paste_token(page, demo.token)
    expect(run_query(page)).to_contain_text('"workflowId"')


def test_a_consoles_query_survives_a_new_tab_and_a_reload_and_there_is_a_way_back(page, sqlite_tenant):
    sqlite_tenant.ingest(event("order", at=at(1)))
    visit(
        page,
        sqlite_tenant,
        token=sqlite_tenant.gateway.token(sqlite_tenant.namespace, "another"),
        ns=sqlite_tenant.namespace,
    )
    address = link(page, "Open in explorer").get_attribute("href")

    tab = page.context.new_page()
    tab.set_viewport_size({"width": 375, "height": 700})
    tab.goto(f"{sqlite_tenant.gateway.url}/{address}")
    expect(tab.locator("#token-status")).to_have_text("Signed in as tester.")
    tab.reload()
    expect(run_query(tab)).to_contain_text('"workflowId": "order"')
    assert tab.locator(".graphiql-query-editor .CodeMirror").bounding_box()["width"] > 250

    page.context.set_offline(True)
    expect(run_query(tab)).to_contain_text("The server cannot be reached.")
    expect(tab.locator(".result-window")).not_to_contain_text("stack")
    page.context.set_offline(False)
    link(tab, "Back to the console").click()
    expect(tab.get_by_role("heading", name="Overview")).to_be_visible()


def test_a_subscription_streams_until_it_is_stopped(page, sqlite_tenant):
    sqlite_tenant.ingest(event("before"))
    after = sqlite_tenant.query("{ executions { changesCursor } }")["executions"]["changesCursor"]
    query = f'subscription {{ executionChanges(after: "{after}") {{ node {{ workflowId }} }} }}'
    page.goto(
        f"{sqlite_tenant.gateway.url}/graphiql#{urlencode({'token': sqlite_tenant.token, 'query': query})}"
    )
    result = run_query(page)
    for id in ("first", "second"):
        sqlite_tenant.ingest(event(id))
        expect(result).to_contain_text(f'"workflowId": "{id}"')

    with page.expect_event("requestfailed"):
        page.locator(".graphiql-execute-button").click()


@pytest.fixture
def explorer():
    return TestClient(Starlette(routes=routes))


def test_the_page_allows_only_its_own_scripts(explorer):
    assert "script-src 'self';" in explorer.get("/graphiql").headers["Content-Security-Policy"]


def test_an_unchanged_asset_is_not_sent_again(explorer):
    etag = explorer.get("/graphiql/explorer.js").headers["ETag"]
    assert explorer.get("/graphiql/explorer.js", headers={"If-None-Match": etag}).status_code == 304


@pytest.mark.parametrize("name", ["__init__.py", "__pycache__", ".gitattributes", "..%2F__init__.py", "a.js"])
def test_only_assets_are_served(explorer, name):
    assert explorer.get(f"/graphiql/{name}").status_code == 404
