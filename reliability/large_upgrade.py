"""Migrates a large SQLite store of release 0.1.0, and checks that it is whole.

That release writes 10,000 runs, which SQL then copies under new ids, as writing them all would take long.
"""

import time
from collections import Counter

from testkit import first_release
from testkit.deployments import Deployment
from testkit.figures import NAMES, Measured, Skipped, check_equal
from testkit.gateways import migrate
from testkit.large_stores import digests_of, multiply
from testkit.model_step_queries import Executions, Steps
from testkit.servers import SQLiteServer

from .checking import serving
from .context import Context, measured
from .jobs.upgrades import WRITE
from .ledger import TYPES, Ledger

_RUNS, _WRITTEN, _ONE_WITH_STEPS_IN = 1_000_000, 10_000, 10
_COUNTS = '{ executions { totalCount } rush: executions(query: "Tags = rush") { totalCount } }'
_STEPS = """{ aggregateSteps(groupBy: {field: STATUS}, measures: {op: COUNT}) {
  nodes { keys { text } values { text } }
} }"""


def large_upgrade(context: Context) -> Measured:
    if context.kind != "sqlite":
        raise Skipped("only SQLite is tried")
    written = min(_WRITTEN, context.scaled(_RUNS))
    copies, file = context.scaled(_RUNS) // written, context.folder / "runglass.db"
    records = Ledger(context.rng).draw(written)
    for record in records:
        if (record["event_id"] - 1) // 2 % _ONE_WITH_STEPS_IN:
            del record["node_name"], record["node_status"]
    release, url = first_release.unpack(context.folder.resolve() / "release"), f"sqlite:///{file}"
    first_release.run(release, WRITE, url=url, types=TYPES, records=records)
    columns = multiply(file, copies, len(records))
    before, size = digests_of(file, columns), file.stat().st_size
    print("Written.", flush=True)

    deployment = Deployment(context.folder, {"main": url}, variables={"RUNGLASS_REPLICA": "false"})
    deployment.sections["server"] = {"query_timeout_ms": 600_000, "write_timeout_ms": 600_000}
    model, began = Executions(records, TYPES), time.monotonic()
    migrate(deployment.settings)
    schema_seconds = time.monotonic() - began
    print("The schema is changed.", flush=True)
    with serving(deployment) as tenant:
        counts = [int(each["totalCount"]) for each in tenant.query(_COUNTS).values()]
        rush = model.select({"attribute": {"key": "Tags", "containsAny": ["rush"]}})
        check_equal("Counts, before the steps are worked out", counts, [written * copies, len(rush) * copies])
    began = time.monotonic()
    deployment.succeed("migrate")
    steps_seconds = time.monotonic() - began

    check_equal("The old columns of every row", digests_of(file, columns), before)
    with serving(deployment) as tenant:
        groups = tenant.query(_STEPS)["aggregateSteps"]["nodes"]
    steps = Counter(step["status"] for step in Steps(model).select() * copies)
    check_equal("Steps", {each["keys"][0]["text"]: int(each["values"][0]["text"]) for each in groups}, steps)
    figures = {
        "Runs": written * copies,
        "Events": len(records) * copies,
        "Steps": steps.total(),
        "MiB before": size / 2**20,
        "MiB after": file.stat().st_size / 2**20,
        "Seconds to change the schema": schema_seconds,
        "Seconds to work out the steps": steps_seconds,
    }
    return measured(figures, {NAMES["sqlite"]: SQLiteServer.version})
