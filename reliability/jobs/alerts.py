"""Kills a gateway while monitors fire and resolve, and their notices are delivered."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from runglass.backends.connections.transaction import Transaction
from runglass.backends.tables.saved import leases, notices
from runglass.core.monitors.model import Notice
from runglass.gateway.monitors.messages import message_of
from testkit import monitors
from testkit.deployments import ORDERS
from testkit.figures import check_equal
from testkit.gateways import Tenant, wait_until
from testkit.servers import free_port

from ..checking import serving
from ..gateways import TIMEOUT_SECONDS
from ..ledger import Record
from .job import Attempt, Job

NAMES = ("first", "second", "third")
_MONITOR = {"query": "Status = running", "groupBy": ["WorkflowId"], "condition": "> 0", "channels": ["hook"]}
_REPEATED = "Notices repeated, as the kill fell between sending and recording"


class Sent(NamedTuple):
    received: list[Record]  # by the channel, from one process
    waiting: set[str]  # the titles that were still in the queue when that process had ended


class Delivery(Job):
    """In each round one run closes and another starts, so each monitor resolves an alert and fires one."""

    title = "the gateway, as it evaluates monitors and delivers notices"
    share = 15
    executions = 10

    def new_stores(self) -> None:
        super().new_stores()
        self._ending: list[Record] = []
        self._runs: list[str] = []
        self._set_channel(f"json://127.0.0.1:{free_port()}")  # each attempt has a webhook of its own
        with serving(self.deployment) as tenant:
            for name in NAMES:
                monitors.save(tenant, name=name, **_MONITOR)

    def prepare(self) -> None:
        started, ended = sorted(self.ledger.draw(1), key=lambda record: record["sequence"])
        self.deployment.load(records := [*self._ending, started])
        self.ledger.acknowledge(records)
        self._ending, self._attempts = [ended], list[Sent]()
        self._runs.append(started["workflow_id"])

    @contextmanager
    def attempt(self) -> Iterator[Attempt]:
        with monitors.webhook() as hook:
            self._set_channel(hook.url)
            with self.gateway(self._await_delivery) as attempt:
                yield attempt
        self._attempts.append(Sent(hook.received, self.deployment.write("main", _waiting_titles)))

    def check_after_kill(self) -> bool:
        """The leases of the killed process are ended, which saves waiting ten seconds for that."""
        ending = leases.update().values(leased_until=0)
        self.deployment.write("main", lambda transaction, _: transaction.execute(ending))
        return True

    def check_when_done(self) -> None:
        self.figures[_REPEATED] += check_notices(self._attempts, self._runs)
        self.figures["Notices delivered"] += len(NAMES) * len(self._runs[-2:])
        with serving(self.deployment) as tenant:
            alerts = [(each["monitor"], each["keys"][0]["text"]) for each in monitors.alerts(tenant)]
        check_equal("The alerts", Counter(alerts), Counter(product(NAMES, self._runs)))
        self.check()

    def _set_channel(self, url: str) -> None:
        self.deployment.sections["channels.hook"] = {"url": url, "namespaces": [ORDERS]}

    def _await_delivery(self, tenant: Tenant) -> None:
        def is_told(monitor: Record) -> bool:
            firing = [group["keys"][0]["text"] for group in monitor["groups"] if group["isFiring"]]
            return firing == self._runs[-1:]

        def read() -> list[Record]:
            return tenant.query(monitors.MONITORS)["monitors"]

        wait_until(lambda: all(map(is_told, read())), TIMEOUT_SECONDS)
        wait_until(lambda: not any(each["undelivered"] for each in read()), TIMEOUT_SECONDS)


async def _waiting_titles(transaction: Transaction, _: object) -> set[str]:
    rows = await transaction.fetch(sa.select(notices.c.content))
    return {message_of(msgspec.json.decode(row.content, type=Notice), ORDERS, "").title for row in rows}


def check_notices(attempts: Sequence[Sent], runs: Sequence[str]) -> int:
    """Returns how many were repeated. Only a process's last may be, if it had not left the queue."""
    told: list[Record] = []
    repeats = 0
    for received, waiting in attempts:
        is_unrecorded = bool(received) and received[-1]["title"] in waiting
        told += received[: len(received) - is_unrecorded]
        repeats += is_unrecorded
    said = [(each["title"], re.findall(r'WorkflowId = "(.+?)"', each["message"])) for each in told]
    for name in NAMES:
        owed = [(f"Resolved: {name} ({ORDERS})", [run]) for run in runs[-2:-1]]
        owed.append((f"Firing: {name} ({ORDERS})", [runs[-1]]))
        check_equal("The notices", [each for each in said if f": {name} (" in each[0]], owed)
    return repeats
