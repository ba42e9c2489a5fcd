"""Tells how complete and how recent an answer is."""

from typing import NamedTuple

import msgspec

from .errors import Unavailable


class Commit(NamedTuple):
    """Names one write to a shard. The number repeats after a restore, and the pair does not."""

    token: int
    number: int


NO_COMMIT = Commit(0, 0)
MISSING_STEPS = (
    "The steps of executions stored before the upgrade have not all been worked out. "
    "Run `runglass migrate`, and try again when it has finished."
)


class ShardState(msgspec.Struct, frozen=True):
    """One shard's part in an answer. It has a problem if that part is missing or short."""

    namespace: str
    backend: str
    first_hash: int
    last_hash: int
    epoch: int | None = None
    position: int | None = None
    projected_at: int | None = None
    commit: Commit = NO_COMMIT
    problem: str | None = None
    reads_steps: bool = False

    @property
    def has_answered(self) -> bool:
        return self.epoch is not None


class Freshness(msgspec.Struct, frozen=True):
    shards: tuple[ShardState, ...] = ()

    @property
    def missing_shards(self) -> list[str]:
        return list(dict.fromkeys(shard.backend for shard in self.shards if shard.problem))

    @property
    def complete(self) -> bool:
        return not any(shard.problem for shard in self.shards)

    @property
    def reads_steps(self) -> bool:
        return any(shard.reads_steps for shard in self.shards)

    @property
    def lacks_only_stale_values(self) -> bool:
        return all(shard.has_answered and shard.problem != MISSING_STEPS for shard in self.shards)

    @property
    def problems(self) -> list[str]:
        return [f"Shard {shard.backend}: {shard.problem}" for shard in self.shards if shard.problem]

    def require_complete(self) -> None:
        """Call this for an answer that has no way to say that it is partial."""
        if problems := self.problems:
            raise Unavailable(" ".join(problems), missingShards=self.missing_shards)
