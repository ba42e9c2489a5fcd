"""A store that release 0.1.0 wrote is migrated, and nothing in it is lost."""

import re
import time

import pytest
import sqlalchemy as sa

from runglass.backends.tables import metadata
from runglass.core.errors import Misconfigured
from testkit import first_release, stores
from testkit.deployments import ORDERS, Crash
from testkit.followers import follow_once
from testkit.gateways import event, migrate, running_gateway, settings_for, wait_until
from testkit.listing import having
from testkit.schemas import described, refusal_to_open
from testkit.subscribers import subscribed

pytestmark = pytest.mark.slow

START = 1_700_000_000_000
EVERYTHING = """{
  executions(first: 1000) { totalCount nodes {
    id: executionId workflowId workflowType status taskQueue businessKey
        buildId runNumber startedAt closedAt durationMs
    lastEventType lastEventAt currentNode eventCount historyComplete parentWorkflowId parentExecutionId
    attributes { key raw state } children { totalCount }
  } }
  tagged: executions(first: 1000, query: "Tags = 'tag-1' AND Total > 5") { nodes { id: executionId } }
  events(first: 1000) { nodes {
    id: eventId sequence type at nodeName nodeStatus attributeWrites { key raw } execution { id: executionId }
  } }
  attributeDefinitions { key type version valueCount staleCount unparseableCount }
  attributeJournal { key type version actor at }
  unregisteredAttributes { key valueCount suggestedType }
  sources { name kind phase currentAsOf }
}"""
AS_RELEASED = re.sub(r"id: \w+Id", "id", EVERYTHING)  # the upgrade step of CHANGELOG.md, undone
WRITE = """
import json, sys
from runglass.backends.maintenance.purging import Purge
from tests.gateways import running_gateway, settings_for
from tests.subscribers import changes_cursor
from tests.test_following import follow_once, with_store

async def purge(store):
    work = Purge.of_workflow(store.cluster, "orders", "purged")
    while await store.cluster.write(work.shards[0], work.remove_some) is not None:
        pass

async def step(follower):
    pass

given = json.load(sys.stdin)
with running_gateway(settings_for(given["url"])) as gateway:
    tenant = gateway.tenant("orders")
    tenant.register(Total="double", Tags="keyword_list", Note="text")
    for event in given["events"]:
        tenant.ingest(event)
    with_store(tenant, purge)
    times = gateway.tenant("times")
    times.register(At="datetime")
    for name, value in {"compact": 202611141200, "right": 1794657600000}.items():
        times.ingest({"workflow_id": name, "sequence": 1, "event_type": "e", "attributes": {"At": value}})
    for _ in range(3):
        follow_once(tenant, step)
    print(json.dumps({"answer": tenant.query(given["document"]), "cursor": changes_cursor(tenant)}))
"""


def history():
    for number in range(8):
        attributes = {"Total": number or "none", "Tags": [f"tag-{number % 3}", "Ünï"], "Loose": {"a": 1}}
        parent = {"parent_workflow_id": "w0", "root_workflow_id": "w0"} if number % 2 else {}
        yield event(f"w{number}", at=START, workflow_type="Straße", attributes=attributes, **parent)
        yield event(f"w{number}", 2, "step", node_name="bill", node_status="ok", attributes={"Loose.a": None})
    yield event("delayed", at=START, due_at=START + 8_000, attributes={"Note": "Disk full on nœud-7, café"})
    yield event("delayed", 2, "ended", at=START + 8_050, status="completed")
    yield event("purged", at=START, status="failed", attributes={"email_a@example.com": 1})


@pytest.fixture(scope="module")
def upgraded(server, release):
    """The tenant, and what the first release told it. The migration is killed before each of its steps."""
    begun = set()

    def kill_before_each_new_step(statement, _):
        if statement.split()[0] in ("ALTER", "CREATE", "DROP", "UPDATE", "DELETE"):
            step = "".join(character for character in statement if not character.isdigit())
            if step not in begun:
                begun.add(step)
                raise Crash

    with server.database() as url:
        before = first_release.run(release, WRITE, url=url, events=list(history()), document=AS_RELEASED)
        assert "`runglass migrate`" in refusal_to_open(url)
        with stores.intercepting(kill_before_each_new_step):
            while True:
                try:
                    migrate(settings_for(url))
                    break
                except Crash:
                    pass
        assert len(begun) > 20
        with running_gateway(settings_for(url)) as gateway:
            tenant = gateway.tenant(ORDERS)
            yield tenant, before | {"answer_after": tenant.query(EVERYTHING)}


