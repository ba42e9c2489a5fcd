"""`runglass serve --follow`."""

import re
from contextlib import contextmanager
from urllib.parse import parse_qsl

import httpx2
import pytest

from runglass.core.errors import Misconfigured
from runglass.gateway.cli.serve_follow import check_namespaces
from runglass.gateway.settings import load_settings
from runglass.sources.following.addresses import tables_of
from runglass.sources.following.registry import configured_sources
from testkit import docs, durable_tables, noetl_tables
from testkit.commands import run, started
from testkit.durable_fixtures import sqlite_engine
from testkit.gateways import Gateway, Tenant, wait_until
from testkit.source_databases import READER_PASSWORD, engine_database
from testkit.temporal_fixtures import FINISH, new_namespace, temporal

__all__ = ["new_namespace", "sqlite_engine", "temporal"]  # fixtures

EXAMPLES = re.findall(r"\| `([a-z+-]+://[^`]+)` \|", (docs.ROOT / "docs/first-minute.md").read_text("utf-8"))


@contextmanager
def linked(environment, *arguments):
    """Yields the process, the view in its link, and the API as the link's token sees it."""
    with started(environment, "serve", "--port", "0", *arguments) as process:
        assert "signed in" in process.stdout.readline(), process.stderr.read()
        url, _, fragment = process.stdout.readline().strip().partition("/#")
        view = dict(parse_qsl(fragment))
        with httpx2.Client(base_url=url, timeout=60, trust_env=False) as http:
            yield process, view, Tenant(Gateway(url, None, http), view["ns"], view["token"])


@pytest.mark.slow
def test_one_command_leads_to_a_signed_in_view_of_three_engines(
    temporal, sqlite_engine, server_of, environment
):
    names = [temporal.client.namespace, "durable-workflow", "noetl"]
    temporal.start("order-1", FINISH)
    durable_tables.Run(sqlite_engine, "order-2").close()
    with engine_database(server_of("postgresql")) as noetl:
        noetl_tables.create(noetl)
        noetl_tables.reset(noetl)
        noetl.run(*noetl_tables.run(7))
        wait_until(lambda: temporal.count("CloseTime IS NOT NULL"))
        addresses = (
            f"temporal://127.0.0.1:{temporal.port}/{names[0]}#lists_per_second=100",
            f"durable-workflow+{sqlite_engine.reader_url}",
            f"noetl+{noetl.reader_url}",
        )
        with linked(environment, *(f"--follow={each}" for each in addresses)) as (process, view, user):
            assert (view["page"], view["ns"]) == ("insights", names[0])
            assert {process.stdout.readline() for _ in names} == {f"{name}: caught up.\n" for name in names}
            document = "query ($all: [String!]) { executions(namespaces: $all) { nodes { workflowId } } }"
            runs = user.query(document, all=names)["executions"]["nodes"]
            assert {run["workflowId"] for run in runs} == {"order-1", "order-2", "7"}
            assert user.error(document, all=["other"])["code"] == "FORBIDDEN"
            process.terminate()
            assert READER_PASSWORD not in "".join(process.communicate(timeout=30))
            assert process.returncode == 0


def test_a_second_server_is_refused_the_namespace_of_the_first(sqlite_engine, environment):
    durable_tables.Run(sqlite_engine, "open")
    first = f"--follow=durable-workflow+{sqlite_engine.reader_url}"
    with linked(environment, first) as (process, _, _):
        assert "caught up" in process.stdout.readline()
        process.terminate()
        process.wait()

    def is_refused(address):
        try:
            check_namespaces(load_settings(environment), configured_sources(tables_of([address])))
        except Misconfigured:
            return True
        return False

    second = f"durable-workflow+{sqlite_engine.reader_url}.other"
    refusal = run(environment, "serve", "--port=0", f"--follow={second}")
    assert refusal.exit_code != 0
    assert "holds runs from another address" in refusal.output
    assert not is_refused(first.removeprefix("--follow="))
    assert not is_refused(f"{second}#namespace=durable-workflow")
    assert is_refused(second)
    assert run(environment, "follow", "--forget", "durable-workflow").exit_code == 0
    assert not is_refused(second)


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        ("temporal://a", "temporal://a:7233/default#reads_per_second=5", "temporal://b"),
        ("airflow://u:one@a", "airflow://u:two@a:8080/", "airflow://u:one@b"),
        ("dbos+postgresql://u:one@a/x", "dbos+postgresql://u:two@a/x", "dbos+postgresql://u:one@a/y"),
    ],
)
def test_an_origin_depends_on_the_server_and_not_on_the_password(first, same, other):
    origins = [configured_sources(tables_of([each]))[0].settings.origin for each in (first, same, other)]
    assert origins[0] == origins[1] != origins[2]


