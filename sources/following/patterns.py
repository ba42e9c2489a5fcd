"""Follows every namespace of an engine that matches a pattern, as if each had a source of its own."""

import asyncio
import hashlib
import logging
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ...core.access import is_namespace_name
from ...core.errors import RunglassError, quoted
from .back_off import TRIES_FOR_ONCE, wait_after
from .follower import SourceFailure
from .registry import Source

log = logging.getLogger(__name__)


class MemberRunner(Protocol):
    @property
    def is_followed_elsewhere(self) -> bool: ...

    async def run(self, once: bool = False) -> None: ...


class _Member(NamedTuple):
    runner: MemberRunner
    task: asyncio.Task[None]


class PatternRunner:
    def __init__(self, source: Source, runner_of: Callable[[Source], MemberRunner]) -> None:
        assert source.group_type is not None
        self._source, self._runner_of = source, runner_of
        self._group = source.group_type(source.settings, self._share)
        self._members: dict[str, _Member] = {}  # by the engine's name for the namespace
        self._skipped: set[str] = set()

    async def run(self, once: bool = False) -> None:
        """With `once`, returns when each namespace has caught up, or raises the first one's failure."""
        try:
            while True:
                await self._update(await self._names(once), once)
                if once:
                    return await self._finish()
                await asyncio.sleep(self._group.discover_seconds)
        finally:
            await self._stop(list(self._members))

    def _share(self) -> float:
        """Each namespace has a lease of its own, so processes divide the rate limits as they hold those."""
        runners = [member.runner for member in self._members.values() if not member.task.done()]
        return max(sum(not each.is_followed_elsewhere for each in runners), 1) / max(len(runners), 1)

    async def _names(self, once: bool) -> list[str]:
        failures = 0
        while True:
            try:
                return await self._group.names(self._source.fresh_settings())
            except Exception as error:  # the text of another exception may quote an address
                is_ours = isinstance(error, RunglassError)
                reason = (
                    error.message if is_ours else f"Listing namespaces failed with {type(error).__name__}."
                )
                log.warning("Source %s: %s", self._source.name, reason)
                failures += 1
                if once and failures >= TRIES_FOR_ONCE:
                    raise SourceFailure(reason) from None
            await asyncio.sleep(wait_after(failures))

    async def _update(self, names: list[str], once: bool) -> None:
        targets = {name: target for name in names if (target := self._target(name))}
        if not targets:
            self._warn("No namespace matches its pattern.")
        uses = Counter(targets.values())
        await self._stop([name for name in self._members if name not in targets])
        for name, target in targets.items():
            if name in self._members or target in self._source.excluded:
                continue
            try:
                if uses[target] > 1:  # the runs of one would show in the other
                    raise SourceFailure(f"Another namespace would be copied into {target} too.")
                runner = self._runner_of(self._source.member(self._group, name, target))
            except RunglassError as error:
                self._warn(f"{quoted(name)} is not followed. {error.message}")
                continue
            self._members[name] = _Member(runner, asyncio.create_task(runner.run(once)))

    def _target(self, name: str) -> str | None:
        before, _, after = self._group.pattern.partition("*")
        matched = re.fullmatch(f"{re.escape(before)}(.*){re.escape(after)}", name, re.DOTALL)
        return namespace_for(self._source.settings.namespace.replace("*", matched[1])) if matched else None

    def _warn(self, message: str) -> None:
        if message not in self._skipped:  # or it would be logged again at every look
            log.warning("Source %s: %s", self._source.name, message)
        self._skipped.add(message)

    async def _finish(self) -> None:
        outcomes = await asyncio.gather(
            *(each.task for each in self._members.values()), return_exceptions=True
        )
        for name, outcome in zip(self._members, outcomes, strict=True):
            if isinstance(outcome, RunglassError):
                raise SourceFailure(f"{quoted(name)}: {outcome.message}")
            if outcome is not None:
                raise outcome
        if self._skipped:
            raise SourceFailure(min(self._skipped))

    async def _stop(self, names: list[str]) -> None:
        tasks = [self._members.pop(name).task for name in names]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def namespace_for(name: str) -> str:
    """Makes an engine's name a valid one. The digest keeps `Orders` apart from `orders`."""
    if is_namespace_name(name):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{with_valid_characters(name)[:119]}-{digest}"


def with_valid_characters(name: str) -> str:
    return re.sub(r"[^a-z0-9._-]", "-", name.lower())
