"""Steps equal the model's, however events and snapshots are shuffled, batched, repeated and filled in."""

from random import Random

import msgspec
import pytest

from runglass.backends.write.derived import step_rows
from runglass.core.model import Status, StepStatus
from runglass.core.records import StepSnapshot
from runglass.sources.event_records import parse_event
from testkit import stores, strategies
from testkit.gateways import event
from testkit.model import OPEN, Model, instant
from testkit.model_step_rules import steps_of
from testkit.steps import START, as_served, modelled_steps, stored_steps

NEW_MEMBERS = ("node_id", "node_kind", "attempt", "error_type", "is_repeat")


@pytest.fixture
def store(tenant):
    with stores.opened(tenant.gateway.settings, tenant.namespace) as opened:
        yield opened


def treat_every_run_as_long(monkeypatch):
    """A writer then reads only the steps that it needs, as it does in a run with thousands."""
    monkeypatch.setattr(step_rows, "EVENTS_PER_STEP", 0)
    monkeypatch.setattr(step_rows, "READ_PER_STATEMENT", 0)


def history(chance, run, length):
    sequences = sorted(chance.sample(range(2 * length), length))
    records = [event(run) | each for each in strategies.step_events(chance, sequences)]
    return [record | {"is_repeat": True} if chance.random() < 0.1 else record for record in records]


def parsed(record):
    return msgspec.structs.replace(parse_event(record).event, is_repeat="is_repeat" in record)


def with_fewer_members(chance, record):
    return {name: value for name, value in record.items() if name not in NEW_MEMBERS or chance.random() < 0.4}


def some_snapshot(chance, run, records, observed_at):
    """Returns it as a record, and as the model takes it."""
    node_ids = sorted({"only shown", *(record["node_id"] for record in records if "node_id" in record)})
    members = {
        "kind": strategies.STEP_KINDS,
        "attempt": (1, 2, 3, 5),
        "wait_ms": (0, 7),
        "error_type": strategies.ERROR_TYPES,
        **dict.fromkeys(("scheduled_at", "started_at", "closed_at"), (START, START + 5, START + 90)),
    }
    shown = {
        node_id: {"name": chance.choice(("shown", "Shown")), "status": chance.choice(list(StepStatus))}
        | {name: chance.choice(choices) for name, choices in members.items() if chance.random() < 0.6}
        for node_id in chance.sample(node_ids, chance.randint(0, len(node_ids)))
    }
    steps = tuple(
        StepSnapshot(id, **{name: to * 1_000 if name.endswith("_at") else to for name, to in each.items()})
        for id, each in shown.items()
    )
    sequence, status = chance.choice(records)["sequence"], chance.choice((Status.RUNNING, Status.FAILED))
    return stores.snapshot(run, sequence, observed_at, fields={"status": status}, steps=steps), shown


def test_shuffled_and_repeated_events_give_the_models_steps(tenant):
    chance = Random(1)
    records = strategies.with_steps(chance, strategies.records(chance, 30))
    model = Model(records, {})

    for batch in strategies.deliveries(chance, records):
        tenant.ingest(*batch)

    assert stored_steps(tenant) == modelled_steps(model)
    statuses = {step["status"] for execution in model.executions for step in execution.steps}
    assert statuses == set(strategies.STEP_STATUSES)


@pytest.mark.parametrize("is_long", [False, True])
def test_events_in_order_give_the_models_steps_after_every_batch(tenant, store, monkeypatch, is_long):
    if is_long:
        treat_every_run_as_long(monkeypatch)
    chance = Random(2)
    histories, sent = [history(chance, f"run-{number}", 60) for number in range(6)], 0

    for size in (25, 1, 2, 5, 1, 3, 10, 2, 1, 10):
        store.project(*(parsed(record) for each in histories for record in each[sent : sent + size]))
        sent += size

        so_far = [record for each in histories for record in each[:sent]]
        assert stored_steps(tenant) == modelled_steps(Model(so_far, {}))


@pytest.mark.parametrize("is_long", [False, True])
def test_snapshots_and_events_that_are_filled_in_give_the_same_in_any_order(
    tenant, store, monkeypatch, is_long
):
    if is_long:
        treat_every_run_as_long(monkeypatch)
    chance, pending, expected = Random(3 + is_long), [], {}
    for run in map(str, range(20)):
        records = history(chance, run, 12)
        snapshots = [some_snapshot(chance, run, records, number) for number in range(chance.randrange(4))]
        pending += (parsed(with_fewer_members(chance, record)) for record in chance.sample(records, 6))
        pending += (*map(parsed, records), *(snapshot for snapshot, _ in snapshots))
        newest, shown = max(
            snapshots, key=lambda each: (each[0].sequence, each[0].observed_at), default=(None, None)
        )
        statuses = [(record["sequence"], record["status"]) for record in records if "status" in record]
        statuses += [(newest.sequence + 0.5, newest.fields["status"])] if newest else [(-1, "RUNNING")]
        steps = steps_of(records, max(statuses)[1] in OPEN, instant, newest and (newest.sequence, shown))
        expected[run, run] = as_served(steps)

    outcomes = {
        outcome for batch in strategies.deliveries(chance, pending) for outcome in store.project(*batch)
    }

    assert outcomes == {"STORED", "REPEATED"}
    assert stored_steps(tenant) == expected
