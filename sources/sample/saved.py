"""The demo's monitors and views, by namespace. Two of the monitors fire for the incident in the sample."""

from ...core.monitors.definition import MonitorDefinition
from ...core.saved import Subject
from ...core.views import ViewDefinition

_FAILURE_RATE = "ratio where Status IN (failed, timed_out)"

SAMPLE_MONITORS: dict[str, tuple[MonitorDefinition, ...]] = {
    "orders": (
        MonitorDefinition(
            "Orders are failing",
            "> 10%",
            query="ClosedAt > now - 5h",
            group_by=("WorkflowType",),
            measure=_FAILURE_RATE,
            min_count=20,
        ),
        MonitorDefinition(
            "Card charges are slow",
            "> 20s",
            description="The payment provider usually answers within ten seconds.",
            subject=Subject.STEPS,
            query="Name = charge_card AND ClosedAt > now - 3h",
            measure="p95:Duration",
            min_count=5,
        ),
    ),
    "billing": (
        MonitorDefinition(
            "No invoices", "= 0", query="WorkflowType = billing.invoice AND StartedAt > now - 1d"
        ),
    ),
}

SAMPLE_VIEWS: dict[str, tuple[ViewDefinition, ...]] = {
    "orders": (
        ViewDefinition("Failures by region", fragment="page=insights&by=Region&rank=rate&range=6h"),
        ViewDefinition("Steps that are retrying", Subject.STEPS, "IsOpen AND Attempt > 1"),
    ),
}
