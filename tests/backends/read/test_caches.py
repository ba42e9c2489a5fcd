"""What a gateway remembers between requests never outlives the facts behind it."""

import hashlib
import time

import pytest

from testkit import stores
from testkit.gateways import event, wait_until
from testkit.listing import having

NAMES = "{ namespaces { name } }"


def test_a_registry_change_by_another_process_shows_in_the_next_page(tenant):
    tenant.register(Amount="int")
    tenant.ingest(event("run", attributes={"Amount": 10, "Age": 3}))
    for _ in range(2):  # the second is read with what the first remembered
        assert having(tenant, "Amount", int={"gt": 1}) == {"run"}

    with stores.opened(tenant.gateway.settings, tenant.namespace) as other:
        other.declare("Amount", "keyword")
        other.declare("Age", "int")  # takes the column that Amount had
        for key in ("Amount", "Age"):
            wait_until(lambda key=key: other.reproject_batch(key))

    where = {"attribute": {"key": "Amount", "int": {"gt": 1}}}
    refusal = tenant.error(
        "query ($where: Filter) { executions(where: $where) { nodes { id: executionId } } }", where=where
    )
    assert "keyword" in refusal["message"]
    assert having(tenant, "Age", int={"eq": 3}) == {"run"}


def test_answers_are_never_remembered(tenant):
    for count in range(1, 4):
        tenant.ingest(event(f"run-{count}"))

        assert len(tenant.workflow_ids()) == count


