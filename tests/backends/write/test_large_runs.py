"""A run with large attributes, or with many siblings, is changed and followed a part at a time.

Each test compares the answers with those of a small run, or with what follows from the records.
"""

from random import Random

import pytest

from runglass.backends.feed import batches, standings
from runglass.backends.write.pending import find_write, with_writes
from runglass.core.attributes import Write, pack_writes
from testkit import stores
from testkit.gateways import event
from testkit.subscribers import CHANGES, changes_cursor, socket_of

START = 1_800_000_000_000
PADDING = {f"{letter}-padding": "p" * 2_000 for letter in "AHMRZaz"}
VALUES = {
    "Total": [1, 2, 30, "many", None],
    "Name": ["Ann", "Bob", None],
    "Note": ["disk full", "all well", None],
    "Tags": [["a"], ["a", "b"], [], None],
    "Labels": [["x"], ["y"], None],
    "Raw": ["one", "two", None],
}
QUERIES = [
    "Total > 10",
    "Total != 1",
    "Name = 'Ann' AND Total = 2",
    "Name IS NULL AND Total IS NOT NULL",
    "Note = 'disk' OR `Raw` = 'two'",
    "`Raw` != 'one' AND Name = 'Bob'",
    "Tags = 'b'",
    "Labels = 'x' AND Total < 10",
]


def register(tenant):
    tenant.register(Total="int", Name="keyword", Note="text", Tags="keyword_list", Labels="keyword_list")


def some_attributes(chance):
    return {key: chance.choice(VALUES[key]) for key in chance.sample(list(VALUES), chance.randrange(3))}


def matching(tenant, query):
    document = "query ($query: String) { executions(query: $query) { nodes { id: executionId } } }"
    return {node["id"] for node in tenant.query(document, query=query)["executions"]["nodes"]}


def messages(tenant, after, queries, last):
    """For each filter, what is sent up to the run `last`, which is in the shard of all the others."""
    sent = {query: [] for query in queries}
    with socket_of(tenant) as socket:
        for query in queries:
            socket.subscribe(CHANGES, id=query, query=f"({query}) OR RunId = '{last}'", after=after)
        waiting = set(queries)
        while waiting:
            message = socket.receive()
            change = message["payload"]["data"]["executionChanges"]
            if change["node"]["id"] == last:
                waiting.remove(message["id"])
            else:
                sent[message["id"]].append((change["node"]["id"], change["matches"]))
    return sent


def test_a_search_of_packed_attributes_agrees_with_a_dict():
    chance, held, packed = Random(1), {}, pack_writes([])
    keys = ["a", "a b", 'a"', "a\\", "a\n", "ab", "é", "\uffff", "😀", *map(str, range(30))]
    for sequence in range(100):
        writes = {
            key: Write(key, "x\n" * chance.randrange(9), False, sequence) for key in chance.sample(keys, 2)
        }
        held |= writes
        packed = with_writes(packed, writes)

        assert packed == pack_writes(held[key] for key in sorted(held))
        assert [find_write(packed, key) for key in keys] == [held.get(key) for key in keys]


def test_changes_one_at_a_time_leave_what_one_batch_does(gateway):
    chance, stepwise, at_once = Random(2), gateway.tenant(), gateway.tenant()
    records = [event(f"w{n}", 0, attributes=PADDING) for n in range(3)]
    records += (
        event(f"w{n % 3}", sequence, attributes=some_attributes(chance))
        for n, sequence in enumerate(chance.sample(range(1, 99), 30))
    )
    register(at_once)
    at_once.ingest(*records)
    for record in records[:10]:
        stepwise.ingest(record)
    register(stepwise)
    for record in records[10:]:
        stepwise.ingest(record)
    document = """{
        executions { nodes { id: executionId attributes { key raw state sequence } } }
        attributeDefinitions { key valueCount staleCount unparseableCount }
        unregisteredAttributes { key valueCount }
    }"""

    assert [matching(stepwise, query) for query in QUERIES] == [matching(at_once, query) for query in QUERIES]
    assert stepwise.query(document) == at_once.query(document)


