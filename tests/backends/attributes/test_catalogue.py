"""The attribute registry across shards, and what it leaves behind."""

import pytest

from runglass.backends.maintenance import sweeping
from runglass.core.identity import hash_of_workflow
from runglass.gateway.compat.durable_workflow.control_plane import VERSION, VERSION_HEADER
from testkit.deployments import ORDERS, deployment_on
from testkit.gateways import event
from testkit.listing import having
from testkit.stores import statements_on_runs

IDS = [f"w{number:02}" for number in range(24)]
ON_MAIN = [id for id in IDS if hash_of_workflow(id) < 0]
ON_EAST = [id for id in IDS if hash_of_workflow(id) >= 0]


@pytest.fixture
def two_shards(tmp_path, server_of):
    with deployment_on(tmp_path, main=server_of("sqlite"), east=server_of("sqlite")) as deployment:
        yield deployment.place("main", "east")


@pytest.mark.parametrize("down", ["main", "east"])
def test_a_missing_shard_costs_only_the_counts_and_the_changes_cursor(two_shards, down):
    elsewhere = (ON_EAST if down == "main" else ON_MAIN)[0]
    with two_shards.serving() as tenant:
        tenant.register(Total="int")
        tenant.ingest(*(event(id, attributes={"Total": 1}) for id in IDS))
        two_shards.write(down, lambda each, stored: each.execute(stored.update(state="moved")))

        page = (
            f'executions(where: {{workflowId: {{eq: "{elsewhere}"}}}}) {{ '
            f"changesCursor nodes {{ id: executionId }} }}"
        )
        assert tenant.query(f"{{ attributeDefinitions {{ key type }} {page} }}") == {
            "attributeDefinitions": [{"key": "Total", "type": "INT"}],
            "executions": {"changesCursor": None, "nodes": [{"id": elsewhere}]},
        }
        for count in ("valueCount", "staleCount", "unparseableCount"):
            assert tenant.error(f"{{ attributeDefinitions {{ {count} }} }}")["missingShards"] == [down]
        headers = {VERSION_HEADER: VERSION, "X-Namespace": ORDERS}
        listed = tenant.request("GET", "/api/search-attributes", headers=headers)
        assert listed.json()["custom_attributes"] == {"Total": "int"}


def test_the_most_widely_held_key_need_not_lead_on_any_shard(two_shards):
    held = {"left": ON_MAIN[:3], "right": ON_EAST[:3], "spread": ON_MAIN[:2] + ON_EAST[:2]}
    with two_shards.serving() as tenant:
        tenant.ingest(*(event(id, attributes={key: 1 for key in held if id in held[key]}) for id in IDS))

        for first in range(5):
            found = tenant.query(f"{{ unregisteredAttributes(first: {first}) {{ key valueCount }} }}")
            counts = [(each["key"], each["valueCount"]) for each in found["unregisteredAttributes"]]
            assert counts == [("spread", "4"), ("left", "3"), ("right", "3")][:first]


def test_the_side_rows_of_an_unregistered_attribute_are_swept_and_no_others(tmp_path, server, monkeypatch):
    async def sweep(cluster):
        sweeper = sweeping.Sweeper(cluster, cluster.backends["main"])
        while await sweeper.step():
            pass

    monkeypatch.setattr(sweeping, "BATCH_SIZE", 20)
    with deployment_on(tmp_path, main=server) as deployment, deployment.serving() as tenant:
        tenant.register(**dict.fromkeys("abcde", "keyword_list"))
        tenant.ingest(*(event(id, attributes={key: [key, id] for key in "abcde"}) for id in IDS))
        for key in "ace":
            tenant.query(f'mutation {{ unregisterAttribute(key: "{key}") }}')

        deployment.with_cluster(sweep)

        assert deployment.rows("main")["attribute_values"] == 2 * 2 * len(IDS)
        tenant.register(c="keyword_list")
        for key in "bcd":
            assert having(tenant, key, containsAny=[key]) == set(IDS)


HISTORIES = """query ($first: Int, $keys: [String!], $after: String) { executions { nodes { id: executionId
  attributes(keys: $keys) {
    key history(first: $first, after: $after) { nodes { raw } pageInfo { hasNextPage endCursor } }
  }
} } }"""


def histories(tenant, **variables):
    runs = tenant.query(HISTORIES, **variables)["executions"]["nodes"]
    return {(run["id"], each["key"]): each["history"] for run in runs for each in run["attributes"]}


def test_the_histories_of_many_keys_take_no_more_statements_than_one(sqlite_tenant):
    sqlite_tenant.ingest(*(event(id, attributes={f"k{n}": n for n in range(30)}) for id in IDS[:3]))

    def statements_for(keys):
        with statements_on_runs() as statements:
            histories(sqlite_tenant, keys=keys)
        return len(statements)

    assert 0 < statements_for(None) <= statements_for(["k0"])


@pytest.mark.parametrize("first", [0, 1, 3, 50])
def test_a_history_is_the_same_among_others_however_they_crowd_it(tenant, first):
    every = {"busy": 1, "even": 2, "rare": 13, "last": 40}
    tenant.ingest(
        *(
            event("run", n, attributes={key: n for key, step in every.items() if n % step == 0})
            for n in range(1, 41)
        )
    )

    for (_, key), history in histories(tenant, first=first).items():
        written = [{"raw": str(n)} for n in range(every[key], 41, every[key])]
        assert history["nodes"] == written[:first]
        assert history["pageInfo"]["hasNextPage"] == (len(written) > first)
        if after := history["pageInfo"]["endCursor"]:
            assert histories(tenant, keys=[key], after=after)["run", key]["nodes"] == written[first:]
            assert tenant.error(HISTORIES, after=after)["field"] == "after"
