import json

import pytest

from testkit import docs, planted
from testkit.clients import Shell
from testkit.monitors import closed, in_state

RATE = """
[[monitors]]
name = "rate \\"é\\""
query = "ClosedAt > now - 1h"
group_by = "WorkflowType"
measure = "ratio where Status = failed"
condition = "> 5%"
"""
NAME = 'rate "é"'
QUIET = '[[monitors]]\nname = "quiet"\ncondition = "= 0"\n'


@pytest.fixture
def runglass(sqlite_tenant, environment):
    return Shell(sqlite_tenant, environment)


@pytest.fixture
def file(tmp_path):
    def file(text, name="monitors.toml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return file


def names(runglass):
    return [each["name"] for each in runglass.json("monitors", "list")]


def test_apply_creates_updates_and_prunes(runglass, file):
    def applied(text, *options):
        return [
            line.split()[0]
            for line in runglass("monitors", "apply", file(text), *options).stdout.splitlines()
        ]

    assert (applied(RATE + QUIET, "--dry-run"), names(runglass)) == (["Created"] * 2, [])
    assert applied("\ufeff" + (RATE + QUIET).replace("\n", "\r\n")) == ["Created"] * 2
    assert applied(runglass("monitors", "export").stdout) == ["Unchanged"] * 2
    assert applied(RATE.replace("5%", "6%")) == ["Kept,", "Updated"]
    assert (applied(QUIET, "--prune"), names(runglass)) == (["Deleted", "Unchanged"], ["quiet"])
    assert [runglass("monitors", "delete", "quiet").exit_code for _ in range(2)] == [0, 1]


def test_yaml_and_json_mean_the_same(runglass, file):
    as_yaml = "monitors:\n  slow:\n    subject: Steps\n    groupBy: [Name]\n    condition: '> 3'\n"
    as_json = json.dumps([{"name": "slow", "subject": "STEPS", "group_by": ["Name"], "condition": "> 3"}])

    assert runglass("monitors", "apply", file(as_yaml, "m.YML")).stdout == 'Created "slow".\n'
    assert runglass("monitors", "apply", file(as_json, "m.json")).stdout == 'Unchanged "slow".\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (QUIET + RATE.replace("failed", "faild"), 'measure: The query is invalid at position 9. "faild"'),
        (QUIET + "chanels = []", 'monitor 1 has an unknown key, "chanels". Did you mean "channels"?'),
        (QUIET + "min_count = 'x'", "Expected `int`"),
        (QUIET * 2, '2 monitors named "quiet"'),
        ("", "missing required field `monitors`"),
        ("[[", "is not a file of monitors"),
        (QUIET.encode("utf-16"), "not UTF-8"),
        ("".join(QUIET.replace("quiet", f"m{n}") for n in range(101)), "101 monitors, and the limit is 100"),
    ],
    ids=range(8),
)
def test_a_file_with_any_mistake_changes_nothing(runglass, file, text, words):
    result = runglass("monitors", "apply", file(text), "--prune")

    assert (result.exit_code, names(runglass)) == (2, [])
    assert words in result.stderr


def test_a_monitor_is_tried_then_fires_and_is_muted(runglass, sqlite_tenant, file):
    sqlite_tenant.ingest(closed("a", "order\x1b[2J", "failed", seconds_ago=1_800))

    (tried,) = runglass.json("monitors", "try", file(RATE), "--since", "2h", "--points", "5")
    runglass("monitors", "apply", file(RATE))
    in_state(sqlite_tenant, NAME, "FIRING")

    assert (tried["group"], tried["value"], tried["state"]) == (
        {"WorkflowType": "order\x1b[2J"},
        1.0,
        "FIRING",
    )
    assert runglass("alerts", "--firing").stdout.splitlines()[1].split()[2:5] == [
        "FIRING",
        "order\\x1b[2J",
        "100.0%",
    ]
    assert "until 2100-01-01" in runglass("monitors", "mute", NAME, "2100-01-01T00:00:00Z").stdout
    assert runglass("monitors", "mute", NAME, "2h").exit_code == 0
    assert runglass.json("monitors", "list")[0]["mutedUntil"] < "2100"
    assert runglass("monitors", "mute", NAME, "soon").exit_code == 2
    runglass("monitors", "unmute", NAME)
    assert runglass.json("monitors", "list")[0]["mutedUntil"] is None


def test_the_monitors_in_the_docs_apply(runglass, file):
    text = docs.blocks("toml", "docs/monitors.md")[1].text

    assert 'no channel "pager"' in runglass("monitors", "apply", file(text)).stderr
    without_channels = file(text.replace('channels = ["pager"]', ""))
    (alert,) = runglass.json("monitors", "try", without_channels, "--points", "2")
    assert alert["monitor"] == "No runs"
    assert runglass("monitors", "apply", without_channels).stdout.count("Created") == 4


def test_views_are_saved_and_give_their_query(runglass):
    assert "Did you mean" in runglass("views", "save", "bad", "Stats = failed").stderr
    runglass("views", "save", "retrying", "Attempt > 1", "--steps")

    assert [(each["name"], each["subject"]) for each in runglass.json("views", "list")] == [
        ("retrying", "STEPS")
    ]
    assert runglass("views", "query", "retrying").stdout == "Attempt > 1\n"
    assert [runglass("views", "delete", "retrying").exit_code for _ in range(2)] == [0, 1]
    assert runglass("views", "query", "retrying").exit_code == 1


def test_compare_prints_the_cause_with_its_shares(runglass, sqlite_tenant):
    sqlite_tenant.register(Customer="keyword")
    sqlite_tenant.ingest(*planted.runs(1, next(iter(planted.CAUSES.values()))))

    result = runglass("compare", "Status = failed", "IsTerminal")

    selected = int(result.stderr.split()[0])
    assert result.stdout.splitlines()[1].split() == [
        "Customer",
        "=",
        '"c7"',
        "6",
        f"{6 / selected:.1%}",
        "0",
        "0.0%",
    ]
    assert runglass.json("compare", "Status = failed")[1]["isOutcome"] is True
    assert "Nothing sets them apart" in runglass("compare", "WorkflowType = order").stderr
    assert "  Status = faild\n           ^" in runglass("compare", "Status = faild", "IsTerminal").stderr
