import time

import pytest
import sqlalchemy as sa

from runglass.backends.maintenance import batches, purging
from runglass.backends.maintenance.purging import Purge, expire
from runglass.backends.tables import attribute_keys
from testkit import monitors
from testkit.deployments import ORDERS, deployment_on
from testkit.gateways import event, wait_until

DAY_MS = 86_400_000
COUNTS = """{
  attributeDefinitions { key valueCount staleCount unparseableCount }
  unregisteredAttributes { key valueCount }
}"""


def days_ago(days):
    return int(time.time() * 1_000) - days * DAY_MS


def closed(workflow_id, days, **members):
    return event(workflow_id, status="completed", at=days_ago(days), **members)


@pytest.fixture
def deployment(tmp_path, server_of):
    with deployment_on(tmp_path, main=server_of("sqlite"), east=server_of("sqlite")) as deployment:
        yield deployment.place("main", "east")


def test_purging_by_age_removes_old_closed_runs_whole_and_for_good(tmp_path, server, server_of, monkeypatch):
    monkeypatch.setattr(purging, "_EXECUTIONS_AT_ONCE", 3)
    attributes = {"Total": "not a number", "Tags": ["a", "b"], "Loose": 1}
    old = [closed(f"old-{number}", 40, attributes=attributes) for number in range(12)]
    kept = [
        closed("recent", 20, attributes=attributes),
        event("open", at=days_ago(90)),
        event("open-with-a-close", status="running", closed_at=days_ago(90)),
        event("closed-at-no-known-time", status="failed"),
    ]
    with deployment_on(tmp_path, main=server, east=server_of("sqlite")) as deployment:
        deployment.place("main", "east").load(old + kept)
        deployment.load(old, namespace="other")
        deployment.succeed("attributes", "register", ORDERS, "Total", "double")
        deployment.succeed("attributes", "register", ORDERS, "Tags", "keyword_list")

        said = deployment.succeed("purge", ORDERS, "--older-than", "30d", "--yes")

        with deployment.serving() as tenant:
            assert tenant.ingest(*old)["stored"] == 0
            assert sorted(tenant.workflow_ids()) == sorted(each["workflow_id"] for each in kept)
            assert len(tenant.gateway.tenant("other").workflow_ids()) == 12
            assert tenant.query(COUNTS) == {
                "attributeDefinitions": [
                    {"key": "Tags", "valueCount": "1", "staleCount": "0", "unparseableCount": "0"},
                    {"key": "Total", "valueCount": "1", "staleCount": "0", "unparseableCount": "1"},
                ],
                "unregisteredAttributes": [{"key": "Loose", "valueCount": "1"}],
            }
        held = [deployment.rows(name) for name in deployment.urls]
    totals = [
        sum(rows.get(name, 0) for rows in held) for name in ("events", "attribute_values", "tombstones")
    ]
    assert totals == [4 + 12, 2, 12]
    assert "12 executions (0 open) and 12 events" in said
    assert "Removed 12 executions" in said


def test_purging_a_workflow_removes_its_open_runs_too_and_every_trace_but_tombstones(deployment):
    deployment.load([closed("w", 1, execution_id="first"), event("w", execution_id="second")])
    deployment.load([event("w", 2, execution_id="second")])

    said = deployment.succeed("purge", ORDERS, "--workflow", "w", "--yes")

    assert "2 executions (1 open) and 3 events" in said
    assert deployment.rows("main") | deployment.rows("east") == {"tombstones": 2}
    assert "1 stored" in deployment.load([event("w", execution_id="third")])


def test_resolved_alerts_go_with_the_workflow_that_they_name_or_by_their_age(deployment, monkeypatch):
    def keys_of(state):
        return sorted(each["keys"][0]["text"] for each in monitors.alerts(tenant, state))

    deployment.load([event(name, status="running") for name in ("erased", "other", "stuck")])
    with deployment.serving() as tenant:
        monitors.save(tenant, name="open", query="Status = running", groupBy=["WorkflowId"], condition="> 0")
        monitors.in_state(tenant, "open", "FIRING")
        tenant.ingest(*(event(name, 2, status="completed", at=days_ago(9)) for name in ("erased", "other")))
        wait_until(lambda: keys_of("RESOLVED") == ["erased", "other"])

        deployment.succeed("purge", ORDERS, "--workflow", "erased", "--yes")
        deployment.succeed("purge", ORDERS, "--older-than", "7d", "--yes")
        assert keys_of("RESOLVED") == ["other"]

        monkeypatch.setattr(purging, "cutoff_of", lambda _: days_ago(-1) * 1_000)
        deployment.succeed("purge", ORDERS, "--older-than", "7d", "--yes")
        assert (keys_of("RESOLVED"), keys_of("FIRING")) == ([], ["stuck"])


def test_a_long_history_goes_in_several_batches_and_an_interrupted_purge_resumes(
    tmp_path, server, monkeypatch
):
    monkeypatch.setattr(batches, "DELETED_AT_ONCE", 10)

    async def one_batch(cluster):
        purge = Purge.of_workflow(cluster, ORDERS, "long")
        return await cluster.write(purge.shards[0], purge.remove_some)

    with deployment_on(tmp_path, main=server) as deployment:
        deployment.load(event("long", sequence) for sequence in range(35))
        assert deployment.with_cluster(one_batch) == 0
        assert deployment.rows("main")["events"] == 25

        deployment.succeed("purge", ORDERS, "--workflow", "long", "--yes")

        assert deployment.rows("main") == {"tombstones": 1}


