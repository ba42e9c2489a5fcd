"""The examples in CONTRIBUTING.md, put where it says."""

import importlib
import shutil
import sys

import pytest
from alembic.script import ScriptDirectory

import runglass.gateway.compat
import runglass.sources.engines
from runglass.backends.connections.versions import alembic_config
from runglass.gateway.compat.shims import SHIMS
from testkit import docs, first_release
from testkit.commands import run
from testkit.deployments import ORDERS, deployment_on
from testkit.gateways import event

DECLARATION, MIGRATION, GRAPHQL_LINE, *_, SOURCE, SHIM = docs.blocks("python", "CONTRIBUTING.md")
USE_THE_FIELD = """
import json, sys
from testkit.gateways import event, running_gateway, settings_for

given = json.load(sys.stdin)
with running_gateway(settings_for(given["url"])) as gateway:
    tenant = gateway.tenant()
    tenant.ingest(event("a", owner_team="Pay"), event("b", owner_team="Ship"), event("c"))
    print(json.dumps([tenant.query(given["document"]), gateway.http.get("/console/fields.js").text]))
"""


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    added = []

    def add_module(package, name, example):
        (tmp_path / f"{name}.py").write_text(example.text)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        added.append(f"{package.__name__}.{name}")
        return importlib.import_module(added[-1])

    yield add_module
    for name in added:
        del sys.modules[name]


@pytest.fixture
def deployment(tmp_path, server_of):
    with deployment_on(tmp_path, main=server_of("sqlite")) as deployment:
        yield deployment


def test_a_field_takes_its_declaration_its_migration_and_its_graphql_line(tmp_path):
    def insert(path, after, example):
        file = tmp_path / "runglass" / path
        file.write_text(file.read_text().replace(after, f"{after}\n    {example.text.strip()}", 1))

    for package in first_release.PACKAGES:
        shutil.copytree(docs.ROOT / package, tmp_path / "runglass" / package)
    (tmp_path / "runglass" / "__init__.py").touch()
    (tmp_path / "testkit").symlink_to(docs.ROOT / "testkit")
    insert("core/fields.py", "class Field(BuiltIn):", DECLARATION)
    insert("schema/executions.py", "\nclass Execution(Node):", GRAPHQL_LINE)
    newest = ScriptDirectory.from_config(alembic_config()).get_current_head()
    versions = tmp_path / "runglass/migrations/versions"
    helpers = next(versions.glob("0002*.py")).read_text().partition("def upgrade")[0]
    (versions / "next.py").write_text(helpers + MIGRATION.text.replace("NEWEST", newest))
    document = """{
      a: executions(where: {ownerTeam: {eq: "pay", ignoreCase: true}}) { nodes { ownerTeam } }
      b: executions(query: "OwnerTeam IS NOT NULL ORDER BY OwnerTeam DESC") { nodes { id: executionId } }
      aggregate(groupBy: [{field: OWNER_TEAM}], measures: [{op: COUNT}]) { nodes { keys { text } } }
    }"""

    answer, script = first_release.run(
        tmp_path.resolve(), USE_THE_FIELD, url=f"sqlite:///{tmp_path}/runglass.db", document=document
    )

    assert answer["a"]["nodes"] == [{"ownerTeam": "Pay"}]
    assert answer["b"]["nodes"] == [{"id": "b"}, {"id": "a"}]
    assert [group["keys"] for group in answer["aggregate"]["nodes"]] == [
        [None],
        [{"text": "Pay"}],
        [{"text": "Ship"}],
    ]
    assert '"OwnerTeam": "KEYWORD"' in script


def test_the_source_is_followed(add_module, deployment, tmp_path):
    add_module(runglass.sources.engines, "my_engine", SOURCE)
    environment = deployment.environment
    with (tmp_path / "runglass.toml").open("a") as settings:
        settings.write(f'\n[sources.mine]\nkind = "my-engine"\nnamespace = "{ORDERS}"\n')

    assert "mine: caught up" in run(environment, "follow", "--once").output
    with deployment.serving() as tenant:
        assert tenant.workflow_ids() == ["order-1"]


def test_the_shim_is_served(add_module, deployment, monkeypatch):
    monkeypatch.setitem(SHIMS, "Acme", add_module(runglass.gateway.compat, "acme", SHIM).endpoints)

    with deployment.serving() as tenant:
        tenant.ingest(event("job-1"))

        assert tenant.request("GET", f"/acme/{ORDERS}/jobs").json() == {"ids": ["job-1"]}
        assert tenant.request("GET", "/acme/other/jobs").status_code == 403
