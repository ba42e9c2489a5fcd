"""Says on standard error when an answer is partial, stale or estimated."""

from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

import click

from ...core.errors import inert, quoted
from .cells import time_in

_LAGGING_MS = 60_000


class Warnings:
    """Each is shown once."""

    def __init__(self) -> None:
        self.zone: ZoneInfo | None = None  # of the times in them
        self.is_incomplete = False
        self._shown: set[str] = set()

    def about(self, part: dict[str, Any]) -> None:
        """Warns if one object of an answer says that it is partial, stale or estimated."""
        match part.get("freshness"):
            case {"missingShards": [first, *others]}:
                self.is_incomplete = True
                self.add(f"The answer is incomplete: {', '.join([first, *others])} did not answer in full.")
            case {"complete": False, "missingShards": []}:
                self.is_incomplete = True
                self.add("The answer is incomplete: a source has not been copied in full.")
            case {"complete": False}:
                self.is_incomplete = True
                self.add("The answer is incomplete.")
            case _:
                pass
        match part.get("freshness"):
            case {"sources": [*sources]}:
                for source in sources:
                    self._about_source(source)
            case _:
                pass
        match part:
            case {"degraded": [{"key": str(), "staleCount": _, "unparseableCount": _}, *_]}:
                for each in part["degraded"]:
                    self.add(
                        f"Values of {quoted(each['key'])} that take no part, in the whole namespace: "
                        f"{each['unparseableCount']} unparseable, {each['staleCount']} stale."
                    )
            case {"degraded": [_, *_]}:
                self.add("Stale or unparseable values take no part in the answer.")
            case {"estimated": [_, *_]}:
                self.add("Some distinct counts are estimates, with a standard error of 0.8%.")
            case _:
                pass

    def _about_source(self, source: dict[str, Any]) -> None:
        match source:
            case {"name": name, "phase": "NOT_STARTED" | "READING_RUNS"}:
                self.is_incomplete = True
                self.add(f"The runs of the source {name} have not all been copied.")
            case {"name": name, "lagMs": lag, "currentAsOf": str(at)} if int(lag) > _LAGGING_MS:
                since = time_in(self.zone, at)
                self.add(f"The source {name} is behind: changes since {since} may be missing.")
            case {"name": name, "phase": "READING_HISTORIES"}:
                self.add(f"The source {name} is still being read, so some runs lack events and nodes.")
            case _:
                pass

    def about_empty_namespaces(self, shards: Sequence[dict[str, Any]]) -> None:
        """The gateway accepts a mistyped name, and the empty answer would look as if nothing had failed."""
        used = {shard["namespace"] for shard in shards if shard["position"] != "0"}
        for name in sorted({shard["namespace"] for shard in shards} - used):
            self.add(f"Nothing has ever been stored in the namespace {quoted(name)}.")

    def add(self, note: str) -> None:
        if note not in self._shown:
            self._shown.add(note)
            click.echo(inert(note), err=True)
