"""The bodies of Hopskip's responses. A number that may need 64 bits is a decimal string."""

from typing import Self, assert_never, cast

import msgspec

from ....core import freshness
from ....core.attributes import AttributeState
from ....core.budget import Meter
from ....core.errors import RunglassError
from ....core.model import Execution
from ....core.values import AttributeType, Value


def decimal(number: int | None) -> str | None:
    return None if number is None else str(number)


def milliseconds(instant: int | None) -> str | None:
    return None if instant is None else str(instant // 1_000)


class TaggedValue(msgspec.Struct):
    type: AttributeType
    value: str | float | bool | tuple[str, ...]


def tagged(value: Value | None) -> TaggedValue | None:
    if value is None:
        return None
    match value.type:
        case AttributeType.DATETIME:
            return TaggedValue(value.type, str(cast(int, value.content) // 1_000))
        case AttributeType.INT:
            return TaggedValue(value.type, str(value.content))
        case (
            AttributeType.KEYWORD
            | AttributeType.TEXT
            | AttributeType.KEYWORD_LIST
            | AttributeType.DOUBLE
            | AttributeType.BOOL
        ):
            return TaggedValue(value.type, value.content)
        case _:
            assert_never(value.type)


class Cost(msgspec.Struct):
    rows_scanned: str
    groups: str
    vm_steps: str
    unobserved_attempts: str
    limits: dict[str, str]
    bound_hit: str | None

    @classmethod
    def of(cls, meter: Meter) -> Self:
        return msgspec.convert(meter.report(), cls)


class ShardFreshness(msgspec.Struct):
    namespace: str
    backend: str
    first_hash: int
    last_hash: int
    epoch: str | None
    position: str | None
    projected_at_ms: str | None
    problem: str | None


class Freshness(msgspec.Struct):
    complete: bool
    missing_shards: list[str]
    shards: list[ShardFreshness]

    @classmethod
    def of(cls, state: freshness.Freshness, is_copying: bool = False) -> Self:
        shards = [
            ShardFreshness(
                shard.namespace,
                shard.backend,
                shard.first_hash,
                shard.last_hash,
                decimal(shard.epoch),
                decimal(shard.position),
                milliseconds(shard.projected_at),
                shard.problem,
            )
            for shard in state.shards
        ]
        return cls(state.complete and not is_copying, state.missing_shards, shards)


class WorkflowIdentity(msgspec.Struct):
    namespace: str
    workflow: str


class Partition(WorkflowIdentity):
    partition_key: str
    execution_id: str


def partition_of(execution: Execution) -> tuple[str, str, str, str]:
    """Returns a `Partition`'s members. Its key fits a signed or an unsigned 64-bit integer."""
    key = int.from_bytes(execution.key[-8:]) >> 1
    return execution.namespace, execution.workflow_id, str(key), execution.id


class LatestEvent(Partition):
    sequence: str | None
    event_type: str | None
    physical_ms: str | None


def latest_event_of(execution: Execution) -> tuple[str, str, str, str, str | None, str | None, str | None]:
    sequence, at = decimal(execution.last_sequence), milliseconds(execution.last_event_at)
    return *partition_of(execution), sequence, execution.last_event_type, at


class ResultRow(LatestEvent):
    attributes: dict[str, TaggedValue | None]


class Estimate(msgspec.Struct):
    estimator: str
    relative_standard_error: float


class ResultGroup(msgspec.Struct):
    breakdowns: list[TaggedValue | None]
    calculations: list[TaggedValue | None]
    estimates: dict[str, Estimate]


class Degradation(msgspec.Struct):
    version: str
    stale: str
    unparseable: str


class _Result(msgspec.Struct, tag_field="kind"):
    next_cursor: str | None
    degradation: dict[str, Degradation]
    cost: Cost


class RowsResult(_Result, tag="rows"):
    rows: list[ResultRow]


class GroupsResult(_Result, tag="groups"):
    groups: list[ResultGroup]


class QueryResponse(msgspec.Struct):
    result: RowsResult | GroupsResult
    freshness: Freshness


class WorkflowListing(msgspec.Struct):
    workflows: list[WorkflowIdentity]
    next_cursor: str | None
    freshness: Freshness


class CurrentValue(msgspec.Struct):
    raw: str
    value: TaggedValue | None
    state: AttributeState
    sequence: str


class WorkflowState(LatestEvent):
    attributes: dict[str, CurrentValue]
    freshness: Freshness


class ProvenanceWrite(msgspec.Struct):
    key: str
    raw: str | None
    sequence: str
    event_type: str
    physical_ms: str | None


class Provenance(Partition):
    writes: list[ProvenanceWrite]
    history_complete: bool
    next_cursor: str | None
    freshness: Freshness


class Declaration(msgspec.Struct):
    key: str
    type: AttributeType
    version: str
    actor: str
    stale: str
    unparseable: str


class Declarations(msgspec.Struct):
    declarations: list[Declaration]


class PredicateMatch(Partition):
    sequence: str | None
    raw: str


class PredicatePreview(Degradation):
    type: AttributeType | None
    matches: list[PredicateMatch]
    truncated: bool
    freshness: Freshness


class RefusalReason(msgspec.Struct):
    code: str
    message: str


class Refusal(msgspec.Struct):
    """`cost` is null when the request was refused before it came to admission."""

    error: RefusalReason
    cost: Cost | None

    @classmethod
    def of(cls, error: RunglassError) -> Self:
        cost = msgspec.convert(error.details.get("cost"), Cost | None)
        return cls(RefusalReason(error.code, error.message), cost)
