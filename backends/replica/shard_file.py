"""One DuckDB file, which holds one shard as of one position. Every call here blocks.

Batches are appended in order of their executions' positions, which the steps carry too. So DuckDB's minimum
and maximum of each block find a changed run's old rows, with no index.
"""

import secrets
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import duckdb
import msgspec
import sqlalchemy as sa

from ...core.freshness import NO_COMMIT, Commit
from ...core.model import Status, StepStatus
from ..dialects.duckdb import ID_TRIGRAMS, TRIGRAMS_MACRO
from ..sharding.stored_shard import StoredShard
from ..tables import executions, steps
from .arrow import ArrowRows, declared
from .changes import EXECUTION_COLUMNS, STEP_COLUMNS, Changes
from .engine import Connection
from .sparse import ColumnsByName

# Compressing ids saves little, slows the fill, and doubles the time to search them or to fetch a page.
_UNCOMPRESSED = {"execution_key", "workflow_id", "id"}
# Questions mostly filter by the first two and rank by the third, highest first. With each batch in this
# order, a filter skips whole vectors, and a percentile takes half the time.
_SORTED_BY = {
    executions: ("status", "workflow_type", "duration_ms"),
    steps: ("status", "name", "duration_ms"),
}
_STATUSES = {executions: Status, steps: StepStatus}
_VECTOR_SIZE = 2_048


def _create(table: sa.Table, columns: Iterable[sa.Column[Any]], *others: str) -> str:
    def defined(column: sa.Column[Any]) -> str:
        if column.name == "status":  # an enum is quicker to test and to group by, and sorts as it is listed
            return f"status ENUM {tuple(sorted(map(str, _STATUSES[table])))}"
        return declared(column) + " USING COMPRESSION uncompressed" * (column.name in _UNCOMPRESSED)

    return f"CREATE TABLE {table.name} ({', '.join((*map(defined, columns), *others))});"


# Another version of DuckDB may hash differently.
_LAYOUT = f"""/* {duckdb.__version__} */ {TRIGRAMS_MACRO}
{_create(executions, EXECUTION_COLUMNS, f"{ID_TRIGRAMS} UBIGINT")}
{_create(steps, [executions.c.position, *STEP_COLUMNS])}"""


class Progress(msgspec.Struct, frozen=True):
    """It is stored in the transaction that stores the rows."""

    shard_id: int
    placement_epoch: int
    registry_token: int
    commit: Commit = NO_COMMIT  # the newest that any of its rows may reflect
    position: int = 0
    has_steps: bool = False
    has_purged_rows: bool = False  # deleted rows stay in a file until it is written again
    added: frozenset[str] = frozenset()  # the columns of the side table's attributes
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
        self._writer, self._is_loading = engine.cursor(), False
        self._registered: list[ArrowRows] = []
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

    def apply(self, changes: Changes, shard: StoredShard) -> None:
        """Replaces the changed executions."""
        added = {str(each.name): each for each in changes.executions if each.name not in executions.c}
        for name in added.keys() - self.progress.added:
            self._writer.execute(f"ALTER TABLE executions ADD COLUMN IF NOT EXISTS {declared(added[name])}")
        if deletes := list(self._deletes(changes)):
            self._end_loading()  # DuckDB writes every row again if a transaction deletes any of its own
        removes_purged = changes.replaced is None and any(changes.purged.values())
        self._commit(
            [*deletes, *self._insert(executions, changes.executions), *self._steps(changes)],
            position=changes.through,
            commit=shard.commit,
            registry_token=shard.registry_token,
            has_purged_rows=self.progress.has_purged_rows or removes_purged,
            added=self.progress.added | added.keys(),
        )

    def add_steps(self, changes: Changes, shard: StoredShard) -> None:
        """For a file that was filled without them."""
        is_last = changes.through == self.progress.position
        self._commit(list(self._steps(changes)), commit=shard.commit, has_steps=is_last)

    @contextmanager
    def loading(self) -> Generator[None]:
        """Makes the changes inside one transaction, so that each row group is compressed only once."""
        self._writer.begin()
        self._is_loading = True
        yield
        self._end_loading()
        self.checkpoint()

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

    def _end_loading(self) -> None:
        if self._is_loading:
            self._is_loading = False
            self._writer.commit()

    def _commit(self, statements: Sequence[str], **reached: object) -> None:
        """They go in one call, because after each call this thread may have to wait for the GIL."""
        progress = msgspec.structs.replace(self.progress, **reached)
        saving = f"UPDATE progress SET json = unhex('{msgspec.json.encode(progress).hex()}')"
        script = "; ".join((*statements, saving))
        try:
            self._writer.execute(script if self._is_loading else f"BEGIN; {script}; COMMIT")
        except duckdb.OutOfMemoryException:  # queries held the memory, so a later try may succeed
            self._writer.rollback()
            raise
        finally:
            while self._registered:
                self._registered.pop().arrays.clear()
        self.progress = progress

    def _deletes(self, changes: Changes) -> Iterator[str]:
        if changes.replaced:
            are_gone = f"position IN ({', '.join(f'{position:d}' for position in changes.replaced)})"
        elif changes.replaced is None and self._register("gone", _changed_or_purged(changes)):
            # The hashes are several times quicker to search than the keys.
            alike = "workflow_hash IN (SELECT workflow_hash FROM gone)"
            yield f"SET VARIABLE first = (SELECT min(position) FROM executions WHERE {alike})"
            are_gone = (
                "position >= getvariable('first') AND execution_key IN (SELECT execution_key FROM gone)"
            )
        else:
            return
        if self.progress.has_steps:
            yield f"DELETE FROM steps WHERE {are_gone}"
        yield f"DELETE FROM executions WHERE {are_gone}"

    def _steps(self, changes: Changes) -> Iterator[str]:
        runs = changes.executions
        position_of = dict(zip(runs[executions.c.execution_key], runs[executions.c.position], strict=True))
        positions = list(map(position_of.__getitem__, changes.steps[steps.c.execution_key]))
        return self._insert(steps, {executions.c.position: positions, **changes.steps})

    def _insert(self, table: sa.Table, columns: ColumnsByName) -> Iterator[str]:
        if names := self._register(f"new_{table.name}", columns):
            is_large = len(columns[executions.c.position]) > _VECTOR_SIZE
            order = [f"{name} DESC" for name in _SORTED_BY[table] if is_large and name in names]
            ordered = f" ORDER BY {', '.join(order)}" if order else ""
            selected = f"*, trigrams(workflow_id) AS {ID_TRIGRAMS}" if table is executions else "*"
            yield f"INSERT INTO {table.name} BY NAME SELECT {selected} FROM new_{table.name}{ordered}"

    def _register(self, name: str, columns: ColumnsByName) -> Collection[str]:
        """Returns the names of the columns that have any value."""
        rows = ArrowRows(columns)
        if rows.arrays:
            self._writer.register(name, rows)
            self._registered.append(rows)
        return rows.arrays.keys()


def _changed_or_purged(changes: Changes) -> ColumnsByName:
    runs = changes.executions
    return {column: [*runs[executions.c[column.name]], *purged] for column, purged in changes.purged.items()}


def _quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