def test_a_subscriber_hears_the_same_of_large_runs_as_of_small_ones(gateway):
    def heard(padding):
        chance, tenant = Random(3), gateway.tenant()
        register(tenant)

        def step(sequence, **more):
            changes = {f"r{n}": some_attributes(chance) | more for n in range(25)}
            tenant.ingest(
                *(event("flow", sequence, execution_id=id, attributes=new) for id, new in changes.items())
            )

        step(0, **padding)
        step(1)
        after = changes_cursor(tenant)
        for sequence in range(2, 5):
            step(sequence)
        step(5, **dict.fromkeys(padding))  # so that whole rows follow partial ones
        step(6)
        tenant.ingest(event("flow", execution_id="last"))
        return messages(tenant, after, QUERIES, "last")

    of_small_runs = heard({})

    assert heard(PADDING) == of_small_runs
    told = [matches for sent in of_small_runs.values() for _, matches in sent]
    assert min(told.count(True), told.count(False), 25 * len(QUERIES) - len(told)) > 10


def test_a_large_run_leaves_a_filter_when_a_snapshot_drops_the_attribute(tenant):
    register(tenant)
    with stores.opened(tenant.gateway.settings, tenant.namespace) as store:
        store.project(stores.snapshot("flow", 1, attributes=PADDING | {"Total": 30, "Name": "Bob"}))
        after = changes_cursor(tenant)
        tenant.ingest(event("flow", 2))
        store.project(stores.snapshot("flow", 3, attributes=PADDING))
    tenant.ingest(event("flow", execution_id="last"))

    sent = messages(tenant, after, ["Total > 10", "Name = 'Ann'"], "last")

    assert sent == {"Total > 10": [("flow", False)], "Name = 'Ann'": []}


@pytest.mark.parametrize(("batch_size", "few_runs"), [(500, 64), (500, 1), (2, 64), (2, 1)])
def test_a_subscriber_learns_which_run_is_latest(sqlite_tenant, monkeypatch, batch_size, few_runs):
    tenant = sqlite_tenant
    monkeypatch.setattr(batches, "BATCH_SIZE", batch_size)
    monkeypatch.setattr(standings, "_FEW_RUNS", few_runs)
    chance, starts, sequences = Random(batch_size + few_runs), {}, iter(range(999, 0, -1))

    def change():
        id = f"r{chance.randrange(8)}"
        starts[id] = START + chance.randrange(6)  # an earlier sequence gives the run a new start
        tenant.ingest(event("flow", next(sequences), execution_id=id, at=starts[id]))

    def latest():
        return max(starts, key=lambda id: (starts[id], id))

    change()
    for turn in range(8):
        after = changes_cursor(tenant)
        lists = {"IsLatest = true": {latest()}, "IsLatest = false": starts.keys() - {latest()}}
        for _ in range(chance.randrange(1, 6)):
            change()
        tenant.ingest(event("flow", execution_id=f"last-{turn}"))

        sent = messages(tenant, after, list(lists), f"last-{turn}")

        for query, listed in lists.items():
            for id, matches in sent[query]:
                (listed.add if matches and id in starts else listed.discard)(id)
        assert lists == {"IsLatest = true": {latest()}, "IsLatest = false": starts.keys() - {latest()}}


def test_of_many_runs_only_those_that_were_latest_are_said_to_have_left(tenant):
    def run(id, start, sequence=1, **members):
        return event("flow", sequence, execution_id=id, at=START + start, **members)

    tenant.ingest(*(run(f"r{n}", n) for n in range(100)), run("a-tie", 99, run_number=1))
    after = changes_cursor(tenant)
    tenant.ingest(
        run("r5", 5, 2), run("backfilled", 50), run("brief", 200), run("new", 300), run("late", 250)
    )
    tenant.ingest(event("flow", execution_id="last"))

    (sent,) = messages(tenant, after, ["IsLatest = true"], "last").values()

    assert sorted(sent) == [("a-tie", False), ("brief", False), ("new", True)]
