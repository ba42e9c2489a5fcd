import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from runglass.backends.store import Store
from runglass.core.access import Grant
from runglass.core.identity import hash_of_workflow
from runglass.core.values import AttributeType
from testkit.deployments import ORDERS, Crash, before_each_write, crash_after, deployment_on, post
from testkit.gateways import event, running_gateway, wait_until

IDS = [f"w{number:02}" for number in range(12)]
# With two shards, the first owns the negative hashes.
ON_FIRST = [id for id in IDS if hash_of_workflow(id) < 0]
ON_SECOND = [id for id in IDS if hash_of_workflow(id) >= 0]
PAGE = """{ executions {
  nodes { workflowId }
  freshness {
    complete missingShards shards { backend firstHash lastHash epoch position projectedAt problem }
  }
} }"""


@pytest.fixture
def deployment(tmp_path, server_of):
    sqlite = server_of("sqlite")
    with deployment_on(tmp_path, main=sqlite, east=sqlite, spare=sqlite) as deployment:
        yield deployment.place("main", "east")


def catalogue_of(cluster):
    return Store(cluster).catalogue(Grant.for_operator("tester").scope(ORDERS))


def down(deployment):
    return f"sqlite:///{deployment.folder}/gone/runglass.db"


def test_each_namespace_is_written_only_to_its_own_backends_and_each_shard_tells_its_freshness(
    tmp_path, server, server_of
):
    with deployment_on(tmp_path, main=server_of("sqlite"), east=server, spare=server) as deployment:
        deployment.place("east", "main").place("spare", namespace="clicks")
        with deployment.serving() as tenant:
            tenant.ingest(*map(event, IDS))
            before = tenant.query(PAGE)["executions"]["freshness"]["shards"]
            tenant.ingest(event(ON_SECOND[0], 2))
            tenant.gateway.tenant("clicks").ingest(event("click"))
            tenant.gateway.tenant("unlisted").ingest(event("stray"))
            first, second = tenant.query(PAGE)["executions"]["freshness"]["shards"]

        held = {name: deployment.rows(name)["executions"] for name in deployment.urls}
    assert held == {"east": len(ON_FIRST), "main": len(ON_SECOND) + 1, "spare": 1}
    assert first == before[0]
    assert (first["backend"], first["firstHash"], first["lastHash"]) == ("east", -(2**31), -1)
    assert (second["epoch"], second["position"]) == (1, str(len(ON_SECOND) + 1))
    assert second["projectedAt"] > before[1]["projectedAt"]


@pytest.mark.parametrize(
    ("backends", "reason"),
    [
        (("east", "main"), "lives on main, east, in that order"),
        (("main",), "lives on main, east, in that order"),
        (("spare",), "records that it lives on main, east"),
    ],
)
def test_a_gateway_whose_settings_disagree_neither_reads_nor_writes_and_says_why(
    deployment, backends, reason
):
    deployment.load(map(event, IDS))
    held = [deployment.rows(name) for name in deployment.urls]

    with deployment.place(*backends).serving() as tenant:
        refused = post(tenant, *(event(id, 2) for id in IDS))
        assert reason in tenant.error(PAGE)["message"]
    assert refused.status_code == 503
    assert reason in refused.json()["error"]["message"]
    assert reason in deployment.refusal("attributes", "register", ORDERS, "Total", "double")
    assert reason in deployment.refusal("attributes", "unregister", ORDERS, "Total")
    assert [deployment.rows(name) for name in deployment.urls] == held


def test_an_empty_store_in_a_shards_place_is_a_missing_shard(deployment):
    deployment.load(map(event, IDS))
    deployment.urls["east"] = deployment.urls.pop("spare")

    with deployment.serving() as tenant:
        page = tenant.query(PAGE)["executions"]
        assert post(tenant, event(ON_SECOND[0], 2)).status_code == 503
        assert (
            tenant.error(f'{{ workflow(id: "{ON_SECOND[0]}") {{ id: workflowId }} }}')["code"]
            == "UNAVAILABLE"
        )
    assert sorted(node["workflowId"] for node in page["nodes"]) == ON_FIRST
    assert (page["freshness"]["complete"], page["freshness"]["missingShards"]) == (False, ["east"])
    assert "holds none of" in page["freshness"]["shards"][1]["problem"]


@pytest.mark.parametrize(
    ("field", "page"),
    [
        ("executions { %s }", "edges { cursor }"),
        ("workflows { %s }", "nodes { id: workflowId }"),
        ("events { %s }", "pageInfo { hasNextPage }"),
        ("aggregate(measures: [{op: COUNT}]) { %s }", "nodes { values { number } }"),
        ('previewAttribute(key: "workflow", op: EXISTS) { %s }', "truncated"),
        (
            f'workflow(id: "{ON_FIRST[0]}") {{ latestExecution {{ children {{ %s }} }} }}',
            "nodes { id: executionId }",
        ),
    ],
)
def test_a_partial_page_is_given_only_to_those_who_ask_whether_it_is_whole(deployment, field, page):
    deployment.load(map(event, IDS))
    deployment.urls["east"] = deployment.urls.pop("spare")

    def document(freshness):
        return "{ " + field % f"{page} {freshness}" + " }"

    with deployment.serving() as tenant:
        for blind in ("", "freshness { sources { name } }", "freshness { complete @skip(if: true) }"):
            error = tenant.error(document(blind))
            assert (error["code"], error["missingShards"]) == ("UNAVAILABLE", ["east"])
            assert "Select `freshness { complete }`" in error["message"]
        for asking in ("missingShards", "... { whole: complete }", "shards { problem }"):
            tenant.query(document(f"of: freshness {{ {asking} }}"))