def test_every_answer_is_the_same(upgraded):
    _, before = upgraded

    assert before["answer_after"] == before["answer"]
    assert before["answer"]["executions"]["totalCount"] == "9"
    assert before["answer"]["tagged"]["nodes"]


def test_the_tables_are_those_of_a_new_store(upgraded, empty_database_url):
    stores.on_connection(empty_database_url, metadata.create_all)

    migrated = stores.on_connection(upgraded[0].gateway.settings.backends["main"].url, described)

    assert migrated == stores.on_connection(empty_database_url, described)


def test_a_follower_goes_on_from_its_checkpoint(upgraded):
    steps = []

    async def step(follower):
        steps.append(follower.checkpoint.taken)

    follow_once(upgraded[0], step)

    assert steps == [4]


def test_a_tombstone_is_dated_at_the_migration(upgraded):
    tenant, now = upgraded[0], int(time.time() * 1_000)

    assert tenant.ingest(event("purged", at=now - 3_600_000))["purged"] == 1
    assert tenant.ingest(event("purged", at=now + 1_000))["stored"] == 1


def test_stored_text_can_be_searched_by_word(upgraded):
    assert having(upgraded[0], "Note", text={"matches": "CAFE disk"}) == {"delayed"}


def test_an_attribute_that_was_misread_as_a_time_is_read_again(upgraded):
    tenant = upgraded[0].gateway.tenant("times")

    def counts():
        return tenant.query("{ attributeDefinitions { staleCount unparseableCount } }")[
            "attributeDefinitions"
        ]

    wait_until(lambda: counts() == [{"staleCount": "0", "unparseableCount": "1"}])
    assert having(tenant, "At", exists=True) == {"right"}


def test_an_old_cursor_has_expired(upgraded):
    tenant, before = upgraded
    with subscribed(tenant, after=before["cursor"]) as socket:
        assert socket.error()["code"] == "CURSOR_EXPIRED"


def test_sending_an_old_file_again_fills_in_the_new_members(upgraded):
    def new_fields():
        fields = "dueAt durationMs rootWorkflowId eventCount"
        return tenant.query(
            f'{{ a: execution(id: "delayed") {{ {fields} }} b: execution(id: "w1") {{ {fields} }} }}'
        )

    tenant = upgraded[0]
    before = new_fields()

    report = tenant.ingest(*history())

    after = new_fields()
    assert (report["stored"], report["conflicting"]) == (5, 0)
    assert (before["a"]["durationMs"], after["a"]["durationMs"]) == ("8050", "50")
    assert (before["b"]["rootWorkflowId"], after["b"]["rootWorkflowId"]) == (None, "w0")
    assert after["a"]["eventCount"] == after["b"]["eventCount"] == "2"
    assert tenant.ingest(*history())["stored"] == 0
    changed = event("w1", 2, "step", node_name="mail", node_status="ok", attributes={"Loose.a": None})
    assert tenant.request("POST", f"/ingest/{ORDERS}", json=changed).json()["conflicting"] == 1


@pytest.mark.parametrize("revision", ["0001", "ae1027a6acf"])
def test_another_alembic_application_may_share_the_database(empty_database_url, revision):
    def install(connection):
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
        connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{revision}')")

    stores.on_connection(empty_database_url, install)
    migrate(settings_for(empty_database_url))

    with stores.opened(settings_for(empty_database_url)) as store:
        assert store.project(stores.snapshot("run", 1)) == ["STORED"]
    theirs = sa.text("SELECT version_num FROM alembic_version")
    (stored,) = stores.on_connection(empty_database_url, lambda each: each.scalars(theirs).all())
    assert stored in (revision, revision.encode())


def test_a_table_of_another_application_is_never_taken_for_ours(empty_database_url):
    stores.on_connection(empty_database_url, lambda each: each.exec_driver_sql("CREATE TABLE events (a INT)"))

    for _ in range(2):
        with pytest.raises(Misconfigured, match='already has a table named "events"'):
            migrate(settings_for(empty_database_url))
