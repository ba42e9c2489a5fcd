"""Sends waves of ten times as many requests as a tenant may have running."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from testkit.figures import WrongAnswer, check_equal, percentile
from testkit.gateways import Tenant, request_body

from ..answers import TOTAL
from ..context import Context
from .client import SLOW_QUERY

OVERLOADED = "overloaded"
QUOTA = 4  # for each worker
_WAVES = 30


def overload(tenant: Tenant, neighbour: Tenant, workers: int, context: Context) -> dict[str, float]:
    size = 10 * QUOTA * workers
    together = threading.Barrier(size + 1)
    refused, admitted, beside, after = (list[float]() for _ in range(4))
    with ThreadPoolExecutor(size) as threads:
        for _ in range(context.scaled(_WAVES)):
            wave = [threads.submit(_timed, tenant, SLOW_QUERY, together) for _ in range(size)]
            beside.append(_served(neighbour, together))
            for status, milliseconds in (each.result() for each in wave):
                (refused if status == 429 else admitted).append(milliseconds)
            after.append(_served(tenant, threading.Barrier(1)))
    if not refused:
        raise WrongAnswer("Nothing was refused at ten times the quota")
    # A smaller run has too few waves to be timed.
    if context.scale >= 1 and 2 * percentile(refused, 50) > percentile(admitted, 50):
        raise WrongAnswer(f"Refusals were slow: a median of {percentile(refused, 50):.0f} ms")
    return {
        "Overload: requests admitted": len(admitted),
        "Overload: requests refused with 429": len(refused),
        "Overload: an admitted request, median ms": percentile(admitted, 50),
        "Overload: a refusal, median ms": percentile(refused, 50),
        "Overload: a refusal, p99 ms": percentile(refused, 99),
        "Overload: another tenant's count meanwhile, median ms": percentile(beside, 50),
        "Overload: the tenant's next count, median ms": percentile(after, 50),
        "Overload: the tenant's next count, slowest ms": max(after),
    }


def _served(tenant: Tenant, start: threading.Barrier) -> float:
    status, milliseconds = _timed(tenant, TOTAL, start)
    check_equal("A request within its quota", status, 200)
    return milliseconds


def _timed(tenant: Tenant, document: str, start: threading.Barrier) -> tuple[int, float]:
    """Uses the standard library's client, because it adds the least time."""
    headers = {"Authorization": f"Bearer {tenant.token}", "Content-Type": "application/json"}
    with closing(HTTPConnection(urlsplit(tenant.gateway.url).netloc, timeout=60)) as connection:
        connection.connect()
        start.wait(60)
        began = time.perf_counter()
        connection.request("POST", "/graphql", request_body(document, {}), headers)
        response = connection.getresponse()
        body = response.read()
        milliseconds = (time.perf_counter() - began) * 1_000
    if (response.status, b'"errors"' in body) not in ((200, False), (429, True)):
        raise WrongAnswer(f"Under overload, status {response.status}: {body!r:.300}")
    return response.status, milliseconds
