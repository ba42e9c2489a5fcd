"""Hypothesis strategies for ids, slices, patterns, monitors and views that are nearly right."""

import base64
import json

from hypothesis import strategies as st

from testkit.odd_inputs import NAMES, anything, damaged, mostly, numerals, queries, texts, times

_ID_PIECES = (b":", b"\0", b"\xff", b"0", b"-1", b"9" * 19, b"9" * 990, "²".encode(), b"W", b"X", b"E", b"S")
_TERM_PIECES = (*":=`.%<- \n", " where ", "Execution.", "p", "9" * 400, "now")
_FILE_PIECES = (
    *(each.encode() for each in "[]{}\"'=:,#&*!|\n\t\0\ufeff"),
    *(
        b"\xff",
        b"\\ud800",
        b"[" * 5_000,
        b"9" * 5_000,
        b"2026-02-30",
        b"!!binary ",
        b"!!set ",
        b"!!bool ",
        b"!!timestamp ",
        b"<<: ",
        b"? ",
    ),
)
_STEP_NAMES = ("Name", "Status", "Attempt", "Wait", "Duration", "Age", "StartedAt", "Execution.WorkflowType")
_SUBJECTS = mostly(
    st.sampled_from([name for names in NAMES.values() for name in names]), st.sampled_from(_STEP_NAMES)
)
_SIZES = mostly(st.integers(0, 4), st.sampled_from([-1, 1_000, 1_001, 2**31 - 1, -(2**31)]), 4)
_SECONDS = mostly(st.sampled_from([1, 60, 604_800]), st.sampled_from([0, -1, 604_801, 2**31 - 1]))


def ids_like(issued):
    def encoded(whole):
        return base64.urlsafe_b64encode(whole).rstrip(b"=").decode()

    sound = st.sampled_from(issued)
    insides = sound.map(lambda id: base64.urlsafe_b64decode(id + "=="))
    pieces = st.sampled_from(_ID_PIECES)
    return st.one_of(
        st.builds(bytes.__add__, insides, pieces).map(encoded),
        damaged(damaged(insides, pieces), pieces).map(encoded),
        damaged(sound, texts),
    )


def representations(namespace, issued):
    kinds = st.sampled_from([f"Runglass{kind}" for kind in ("Workflow", "Execution", "Event", "Step")])
    own_id = mostly(st.sampled_from("abc") | texts, anything)
    keys = (
        {"id": mostly(ids_like(issued), anything)},
        {"namespace": mostly(st.just(namespace), anything), "workflowId": own_id, "executionId": own_id},
    )
    sound = st.one_of(
        *(st.fixed_dictionaries({"__typename": mostly(kinds, anything), **key}) for key in keys)
    )
    return mostly(sound, anything)


def slices(issued):
    cursors = damaged(st.sampled_from(issued), texts)
    return st.fixed_dictionaries(
        {}, optional={"first": _SIZES, "last": _SIZES, "after": cursors, "before": cursors}
    )


def patterns_like(*names):
    prefixes = [f"{name[:length]}*" for name in names for length in (0, 5, -5, -3, -2, -1, 999)]
    return damaged(st.sampled_from([*names, *prefixes]), st.sampled_from("*?%_.\n") | texts)


def _term(template, *parts):
    return damaged(st.builds(template.format, *parts), st.sampled_from(_TERM_PIECES) | texts)


filters = st.sampled_from(
    ["Status = failed", "size > 1", "depot != 'a'", "StartedAt > now - 900w"]
) | queries(is_full=True)
names = mostly(st.sampled_from(["a", "é '\"%", "n" * 200]), texts)
_OPS = ("min", "max", "sum", "avg", "distinct", "p0", "p50", "p99.999", "p100", "p101", f"p1.{'0' * 400}1")
_measures = st.one_of(
    st.just("count"),
    _term("{} where {}", st.sampled_from(["count", "ratio"]), filters),
    _term("{}:{}", st.sampled_from(_OPS), _SUBJECTS),
)
_thresholds = st.sampled_from(["0", "1", "5%", "999%", "5m", "1e9w", "now - 1h"]) | numerals | times
_odd_conditions = _term("{} {}", st.sampled_from([">", ">=", "<", "<=", "=", "!="]), _thresholds)
_dimensions = _term("{}", _SUBJECTS) | _term(
    "{}:{}", st.sampled_from(NAMES["time"]), st.sampled_from(["minute", "5m", "day", "week", "month"])
)
_subjects = mostly(st.just("EXECUTIONS"), st.just("STEPS"), 7)
monitors = st.fixed_dictionaries(
    {
        "name": names,
        "condition": mostly(st.just(">= 0"), _odd_conditions, 2),
        "groupBy": st.lists(_dimensions, max_size=2),
    },
    optional={
        "subject": _subjects,
        "description": mostly(st.just("a"), texts, 3),
        "query": filters,
        "measure": _measures,
        "minCount": _SIZES,
        "everySeconds": _SECONDS,
    },
)
views = st.fixed_dictionaries(
    {"name": names}, optional={"subject": _subjects, "query": filters, "fragment": texts}
)


@st.composite
def monitor_files(draw):
    """A file's name and content. JSON's values serve as TOML's and YAML's too."""
    members = draw(monitors) | draw(mostly(st.just({}), st.dictionaries(names, anything, max_size=1), 4))
    pairs = [(json.dumps(key), json.dumps(value)) for key, value in members.items()]
    name, text = draw(
        st.sampled_from(
            [
                ("m.json", json.dumps([members])),
                ("m.toml", "[[monitors]]\n" + "".join(f"{key} = {value}\n" for key, value in pairs)),
                ("m.yaml", "monitors:\n-\n" + "".join(f"  {key}: {value}\n" for key, value in pairs)),
            ]
        )
    )
    pieces = st.sampled_from(_FILE_PIECES)
    return name, draw(damaged(damaged(st.just(text.encode()), pieces), pieces))
