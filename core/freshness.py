"""How whole and how recent an answer is."""

import msgspec

from .errors import Unavailable


class ShardState(msgspec.Struct, frozen=True):
    """One shard's part in an answer. A missing shard has a problem, and no epoch or position."""

    namespace: str
    backend: str
    first_hash: int
    last_hash: int
    epoch: int | None = None
    position: int | None = None
    projected_at: int | None = None
    problem: str | None = None


class Freshness(msgspec.Struct, frozen=True):
    shards: tuple[ShardState, ...] = ()

    @property
    def missing_shards(self) -> list[str]:
        return list(dict.fromkeys(shard.backend for shard in self.shards if shard.problem))

    @property
    def complete(self) -> bool:
        return not any(shard.problem for shard in self.shards)

    def require_complete(self) -> None:
        """For an answer that has no way to say that it is partial."""
        if problems := [f"Shard {shard.backend}: {shard.problem}" for shard in self.shards if shard.problem]:
            raise Unavailable(" ".join(problems), missingShards=self.missing_shards)
