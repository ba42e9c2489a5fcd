"""A bounded memory, for what is dear to work out and safe to forget."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Memo(Generic[Key, Value]):
    """When it is full, the entry that was made first goes."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: dict[Key, Value] = {}

    def recall(self, key: Key) -> Value | None:
        return self._entries.get(key)

    def keep(self, key: Key, value: Value) -> Value:
        if key not in self._entries and len(self._entries) >= self._most:
            del self._entries[next(iter(self._entries))]
        self._entries[key] = value
        return value

    def get(self, key: Key, work_out: Callable[[], Value]) -> Value:
        try:
            return self._entries[key]  # hashing a key can be dear, so it is done once
        except KeyError:
            pass
        return self.keep(key, work_out())