def test_a_token_that_was_accepted_is_refused_once_it_expires(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.token = sqlite_gateway.token(tenant.namespace, ttl_seconds=2)
    last_moment = time.time() + 3
    tenant.query(NAMES)

    time.sleep(last_moment - time.time())

    assert tenant.error(NAMES)["code"] == "UNAUTHENTICATED"


def test_a_cheap_use_of_a_document_does_not_vouch_for_a_dear_one(sqlite_tenant):
    document = """query ($keys: [String!]) {
        executions(first: 1000) { nodes {
            children(first: 30) { nodes { attributes(keys: $keys) { key } } }
        } }
    }"""
    sqlite_tenant.query(document, keys=[])

    assert "could return more than" in sqlite_tenant.error(document, keys=None)["message"]


def persisted(tenant, text, **members):
    extensions = {"persistedQuery": {"version": 1, "sha256Hash": hashlib.sha256(text.encode()).hexdigest()}}
    return tenant.request("POST", "/graphql", json={"extensions": extensions, **members}).json()


def test_a_persisted_query_is_sent_once_and_then_named_by_its_hash(sqlite_tenant):
    (miss,) = persisted(sqlite_tenant, NAMES)["errors"]
    assert (miss["message"], miss["extensions"]["code"]) == (
        "PersistedQueryNotFound",
        "PERSISTED_QUERY_NOT_FOUND",
    )

    assert persisted(sqlite_tenant, NAMES, query=NAMES)["data"] == {"namespaces": []}
    assert persisted(sqlite_tenant, NAMES)["data"] == {"namespaces": []}


def test_a_persisted_query_is_not_shared_with_another_tenant(sqlite_gateway):
    persisted(sqlite_gateway.tenant(), NAMES, query=NAMES)

    assert "data" not in persisted(sqlite_gateway.tenant(), NAMES)


def test_a_query_cannot_be_stored_under_the_hash_of_another(sqlite_tenant):
    assert "data" not in persisted(sqlite_tenant, NAMES, query="{ __typename }")
    assert "data" not in persisted(sqlite_tenant, NAMES)


def test_a_search_that_finds_nothing_is_as_fresh_as_any_other(tenant):
    document = (
        '{ executions(where: {executionId: {contains: "absent"}}) { freshness { shards { position } } } }'
    )
    for count in range(1, 4):
        tenant.ingest(event(f"run-{count}"))

        shards = tenant.query(document)["executions"]["freshness"]["shards"]

        assert sum(int(shard["position"]) for shard in shards) == count


def test_a_remembered_aggregate_takes_each_request_s_own_values_registry_and_namespace(tenant):
    other = tenant.gateway.tenant()
    for each, amounts in ((tenant, ["1", "2", "10"]), (other, ["7"])):
        each.register(Amount="int")
        each.ingest(*(event(f"run-{amount}", attributes={"Amount": amount}) for amount in amounts))

    def measured(caller, least, counted):
        document = """query ($least: String, $counted: String) { aggregate(query: $least, measures: [
            {op: MAX, attribute: "Amount"}, {op: COUNT, query: $counted}
        ]) { nodes { values { text } } } }"""
        answer = caller.query(document, least=f"Amount >= {least}", counted=f"Amount < {counted}")
        return [value["text"] for value in answer["aggregate"]["nodes"][0]["values"]]

    assert measured(tenant, 1, 3) == ["10", "2"]
    assert measured(tenant, 2, 11) == ["10", "2"]
    assert measured(tenant, 2, 3) == ["10", "1"]
    assert measured(other, 2, 3) == ["7", "0"]
    tenant.register(Amount="keyword")
    assert measured(tenant, "'1'", "'3'") == ["2", "3"]


def test_a_repeated_request_follows_the_rows_the_clock_and_the_registry(tenant):
    document = """{
        large: executions(where: {attribute: {key: "Size", int: {gt: 1}}}) { nodes { workflowId } }
        oldest: executions(orderBy: {field: AGE_MS}, where: {ageMs: {lt: 60000}}) { nodes { workflowId } }
        recent: executions(query: "StartedAt <= now") { nodes { workflowId } }
    }"""
    tenant.register(Size="int")
    for count in range(1, 6):
        tenant.ingest(event(f"run-{count}", at=time.time_ns() // 10**6, attributes={"Size": 2}))

        assert [len(page["nodes"]) for page in tenant.query(document).values()] == [count] * 3

    tenant.register(Size="keyword")
    assert "keyword" in tenant.graphql(document)["errors"][0]["message"]


def test_a_repeated_request_vouches_for_no_other_token_or_kind_of_value(sqlite_gateway):
    owner, stranger = sqlite_gateway.tenant(), sqlite_gateway.tenant()
    owner.ingest(event("run"))
    document = (
        "query ($name: String, $first: Int) { executions(namespace: $name, first: $first) { totalCount } }"
    )
    for _ in range(3):
        assert owner.query(document, name=owner.namespace, first=1)["executions"] == {"totalCount": "1"}

    assert stranger.error(document, name=owner.namespace, first=1)["code"] == "FORBIDDEN"
    assert owner.error(document, name=owner.namespace, first=True)["code"] == "INVALID_QUERY"


def test_a_repeated_aggregate_is_checked_again_after_its_attribute_changes_type(tenant):
    tenant.register(Amount="int")
    tenant.ingest(*(event(f"run-{amount}", attributes={"Amount": amount}) for amount in ("2", "10")))
    document = '{ aggregate(measures: {op: MAX, attribute: "Amount"}) { nodes { values { text } } } }'

    def highest():
        return {tenant.query(document)["aggregate"]["nodes"][0]["values"][0]["text"] for _ in range(4)}

    assert highest() == {"10"}
    tenant.register(Amount="keyword")
    assert highest() == {"2"}


@pytest.mark.parametrize("now", ["now", "NOW", r"'\u006eow'"])
def test_now_moves_on_in_a_repeated_request(sqlite_tenant, now):
    document = """query ($text: String) {
        executions(query: $text) { nodes { workflowId } }
        aggregate(measures: {op: COUNT, query: $text}) { nodes { values { number } } }
    }"""
    sqlite_tenant.ingest(event("future", at=time.time_ns() // 10**6 + 3_600_000))
    for _ in range(4):
        sqlite_tenant.query(document, text=f"StartTime <= {now}")
    time.sleep(0.002)
    sqlite_tenant.ingest(event("run", at=time.time_ns() // 10**6))

    answer = sqlite_tenant.query(document, text=f"StartTime <= {now}")

    assert answer["executions"]["nodes"] == [{"workflowId": "run"}]
    assert answer["aggregate"]["nodes"] == [{"values": [{"number": 1}]}]
