import pytest
from msgspec.structs import replace

from runglass.core.aggregates.tree import Group
from runglass.core.attributes import Registry
from runglass.core.monitors.definition import MAX_ACTIVE_GROUPS, MonitorDefinition
from runglass.core.monitors.model import Monitor, Unit
from runglass.core.monitors.rule import Rule
from runglass.core.monitors.transitions import Reading, advance, withdraw
from runglass.core.values import AttributeType, Value

START, SECOND = 1_800_000_000 * 10**6, 10**6


class Watch:
    """Evaluates a monitor of counts once a minute, on whatever groups a test gives."""

    def __init__(self, **keys):
        keys = {"condition": "> 5", "group_by": ("WorkflowType",), "channels": ("pager",)} | keys
        self.monitor = Monitor(MonitorDefinition("m", **keys), Unit.NUMBER, "", START)
        self.now, self.alerts = START, []

    def __call__(self, problem=None, **counts):
        """Returns each notice as its kind and its groups."""
        self.now += 60 * SECOND
        rule = Rule.of(self.monitor.definition, Registry(), self.now)
        groups = [
            Group((Value(AttributeType.KEYWORD, key),), (Value(AttributeType.INT, count),) * 2)
            for key, count in counts.items()
        ]
        status, alerts, notices = advance(
            self.monitor, self.alerts, Reading(self.now, rule, rule.judged(groups), problem)
        )
        self.monitor, self.alerts = (
            replace(self.monitor, status=status),
            [a for a in alerts if not a.is_settled],
        )
        self.channels = [channel for channel, _ in notices]
        return [" ".join([each.kind, *(alert.keys[0].text for alert in each.alerts)]) for _, each in notices]

    def change(self, **keys):
        self.monitor = replace(self.monitor, definition=replace(self.monitor.definition, **keys))


def test_groups_that_change_together_make_one_notice_once():
    watch = Watch()

    assert watch(a=6, b=9, c=5) == ["firing b a"]
    assert watch(a=7, b=9, c=5) == []
    assert watch(a=1, c=6) == ["resolved b a", "firing c"]
    assert watch(a=6, c=6) == ["firing a"]


@pytest.mark.parametrize("groups", [50, 51])
def test_a_notice_lists_the_worst_fifty_groups(groups):
    (notice,) = Watch()(**{f"g{number}": 100 - number for number in range(groups)})

    assert notice.split()[1:] == [f"g{number}" for number in range(50)]


def test_the_condition_must_hold_at_every_evaluation_for_long_enough():
    watch = Watch(for_seconds=120)

    assert [watch(a=count) for count in (6, 6, 1, 6, 6)] == [[]] * 5
    assert (watch.monitor.state, watch(a=6)) == ("pending", ["firing a"])


def test_a_group_that_falls_below_the_least_count_resolves():
    watch = Watch(min_count=10)

    assert [watch(a=count) for count in (9, 10, 9)] == [[], ["firing a"], ["resolved a"]]


def test_after_a_mute_the_channels_hear_only_what_still_matters():
    watch = Watch()
    watch(known=6)
    watch.monitor = replace(watch.monitor, muted_until=watch.now + 150 * SECOND)

    assert watch(brief=6, lasting=6) == watch(lasting=6) == []
    assert watch.monitor.status.firing_count == 1
    assert watch(lasting=6) == ["resolved known", "firing lasting"]


def test_partial_data_resolves_nothing_but_can_fire_for_too_much():
    watch = Watch()
    watch(a=6)

    assert watch("A shard is down.", b=6) == ["firing b"]
    assert watch("A shard is down.") == ["problem"]
    assert watch("A shard is down.") == []
    assert watch(b=6) == ["recovered", "resolved a"]
    assert watch("A blip.", b=6) == watch(b=6) == []


@pytest.mark.parametrize(
    "keys",
    [
        {"condition": "< 10"},
        {"condition": "!= 3"},
        {"query": "Age > 1h"},
        {"query": "Status = running"},
        {"query": "LastEventAt < now - 1h"},
        {"query": "NOT HAS STEP (Name = bill)"},
        {"measure": "count where NOT IsTerminal"},
        {"measure": "max:Age", "condition": "> 5ms"},
    ],
    ids=str,
)
def test_partial_data_fires_nothing_that_missing_data_could_explain(keys):
    watch = Watch(**keys)

    assert [watch("The source lags.", a=6) for _ in range(2)] == [[], ["problem"]]
    assert watch(a=6) == ["recovered", "firing a"]


@pytest.mark.parametrize("change", [{"group_by": ("TaskQueue",)}, {"measure": "distinct:BuildId"}], ids=str)
def test_a_change_of_what_is_measured_ends_the_old_alerts(change):
    watch = Watch()
    watch(a=6)
    watch.change(**change)

    assert watch(a=6) == ["changed a", "firing a"]


def test_a_new_threshold_keeps_the_alerts_that_meet_it_and_says_why_the_others_end():
    watch = Watch()
    watch(a=6, b=20)
    watch.change(condition="> 10")

    assert [watch(a=6, b=20), watch(b=7)] == [["changed a"], ["resolved b"]]


def test_a_new_channel_hears_what_is_firing_and_an_old_one_hears_it_end():
    watch = Watch()
    watch(a=6)
    watch.change(channels=("chat",))

    assert (watch(a=6), watch.channels) == (["firing a"], ["chat"])
    assert (watch(), watch.channels) == (["resolved a"] * 2, ["chat", "pager"])


def test_deleting_a_muted_monitor_tells_the_channels_that_heard_it_fire():
    watch = Watch()
    watch(a=6)

    (alert,), (owed,) = withdraw(replace(watch.monitor, muted_until=2 * START), watch.alerts, watch.now)

    assert (alert.is_settled, owed.channel, owed.notice.kind) == (True, "pager", "deleted")


def test_a_failed_evaluation_does_not_start_the_wait_again():
    watch = Watch(for_seconds=120)

    assert [watch(a=6), watch("A timeout."), watch(a=6)] == [[], [], ["firing a"]]


def test_past_the_cap_the_worst_groups_fire_and_the_monitor_says_so():
    watch = Watch()
    counts = {f"g{number}": 6 + number for number in range(MAX_ACTIVE_GROUPS + 1)}

    (notice,) = watch(**counts)

    assert notice.split()[1:3] == ["g1000", "g999"]
    assert (watch.monitor.status.firing_count, len(watch.monitor.status.groups)) == (MAX_ACTIVE_GROUPS, 100)
    assert watch(**counts) == ["problem"]
    assert watch(**counts | {"g7": 0}) == ["recovered", "resolved g7", "firing g0"]
