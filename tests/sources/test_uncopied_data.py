"""An answer is not called complete while its source has data to copy."""

import pytest

from runglass.backends.source_states import Phase, SourceRow
from runglass.core.access import Grant, Permission
from testkit.followers import with_store
from testkit.gateways import event

BOTH = """{
    runs: executions(first: 1) { pageInfo { endCursor } freshness { complete } }
    steps { freshness { complete } }
    withStep: executions(query: "HAS STEP (Name = a)") { freshness { complete } }
}"""


@pytest.mark.parametrize(
    ("phase", "has_runs", "has_steps"),
    [
        (Phase.NOT_STARTED, False, False),
        (Phase.READING_RUNS, False, False),
        (Phase.READING_HISTORIES, True, False),
        (Phase.CAUGHT_UP, True, True),
    ],
)
def test_each_surface_says_whether_the_copy_has_what_it_needs(sqlite_tenant, phase, has_runs, has_steps):
    tenant = sqlite_tenant
    tenant.ingest(event("a"), event("b"))
    scope = Grant.for_operator("follower").scope(tenant.namespace, Permission.ADMIN)
    with_store(
        tenant,
        lambda store: SourceRow(store.cluster, scope, "engine", "temporal").change(
            lambda state: setattr(state, "phase", phase)
        ),
    )

    answer = tenant.query(BOTH)
    metrics = tenant.request("GET", "/metrics/workflows").text
    listing = tenant.request("GET", "/api/workflows", params={"namespace": tenant.namespace}).json()

    assert [each["freshness"]["complete"] for each in answer.values()] == [has_runs, has_steps, has_steps]
    assert answer["runs"]["pageInfo"]["endCursor"]
    assert f'runglass_workflow_metrics_complete{{namespace="{tenant.namespace}"}} {has_runs:.1f}' in metrics
    assert listing["freshness"]["complete"] == has_runs
