"""An operation that is kept for a repeated request does not grow with each run."""

import pytest

from runglass.schema.operations import Operation

SWITCHES = "abcde"
SWITCHED = "query ({}) {{ executions {{ nodes {{ id {} }} }} }}".format(
    ", ".join(f"${name}: Boolean!" for name in SWITCHES),
    " ".join(f"{name}: status @include(if: ${name})" for name in SWITCHES),
)
EVERY_SETTING = [{name: bool(n >> at & 1) for at, name in enumerate(SWITCHES)} for n in range(32)]


@pytest.mark.parametrize(
    ("document", "variables"),
    [("{ __schema { queryType { name } } executions { nodes { id } } }", [{}]), (SWITCHED, EVERY_SETTING)],
    ids=["introspection", "more variants than a document keeps"],
)
def test_a_repeated_operation_holds_no_more_calls(sqlite_tenant, monkeypatch, document, variables):
    ran, run = {}, Operation.run

    async def noted(operation, *arguments):
        ran[id(operation)] = operation
        return await run(operation, *arguments)

    def calls_after_two_rounds():
        for each in variables * 2:
            sqlite_tenant.query(document, **each)
        return len(ran), sum(len(operation._calls) for operation in ran.values())

    monkeypatch.setattr(Operation, "run", noted)
    assert calls_after_two_rounds() == calls_after_two_rounds()
