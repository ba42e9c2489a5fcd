"""What queries of steps and ages should answer, and random ones to ask."""

import re
from datetime import timedelta

from runglass.core.identity import execution_key
from testkit import model, model_step_rules, strategies
from testkit.model import _all, _compare, _missing_first, _not
from testkit.strategies import _COUNTS, _EQUALITY, _ORDERED, _tests, _text_tests

TEXT_FIELDS = {"name": strategies.NAMES, "kind": strategies.STEP_KINDS, "errorType": strategies.ERROR_TYPES}
LONG_FIELDS = ("attempt", "waitMs", "durationMs", "ageMs")
TIME_FIELDS = ("scheduledAt", "startedAt", "closedAt")
FIELDS = ("status", *TEXT_FIELDS, *LONG_FIELDS, *TIME_FIELDS)
# Some of `strategies.TIMES` lie after this, and the others give these ages.
NOW = model.instant("2026-11-14T12:00:01Z")
AGES = (-(2**63), -1, 0, 1, 999, 1_000, 1_001, 1_794_657_601_000, 2**63 - 1)


class Executions(model.Model):
    """Adds ages and `hasStep`."""

    def __init__(self, records, types):
        super().__init__(records, types)
        for execution in self.executions:
            fields = execution.fields
            fields["ageMs"] = _age(fields["dueAt"], fields["status"] in model.OPEN)
            for step in execution.steps:
                step["execution"] = execution
                step["ageMs"] = _age(
                    step["scheduledAt"] or step["startedAt"], step["status"] in model_step_rules.OPEN
                )

    def _test_member(self, execution, name, given):
        if name == "hasStep":
            return any(Steps(self).test(step, given) for step in execution.steps)
        if name == "ageMs":
            return _compare(execution.fields[name], given, int)
        return super()._test_member(execution, name, given)


class Steps:
    """It has the methods of a `Model` that `model_aggregates` uses."""

    def __init__(self, executions):
        self.executions = executions

    def select(self, where=None, order_by=None, of=None):
        """With `of`, the steps of that execution."""
        owners = [of] if of else self.executions.executions
        chosen = [step for each in owners for step in each.steps if self.test(step, where or {})]
        orders = {}
        for order in order_by or ():
            orders.setdefault(order["field"], order)
        if not of:
            chosen.sort(key=_first_time_and_ids)
        if [*orders.values()][-1]["direction"] == "DESC" if orders else not of:
            chosen.reverse()
        for order in reversed(orders.values()):
            chosen.sort(
                key=lambda step, order=order: _missing_first(self.value(step, order)),
                reverse=order["direction"] == "DESC",
            )
        return chosen

    def value(self, step, subject):
        if "field" in subject:
            return step[_BY_ENUM[subject["field"]]]
        of_execution = {"field": subject["executionField"]} if "executionField" in subject else subject
        return self.executions.value(step["execution"], of_execution)

    def attribute(self, step, key):
        return self.executions.attribute(step["execution"], key)

    def test(self, step, where):
        return _all(self._test_member(step, name, given) for name, given in where.items())

    def _test_member(self, step, name, given):
        match name:
            case "and":
                return _all(self.test(step, part) for part in given)
            case "or":
                return _not(_all(_not(self.test(step, part)) for part in given))
            case "not":
                return _not(self.test(step, given))
            case "isOpen":
                return (step["status"] in model_step_rules.OPEN) == given
            case "execution":
                return self.executions.test(step["execution"], given)
        read = model.instant if name in TIME_FIELDS else int if name in LONG_FIELDS else str
        return _compare(step[name], given, read)


def _age(since, is_open):
    return (NOW - since) // timedelta(milliseconds=1) if is_open and since and since <= NOW else None


def _first_time_and_ids(step):
    first = step["scheduledAt"] or step["startedAt"] or step["closedAt"]
    return _missing_first(first), execution_key(*step["execution"].identity), step["stepId"]


def as_enum(name):
    return re.sub("([A-Z])", r"_\1", name).upper()


_BY_ENUM = {as_enum(name): name for name in FIELDS}


def filters(random, depth=2, hops=2):
    """`hops` is how many times it may go to the execution, or back to its steps."""
    match random.choice(("and", "or", "or", "not", "not", "leaf", "leaf")) if depth else "leaf":
        case "and" | "or" as joiner:
            return {joiner: [filters(random, depth - 1, hops) for _ in range(2)]}
        case "not":
            return {"not": filters(random, depth - 1, hops)}
    return leaves(random, random.choice((*FIELDS, "isOpen", *["execution"] * 3 * bool(hops))), hops)


def leaves(random, subject, hops=2):
    if subject == "execution":
        return {subject: execution_filters(random, hops - 1)}
    if subject == "isOpen":
        return {subject: random.random() < 0.5}
    if subject == "status":
        return {subject: _tests(random, _EQUALITY, strategies.STEP_STATUSES)}
    if subject in TEXT_FIELDS:
        return {subject: _text_tests(random, TEXT_FIELDS[subject])}
    operands = strategies.TIMES if subject in TIME_FIELDS else AGES if subject == "ageMs" else (*_COUNTS, 999)
    return {subject: _tests(random, _ORDERED, operands)}


def execution_filters(random, hops=1):
    match random.choice(("plain", "plain", "age", *["hasStep"] * 2 * bool(hops))):
        case "plain":
            where = strategies.filters(random, 1)
        case "age":
            where = leaves(random, "ageMs")
        case _:
            where = {"hasStep": filters(random, 1, hops - 1)}
    return {"not": where} if random.random() < 0.3 else where


def orders(random):
    chosen = random.choices(FIELDS, k=random.choice((0, 1, 1, 2, 3)))
    return [{"field": as_enum(name), "direction": random.choice(("ASC", "DESC"))} for name in chosen]
