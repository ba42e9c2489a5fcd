"""The DBOS follower, against a real application. On PostgreSQL it may read only the documented columns."""

import base64
import logging
import pickle
import time
from contextlib import ExitStack

import pytest

from runglass.sources.engines.dbos.mapping import error_class
from testkit.engines.copies import Copy, check_a_kill, eventually, like, with_statuses
from testkit.engines.servers import running_dbos
from testkit.engines.timelines import timelines
from testkit.source_databases import PLANTED, engine_database

STATUSES = {"SUCCESS": "COMPLETED", "ERROR": "FAILED", "PENDING": "RUNNING", "CANCELLED": "CANCELLED"}


def assert_same_as_dbos(dbos, copy):
    theirs = with_statuses(dbos.runs(), STATUSES)
    theirs["late"]["status"] = "TIMED_OUT"  # DBOS calls it cancelled
    assert like(theirs, copy.runs()) == theirs


def check_the_backfill(dbos, copy):
    dbos.run(
        "order", "order", {"team": "a", "items": 3, "rush": True, "codes": ["x"], "nested": {"a": PLANTED}}
    )
    dbos.run("payment", "payment", {"items": 2.5})
    dbos.run("portable", "portable")
    dbos.run("gated", "late", None, 0.1)
    dbos.start("asleep", "asleep")
    forked = dbos.fork("order", 2)

    copy.poll()

    assert_same_as_dbos(dbos, copy)
    runs = copy.runs()
    assert runs["order"]["attributes"] == {
        "DbosApplication": ("KEYWORD", "shop"),
        "codes": ("KEYWORD_LIST", '["x"]'),
        "items": ("DOUBLE", "3.0"),
        "rush": ("BOOL", "true"),
        "team": ("KEYWORD", "a"),
    }
    assert runs[forked]["attributes"]["DbosForkedFrom"] == ("KEYWORD", "order")
    assert copy.steps("order", "name", "kind")[:3] == [
        ("reserve", "step"),
        ("DBOS.sleep", "timer"),
        ("shipment", "child"),
    ]
    assert (runs["order-3-1"]["parent"], runs["order-3-1"]["root"]) == ("order-3", "order")
    assert (runs["payment"]["errorType"], runs["portable"]["errorType"]) == ("CardDeclined", "KeyError")
    assert copy.steps("payment", "status") == [("COMPLETED",), ("COMPLETED",), ("FAILED",)]
    assert copy.steps("asleep", "status", "closed") == [("RUNNING", None)]


def check_the_timelines(copy):
    assert timelines(copy, "order", "payment", "asleep") == [
        [f"{name}, Completed" for name in ("reserve", "DBOS.sleep", "shipment", "DBOS.getResult")],
        ["reserve, Completed", "reserve, Completed", "charge, Failed, CardDeclined"],
        ["DBOS.sleep, Running"],
    ]


def check_live_changes(dbos, copy):
    def status_of(id):
        return copy.runs().get(id, {}).get("status")

    with copy.live():
        dbos.start("gated", "gated")
        eventually(lambda: status_of("gated"), "RUNNING")
        time.sleep(2.5)  # now only its step tells of the change
        dbos.open_gate("gated 1")
        eventually(lambda: copy.steps("gated", "status"), [("COMPLETED",)], seconds=20)

        dbos.cancel("asleep")
        eventually(lambda: copy.steps("asleep", "status"), [("ABANDONED",)])
        dbos.resume("asleep")
        eventually(lambda: status_of("asleep"), "RUNNING")
        assert copy.runs()["asleep"]["closed"] is None

        dbos.rewind("payment", 2)
        eventually(lambda: copy.steps("payment", "name", "errorType"), [("reserve", None), ("charge", None)])
        eventually(lambda: status_of("payment"), "COMPLETED")
        assert copy.runs()["payment"]["errorType"] is None

        dbos.tag("order", {"team": "b"})
        changed = {"DbosApplication": ("KEYWORD", "shop"), "team": ("KEYWORD", "b")}
        eventually(lambda: copy.runs()["order"]["attributes"], changed)
    assert_same_as_dbos(dbos, copy)


def check_deletions(dbos, copy):
    before = copy.runs()
    for id in ("order", "portable", "gated"):
        dbos.delete(id)
    dbos.run("receipt", "portable")

    copy.poll()
    copy.reconcile()

    after = copy.runs()
    for id in ("order", "order-3", "portable"):
        assert after[id] == before[id]
    assert (after["gated"]["status"], after["gated"]["closed"]) == ("TERMINATED", None)
    assert after["gated"]["attributes"]["RunglassVanished"] == ("BOOL", "true")
    assert (after["portable#2"]["workflowId"], after["portable#2"]["type"]) == ("portable", "receipt")


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_dbos_is_followed(database, server_of, sqlite_gateway, environment, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, logger="runglass")
    with ExitStack() as running:
        if database == "sqlite":
            engine = running.enter_context(running_dbos(tmp_path))
        else:
            tables = running.enter_context(engine_database(server_of(database)))
            engine = running.enter_context(running_dbos(tmp_path, tables.url))
            tables.grant_as_documented("dbos.workflow_status")
            engine.source["url"] = tables.reader_url
        copy = Copy(sqlite_gateway.tenant(), **engine.source)

        check_the_backfill(engine.app, copy)
        check_the_timelines(copy)
        check_live_changes(engine.app, copy)
        check_a_kill(sqlite_gateway, engine.source, copy.runs(), environment, tmp_path)
        check_deletions(engine.app, copy)

        copy.assert_nothing_planted(caplog.text)


class Rebuilt(Exception):
    def __reduce__(self):
        return print, (PLANTED,)


def pickled(error, **options):
    return base64.b64encode(pickle.dumps(error, **options)).decode()[:256]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (pickled(KeyError(PLANTED * 100)), "KeyError"),
        (pickled(KeyError(PLANTED), protocol=5), "KeyError"),
        (pickled(Rebuilt()), None),
        (pickled(PLANTED), None),
        (pickled(["Some", "Words", "Only"]), None),
        ('{"name": "TypeError", "message": "cut sho', "TypeError"),
        ('{"message": "no", "data": {"name": "Alice"}}', None),
        ("gAS", None),
        ("é encrypted", None),
    ],
    ids=range(9),
)
def test_an_error_gives_its_class_or_nothing(start, expected):
    assert error_class(start) == expected
