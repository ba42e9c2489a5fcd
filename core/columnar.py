"""Rows that are still the columns that a database gave."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, repeat
from operator import attrgetter, length_hint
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


class Part(Sequence[Row]):
    __slots__ = ("among", "span")

    def __init__(self, among: "Parts[Row]", span: slice) -> None:
        self.among, self.span = among, span

    def __len__(self) -> int:
        return self.span.stop - self.span.start

    def __iter__(self) -> Iterator[Row]:
        return iter(self.among.whole[self.span])

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | Sequence[Row]:
        return self.among.whole[self.span][index]


class Parts(Sequence[Part[Row]]):
    """Cuts rows into the lists of several parents. A part is made only if it is asked for."""

    def __init__(self, whole: Sequence[Row], sizes: Iterable[int]) -> None:
        ends = list(accumulate(sizes))
        self.whole, self.spans = whole, list(map(slice, [0, *ends], ends))

    def __len__(self) -> int:
        return len(self.spans)

    def __iter__(self) -> Iterator[Part[Row]]:
        return map(Part, repeat(self), self.spans)

    def __getitem__(self, index: int) -> Part[Row]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return Part(self, self.spans[index])


def are_parts(lists: object) -> bool:
    return type(lists) is Parts


def total_length(lists: Sequence[object]) -> int:
    """Anything that is not a list counts as empty."""
    return len(cast("Parts[object]", lists).whole) if are_parts(lists) else sum(map(length_hint, lists))


def joined(lists: Sequence[Sequence[Row]]) -> Parts[Row]:
    """All the parts of one `Parts`, in order, give it back with no row built."""
    if are_parts(lists):
        return cast("Parts[Row]", lists)
    if set(map(type, lists)) == {Part}:
        parts, *others = set(map(attrgetter("among"), lists))
        if not others and list(map(attrgetter("span"), lists)) == parts.spans:
            return parts
    return Parts(list(chain.from_iterable(lists)), map(len, lists))


def columns_of(rows: object) -> Columns:
    """Empty unless the rows are a `Columnar`."""
    return rows.columns if type(rows) is Columnar else {}


def column_of(rows: Sequence[object], member: str) -> Sequence[Any]:
    return columns_of(rows).get(member) or list(map(attrgetter(member), rows))