@pytest.mark.parametrize("address", EXAMPLES)
def test_each_address_in_the_docs_makes_a_source(address, monkeypatch):
    for variable in ("TEMPORAL_API_KEY", "AIRFLOW_PASSWORD", "DBOS_SYSTEM_DATABASE_URL"):
        monkeypatch.setenv(variable, "postgresql://app@localhost/app")
    (source,) = configured_sources(tables_of([address]))
    assert address.startswith(source.settings.kind)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("temporal://host", {"address": "host:7233", "source_namespace": "default", "namespace": "default"}),
        ("Temporal://[::1]:7/a.b/", {"address": "[::1]:7", "namespace": "a.b"}),
        ("temporal://host/Shop", {"source_namespace": "Shop", "namespace": "shop-d00aae6b"}),
        ("temporal://host/Prod-*.eu", {"source_namespace": "Prod-*.eu", "namespace": "prod-*"}),
        ("temporal://host/*", {"namespace": "*"}),
        ("temporal://host#tls=true&page_size=5&namespace=7", {"tls": True, "page_size": 5, "namespace": "7"}),
        ("temporal://host#system_attributes=A,B", {"system_attributes": ("A", "B")}),
        ("airflow://a%40b:p%2Fw@host", {"url": "http://host:8080", "username": "a@b", "password": "p/w"}),
        ("prefect+https://host/tools/prefect", {"url": "https://host/tools/prefect", "namespace": "prefect"}),
        (
            "noetl+postgresql://u:p@host/db?sslmode=require",
            {"url": "postgresql://u:p@host/db?sslmode=require"},
        ),
    ],
)
def test_an_address_gives_its_settings(address, expected):
    (source,) = configured_sources(tables_of([address]))
    assert {key: getattr(source.settings, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("localhost:7233", "takes an address"),
        ("temporal://host#tls=\udcff", "takes an address"),
        ("temporel://u:hunter2@host", "Unknown source kind"),
        ("temporal://u:hunter2@host", "api_key_env"),
        ("temporal://host:hunter2", "valid port"),
        ("temporal://host?api_key=hunter2", "options after #"),
        ("temporal://host#page_size=hunter2", "page_size"),
        ("temporal://host#pagesize=1", "unknown field"),
        ("noetl://u:hunter2@host/db", r"noetl\+postgresql"),
        ("noetl+postgresql://u:a#hunter2@host/db", "Percent-encode"),
        ("airflow://u:hunter2/x@host", "Percent-encode"),
    ],
)
def test_a_mistaken_address_is_explained_and_never_quoted(address, message):
    with pytest.raises(Misconfigured, match=message) as refusal:
        configured_sources(tables_of([address]))
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize(
    "source",
    [
        None,
        '[sources.default]\nkind = "temporal"\nnamespace = "orders"',
        '[sources.shop]\nkind = "temporal"\nnamespace = "default"',
        '[sources.shop]\nkind = "temporal"\nnamespace = "*"\nsource_namespace = "*"',
    ],
)
def test_an_address_may_not_take_another_sources_place(source, environment, tmp_path):
    (tmp_path / "runglass.toml").write_text(source or "")
    addresses = ["--follow=temporal://127.0.0.1:1"] * (1 if source else 2)
    result = run(environment | {"RUNGLASS_CONFIG": str(tmp_path / "runglass.toml")}, "serve", *addresses)
    assert (result.exit_code != 0, "namespace" in result.output) == (True, True)
