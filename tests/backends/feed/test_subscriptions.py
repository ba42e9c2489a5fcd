"""What a subscriber is sent. A last change that must arrive shows that nothing came before it."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import pytest

from runglass.backends.feed import batches as feed_batches
from runglass.backends.feed import matching as feed_matching
from runglass.backends.feed import reads as feed_reads
from runglass.backends.write.derived import past
from testkit.gateways import event, running_gateway
from testkit.subscribers import CHANGES, EVENTS, changes_cursor, run, socket_of, subscribed

RUNNING = {"status": {"eq": "RUNNING"}}
TIMED_OUT = {"status": {"eq": "TIMED_OUT"}}


def at(minute):
    return f"2026-11-14T12:{minute:02}:00Z"


@pytest.mark.parametrize("resumed", [False, True])
def test_a_run_that_never_matched_is_not_mentioned(tenant, resumed):
    tenant.ingest(run("a"), run("b"))
    endings = run("b", 2, status="completed"), run("a", 2, status="timed_out")
    after = changes_cursor(tenant) if resumed else None
    if resumed:
        tenant.ingest(*endings)

    with subscribed(tenant, where=TIMED_OUT, after=after) as socket:
        tenant.ingest(*endings)

        assert socket.change() == ("a", True)


def test_a_run_is_followed_into_a_text_filter_and_out_of_it_once(tenant):
    tenant.register(Total="int")
    with subscribed(tenant, query="Total > 10") as socket:
        tenant.ingest(run("a", attributes={"Total": 11}))
        assert socket.change() == ("a", True)
        tenant.ingest(run("a", 2, attributes={"Total": 1}))
        assert socket.change() == ("a", False)
        tenant.ingest(run("a", 3, attributes={"Total": 2}), run("last", attributes={"Total": 12}))
        assert socket.change() == ("last", True)


def test_earlier_states_are_judged_by_their_own_events_and_lists(tenant):
    tenant.register(Tags="keyword_list")
    tenant.ingest(run("tagged", attributes={"Tags": ["vip"]}), run("other", attributes={"Tags": ["x"]}))
    tenant.ingest(run("quiet"), run("noisy"), run("noisy", 2, "signal"))
    vip = {"attribute": {"key": "Tags", "containsAny": ["vip"]}}
    unsignalled = {"not": {"hasEvent": {"type": {"eq": "signal"}}}, "executionId": {"in": ["quiet", "noisy"]}}

    with subscribed(tenant, where=vip) as tags, subscribed(tenant, where=unsignalled) as signals:
        tenant.ingest(run("other", 2, attributes={"Note": "n"}), run("tagged", 2, attributes={"Tags": []}))
        tenant.ingest(run("noisy", 3, "signal"), run("quiet", 2, "signal"))

        assert tags.change() == ("tagged", False)
        assert signals.change() == ("quiet", False)


def test_a_new_run_takes_the_place_of_its_workflows_latest(tenant):
    tenant.ingest(run("first", at=at(1)), run("second", at=at(2)))
    with (
        subscribed(tenant, where={"isLatest": True}) as latest,
        subscribed(tenant, where={"isLatest": False}) as older,
    ):
        tenant.ingest(run("third", at=at(5)))
        assert [latest.change(), latest.change()] == [("second", False), ("third", True)]
        assert older.change() == ("second", True)

        tenant.ingest(run("third", 2))
        assert latest.change() == ("third", True)

        tenant.ingest(run("third", 0, at=at(0)))  # it turns out to have started first
        assert [latest.change(), latest.change()] == [("second", True), ("third", False)]
        assert [older.change(), older.change()] == [("second", False), ("third", True)]


def test_events_resume_after_a_cursor_once_each(tenant):
    where = {"workflowId": "flow", "type": {"ne": "noise"}}
    with subscribed(tenant, EVENTS, where=where) as socket:
        tenant.ingest(event("other"), run("r", 1, "a"), run("r", 2, "b"), run("r", 3, "noise"))
        first = socket.take()
    tenant.ingest(run("r", 2, "b"), run("r", 4, "c"))

    with subscribed(tenant, EVENTS, where=where, after=first["cursor"]) as socket:
        tenant.ingest(run("r", 5, "last"))

        assert first["node"] == {"type": "a", "sequence": "1", "execution": {"workflowId": "flow"}}
        assert [socket.take()["node"]["type"] for _ in range(3)] == ["b", "c", "last"]


def test_reconnecting_between_gateways_under_concurrent_writers_loses_and_repeats_no_event(tenant):
    after, received = changes_cursor(tenant), []
    written = [(f"w{writer}-{n % 5}", str(n)) for writer in range(4) for n in range(10)]
    with running_gateway(tenant.gateway.settings) as second, ThreadPoolExecutor(4) as writers:
        tenants = [tenant, replace(tenant, gateway=second)]
        writing = [writers.submit(tenants[n % 2].ingest, event(*each)) for n, each in enumerate(written)]
        for turn in range(8):
            with subscribed(tenants[turn % 2], EVENTS, after=after) as socket:
                edges = [socket.take() for _ in range(5)]
            after = edges[-1]["cursor"]
            received += [
                (edge["node"]["execution"]["workflowId"], edge["node"]["sequence"]) for edge in edges
            ]
        assert all(each.result()["stored"] == 1 for each in writing)

    assert sorted(received) == sorted(written)


@pytest.mark.parametrize("seed", range(3))
def test_a_live_list_that_keeps_reconnecting_ends_equal_to_the_query(sqlite_tenant, monkeypatch, seed):
    monkeypatch.setattr(feed_batches, "BATCH_SIZE", 3)
    tenant, chance = sqlite_tenant, random.Random(seed)
    where = {"or": [{"isLatest": seed != 0, **RUNNING}, {"executionId": {"startsWith": "last"}}]}
    after, listed = changes_cursor(tenant), set()
    sequences = chance.sample(range(1_000), 1_000)

    def something():
        flow, number = chance.randrange(3), chance.randrange(4)
        members = {"status": chance.choice(["running", "running", "failed"]), "at": at(chance.randrange(60))}
        return event(f"w{flow}", sequences.pop(), execution_id=f"{flow}-{number}", **members)

    for turn in range(12):
        for _ in range(3):
            tenant.ingest(*(something() for _ in range(3)))
        tenant.ingest(event(f"last-{turn}"))
        with subscribed(tenant, where=where, after=after) as socket:
            for _ in range(1_000 if turn % 3 == 2 else chance.randrange(4)):
                change = socket.take()
                after, id = change["cursor"], change["node"]["id"]
                (listed.add if change["matches"] else listed.discard)(id)
                if id == f"last-{turn}":
                    page = tenant.query(
                        "query ($w: Filter) { executions(where: $w) { nodes { id: executionId } } }", w=where
                    )
                    assert listed == {node["id"] for node in page["executions"]["nodes"]}
                    break


def test_leaving_is_told_after_a_resume_in_the_middle_of_catching_up(sqlite_tenant):
    tenant = sqlite_tenant
    tenant.ingest(run("a"))
    after = changes_cursor(tenant)
    for each in (run("a", 2, status="failed"), run("b"), run("a", 3)):
        tenant.ingest(each)
    with subscribed(tenant, where=RUNNING, after=after) as socket:
        first = socket.take()

    with subscribed(tenant, where=RUNNING, after=first["cursor"]) as socket:
        assert (first["node"]["id"], socket.change()) == ("b", ("a", False))


def test_a_cursor_older_than_the_kept_states_errs_towards_telling(tenant, monkeypatch):
    monkeypatch.setattr(past, "REMEMBERED", 2)
    tenant.ingest(run("a"))
    after = changes_cursor(tenant)
    for sequence in range(2, 7):
        tenant.ingest(run("a", sequence, status="failed"))

    with subscribed(tenant, where=RUNNING, after=after) as socket:
        assert socket.change() == ("a", False)


def test_the_cursor_of_a_page_of_one_workflow_serves_every_shard(tenant):
    tenant.ingest(*(event(f"old-{n}") for n in range(9)))
    after = changes_cursor(tenant, where={"workflowId": {"eq": "old-0"}})
    tenant.ingest(*(event(f"new-{n}") for n in range(9)))

    with subscribed(tenant, after=after) as socket:
        assert {socket.change() for _ in range(9)} == {(f"new-{n}", True) for n in range(9)}


def test_subscribers_with_different_filters_each_get_their_own(tenant, monkeypatch):
    monkeypatch.setattr(feed_matching, "_MOST_FILTERS_AT_ONCE", 4)
    with socket_of(tenant) as socket:
        for n in range(10):
            socket.subscribe(CHANGES, id=str(n), where={"runNumber": {"eq": n}})
        tenant.ingest(*(event(str(n), run_number=n) for n in range(10)))
        messages = [socket.receive() for _ in range(10)]

    sent = {
        message["id"]: message["payload"]["data"]["executionChanges"]["node"]["id"] for message in messages
    }
    assert sent == {str(n): str(n) for n in range(10)}


def test_now_keeps_its_meaning_across_a_resume(sqlite_tenant):
    tenant = sqlite_tenant
    after = changes_cursor(tenant)
    tenant.ingest(run("a", at=datetime.now(UTC).isoformat()))

    with subscribed(tenant, query="StartTime >= now", after=after) as socket:
        assert socket.change() == ("a", True)


def test_a_page_over_several_namespaces_has_no_changes_cursor(sqlite_gateway):
    tenant = replace(sqlite_gateway.tenant(), token=sqlite_gateway.token("one", "two"))

    answer = tenant.query('{ executions(namespaces: ["one", "two"]) { changesCursor } }')

    assert answer == {"executions": {"changesCursor": None}}


def read_once_with_a_head_that_trails(monkeypatch):
    """As on Citus, where the workers may show a write that came after the namespace's row was read."""
    answer, lags = feed_reads._answer, iter([1])

    def trailing(transaction, share, requests):
        share = msgspec.structs.replace(share, last_position=share.last_position - next(lags, 0))
        return answer(transaction, share, requests)

    monkeypatch.setattr(feed_reads, "_answer", trailing)


def test_an_event_newer_than_the_head_that_was_read_comes_once(sqlite_tenant, monkeypatch):
    after = changes_cursor(sqlite_tenant)
    sqlite_tenant.ingest(run("r", 1, "a"), run("r", 2, "b"))
    read_once_with_a_head_that_trails(monkeypatch)

    with subscribed(sqlite_tenant, EVENTS, after=after) as socket:
        assert [socket.take()["node"]["type"] for _ in range(2)] == ["a", "b"]
        sqlite_tenant.ingest(run("r", 3, "last"))
        assert socket.take()["node"]["type"] == "last"


def test_leaving_is_told_once_when_a_run_is_newer_than_the_head_that_was_read(sqlite_tenant, monkeypatch):
    sqlite_tenant.ingest(run("a"))
    after = changes_cursor(sqlite_tenant)
    sqlite_tenant.ingest(run("a", 2, status="completed"))
    sqlite_tenant.ingest(run("a", 3, "noted"))
    read_once_with_a_head_that_trails(monkeypatch)

    with subscribed(sqlite_tenant, where=RUNNING, after=after) as socket:
        assert socket.change() == ("a", False)
        sqlite_tenant.ingest(run("last"))
        assert socket.change() == ("last", True)
