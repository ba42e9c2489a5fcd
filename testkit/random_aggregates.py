"""Random aggregates of executions and of steps, as `testkit.model_aggregates` takes them."""

import pytest

from testkit import model, model_step_queries, strategies
from testkit.model_aggregates import SHORT_BUCKETS
from testkit.model_step_queries import FIELDS, LONG_FIELDS, TIME_FIELDS, as_enum

ZONES = ("UTC", "America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Kiritimati")
BUCKETS = ("MINUTE", "HOUR", "DAY", "WEEK", "MONTH")
LISTS = [{"attribute": key} for key, type in strategies.TYPES.items() if type == "keyword_list"]
GROUPABLE = [*strategies.SORTABLE, *LISTS]
FIELD_TYPES = dict.fromkeys(model.LONG_FIELDS, "int") | dict.fromkeys(model.TIME_FIELDS, "datetime")
TYPES = [*(FIELD_TYPES.get(name, "keyword") for name in model.FIELDS)]
TYPES += [strategies.TYPES[subject["attribute"]] for subject in GROUPABLE[len(TYPES) :]]
OF_EXECUTION = [
    *({"executionField": each["field"]} for each in strategies.SORTABLE[:8]),
    *({"attribute": key} for key in ("EarlyKeyword", "EarlyKeyword_List", "LateInt")),
    {"executionField": "AGE_MS"},
    {"executionField": "STARTED_AT", "bucket": "DAY", "timeZone": "Asia/Kathmandu"},
    {"attribute": "LateDatetime", "bucket": "TEN_MINUTES", "timeZone": "Asia/Kathmandu"},
]
STEP_DIMENSIONS = [
    *({"field": as_enum(name)} for name in FIELDS),
    *({"field": "CLOSED_AT", "bucket": each, "timeZone": "America/St_Johns"} for each in SHORT_BUCKETS),
    *OF_EXECUTION,
]


def of_type(*types):
    return [subject for subject, type in zip(GROUPABLE, TYPES, strict=True) if type in types]


def random_dimension(random, subject):
    if subject in of_type("datetime") and random.random() < 0.8:
        return subject | {"bucket": random.choice(BUCKETS), "timeZone": random.choice(ZONES)}
    return subject


def random_measure(random):
    op, subjects = random.choice(
        (
            *(("COUNT", [{}]), ("RATIO", [{}]), ("COUNT_DISTINCT", GROUPABLE), ("COUNT_DISTINCT", LISTS)),
            *(("MIN", strategies.SORTABLE), ("MAX", strategies.SORTABLE)),
            *(("SUM", of_type("int", "double")), ("AVG", of_type("int", "double"))),
            ("PERCENTILE", of_type("int", "double", "datetime")),
        )
    )
    measure = {"op": op, **random.choice(subjects)}
    if op == "PERCENTILE":
        measure["percentile"] = random.choice((0, 10, 33.3, 50, 95, 100))
    if op == "RATIO" or random.random() < 0.3:
        measure["where"] = {"and": [strategies.filters(random, 1)]}
    return measure


def random_query(random, subjects, measured=3):
    dimensions = [random_dimension(random, subject) for subject in subjects]
    measures = [{"op": "COUNT"}, *(random_measure(random) for _ in range(measured))]
    # The last digits of a sum of doubles that are far apart in size may differ, and must not decide an order.
    exact = [at for at, measure in enumerate(measures) if measure["op"] not in ("SUM", "AVG")]
    columns = [*({"measure": at} for at in exact), *({"dimension": at} for at in range(len(dimensions)))]
    test = random.choice(({"gt": 1}, {"lte": 2}, {"ne": 1}, {"gte": 0}, {"exists": True}))
    return {
        "where": strategies.filters(random, 1) if random.random() < 0.3 else {},
        "groupBy": dimensions,
        "measures": measures,
        "having": [{"measure": 0, "int": test}] if random.random() < 0.3 else [],
        "orderBy": [
            column | {"direction": random.choice(("ASC", "DESC"))}
            for column in random.choices(columns, k=random.randint(0, 2))
        ],
    }


def random_step_measure(random):
    op, names = random.choice(
        (
            *(("COUNT_DISTINCT", FIELDS), ("MIN", FIELDS), ("MAX", FIELDS), ("RATIO", ())),
            *(("SUM", LONG_FIELDS[1:]), ("AVG", LONG_FIELDS), ("PERCENTILE", (*LONG_FIELDS, *TIME_FIELDS))),
        )
    )
    measure = {"op": op} | ({"field": as_enum(random.choice(names))} if names else {})
    if op == "PERCENTILE":
        measure["percentile"] = random.choice((0, 50, 95))
    if op == "RATIO" or random.random() < 0.3:
        measure["where"] = model_step_queries.filters(random, 1)
    return measure


def random_step_query(random, subject, measured=3):
    return {
        "where": model_step_queries.filters(random, 1) if random.random() < 0.3 else {},
        "groupBy": [subject, *random.sample(STEP_DIMENSIONS, random.randint(0, 1))],
        "measures": [{"op": "COUNT"}, *(random_step_measure(random) for _ in range(measured))],
        "having": [],
        "orderBy": [],
    }


def close_to(value):
    return pytest.approx(value, rel=1e-14, abs=0) if isinstance(value, float) else value
