"""Lets a query over several namespaces use an attribute that only some of them have registered."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from ...core.attributes import Definition
from ...core.errors import quoted
from ..sharding.stored_shard import StoredShard
from ..tables.slots import EMPTY_SLOT


@dataclass(frozen=True, slots=True)
class MergedRegistry:
    definitions: dict[str, Definition]  # each is in a slot that holds no values
    conflicts: dict[str, str]

    @classmethod
    def of(cls, shards: Iterable[StoredShard]) -> "MergedRegistry":
        definitions: dict[str, Definition] = {}
        types = defaultdict[str, dict[str, str]](dict)  # for each key, a namespace that gives it each type
        for shard in shards:
            for key, definition in shard.registry.definitions.items():
                types[key].setdefault(definition.type, shard.name)
                if key not in definitions:
                    definitions[key] = replace(definition, slot=EMPTY_SLOT, epoch=0, reprojecting=False)
        return cls(definitions, {key: _conflict(key, each) for key, each in types.items() if len(each) > 1})

    def lend_to(self, shard: StoredShard) -> StoredShard:
        """Returns the shard as the checker and the planner should see it."""
        own = shard.registry
        borrowed = {key: each for key, each in self.definitions.items() if key not in own.definitions}
        registry = replace(own, definitions={**own.definitions, **borrowed}, conflicts=self.conflicts)
        types = frozenset((key, each.type) for key, each in borrowed.items())
        return msgspec.structs.replace(shard, registry=registry, borrowed_types=types)


def _conflict(key: str, namespaces: dict[str, str]) -> str:
    types = " and ".join(f"{type} in {quoted(name)}" for type, name in namespaces.items())
    return (
        f"The namespaces give different types to the attribute {quoted(key)}: {types}. "
        "Register it alike in all of them, or ask each on its own."
    )
