"""Rows that are still the columns that a database gave."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar, overload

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
