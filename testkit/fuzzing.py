"""Runs a test on many odd inputs, and judges what a gateway makes of each.

For a longer search, set RUNGLASS_TEST_EXAMPLES to the number of inputs that each test should try.
An input then also fails if it takes ten seconds.
"""

import json
import logging
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings

EXAMPLES = int(os.environ.get("RUNGLASS_TEST_EXAMPLES", 15))
TYPES = {"size": "int", "price": "double", "due": "datetime", "tags": "keyword_list", "depot": "keyword"}
DEADLINE_MS = 10_000 if "RUNGLASS_TEST_EXAMPLES" in os.environ else None


def fuzzed(*strategies, times=1):
    """The examples of one test share its fixtures."""
    waived = [HealthCheck.too_slow, HealthCheck.function_scoped_fixture]
    # A failing input is shown as it was found. Shrinking it takes minutes on a database.
    return lambda test: settings(
        phases=[Phase.generate],
        max_examples=round(EXAMPLES * times),
        deadline=DEADLINE_MS,
        suppress_health_check=waived,
    )(given(*strategies)(test))


@pytest.fixture
def outcomes(caplog):
    """Counts answers and refusals. A search that only met refusals would not have tried the database."""
    counts = Counter()
    yield counts
    print(dict(counts))
    assert counts["answered"]
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


def outcome_of(response, *other_codes):
    assert response.status_code < 500, response.text
    errors = response.json().get("errors") if response.url.path.startswith("/graphql") else None
    codes = {error["extensions"]["code"] for error in errors or ()}
    assert codes <= {"INVALID_QUERY", "BAD_REQUEST", *other_codes}, errors
    return "refused" if errors or response.is_error else "answered"


def graphql(tenant, document, path="/graphql", **variables):
    body = json.dumps({"query": document, "variables": variables})
    return tenant.request("POST", path, content=body, headers={"Content-Type": "application/json"})
