"""One DuckDB file, which holds one shard as of one position. Every call here blocks.

Rows are appended in order of their execution's position, which the steps carry too. So DuckDB's minimum and
maximum of each block find a changed run's old rows, with no index.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import duckdb
import msgspec
import sqlalchemy as sa
from arro3.core import Array, DataType, Table

from ...core.attributes import Definition
from ...core.freshness import NO_COMMIT, Commit
from ...core.values import AttributeType
from ..sharding.stored_shard import StoredShard
from ..tables import executions, steps
from ..tables.slots import column_name, wide_name
from .changes import EXECUTION_COLUMNS, STEP_COLUMNS, Changes
from .engine import Connection
from .sparse import ColumnsByName

_TYPES: dict[type, tuple[str, DataType]] = {
    str: ("VARCHAR", DataType.string()),
    int: ("BIGINT", DataType.int64()),
    float: ("DOUBLE", DataType.float64()),
    bool: ("BOOLEAN", DataType.bool()),
    bytes: ("BLOB", DataType.binary()),
}
_VALUE_TYPES = {"text_value": "VARCHAR", "integer_value": "BIGINT", "double_value": "DOUBLE"}


def _create(table: sa.Table, columns: Iterable[sa.Column[Any]]) -> str:
    listed = ", ".join(f'"{column.name}" {_TYPES[column.type.python_type][0]}' for column in columns)
    return f"CREATE TABLE {table.name} ({listed});"


_LAYOUT = _create(executions, EXECUTION_COLUMNS) + _create(steps, [executions.c.position, *STEP_COLUMNS])


class Progress(msgspec.Struct, frozen=True):
    """It is stored in the transaction that stores the rows."""

    shard_id: int
    placement_epoch: int
    registry_token: int
    commit: Commit = NO_COMMIT  # the newest that any of its rows may reflect
    position: int = 0
    has_steps: bool = False
    has_purged_rows: bool = False  # deleted rows stay in a file until it is written again
    slots: frozenset[int] = frozenset()  # the side table's attributes that have a column
    layout: str = _LAYOUT


class OtherLayout(Exception):
    """Another release wrote the file."""


class ShardFile:
    """Get one from `create` or `open`."""

    progress: Progress

    def __init__(self, engine: Connection, path: Path) -> None:
        self.path = path
        self.engine = engine
        self._name = f"shard_{secrets.token_hex(8)}"
        self._writer = engine.cursor()
        # With no log, a crash takes the file back to its last checkpoint, and it catches up from there.
        self._writer.execute(f"ATTACH {_quoted(path)} AS {self._name} (RECOVERY_MODE no_wal_writes)")
        self._writer.execute(f"USE {self._name}")

    @classmethod
    def create(cls, engine: Connection, path: Path, shard: StoredShard, with_steps: bool) -> Self:
        file = cls(engine, path)
        file.progress = Progress(shard.id, shard.placement_epoch, shard.registry_token, has_steps=with_steps)
        file._writer.execute(f"{_LAYOUT} CREATE TABLE progress (json BLOB)")
        file._writer.execute("INSERT INTO progress VALUES (?)", [msgspec.json.encode(file.progress)])
        return file

    @classmethod
    def open(cls, engine: Connection, path: Path) -> Self:
        file = cls(engine, path)
        try:
            [(stored,)] = file._writer.execute("SELECT json FROM progress").fetchall()
            file.progress = msgspec.json.decode(stored, type=Progress)
            if file.progress.layout != _LAYOUT:
                raise OtherLayout
        except BaseException:
            file.close()
            raise
        return file

    def snapshot(self) -> Connection:
        """Returns a connection that goes on seeing the present state."""
        reader = self.engine.cursor()
        reader.execute(f"USE {self._name}; BEGIN; SELECT count(*) FROM progress").fetchall()
        return reader

    def apply(self, changes: Changes, shard: StoredShard, are_new: bool = False) -> None:
        """Replaces the changed executions. With `are_new`, the file is known to hold none of them."""
        slots, side = self.progress.slots, changes.side_attributes
        for name, type, _ in (
            column for each in side if each.slot not in slots for column in _wide_columns(each)
        ):
            self._writer.execute(f"ALTER TABLE executions ADD COLUMN IF NOT EXISTS {name} {type}")
        self._commit(
            [*(() if are_new else self._deletes(changes)), *self._executions(changes), *self._steps(changes)],
            position=changes.through,
            commit=shard.commit,
            registry_token=shard.registry_token,
            has_purged_rows=self.progress.has_purged_rows or (not are_new and any(changes.purged.values())),
            slots=slots | {each.slot for each in side},
        )

    def add_steps(self, changes: Changes, shard: StoredShard) -> None:
        """For a file that was filled without them."""
        is_last = changes.through == self.progress.position
        self._commit(list(self._steps(changes)), commit=shard.commit, has_steps=is_last)

    def checkpoint(self) -> None:
        self._writer.execute(f"CHECKPOINT {self._name}")

    def copy_to(self, path: Path) -> None:
        """The copy has none of the deleted rows. This may run beside any other call."""
        with self.engine.cursor() as cursor:
            name = f"{self._name}_copy"
            cursor.execute(f"ATTACH {_quoted(path)} AS {name} (RECOVERY_MODE no_wal_writes)")
            try:
                cursor.execute(f"COPY FROM DATABASE {self._name} TO {name}; USE {name}")
                [(stored,)] = cursor.execute("SELECT json FROM progress").fetchall()
                clean = msgspec.structs.replace(
                    msgspec.json.decode(stored, type=Progress), has_purged_rows=False
                )
                cursor.execute("UPDATE progress SET json = ?", [msgspec.json.encode(clean)])
                cursor.execute(f"CHECKPOINT {name}")
            finally:
                cursor.execute(f"USE memory; DETACH {name}")

    def close(self) -> None:
        self._writer.close()
        with self.engine.cursor() as cursor:
            cursor.execute(f"DETACH {self._name}")

    def _commit(self, statements: Sequence[str], **reached: object) -> None:
        """They go in one call, because after each call this thread may have to wait for the GIL."""
        progress = msgspec.structs.replace(self.progress, **reached)
        saving = f"UPDATE progress SET json = unhex('{msgspec.json.encode(progress).hex()}')"
        try:
            self._writer.execute("; ".join(("BEGIN", *statements, saving, "COMMIT")))
        except duckdb.OutOfMemoryException:  # queries held the memory, so a later try may succeed
            self._writer.rollback()
            raise
        self.progress = progress

    def _deletes(self, changes: Changes) -> Iterator[str]:
        gone = {
            column: [*changes.executions[executions.c[column.name]], *purged]
            for column, purged in changes.purged.items()
        }
        if not self._register("gone", dict(gone)):
            return
        # The hashes are several times quicker to search than the keys.
        alike = "SELECT min(position) FROM executions WHERE workflow_hash IN (SELECT workflow_hash FROM gone)"
        yield f"SET VARIABLE first = ({alike})"
        are_gone = "position >= getvariable('first') AND execution_key IN (SELECT execution_key FROM gone)"
        if self.progress.has_steps:
            yield f"DELETE FROM steps WHERE {are_gone}"
        yield f"DELETE FROM executions WHERE {are_gone}"

    def _executions(self, changes: Changes) -> Iterator[str]:
        if not self._register("runs", changes.executions):
            return
        rows = "SELECT * FROM runs"
        if held := self._register("side", changes.values):
            wide = (
                f"{value} AS {name}"
                for each in changes.side_attributes
                for name, _, value in _wide_columns(each, held)
            )
            pivoted = f"SELECT execution_key, {', '.join(wide)} FROM side GROUP BY execution_key"
            rows += f" LEFT JOIN ({pivoted}) USING (execution_key) ORDER BY position"
        yield f"INSERT INTO executions BY NAME {rows}"

    def _steps(self, changes: Changes) -> Iterator[str]:
        runs = changes.executions
        position_of = dict(zip(runs[executions.c.execution_key], runs[executions.c.position], strict=True))
        positions = list(map(position_of.__getitem__, changes.steps[steps.c.execution_key]))
        if self._register("new_steps", {executions.c.position: positions, **changes.steps}):
            yield "INSERT INTO steps BY NAME SELECT * FROM new_steps"

    def _register(self, name: str, columns: ColumnsByName) -> Mapping[str, Array]:
        """Leaves out the columns that are all null, as most are. With no rows, that is all of them."""
        arrays = {
            column.name: Array(values, _TYPES[column.type.python_type][1])
            for column, values in columns.items()
            if values and (values[0] is not None or values.count(None) < len(values))
        }
        if arrays:
            table = Table.from_pydict(dict(arrays))  # pyright: ignore[reportUnknownMemberType]
            self._writer.register(name, table)
        return arrays


def _wide_columns(definition: Definition, held: Iterable[str] = ()) -> Sequence[tuple[str, str, str]]:
    """Each one's name and type, and the aggregate that makes it from the side table's `held` columns."""
    name, source = wide_name(definition), column_name(definition)

    def pivot(function: str, column: str) -> str:
        return f"{function}({column if column in held else 'NULL'}) FILTER (slot = {definition.slot:d})"

    if definition.type is AttributeType.KEYWORD_LIST:
        return [(name, "VARCHAR[]", pivot("list", source))]
    suffixes = ("", "_folded") if source == "text_value" else ("",)
    return [(name + each, _VALUE_TYPES[source], pivot("any_value", source + each)) for each in suffixes]


def _quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
