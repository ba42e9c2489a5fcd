"""Reads a run's family a level at a time: its retries and continuations, and all that they started."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ...core.instants import parse_instant
from ...core.limits import MAX_PAGE_SIZE
from .client import PAGE_FIELDS, WARNING_FIELDS, Client, Json, next_cursor
from .executions import EXECUTION_FIELDS

_RunKey = tuple[str, str]

# A request asks for a few children of many parents, or for many of a few, and so for at most 10,000 runs.
_CHILDREN_A_PARENT = (10, 100, MAX_PAGE_SIZE)
_RUNS_A_REQUEST = 10_000
_ID_CHARACTERS_A_REQUEST = 100_000  # long ids would otherwise pass the limit on a request's size
_OLDEST_FIRST = "orderBy: [{field: STARTED_AT}]"
_CHAINS = f"""query ($namespace: String, $where: Filter, $first: Int, $after: String) {{
  page: executions(namespace: $namespace, where: $where, {_OLDEST_FIRST}, first: $first, after: $after) {{
    nodes {{ {EXECUTION_FIELDS} }} {PAGE_FIELDS} {WARNING_FIELDS}
  }}
}}"""
# `children` has an index, which a filter on the parents' ids does not.
_CHILDREN = f"""query (
  $namespace: String, $where: Filter, $first: Int, $after: String, $each: Int, $afterChild: String
) {{
  page: executions(namespace: $namespace, where: $where, first: $first, after: $after) {{
    nodes {{
      id: executionId workflowId
      children({_OLDEST_FIRST}, first: $each, after: $afterChild) {{
        nodes {{ {EXECUTION_FIELDS} }} {PAGE_FIELDS}
      }}
    }}
    {PAGE_FIELDS}
  }}
}}"""
_PARENT = f"""query ($namespace: String, $id: String!, $workflowId: String) {{
  execution(namespace: $namespace, id: $id, workflowId: $workflowId) {{ {EXECUTION_FIELDS} }}
}}"""


def key_of(run: Json) -> _RunKey:
    return run["workflowId"], run["id"]


def root_of(client: Client, run: Json) -> Json:
    """Climbs as far as the parents are stored. Records can make a run its own ancestor."""
    seen = {key_of(run)}
    while True:
        has_parent = run["parentExecutionId"] is not None  # a child's later runs may not name it
        workflow_id, id = (
            (run["parentWorkflowId"], run["parentExecutionId"]) if has_parent else _chain_of(run)
        )
        is_new = (workflow_id, id) not in seen
        above = is_new and client.data(_PARENT, {"id": id, "workflowId": workflow_id})["execution"]
        if not above or key_of(above) in seen:
            return run
        run = above
        seen.add(key_of(run))


class Family:
    """Stops at `most` runs, and keeps those nearest the top."""

    def __init__(self, client: Client, run: Json, most: int | None) -> None:
        self._client = client
        self._most = most
        self._seen: set[_RunKey] = set()
        self._under: defaultdict[_RunKey | None, list[Json]] = defaultdict(list)
        self.first_left_out: Json | None = None
        level = self._add([(None, run)])
        while level:
            level += self._add(self._rest_of_chains(level))
            level = self._add(self._children([run for _, run in level]))

    def rows(self) -> Iterator[Json]:
        """Yields each run before its children, with its `depth` and whether it `isLast` of its siblings."""
        pending = self._siblings(None, 0)
        while pending:
            yield (row := pending.pop())
            pending += self._siblings(key_of(row), row["depth"] + 1)

    def _siblings(self, parent: _RunKey | None, depth: int) -> list[Json]:
        """They come last first. The runs of one chain stay together."""
        chains: defaultdict[_RunKey, list[Json]] = defaultdict(list)
        for run in sorted(self._under.get(parent, ()), key=_rank):
            chains[_chain_of(run)].append(run)
        runs = [run for chain in chains.values() for run in chain]
        return [run | {"depth": depth, "isLast": run is runs[-1]} for run in reversed(runs)]

    def _add(self, found: Iterable[tuple[_RunKey | None, Json]]) -> list[tuple[_RunKey | None, Json]]:
        """Takes runs with their parents, and returns the new ones. It asks for none once it is full."""
        added: list[tuple[_RunKey | None, Json]] = []
        for parent, run in () if self.first_left_out else found:
            if key_of(run) in self._seen:
                continue
            if len(self._seen) == self._most:
                self.first_left_out = run
                break
            self._seen.add(key_of(run))
            self._under[parent].append(run)
            added.append((parent, run))
        return added

    def _rest_of_chains(
        self, level: Sequence[tuple[_RunKey | None, Json]]
    ) -> Iterator[tuple[_RunKey | None, Json]]:
        """Not every engine names the parent in a child's later runs."""
        parents = {_chain_of(run): parent for parent, run in level}
        for batch in _batches(parents, MAX_PAGE_SIZE):
            where = _among(batch)
            ids = where.pop("executionId")
            where["or"] = [{"firstExecutionId": ids}, {"executionId": ids}]
            for run in self._client.nodes(_CHAINS, {"where": where}, None):
                if _chain_of(run) in parents:
                    yield parents[_chain_of(run)], run

    def _children(self, runs: Sequence[Json]) -> Iterator[tuple[_RunKey, Json]]:
        cursors: dict[_RunKey, str | None] = dict.fromkeys(map(key_of, runs))
        for each in _CHILDREN_A_PARENT:
            parents, cursors = list(cursors), {}
            for batch in _batches(parents, _RUNS_A_REQUEST // each):
                yield from self._page_of_children(batch, None, cursors)
        while cursors:
            parent, cursor = cursors.popitem()
            yield from self._page_of_children([parent], cursor, cursors)

    def _page_of_children(
        self, parents: Sequence[_RunKey], after: str | None, cursors: dict[_RunKey, str | None]
    ) -> Iterator[tuple[_RunKey, Json]]:
        """Notes in `cursors` the parents that have more."""
        wanted, each = set(parents), min(_RUNS_A_REQUEST // len(parents), MAX_PAGE_SIZE)
        variables = {"where": _among(parents), "first": len(parents), "each": each, "afterChild": after}
        for parent in self._client.nodes(_CHILDREN, variables, None):
            if (key := key_of(parent)) in wanted:
                yield from ((key, child) for child in self._client.read(parent["children"]))
                if cursor := next_cursor(parent["children"]):
                    cursors[key] = cursor


def _chain_of(run: Json) -> _RunKey:
    return run["workflowId"], run["firstExecutionId"] or run["id"]


def _rank(run: Json) -> tuple[float, int, int, _RunKey]:
    start = parse_instant(run["startedAt"]) if run["startedAt"] else float("-inf")
    return start, int(run["runNumber"] or 0), int(run["attempt"] or 0), key_of(run)


def _among(keys: Sequence[_RunKey]) -> Json:
    """This also matches one key's workflow with another's id, so the caller checks what comes back."""
    workflow_ids, ids = (sorted(set(each)) for each in zip(*keys, strict=True))
    return {"workflowId": {"in": workflow_ids}, "executionId": {"in": ids}}


def _batches(keys: Iterable[_RunKey], most: int) -> Iterator[list[_RunKey]]:
    batch: list[_RunKey] = []
    characters = 0
    for key in keys:
        batch.append(key)
        characters += len(ascii(key))
        if len(batch) == most or characters > _ID_CHARACTERS_A_REQUEST:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
