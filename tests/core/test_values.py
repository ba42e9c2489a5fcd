"""How raw values are read as each type, and that every database gives them back exactly."""

import json
from random import Random

import pytest

from runglass.core import limits
from testkit.gateways import event
from testkit.listing import executions, having

NOON = "2026-11-14T12:00:00.000000Z"
# For each type: a value as it arrives, and its typed text, or None when it does not parse.
READINGS = {
    "keyword": [("", ""), (" a ", " a "), (12, "12"), (True, "true"), (["a"], None)],
    "text": [("two\nlines", "two\nlines"), (1.5, "1.5"), ([], None)],
    "int": [
        *((number, str(number)) for number in (2**53 + 1, limits.MIN_INT64, limits.MAX_INT64)),
        *(("42", "42"), ("-007", "-7"), (3.0, "3")),
        *((misfit, None) for misfit in (2**63, 2.5, " 1", "1_000", "١٢", "", True, "9" * 2000)),
    ],
    "double": [
        *((0.1 + 0.2, "0.30000000000000004"), (5e-324, "5e-324"), ("1e3", "1000.0"), (-0.0, "0.0")),
        *((misfit, None) for misfit in ("NaN", "inf", "1e999", "1,5", False)),
    ],
    "bool": [(True, "true"), ("false", "false"), (1, None), ("yes", None)],
    "datetime": [
        *((same, NOON) for same in (NOON, "2026-11-14T17:45:00+05:45", "2026-11-14 12:00", 1794657600000)),
        ("2026-11-14T12:00:00.123456789Z", "2026-11-14T12:00:00.123456Z"),
        *((misfit, None) for misfit in ("2026-02-30T00:00:00Z", "03/04/2026", "0001-01-01T00:00:00+01:00")),
    ],
    "keyword_list": [(["b", "a", "b"], '["b","a","b"]'), ([], "[]"), ("a", '["a"]'), ([1], None), (1, None)],
}


@pytest.mark.parametrize("type", READINGS)
def test_raw_values_are_read_as_their_registered_type(sqlite_tenant, type):
    sqlite_tenant.register(Key=type)
    readings = {str(number): reading for number, reading in enumerate(READINGS[type])}
    sqlite_tenant.ingest(*(event(name, attributes={"Key": raw}) for name, (raw, _) in readings.items()))

    found = executions(sqlite_tenant, 'attribute(key: "Key") { value { text } }')

    for name, (raw, text) in readings.items():
        assert found[name]["attribute"]["value"] == (None if text is None else {"text": text}), raw


def test_integers_past_a_doubles_precision_stay_apart(tenant):
    tenant.register(Big="int")
    tenant.ingest(event("even", attributes={"Big": 2**53}), event("odd", attributes={"Big": 2**53 + 1}))

    assert executions(
        tenant, "attributes { value { text } }", where={"attribute": {"key": "Big", "int": {"gt": 2**53}}}
    ) == {"odd": {"attributes": [{"value": {"text": "9007199254740993"}}]}}


def test_an_instant_equals_itself_however_it_is_spelt(tenant):
    tenant.register(Due="datetime")
    tenant.ingest(event("run", attributes={"Due": "2026-11-14T13:00:00.000001+01:00"}))
    due = "2026-11-14T12:00:00.000001Z"

    assert having(tenant, "Due", datetime={"eq": due}) == {"run"}
    assert having(tenant, "Due", datetime={"gt": due}) == set()
    assert having(tenant, "Due", datetime={"gt": NOON}) == {"run"}


def incompressible(size):
    return Random(size).randbytes(size).hex()[:size]


def test_a_record_at_every_size_limit_is_stored_whole(tenant):
    name, value = incompressible(limits.MAX_NAME_BYTES), incompressible(limits.MAX_VALUE_BYTES)
    key = incompressible(limits.MAX_KEY_BYTES)
    members = [value] * (limits.MAX_LIST_BYTES // (len(value) + 3))
    members.append("m" * (limits.MAX_LIST_BYTES - len(json.dumps([*members, ""], separators=",:"))))
    attributes = {key: value, "Tags": members}
    attributes |= {f"k{number}": number for number in range(limits.MAX_ATTRIBUTES_PER_RECORD - 2)}
    names = dict.fromkeys(("execution_id", "workflow_type", "business_key", "node_name"), name)
    tenant.register(**{key: "text"}, Tags="keyword_list")

    tenant.ingest(event(name, event_type=name, attributes=attributes, **names))

    stored = executions(tenant, "id: executionId businessKey attributes { key }")[name]
    assert (stored["id"], stored["businessKey"], len(stored["attributes"])) == (name, name, len(attributes))
    assert having(tenant, key, text={"eq": value}) == having(tenant, "Tags", containsAny=[value]) == {name}
    assert having(tenant, key, text={"eq": value[:-1]}) == set()


@pytest.mark.parametrize(
    "members",
    [
        {"workflow_id": "é" * (limits.MAX_NAME_BYTES // 2) + "a"},
        {"attributes": {"k" * (limits.MAX_KEY_BYTES + 1): 1}},
        {"attributes": {"Key": "v" * (limits.MAX_VALUE_BYTES + 1)}},
        {"attributes": {"Key": ["v" * (limits.MAX_VALUE_BYTES + 1)]}},
        {"attributes": {"Key": ["v"] * (limits.MAX_LIST_BYTES // 4)}},
        {"attributes": dict.fromkeys(map(str, range(limits.MAX_ATTRIBUTES_PER_RECORD + 1)), 1)},
        {"attributes": {"Key": ["a\0b"]}},
        {"sequence": limits.MAX_INT64 + 1},
    ],
)
def test_a_record_one_past_a_limit_is_refused_and_not_cut_short(sqlite_tenant, members):
    response = sqlite_tenant.request(
        "POST", f"/ingest/{sqlite_tenant.namespace}", json=event("run") | members
    )

    assert (response.status_code, response.json()["rejected"]) == (422, 1)
    assert sqlite_tenant.workflow_ids() == []
