"""The examples of docs/clients.md, with the real clients and their default caches."""

import json
import os
import re
import shutil
import subprocess

import pytest

from testkit import docs
from testkit.gateways import Tenant, event, running_gateway, settings_for
from testkit.tools import TESTS, require_node

# Each pair of runs shares the ids that the source gave them.
RUNS = [
    ("orders", "order-1001", "nightly", "FAILED"),
    ("orders", "order-1002", "nightly", "COMPLETED"),
    ("staging", "order-1001", "nightly", "RUNNING"),
    ("staging", "order-1002", "nightly", "CANCELLED"),
    ("staging", "order-1002", "again", "WAITING"),
]
# Another subgraph has these names too, for other things.
COMPOSE = """
import { composeServices } from "@apollo/composition";
import { parse } from "graphql";
const other = `extend schema @link(url: "https://specs.apollo.dev/federation/v2.3", import: ["@key"])
  type Query { events: [Event]  node(id: ID!): Node  executions: Int }
  interface Node { key: Int }  type Event { page: PageInfo  at: DateTime }
  type Order { size: Long }  type PageInfo { total: Int }  type DateTime { day: Int }  enum Long { YES }`;
const sdls = { other, runglass: await new Response(process.stdin).text() };
const { errors } = composeServices(Object.entries(sdls).map(([name,
    sdl]) => ({ name, typeDefs: parse(sdl) })));
console.log(JSON.stringify(errors?.map(String) ?? []));
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with running_gateway(settings_for(f"sqlite:///{tmp_path_factory.mktemp('clients')}/store.db")) as gateway:
        for namespace, workflow_id, execution_id, status in RUNS:
            gateway.tenant(namespace).ingest(event(workflow_id, execution_id=execution_id, status=status))
        yield gateway


@pytest.fixture(scope="module")
def node(served, tmp_path_factory):
    program, folder = require_node(), tmp_path_factory.mktemp("project")
    (folder / "src").mkdir()
    (folder / "node_modules").symlink_to(TESTS / "node_modules")
    (folder / "compose.mjs").write_text(COMPOSE)
    (folder / "relay.config.json").write_text(docs.blocks("json", "docs/clients.md")[0].text)
    shutil.copy(docs.ROOT / "schema/schema.graphql", folder)
    for block in docs.blocks("js", "docs/clients.md"):
        (folder / re.match(r"// (\S+)", block.text)[1]).write_text(block.text)

    def node(script, granted="*", given=""):
        own = {"RUNGLASS_URL": served.url, "RUNGLASS_TOKEN": served.token(granted)}
        environment = os.environ | own | {"APOLLO_TELEMETRY_DISABLED": "1"}
        done = subprocess.run(
            [program, script],
            cwd=folder,
            env=environment,
            input=given,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return node


@pytest.mark.parametrize("script", ["apollo.mjs", "urql.mjs", "relay.mjs"])
def test_a_client_keeps_runs_with_the_same_ids_apart(node, script):
    if script == "relay.mjs":
        node("node_modules/relay-compiler/cli.js")
    assert sorted(tuple(line.split()) for line in node(script).splitlines()) == sorted(RUNS)


@pytest.mark.parametrize(("granted", "workflow"), [("orders", {"status": "FAILED"}), ("staging", None)])
def test_a_gateway_follows_a_link_to_a_workflow_that_the_token_grants(node, granted, workflow):
    answer = json.loads(node("federation.mjs", granted).splitlines()[-1])
    assert answer == {"data": {"orders": [{"number": 1001, "workflow": {"latestExecution": workflow}}]}}


def test_the_subgraph_composes_beside_one_with_the_same_names(served, node):
    reader = Tenant(served, "orders", served.token("orders"))
    answer = reader.request("POST", "/graphql/subgraph", json={"query": "{ _service { sdl } }"}).json()
    assert json.loads(node("compose.mjs", given=answer["data"]["_service"]["sdl"])) == []
