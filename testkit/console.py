"""What the console's browser tests share: runs to look at, and ways to find things on a page."""

from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from testkit.browser import running_browser, watched_page
from testkit.gateways import event

HOUR = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)


def at(hours_ago, seconds=0):
    return (HOUR - timedelta(hours=hours_ago, seconds=-seconds)).isoformat()


def run(id, hours_ago, status="completed", seconds=1, type="order", **attributes):
    return [
        event(id, at=at(hours_ago), workflow_type=type, attributes=attributes),
        event(id, 2, "closed", at=at(hours_ago, seconds), status=status),
    ]


def load(tenant, *runs):
    tenant.ingest(*(each for events in runs for each in events))


@pytest.fixture(scope="module")
def shop(sqlite_gateway):
    """Sixty runs in the last day, of which the six in apac failed, and two from long before."""
    tenant = sqlite_gateway.tenant()
    tenant.register(Region="keyword", Total="int")
    load(
        tenant,
        *(run(f"bad-{n}", 20, "failed", seconds=10, Region="apac", Total=100 + n) for n in range(6)),
        *(run(f"good-{n:02}", 2, Region="eu", Total=n) for n in range(54)),
        run("ancient/1", 5_000, Region="eu"),
        [event("open", at=at(72))],
    )
    return tenant


@pytest.fixture(scope="module")
def browser(sqlite_gateway):
    with running_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, sqlite_gateway):
    with watched_page(browser, sqlite_gateway.url) as page:
        yield page


def visit(tab, tenant, page="executions", **view):
    tab.goto(f"{tenant.gateway.url}/#{urlencode({'token': tenant.token, 'page': page, **view})}")


def view_of(page):
    return dict(parse_qsl(urlsplit(page.url).fragment))


def button(scope, name):
    return scope.get_by_role("button", name=name)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def listed(page):
    return card(page, "Executions").locator("tbody a")


def row(scope, name):
    return scope.get_by_role("row", name=name).locator("td")


def search(page, text):
    page.get_by_label("Query").fill(text)
    page.get_by_label("Query").press("Enter")


def drag(page, chart, start, end, down=0):
    """`start` and `end` are fractions of the chart's width, and `down` is one of its height."""
    area = chart.locator(".u-over")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 20 + down * box["height"])
    page.mouse.up()
