"""Kills during a reprojection, a purge and a move."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any

from testkit.deployments import ORDERS
from testkit.figures import WrongAnswer, check_equal
from testkit.gateways import Tenant, wait_until

from ..answers import TOTAL, check, is_complete
from ..checking import serving
from ..gateways import TIMEOUT_SECONDS
from ..ledger import OLD_MS, PURGE_WINDOW, Record
from .job import Attempt, Job


class Reprojection(Job):
    title = "`runglass attributes register`"
    share = 5
    executions = 80

    def prepare(self) -> None:
        self.type = self.rng.choice(sorted({"int", "double", "keyword"} - {self.ledger.types["Total"]}))

    def attempt(self) -> AbstractContextManager[Attempt]:
        return self.command("attributes", "register", ORDERS, "Total", self.type)

    def check_after_kill(self) -> bool:
        """If the change was saved, the new gateway must finish the work by itself."""
        with serving(self.deployment) as tenant:
            if is_saved := _settled_type(tenant) == self.type.upper():
                self.ledger.types["Total"] = self.type
        self.check()
        return not is_saved

    def check_when_done(self) -> None:
        self.ledger.types["Total"] = self.type
        self.check()


class GatewayReprojection(Reprojection):
    title = "the gateway, in a reprojection"

    def attempt(self) -> AbstractContextManager[Attempt]:
        return self.gateway(self._register)

    def _register(self, tenant: Tenant) -> None:
        tenant.register(Total=self.type)
        _settled_type(tenant)


def _settled_type(tenant: Tenant) -> str:
    """Waits until no value of `Total` is stale, and returns its type."""

    def settled() -> Record | None:
        answer = tenant.graphql("{ attributeDefinitions { key type staleCount } }")
        total = {each["key"]: each for each in answer["data"]["attributeDefinitions"] or ()}.get("Total")
        return total if "errors" not in answer and total and total["staleCount"] == "0" else None

    return wait_until(settled, TIMEOUT_SECONDS)["type"]


class Purge(Job):
    title = "`runglass purge`"
    share = 5

    def prepare(self) -> None:
        self.expired = self.ledger.draw(80, OLD_MS)
        self.deployment.load(self.expired)
        self.ledger.expect(self.expired)
        self.check()  # so that the replica holds the runs that are to go

    def attempt(self) -> AbstractContextManager[Attempt]:
        return self.command("purge", ORDERS, f"--older-than={PURGE_WINDOW}", "--yes")

    def check_when_done(self) -> None:
        self.ledger.in_doubt.clear()
        self.check()
        with serving(self.deployment) as tenant:
            check_equal("Purged events that a replay stored", tenant.ingest(*self.expired)["stored"], 0)


class Retention(Purge):
    title = "the gateway, in a purge for `retention`"

    @contextmanager
    def attempt(self) -> Iterator[Attempt]:
        """The gateways that check have no retention, or they would finish the work first."""
        settings = self.deployment.namespaces[ORDERS]
        settings["retention"] = PURGE_WINDOW
        with self.gateway(self._await_purge) as attempt:
            yield attempt
        del settings["retention"]

    def _await_purge(self, tenant: Tenant) -> None:
        kept = str(len(self.ledger.acknowledged) // 2)
        wait_until(lambda: tenant.query(TOTAL)["executions"]["totalCount"] == kept, TIMEOUT_SECONDS)


class Move(Job):
    title = "`runglass move`"
    share = 10
    executions = 50
    backends = ("main", "east", "west")

    def __init__(self, server: Any, folder: Path, rng: Random) -> None:
        super().__init__(server, folder, rng)
        # To other stores, to fewer, to more, and within the same ones.
        self._placements = cycle(
            (("west",), ("east", "main"), self.backends, ("west", "main"), self.backends[:2])
        )

    def prepare(self) -> None:
        self.origin, self.destination = (
            self.deployment.namespaces[ORDERS]["backends"],
            next(self._placements),
        )

    def attempt(self) -> AbstractContextManager[Attempt]:
        return self.command("move", ORDERS, "--to", *self.destination)

    def check_after_kill(self) -> bool:
        """With either list of backends, a gateway is right or says why not. A write it takes must last."""
        for placement in (self.origin, self.destination):
            with serving(self.deployment.place(*placement)) as tenant:
                if is_complete(tenant):
                    check(tenant, self.ledger)
                elif not re.search("moved to|lives on", reason := tenant.error(TOTAL)["message"]):
                    raise WrongAnswer(f"A refusal during a move: {reason}")
                if (status := self.ledger.send(tenant, self.ledger.draw(2))) != 503:
                    check_equal("A write during a move", status, 200)
        return True

    def check_when_done(self) -> None:
        self.deployment.place(*self.destination)
        self.check()
        with serving(self.deployment) as tenant:
            self.ledger.send_again(tenant)
