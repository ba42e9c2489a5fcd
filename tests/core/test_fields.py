"""Each built-in field works through every layer."""

import pytest

from runglass.core.fields import RECORD_FIELDS, Field
from runglass.core.values import AttributeType
from runglass.schema.documents import SCHEMA
from testkit.gateways import event

EXAMPLES = {
    AttributeType.KEYWORD: "FAILED",  # which suits the status too
    AttributeType.INT: "7",
    AttributeType.DATETIME: "2027-01-01T00:00:00.000000Z",
}
MEMBERS = {Field.CURRENT_NODE: "node_name", Field.ATTEMPT: "run_attempt"}


def test_every_field_has_its_line_in_the_graphql_type():
    assert {field.graphql_name for field in Field} - SCHEMA.get_type("Execution").fields.keys() == set()


@pytest.mark.parametrize("field", RECORD_FIELDS, ids=lambda field: field.label)
def test_a_field_that_a_record_sets_is_kept_shown_and_found(sqlite_tenant, field):
    member, value = MEMBERS.get(field, field.column), EXAMPLES[field.type]
    ending = {"status": "failed"} if field is Field.ERROR_TYPE else {}
    report = sqlite_tenant.ingest(event("with", **{member: value}, **ending), event("without"))
    assert report["ignored_members"] == []
    sqlite_tenant.ingest(event("with", 2))

    found = sqlite_tenant.query(
        f"query ($where: Filter) {{ executions(where: $where) {{ "
        f"nodes {{ id: executionId {field.label} }} }} }}",
        where={field.label: {"eq": value}},
    )

    assert [(node["id"], str(node[field.label])) for node in found["executions"]["nodes"]] == [
        ("with", value)
    ]
