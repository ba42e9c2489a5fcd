"""Rows that are still the columns that a database gave."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, repeat
from operator import attrgetter
from typing import Any, TypeVar, cast, overload

Row = TypeVar("Row")
Columns = Mapping[str, Sequence[Any]]


class Columnar(Sequence[Row]):
    """The rows are built only if one is asked for, which a page of plain fields never does."""

    def __init__(self, columns: Columns, build: Callable[[Columns], list[Row]]) -> None:
        """`columns` go by the names of the rows' members."""
        self.columns = columns
        self._build = build
        self._length = len(next(iter(columns.values())))

    @cached_property
    def _rows(self) -> list[Row]:
        return self._build(self.columns)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        return self._rows[index]

    def parts(self, sizes: Sequence[int]) -> list["Part[Row]"]:
        """Cuts it into the lists of several parents."""
        ends = list(accumulate(sizes))
        return list(map(Part, repeat(self), [0, *ends], ends))


class Part(Sequence[Row]):
    __slots__ = ("end", "start", "whole")

    def __init__(self, whole: Columnar[Row], start: int, end: int) -> None:
        self.whole, self.start, self.end = whole, start, end

    def __len__(self) -> int:
        return self.end - self.start

    def __iter__(self) -> Iterator[Row]:
        return iter(self.whole[self.start : self.end])

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        return self.whole[self.start : self.end][index]


def joined(lists: Sequence[Sequence[Row]]) -> Sequence[Row]:
    """All the parts of one `Columnar`, in order, give it back with no row built."""
    if set(map(type, lists)) == {Part}:
        parts = cast("Sequence[Part[Row]]", lists)
        whole, starts, ends = parts[0].whole, [each.start for each in parts], [each.end for each in parts]
        if all(each.whole is whole for each in parts) and [0, *ends] == [*starts, len(whole)]:
            return whole
    return list(chain.from_iterable(lists))


def column_of(rows: Sequence[object], member: str) -> Sequence[Any]:
    loaded: Columns = rows.columns if isinstance(rows, Columnar) else {}
    return loaded.get(member) or list(map(attrgetter(member), rows))
