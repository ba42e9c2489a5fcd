import csv
import io
import json
import shlex

import httpx2
import pytest

from testkit import docs
from testkit.commands import run

RECIPES = list(zip(*(docs.blocks(kind, "docs/recipes.md") for kind in ("sh", "graphql")), strict=True))


def rows_of(data):
    """A group is a list of its columns, and anything else maps names to values."""
    [(field, answer)] = data.items()
    if field.startswith("aggregate"):
        return [
            [v["text"] if v else "" for v in group["keys"] + group["values"]] for group in answer["nodes"]
        ]
    return [row for node in answer.get("executions", answer)["nodes"] for row in flattened(node)]


def flattened(node):
    if "events" in node:
        return node["events"]["nodes"]
    children, open_steps = node.pop("children", {"nodes": []})["nodes"], node.pop("steps", None)
    row = {a["key"]: a["raw"] for a in node.pop("attributes", ())} | node.pop("execution", {}) | node
    return [
        row | ({"waitingOn": [step["name"] for step in open_steps["nodes"]]} if open_steps else {}),
        *children,
    ]


def shows(text, value):
    if isinstance(value, list):
        return [step["name"] for step in json.loads(text)] == value
    return text == ("" if value is None else str(value))


def agree(printed, asked):
    return len(printed) == len(asked) and all(
        list(row.values()) == wanted
        if isinstance(wanted, list)
        else all(
            shows(row[name if name in row else name.replace("executionId", "id")], value)
            for name, value in wanted.items()
        )
        for row, wanted in zip(printed, asked, strict=True)
    )


@pytest.mark.parametrize(("command", "document"), RECIPES, ids=[command.place for command, _ in RECIPES])
def test_a_recipe_finds_something_and_its_command_and_request_agree(command, document, demo, environment):
    program, *arguments = shlex.split(command.text)
    environment |= {"RUNGLASS_URL": demo.url, "RUNGLASS_TOKEN": demo.token}

    with httpx2.Client(
        headers={"Authorization": f"Bearer {demo.token}"}, timeout=60, trust_env=False
    ) as http:

        def ask():
            return rows_of(http.post(f"{demo.url}/graphql", json={"query": document.text}).json()["data"])

        # `now` moves on, so a row may cross the edge of a window on either side of the command.
        before, as_csv, after = ask(), run(environment, *arguments, "--csv"), ask()
    as_written = run(environment, *arguments)

    assert (program, as_written.exit_code) == ("runglass", 0), as_written.output
    assert len(as_written.stdout.splitlines()) > 2
    rows = csv.DictReader(io.StringIO(as_csv.stdout))
    printed = [{name: text.removeprefix("'") for name, text in row.items()} for row in rows]
    assert agree(printed, before) or agree(printed, after), (printed, after)
    is_of_groups = isinstance(after[0], list)
    assert (
        len({[*row.values()][-1] if is_of_groups else row.get("id") or row["executionId"] for row in printed})
        > 1
    )


def test_a_shown_distinct_count_accepts_an_estimate():
    distinct = [document.text for _, document in RECIPES if "COUNT_DISTINCT" in document.text]

    assert distinct
    assert all("estimated" in text for text in distinct)
