"""Describes how complete and how recent an answer is."""

import strawberry
from strawberry import Parent

from ..backends.source_states import SourceReport
from ..core import freshness
from ..core.errors import Unavailable
from .context import Info
from .describe import member
from .scalars import DateTime, Long
from .sources import Source


@strawberry.type(description="One store's part in an answer.")
class Shard:
    namespace: str = member("The namespace that it belongs to.")
    backend: str = member("The store's name in the settings.")
    first_hash: int = member("The lowest workflow hash that it owns.")
    last_hash: int = member("The highest workflow hash that it owns.")
    epoch: int | None = member("The placement's epoch, which each move raises. Null if the shard is missing.")
    position: Long | None = member("How many changes it has projected. Null if the shard is missing.")
    projected_at: DateTime | None = member("When it last projected a change. Null if never, or if missing.")
    problem: str | None = member("Why its part is missing or incomplete. Null if it is complete.")


@strawberry.type(description="Whether the answer has all that it needs from the stores and the engines.")
class Freshness:
    missing_shards: list[str] = member("The backends whose part is missing or incomplete.")
    shards: list[Shard] = member("Every shard that was asked.")

    @strawberry.field(
        description="False when part of the data could not be read, or an attribute that the query uses is "
        "still being reprojected; such an answer has no cursors. Also false while a source has runs to copy, "
        "or steps that the query needs."
    )
    @staticmethod
    async def complete(answer: Parent[freshness.Freshness], info: Info) -> bool:
        return answer.complete and not any(
            each.lacks_data(answer.reads_steps) for each in await _sources_of(answer, info) or ()
        )

    @strawberry.field(
        description="The engines that the namespaces follow, and how far behind them the store is. "
        "Null if a namespace's first shard, which keeps this, is missing.",
        graphql_type=list[Source] | None,
    )
    @staticmethod
    async def sources(answer: Parent[freshness.Freshness], info: Info) -> list[SourceReport] | None:
        return await _sources_of(answer, info)


async def _sources_of(answer: freshness.Freshness, info: Info) -> list[SourceReport] | None:
    lowest = min((shard.first_hash for shard in answer.shards), default=None)
    if any(not shard.has_answered and shard.first_hash == lowest for shard in answer.shards):
        return None  # that shard has already failed, so do not wait for it again
    names = sorted({shard.namespace for shard in answer.shards})
    try:
        return [report for name in names for report in await info.context.sources(name)]
    except Unavailable:  # the answer itself did not need that shard
        return None
