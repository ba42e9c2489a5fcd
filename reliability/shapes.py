"""Draws queries of one shape with different operands, so that the SQL for all of them is compiled once."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from testkit import model_step_queries, strategies
from testkit.strategies import _COUNTS

from .ledger import Record

_OPERANDS = (
    *(strategies.NAMES, strategies.TEXTS, strategies.INTEGERS, strategies.DOUBLES, strategies.TIMES),
    *(strategies.STEP_KINDS, strategies.ERROR_TYPES, model_step_queries.AGES, _COUNTS),
)


class _SameShape(Random):
    """Its seed decides every choice but those among operands."""

    def __init__(self, seed: float, operands: Random) -> None:
        super().__init__(seed)
        self._operands = operands

    def choice(self, seq: Any) -> Any:
        return self._operands.choice(seq) if _are_operands(seq) else super().choice(seq)

    def sample(self, population: Any, k: int, **_: Any) -> list[Any]:
        return (
            self._operands.sample(population, k)
            if _are_operands(population)
            else super().sample(population, k)
        )


def _are_operands(choices: Sequence[object]) -> bool:
    return any(choices[: len(each)] == each for each in _OPERANDS)


def of_one_shape(rng: Random, draw: Callable[[Random], Record], most: int) -> list[Record]:
    """No two are the same, so a shape with no operands gives one query."""
    seed = rng.random()
    return list({str(query): query for query in (draw(_SameShape(seed, rng)) for _ in range(most))}.values())
