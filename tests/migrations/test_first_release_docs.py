"""The examples in the docs of release 0.1.0 still work, once the steps of CHANGELOG.md are taken."""

import inspect
import re
import shlex

import graphql
import pytest

from runglass.core import instants
from runglass.gateway.cli import main
from runglass.gateway.quotas.policy import read_quota_file
from runglass.gateway.settings import load_settings
from runglass.schema.documents import SCHEMA
from runglass.sources.following.registry import configured_sources
from testkit import docs, first_release
from testkit.commands import run
from testkit.gateways import running_gateway, settings_for

pytestmark = pytest.mark.slow

ASK = """
import asyncio, json, sys
from runglass.core import instants
from runglass.gateway.demo import _load_samples
from tests.commands import run
from tests.gateways import running_gateway, settings_for

given = json.load(sys.stdin)
settings = settings_for(given["url"])
asyncio.run(_load_samples(settings))
now = instants.now()
instants.now = lambda: now
with running_gateway(settings) as gateway:
    print(json.dumps([now, answers(gateway, run, **given["examples"])]))
"""
OPAQUE = ("cursor", "endCursor", "changesCursor", "next_cursor")


def answers(gateway, run, documents, queries, bodies, commands):
    """Both releases run this."""
    import csv
    import shlex

    tenant = gateway.tenant("orders")
    environment = {"RUNGLASS_URL": gateway.url, "RUNGLASS_TOKEN": tenant.token}
    listing = "query ($q: String) { executions(query: $q, first: 1000) { nodes { workflowId startedAt } } }"
    return [
        *(tenant.query(document) for document in documents),
        *(tenant.query(listing, q=query) for query in queries),
        *(
            tenant.request(
                "POST", "/api/workflows/query", content=body, headers={"Content-Type": "application/json"}
            )
            .raise_for_status()
            .json()
            for body in bodies
        ),
        *(
            list(csv.DictReader(run(environment, *shlex.split(command)[1:], "--csv").stdout.splitlines()))
            for command in commands
        ),
    ]


@pytest.fixture
def examples(release, monkeypatch):
    monkeypatch.setattr(docs, "ROOT", release)
    monkeypatch.setattr(docs, "PAGES", [release / "README.md", *sorted(release.glob("docs/**/*.md"))])
    return lambda *wanted: [block.text for block in docs.blocks(*wanted)]


def upgraded(document):
    return re.sub(r"\{ id\b", "{ id: executionId", document)


def as_far_as(old, new):
    """A release may add members, and has cursors of its own."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: old[key] if key in OPAQUE else as_far_as(old[key], new.get(key)) for key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def test_each_query_gets_the_same_answer_from_the_migrated_sample(release, examples, tmp_path, monkeypatch):
    url, documents = f"sqlite:///{tmp_path / 'sample.db'}", examples("graphql")
    given = {
        "documents": [each for each in documents if each.startswith(("{", "query"))],
        "queries": "".join(examples("query")).splitlines(),
        "bodies": examples("json", "docs/compatibility/hopskip.md"),
        "commands": examples("sh", "docs/recipes.md"),
    }
    asked = [each for kind in given.values() for each in kind]
    now, before = first_release.run(release, inspect.getsource(answers) + ASK, url=url, examples=given)

    assert run({"RUNGLASS_DATABASE_URL": url}, "migrate").exit_code == 0
    monkeypatch.setattr(instants, "now", lambda: now)
    with running_gateway(settings_for(url)) as gateway:
        after = answers(gateway, run, **given | {"documents": list(map(upgraded, given["documents"]))})
        for each in documents:
            assert graphql.validate(SCHEMA, graphql.parse(upgraded(each))) == []
            if each.startswith("mutation"):
                gateway.tenant("orders").query(each)

    assert len(asked) > 40
    assert all(before)
    assert {
        each: (old, new)
        for each, old, new in zip(asked, before, after, strict=True)
        if as_far_as(old, new) != old
    } == {}


def test_each_settings_file_loads(examples, environment, tmp_path, monkeypatch):
    files = [each for each in examples("toml") if "ariadne" not in each]
    run(environment, "migrate")  # one file names the default database, which must exist
    environment |= {"RUNGLASS_CONFIG": str(tmp_path / "runglass.toml")}
    monkeypatch.setenv("TEMPORAL_API_KEY", "a key")

    for text in files:
        (tmp_path / "runglass.toml").write_text(text)
        configured_sources(load_settings(environment).sources)
    (tmp_path / "quotas.json").write_text(examples("json", "docs/limits.md")[1])

    assert len(files) > 10
    assert read_quota_file(str(tmp_path / "quotas.json")).max_concurrent == 256


def test_each_command_runs(examples, environment, tmp_path, monkeypatch):
    """Those that need a server, an engine or other databases are only parsed."""
    monkeypatch.chdir(tmp_path)
    for name in ("events.jsonl", "more.jsonl"):
        (tmp_path / name).write_text(examples("jsonl")[0])
    lines = re.findall(
        r"(?:^|[(|] ?|gateway )runglass ([^\n<]*?)(?:\)\"?(?: \\)?$| ?<<END|$)", "".join(examples("sh")), re.M
    )

    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        if name in ("attributes", "check", "ingest", "migrate", "purge", "token"):
            result = run(
                environment, name, *arguments, input=examples("jsonl")[0].replace('"namespace":"orders",', "")
            )
            assert result.exit_code == 0 or "--older-than" in arguments, (name, arguments, result.output)
        else:
            main.get_command(None, name).make_context(name, arguments)

    assert len(lines) > 30
