"""Chooses the databases that the suite runs on, and reports which they were."""

import functools
import os
from contextlib import ExitStack

import pytest

from testkit import servers
from testkit.database_clients import named_url
from testkit.database_copies import keeping_schema
from testkit.gateways import migrate, settings_for

BACKENDS = pytest.StashKey[list[str]]()
VERSIONS = pytest.StashKey[dict[str, str]]()


def requested_backends():
    return os.environ.get("RUNGLASS_TEST_BACKENDS", "").replace(",", " ").split()


def pytest_configure(config):
    requested = requested_backends()
    for kind in requested:
        if kind not in servers.KINDS:
            choices = ", ".join(servers.KINDS)
            raise pytest.UsageError(f"RUNGLASS_TEST_BACKENDS names {kind!r}; choose from {choices}")
        if not servers.is_available(kind):
            raise pytest.UsageError(f"RUNGLASS_TEST_BACKENDS requires {kind}: {servers.HOW_TO_GET[kind]}")
    wanted = requested or servers.KINDS
    config.stash[BACKENDS] = [kind for kind in servers.KINDS if kind in wanted and servers.is_available(kind)]
    config.stash[VERSIONS] = {}
    if hasattr(config, "workeroutput"):
        config.workeroutput["versions"] = config.stash[VERSIONS]


def pytest_generate_tests(metafunc):
    if "server" in metafunc.fixturenames:
        metafunc.parametrize("server", metafunc.config.stash[BACKENDS], indirect=True, scope="session")
    if "gateway" in metafunc.fixturenames:
        layouts = [*metafunc.config.stash[BACKENDS], pytest.param("sharded", marks=pytest.mark.slow)]
        if not metafunc.definition.get_closest_marker("of_stores"):
            layouts.append(pytest.param("on_replica", marks=pytest.mark.slow))
        metafunc.parametrize("gateway", layouts, indirect=True, scope="session")


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    # Under pytest-xdist the workers start the servers, and another process prints the summary.
    node.config.stash[VERSIONS].update(getattr(node, "workeroutput", {}).get("versions", {}))


def pytest_terminal_summary(terminalreporter, config):
    versions = config.stash[VERSIONS]
    lines = []
    for kind in servers.KINDS:
        if kind in versions:
            lines.append(f"{kind}: tested on {versions[kind]}")
        elif kind not in config.stash[BACKENDS]:
            remedy = "add it to RUNGLASS_TEST_BACKENDS" if requested_backends() else servers.HOW_TO_GET[kind]
            lines.append(f"{kind}: left out; {remedy}")
    if lines:
        terminalreporter.section("databases")
        terminalreporter.line("\n".join(lines))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server_of(pytestconfig):
    """Gives the server of a kind, started on first use.

    Servers live here because pytest tears a parametrised fixture down whenever its parameter changes.
    """
    with ExitStack() as running:

        @functools.cache
        def server_of(kind):
            if kind not in pytestconfig.stash[BACKENDS]:
                pytest.skip(f"{kind} is left out")
            server = running.enter_context(servers.start(kind))
            pytestconfig.stash[VERSIONS][kind] = server.version
            if not named_url(kind):  # it may be Citus, whose databases cannot be copied
                running.enter_context(keeping_schema(server, lambda url: migrate(settings_for(url))))
            return server

        yield server_of


@pytest.fixture(scope="session")
def server(request, server_of):
    """Each available database server in turn."""
    return server_of(request.param)


@pytest.fixture
def empty_database_url(server):
    with server.database() as url:
        yield url