def test_a_run_dated_after_the_purged_one_closed_is_stored_and_the_old_one_stays_out(tmp_path, server):
    old = [event("nightly", at=days_ago(9)), closed("nightly", 8, sequence=2), event("nightly", 3, "undated")]
    new = [event("nightly", at=days_ago(2)), event("nightly", 2, "ended", at=days_ago(1), status="failed")]
    with deployment_on(tmp_path, main=server) as deployment, deployment.serving() as tenant:
        tenant.ingest(*old, event("open", at=days_ago(9)))
        for workflow in ("nightly", "open"):
            deployment.succeed("purge", ORDERS, "--workflow", workflow, "--yes")

        report = tenant.ingest(*old, *new, event("open", 2, at=days_ago(0) + 1_000))

        assert (report["stored"], report["purged"]) == (2, 4)
        (run,) = tenant.query("{ executions { nodes { status eventCount } } }")["executions"]["nodes"]
        assert run == {"status": "FAILED", "eventCount": "2"}
        deployment.succeed("purge", ORDERS, "--workflow", "nightly", "--yes")
        assert tenant.ingest(*old, *new)["stored"] == 0
        assert tenant.ingest(closed("nightly", 0))["stored"] == 1


def test_an_event_misdated_into_the_future_keeps_no_later_run_out(deployment):
    deployment.load([event("nightly", at="2612-01-01T00:00:00Z"), closed("nightly", 8, sequence=2)])
    deployment.succeed("purge", ORDERS, "--workflow", "nightly", "--yes")

    assert "1 stored" in deployment.load([event("nightly", at=days_ago(1))])


def test_a_new_run_inherits_nothing_from_one_whose_purge_was_interrupted(deployment, monkeypatch):
    monkeypatch.setattr(batches, "DELETED_AT_ONCE", 10)

    async def one_batch(cluster):
        purge = Purge.of_workflow(cluster, ORDERS, "long")
        return await cluster.write(purge.shards[0], purge.remove_some)

    deployment.load(closed("long", 5, sequence=number, attributes={"Old": 1}) for number in range(35))
    assert deployment.with_cluster(one_batch) == 0

    deployment.load([event("long", 20, at=days_ago(1))])

    with deployment.serving() as tenant:
        runs = tenant.query("{ executions { nodes { status eventCount attributes { key } } } }")
    assert runs["executions"]["nodes"] == [{"status": "RUNNING", "eventCount": "1", "attributes": []}]


def test_an_attribute_key_goes_with_the_last_run_that_had_it(tmp_path, server):
    def keys(transaction, _):
        return transaction.fetch(sa.select(attribute_keys.c.attribute_key))

    with deployment_on(tmp_path, main=server) as deployment:
        deployment.load(
            [
                event("a", attributes={"email_a@example.com": 1, "phone_555": 1, "Shared": 1}),
                event("a", 2, attributes={"phone_555": None}),
                event("b", attributes={"Shared": 2}),
            ]
        )

        deployment.succeed("purge", ORDERS, "--workflow", "a", "--yes")

        assert [key for (key,) in deployment.write("main", keys)] == ["Shared"]


def test_nothing_is_removed_without_a_clear_word(deployment):
    deployment.load([closed("old", 40)])
    for arguments, reason in {
        ("--older-than", "30d"): "Add --yes",
        ("--workflow", "old"): "Add --yes",
        ("--yes",): "either --workflow or --older-than",
        ("--workflow", "old", "--older-than", "1d", "--yes"): "either --workflow or --older-than",
        ("--older-than", "0d", "--yes"): "such as 12h or 30d",
        ("--older-than", "1m", "--yes"): "such as 12h or 30d",
    }.items():
        assert reason in deployment.refusal("purge", ORDERS, *arguments)

    assert "0 executions" in deployment.succeed("purge", ORDERS, "--workflow", "", "--yes")
    assert "0 executions" in deployment.succeed("purge", ORDERS, "--older-than", "99999d", "--yes")
    assert "1 executions" in deployment.run("purge", ORDERS, "--older-than", "30d").stdout


def test_a_server_applies_a_namespaces_retention_by_itself(deployment):
    deployment.load([*(closed(f"old-{number}", 3) for number in range(8)), closed("recent", 1)])

    with deployment.place("main", "east", retention="48h").serving() as tenant:
        wait_until(lambda: tenant.workflow_ids() == ["recent"])


@pytest.mark.parametrize(
    ("windows", "emptied"),
    [
        ({"listed": None}, []),
        ({"listed": "1d"}, ["listed"]),
        ({"*": "1d", "listed": None}, ["unlisted"]),
        ({"*": "1d", "listed": "30d"}, ["unlisted"]),
    ],
)
def test_the_retention_of_the_star_covers_only_unlisted_namespaces(deployment, windows, emptied):
    for name in ("listed", "unlisted"):
        deployment.load([closed("old", 3)], namespace=name)

    deployment.namespaces = {
        name: {"retention": window} if window else {} for name, window in windows.items()
    }

    deployment.with_cluster(lambda cluster: expire(cluster, "main"))

    said = {
        name: deployment.run("purge", name, "--workflow", "old").stdout for name in ("listed", "unlisted")
    }
    assert [name for name in said if "0 executions" in said[name]] == emptied
