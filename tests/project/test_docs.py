import shlex

import graphql
import httpx2
import pytest
from graphql import OperationType

from runglass.schema.roots import schema
from testkit import docs
from testkit.commands import run


def examples(language):
    return pytest.mark.parametrize("example", docs.blocks(language), ids=lambda block: block.place)


@examples("graphql")
def test_a_graphql_example_runs_without_errors(example, demo, sqlite_tenant):
    document = graphql.parse(example.text)
    kind = graphql.get_operation_ast(document).operation
    if kind is OperationType.SUBSCRIPTION:
        assert graphql.validate(graphql.build_schema(schema.as_str()), document) == []
        return
    url, token = demo.url, demo.token
    if kind is OperationType.MUTATION:  # other tests rely on the demo's registry
        gateway = sqlite_tenant.gateway
        url = gateway.url
        token = gateway.token("*", scopes=["admin"], default_namespace=sqlite_tenant.namespace)

    with httpx2.Client(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False) as http:
        answer = http.post(f"{url}/graphql", json={"query": example.text}).json()

    assert "errors" not in answer
    for name, value in answer["data"].items():
        assert value is not None, f"{name} found nothing"
        assert not isinstance(value, dict) or value.get("nodes") != [], f"{name} found nothing"


def test_the_readmes_first_answer_is_the_demos(demo, environment):
    (example,) = docs.blocks("console", "README.md")
    command, *shown = example.text.splitlines()
    environment |= {"RUNGLASS_URL": demo.url, "RUNGLASS_TOKEN": demo.token}

    result = run(environment, *shlex.split(command)[2:])

    def keys(lines):  # the counts depend on the time of day
        return sorted(line.split()[:2] for line in lines)

    assert keys(result.stdout.splitlines()) == keys(shown)


@examples("jsonl")
def test_an_example_of_event_records_is_stored_whole(example, environment):
    result = run(environment, "ingest", "-", input=example.text)

    assert result.exit_code == 0, result.output
    assert f": {len(example.text.splitlines())} stored," in result.stdout


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    for link in docs.links(page):
        if ":" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in docs.anchors(target), link
