"""Answers of the type that a client expects, whose values are odd. Each takes a seeded `random.Random`."""

from msgspec import inspect

from testkit.strategies import INTEGERS, NAMES, TEXTS, TIMES

# The words that the engines' mappings look for, and ids that are few enough to meet again.
_WORDS = (
    *(
        "running",
        "success",
        "failed",
        "queued",
        "up_for_retry",
        "RUNNING",
        "COMPLETED",
        "FAILED",
        "SCHEDULED",
    ),
    *("STARTED", "SUCCESS", "FAILURE", "IN_PROGRESS", "STEP_START", "STEP_FAILURE", "EventConnection"),
    *("dagster/retry_number", "1700000000000", "Flow run encountered an exception: Bad: no"),
)
_ODD_TEXTS = (*NAMES, *TEXTS, "\0", "²", "9" * 30, "-1", "/", "..", "a/../b?c#d", "x" * 20_000)
_NUMBERS = (0, -1.5, 1e-300, 1e12, 1e18, 1.7e308, -1.7e308)


def answer_for(random, shape):
    return _value(random, inspect.type_info(shape), "", depth=8)


def _value(random, type, name, depth):
    def usually(usual, odd):
        return random.choice(odd if random.random() < 0.02 else usual)

    match type:
        case inspect.Metadata():
            return _value(random, type.type, name, depth)
        case inspect.UnionType():
            has_value = depth > 0 and random.random() < (0.3 if "ursor" in name else 0.9)
            others = [each for each in type.types if not isinstance(each, inspect.NoneType)]
            return _value(random, random.choice(others), name, depth) if has_value else None
        case inspect.StructType():
            return {
                each.encode_name: _value(random, each.type, each.encode_name, depth - 1)
                for each in type.fields
                if each.name != "errors"
            }
        case inspect.ListType():
            size = random.randint(0, 3) * (depth > 0)
            return [_value(random, type.item_type, name, depth - 1) for _ in range(size)]
        case inspect.DictType():
            keys = ("runs", "log0", "log1", "log2", random.choice(_ODD_TEXTS))
            return {key: _value(random, type.value_type, key, depth - 1) for key in keys if usually([1], [0])}
        case inspect.StrType():
            known = {"__typename": ["EventConnection"], "timestamp": ["1700000000000"]}
            return usually(
                "ab" if name.lower().endswith(("id", "key")) else known.get(name, _WORDS), _ODD_TEXTS
            )
        case inspect.DateTimeType():
            return usually(TIMES[:6], (*TIMES, "2026-01-01T00:00:00"))
        case inspect.IntType():
            return usually((0, 1, 2), (*INTEGERS, 10**30))
        case inspect.FloatType():
            return usually((1_700_000_000.5, 1_700_000_009), _NUMBERS)
        case inspect.BoolType():
            return random.random() < 0.3
        case _:
            return random.choice((*_ODD_TEXTS, *_NUMBERS, *INTEGERS, None, True, [], ["a", 1], {"a": [{}]}))
