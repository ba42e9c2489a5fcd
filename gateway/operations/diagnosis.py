"""Finds what is wrong with a deployment. It changes nothing, and goes on after each fault."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from ...backends.maintenance.inspection import HeldShard, held_shards, needs_creating, shard_problems
from ...backends.replica.folder import published
from ...backends.sharding.backend import Backend
from ...backends.sharding.cluster import Cluster
from ...backends.sharding.stored_shard import State
from ...backends.source_states import Phase, SourceReport, source_reports
from ...core.access import Grant
from ...core.errors import RunglassError, quoted
from ...sources.following.registry import configured_sources
from ..auth.discovery import FetchFailed, fetch_keys
from ..auth.keys import local_keys
from ..monitors import Channels
from ..quotas.policy import read_quota_file
from ..settings import CONFIG_VARIABLE, AuthSettings, Settings, load_settings
from ..settings.deployment import cluster_of
from ..settings.folders import default_database_file, default_database_url
from . import monitoring


class Finding(NamedTuple):
    level: Literal["ok", "note", "problem"]
    subject: str
    message: str


_MOVING = (State.LEAVING, State.ARRIVING, State.RETIRED)
_IN_USE = (State.ACTIVE, State.LEAVING)
# For each backend that could be read, the shards that it stores.
_Held = Mapping[str, list[HeldShard]]


async def diagnose() -> AsyncIterator[Finding]:
    try:
        settings = load_settings()
        cluster = cluster_of(settings)
    except RunglassError as error:
        yield Finding("problem", "settings", error.message)
        return
    try:
        yield _settings(settings)
        for finding in await _keys(settings.auth):
            yield finding
        held: dict[str, list[HeldShard]] = {}
        for finding in await asyncio.gather(*(_backend(each, held) for each in cluster.backends.values())):
            yield finding
        for finding in await _unused_default_database(cluster):
            yield finding
        recorded = {holding.namespace for some in held.values() for holding in some}
        for name in sorted(recorded | cluster.placements.keys()):
            for finding in await _namespace(cluster, name, held):
                yield finding
        for finding in await asyncio.to_thread(_replica, settings):
            yield finding
        async for finding in _sources(settings, cluster, held):
            yield finding
    finally:
        await cluster.close()


def _settings(settings: Settings) -> Finding:
    try:
        if settings.server.quota_file:
            read_quota_file(settings.server.quota_file)
        monitoring.middleware(settings.operations)
        Channels(settings.channels)
    except RunglassError as error:
        return Finding("problem", "settings", error.message)
    if file := os.environ.get(CONFIG_VARIABLE):
        return Finding("ok", "settings", f"They are valid, with those in {file}.")
    return Finding("ok", "settings", f"They are valid. No file was read, as {CONFIG_VARIABLE} is not set.")


async def _unused_default_database(cluster: Cluster) -> list[Finding]:
    """Once the settings name a backend, the default database is not used and its runs are hidden."""
    file = default_database_file()
    if not _is_unused(file, cluster):
        return []
    default = Backend("default", default_database_url())
    try:
        names = ", ".join(
            sorted(each.namespace for each in await held_shards(default) if each.state in _IN_USE)
        )
    except RunglassError:
        names = "data that cannot be read"
    finally:
        await default.runner.close()
    advice = "To use or move that, add [backends.main] with no url."
    message = f"None of them is the default database, {file}, which holds {names}. {advice}"
    return [Finding("note", "backends", message)] if names else []


def _is_unused(file: Path, cluster: Cluster) -> bool:
    used = (Path(backend.runner.dialect.url.database or "") for backend in cluster.backends.values())
    return file.exists() and file.resolve() not in {path.expanduser().resolve() for path in used}


async def _keys(auth: AuthSettings) -> list[Finding]:
    has_no_other_key = auth.uses_generated_key and not auth.oidc_issuer
    if has_no_other_key and not await asyncio.to_thread(Path(auth.generated_key_file or "").exists):
        return [Finding("note", "keys", "A signing key will be generated, for this machine alone.")]
    try:
        count = len(local_keys(auth))
        published = await fetch_keys(auth) if auth.oidc_issuer or auth.jwks_url else None
    except RunglassError as error:
        return [Finding("problem", "keys", error.message)]
    except FetchFailed as error:
        return [Finding("problem", "keys", f"Cannot fetch the identity provider's keys: {error}.")]
    if has_no_other_key:
        return [Finding("note", "keys", "The generated key is in use, which other machines do not share.")]
    if published is None:
        return [Finding("ok", "keys", f"Trusted keys: {count}.")]
    notes = [Finding("note", "keys", reason) for reason in published.skipped]
    if auth.uses_generated_key:
        notes.append(
            Finding("note", "keys", "Sessions use the generated key, which other machines do not share.")
        )
    if not published.usable:
        return [*notes, Finding("problem", "keys", "The identity provider publishes no usable signing key.")]
    return [*notes, Finding("ok", "keys", f"Trusted keys: {count + len(published.usable)}.")]


async def _backend(backend: Backend, held: dict[str, list[HeldShard]]) -> Finding:
    subject = f"backend {backend.name}"
    try:
        if needs_creating(backend):
            return Finding("note", subject, "Its file does not exist, and will be made empty on first use.")
        held[backend.name] = await held_shards(backend)
    except RunglassError as error:
        return Finding("problem", subject, error.message)
    return Finding("ok", subject, "It answers, and its schema is current.")


async def _namespace(cluster: Cluster, name: str, held: _Held) -> list[Finding]:
    subject = f"namespace {name}"
    shards = [(backend, shard) for backend, some in held.items() for shard in some if shard.namespace == name]
    try:
        placed = [shard.backend for shard in cluster.shards(name)]
    except RunglassError as error:
        return [Finding("problem", subject, error.message)]
    if not shards:
        if held.keys() >= set(placed):
            return [Finding("ok", subject, f"It will live on {', '.join(placed)}, and is still empty.")]
        return [Finding("note", subject, "No backend that could be read holds any of it.")]

    problems = await shard_problems(cluster, name, left_out=cluster.backends.keys() - held.keys())
    problems += [
        f"Its shard on {backend} is missing: see that backend." for backend in placed if backend not in held
    ]
    if any(shard.state in _MOVING for _, shard in shards):
        problems.append("A move is running or was cut short. To finish it, run `runglass move` again.")
    problems += [
        f"Backend {backend} holds a shard of it that the settings leave out."
        for backend, shard in shards
        if shard.state is State.ACTIVE and backend not in placed
    ]
    findings = [Finding("problem", subject, problem) for problem in problems]
    if keys := sorted({key for _, shard in shards if shard.state is State.ACTIVE for key in shard.stale}):
        advice = "A running server finishes this, as does `runglass attributes reproject`."
        findings.append(Finding("note", subject, f"Reprojecting {', '.join(map(quoted, keys))}. {advice}"))
    return findings or [Finding("ok", subject, f"It lives on {', '.join(placed)}, as the stores record.")]


def _replica(settings: Settings) -> list[Finding]:
    """A server holds its files open, so this gives what each process on this machine last said of them."""
    given, findings = settings.replica, list[Finding]()
    if not (given.enabled and given.folder):
        return [Finding("note", "replica", "It is off, so the stores answer every scan.")]
    for status in published(Path(given.folder).expanduser()):
        subject = f"replica of {status.namespace} on {status.backend}"
        if status.failure:
            advice = f"The store answers meanwhile. See that {given.folder} is writable and has room."
            findings.append(Finding("note", subject, f"It failed with {status.failure}. {advice}"))
        elif status.state == "filling":
            part = "executions" if status.behind is None else "steps"
            findings.append(
                Finding("note", subject, f"It has copied {status.filled or 0:.0%} of the {part}.")
            )
        else:
            findings.append(
                Finding("ok", subject, f"It answers scans, and was {status.behind:,} records behind.")
            )
    return findings


async def _sources(settings: Settings, cluster: Cluster, held: _Held) -> AsyncIterator[Finding]:
    try:
        sources = configured_sources(settings.sources)
        named = {source.settings.namespace for source in sources if not source.group_type}
        for namespace in sorted(named):
            cluster.shards(namespace)
    except RunglassError as error:
        yield Finding("problem", "sources", error.message)
        return
    stored = {shard.namespace for some in held.values() for shard in some}
    wanted = {name: source.name for source in sources for name in named | stored if source.fills(name)}
    for namespace in sorted(named | stored):
        name, reports = wanted.get(namespace), list[SourceReport]()
        try:
            if namespace in stored and cluster.shards(namespace)[0].backend in held:
                scope = Grant.for_operator("check").scope(namespace)
                reports = await source_reports(cluster, scope, cluster.internal_budget())
        except RunglassError:
            if name:
                yield Finding("note", f"source {name}", "Its progress cannot be read: see its namespace.")
            continue
        if name:
            report = next((each for each in reports if each.name == name), None)
            if (
                report or namespace in named
            ):  # the engine need not have every namespace that a pattern matches
                yield _source(name if namespace in named else f"{name}/{namespace}", report)
        elif reports and not reports[0].is_followed:
            advice = f"If it is gone for good, run `runglass follow --forget {namespace}`."
            yield Finding("note", f"source {reports[0].name}", f"It is not in the settings. {advice}")


def _source(name: str, report: SourceReport | None) -> Finding:
    subject = f"source {name}"
    if report and report.is_failing:
        return Finding("problem", subject, f"Its last try failed: {report.last_error}")
    if report is None or report.phase is Phase.NOT_STARTED:
        return Finding("note", subject, "No progress is on record. Try it with `runglass follow --once`.")
    lag = f"Its copy is {report.lag_ms / 1_000:,.0f} s behind"
    if not report.is_followed:
        return Finding("note", subject, f"{lag}, and nothing is following it.")
    return Finding("ok", subject, f"{lag}.")
