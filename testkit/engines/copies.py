"""Reads what a follower has copied, and checks what every follower of a real engine must do."""

import asyncio
import json
import time
from contextlib import contextmanager
from itertools import count

import pytest
from anyio.from_thread import start_blocking_portal

from runglass.backends.store import open_store
from runglass.core.instants import parse_instant
from runglass.gateway.settings.deployment import cluster_of
from runglass.sources.following import SourceFailure
from runglass.sources.following.runner import Runner
from testkit.commands import started
from testkit.engines.proxy import proxy_to
from testkit.gateways import wait_until
from testkit.source_databases import PLANTED, READER_PASSWORD, Following

_RUNS = """{ executions(first: 100) { nodes {
  executionId workflowId type: workflowType status started: startedAt closed: closedAt attempt errorType
  parent: parentExecutionId root: rootExecutionId first: firstExecutionId url buildId currentNode
  pendingAttempt attributes { key value { type text } }
  steps(first: 100) { nodes {
    stepId name kind status attempt scheduled: scheduledAt started: startedAt closed: closedAt
    waitMs errorType
  } }
} } }"""


class Copy(Following):
    """With so short an overlap, a poll finds only what the engine's filters say has changed."""

    def __init__(self, tenant, **keys):
        super().__init__(tenant, **{"overlap_seconds": 1, "poll_seconds": 0.3, "page_size": 3} | keys)

    def runs(self):
        """Each run by its execution id, and its steps by theirs. Times are in milliseconds."""
        runs = {run.pop("executionId"): run for run in self.tenant.query(_RUNS)["executions"]["nodes"]}
        for run in runs.values():
            run["steps"] = {step.pop("stepId"): step for step in run["steps"]["nodes"]}
            run["attributes"] = {
                each["key"]: each["value"] and (each["value"]["type"], each["value"]["text"])
                for each in run["attributes"]
            }
            for each in (run, *run["steps"].values()):
                times = each.keys() & {"scheduled", "started", "closed"}
                each.update({name: each[name] and parse_instant(each[name]) // 1_000 for name in times})
        return runs

    def steps(self, id, *members):
        """A run's steps in their order, each as a tuple."""
        steps = self.runs().get(id, {"steps": {}})["steps"].values()
        return [tuple(step[member] for member in members) for step in steps]

    @contextmanager
    def live(self):
        """Follows in the background, as a server does."""
        began = time.time_ns() // 1_000

        def has_caught_up():
            sources = self.tenant.query("{ sources { phase currentAsOf } }")["sources"]
            return any(s["phase"] == "CAUGHT_UP" and parse_instant(s["currentAsOf"]) > began for s in sources)

        async def follow():
            async with open_store(cluster_of(self.tenant.gateway.settings)) as store:
                following = asyncio.create_task(Runner(store, self._source).run())
                await stop.wait()
                following.cancel()
                await asyncio.wait([following])

        with start_blocking_portal() as portal:
            stop = portal.call(asyncio.Event)
            portal.start_task_soon(follow)
            try:
                eventually(has_caught_up, True)
                yield
            finally:
                portal.call(stop.set)

    def assert_nothing_planted(self, *logs):
        kept = "".join((self.store_dump(), *logs))
        assert PLANTED not in kept
        assert READER_PASSWORD not in kept


def eventually(read, expected, seconds=60):
    """Unlike `wait_until`, it shows the difference when it fails, and leaves the processor to the engine."""
    give_up_at = time.monotonic() + seconds
    while (value := read()) != expected and time.monotonic() < give_up_at:
        time.sleep(0.2)
    assert value == expected, f"{value!r} is not {expected!r}"


def like(theirs, ours):
    """Returns our runs with only the members that the engine's have. No run or step is left out."""

    def only(members, values):
        return {name: values[name] for name in members}

    return {
        id: only(theirs.get(id, ()), run)
        | {
            "steps": {
                key: only(theirs.get(id, {}).get("steps", {}).get(key, ()), step)
                for key, step in run["steps"].items()
            }
        }
        for id, run in ours.items()
    }


def with_statuses(theirs, statuses):
    """Replaces the engine's word for each run's and step's state by our status."""
    for run in theirs.values():
        for each in (run, *run["steps"].values()):
            if "state" in each:
                each["status"] = statuses[each.pop("state")]
    return theirs


def settings_file(tenant, source, folder):
    """Returns the path of settings with which a process follows the source into the tenant's store."""
    store = json.dumps(tenant.gateway.settings.backends["main"].url)
    keys = (
        f"{key} = {json.dumps(value)}" for key, value in (source | {"namespace": tenant.namespace}).items()
    )
    path = folder / "runglass.toml"
    path.write_text("\n".join(["[backends.main]", f"url = {store}", "[sources.engine]", *keys]))
    return str(path)


def check_a_kill(gateway, source, expected, environment, folder):
    """Kills a follower's process during its backfill. Another must then end with the same runs."""
    copy = Copy(gateway.tenant(), **source, lease_seconds=1)
    settings = settings_file(copy.tenant, source | {"page_size": 1, "lease_seconds": 1}, folder)
    with started(environment | {"RUNGLASS_CONFIG": settings}, "follow") as process:
        wait_until(copy.tenant.workflow_ids, 60)
        process.kill()
        output = "".join(process.communicate())
    copy.once()
    assert copy.runs() == expected
    copy.assert_nothing_planted(output)


def check_outages_and_rate_limits(gateway, source, expected):
    """Returns the requests that the follower sent."""
    with proxy_to(source["url"]) as proxy:
        copy = Copy(gateway.tenant(), **source | {"url": proxy.url, "ui_url": source["url"]})
        numbers = count()
        # It goes down in the middle of the backfill.
        proxy.refuse = lambda: 503 if copy.tenant.workflow_ids() else None
        with pytest.raises(SourceFailure, match="answered with HTTP 503"):
            copy.once()
        (report,) = copy.tenant.query("{ sources { isFailing } }")["sources"]
        assert report["isFailing"]
        assert 0 < len(copy.runs()) < len(expected)

        proxy.refuse = lambda: None if next(numbers) % 3 else 429
        copy.once()

        assert copy.runs() == expected
        (report,) = copy.tenant.query("{ sources { phase isFailing } }")["sources"]
        assert report == {"phase": "CAUGHT_UP", "isFailing": False}
        return set(proxy.requests)
