"""Guesses from a few executions which subjects can be counted together. A wrong guess costs only time."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ..attributes import unpack_writes
from ..fields import Field
from ..limits import MAX_DIMENSIONS
from ..model import Execution
from ..query import Key

SAMPLE_SIZE = 200
_FEW_VALUES = 25
# Up to about here, grouping by several subjects at once is quicker than by each in turn.
_MOST_GROUPS = 1_500


class Sample:
    def __init__(self, executions: Sequence[Execution]) -> None:
        self._executions = executions
        self._attributes: defaultdict[str, list[object]] = defaultdict(list)
        for execution in executions:
            for write in unpack_writes(execution.packed_attributes):
                self._attributes[write.key].append(write.text)

    def few_values(self, subject: Field | Key) -> int | None:
        """How many groups the subject is likely to make. None if they are many, or it is seldom present."""
        values = self._values(subject)
        distinct = len(set(values))
        if not 0 < distinct <= min(_FEW_VALUES, len(values) / 4):
            return None
        return distinct + (len(values) < len(self._executions))

    def may_be_an_id(self, subject: Field | Key) -> bool:
        values = self._values(subject)
        return 4 * len(set(values)) >= 3 * len(values)

    def _values(self, subject: Field | Key) -> list[object]:
        if isinstance(subject, Key):
            found = self._attributes[subject.label]
        else:
            found = [getattr(each, subject.column) for each in self._executions]
        return [value for value in found if value is not None]


def in_batches(sizes: Mapping[Field | Key, int]) -> Sequence[Collection[Field | Key]]:
    """Puts each subject, the largest first, in the first batch that has room for its groups."""
    batches: list[dict[Field | Key, int]] = []
    for subject, size in sorted(sizes.items(), key=lambda each: -each[1]):
        roomy = (
            batch
            for batch in batches
            if len(batch) < MAX_DIMENSIONS and math.prod(batch.values()) * size <= _MOST_GROUPS
        )
        if (batch := next(roomy, None)) is None:
            batches.append(batch := {})
        batch[subject] = size
    return batches