def test_an_empty_store_is_not_taken_for_new_while_the_shard_that_knows_better_is_down(deployment):
    deployment.load(map(event, IDS))
    east = deployment.urls["east"]
    deployment.urls = {"main": deployment.urls["spare"], "east": down(deployment)}

    assert "cannot be told" in deployment.refusal("purge", ORDERS, "--workflow", ON_FIRST[0])
    assert "cannot be told" in deployment.refusal("attributes", "register", ORDERS, "Total", "double")

    deployment.urls["east"] = east
    assert "holds none of" in deployment.refusal("purge", ORDERS, "--workflow", ON_FIRST[0])


def test_a_namespace_is_not_taken_for_new_while_the_only_store_that_holds_it_is_down(deployment):
    deployment.place("east").load(map(event, IDS))
    deployment.urls = {"east": down(deployment), "spare": deployment.urls["spare"]}
    deployment.place("spare")

    assert "cannot be told" in deployment.refusal("attributes", "list", ORDERS)
    assert "cannot be told" in deployment.refusal("attributes", "register", ORDERS, "Total", "double")


def test_a_namespace_is_not_taken_for_new_when_its_only_file_or_its_settings_are_gone(deployment):
    deployment.place("east").load(map(event, IDS))

    deployment.urls["east"] = f"sqlite:///{deployment.folder}/made-anew.db"
    assert "lives on east" in deployment.refusal("attributes", "list", ORDERS)
    assert "lives on east" in deployment.refusal("attributes", "register", ORDERS, "Total", "double")

    del deployment.urls["east"], deployment.namespaces[ORDERS]
    assert "to east" in deployment.refusal("attributes", "list", ORDERS)


@pytest.mark.parametrize("writes", range(1, 7))
def test_a_crash_during_a_namespaces_first_write_leaves_it_usable(deployment, writes):
    async def first_write(cluster):
        crash_after(cluster, writes)
        await catalogue_of(cluster).register("Total", AttributeType.DOUBLE)

    with pytest.raises(Crash):
        deployment.with_cluster(first_write)

    assert "No attributes" in deployment.succeed("attributes", "list", ORDERS)
    for ids in (ON_SECOND, ON_FIRST):
        assert f"{len(ids)} stored" in deployment.load(map(event, ids))


def test_first_writes_through_two_gateways_at_once_all_arrive(tmp_path, server):
    with deployment_on(tmp_path, main=server, east=server) as deployment:
        deployment.place("main", "east", namespace="*")
        with deployment.serving() as one, deployment.serving() as other, ThreadPoolExecutor(6) as threads:
            for name in ("a", "b", "c"):
                tenants = [one.gateway.tenant(name), other.gateway.tenant(name)] * 3
                list(threads.map(lambda tenant, id: tenant.ingest(event(id)), tenants, IDS))

                assert sorted(tenants[0].workflow_ids()) == IDS[:6]


def test_a_registry_change_that_failed_half_way_is_never_half_answered_and_converges(deployment):
    deployment.load(event(id, attributes={"Total": 5}) for id in IDS)

    async def half_way(cluster):
        async def spare_the_first(backend):
            if backend == "east":
                raise Crash

        before_each_write(cluster, spare_the_first)
        changes = (catalogue_of(cluster).register(key, AttributeType.DOUBLE) for key in ("Total", "Other"))
        assert all(isinstance(each, Crash) for each in await asyncio.gather(*changes, return_exceptions=True))

    deployment.with_cluster(half_way)
    assert "Shard east: It has not yet been given" in deployment.refusal("attributes", "list", ORDERS)

    with deployment.serving() as tenant:
        counting = '{ executions(query: "Total > 4") { totalCount } }'
        wait_until(lambda: tenant.graphql(counting)["data"] == {"executions": {"totalCount": "12"}})


def test_a_merged_answer_keeps_equal_ids_apart_across_page_boundaries(deployment):
    listing = """query ($after: String) {
      executions(namespaces: ["orders", "clicks"], first: 5, after: $after) {
        totalCount nodes { namespace id: executionId attributes { raw } } pageInfo { hasNextPage endCursor }
      }
    }"""
    for name in (ORDERS, "clicks", "private"):
        deployment.load((event(id, at=1_700_000_000_000, attributes={"Of": name}) for id in IDS), name)

    with running_gateway(deployment.settings) as gateway:
        tenant = gateway.tenant(ORDERS)
        assert tenant.error(listing)["code"] == "FORBIDDEN"
        tenant.token = gateway.token(ORDERS, "clicks")
        pages = [tenant.query(listing)["executions"]]
        while pages[-1]["pageInfo"]["hasNextPage"]:
            pages.append(tenant.query(listing, after=pages[-1]["pageInfo"]["endCursor"])["executions"])

    nodes = [node for page in pages for node in page["nodes"]]
    assert sorted((node["namespace"], node["id"], node["attributes"][0]["raw"]) for node in nodes) == [
        (name, id, name) for name in ("clicks", ORDERS) for id in IDS
    ]
    assert {page["totalCount"] for page in pages} == {"24"}
