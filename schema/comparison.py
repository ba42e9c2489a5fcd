"""`compare`: what sets some executions apart from the rest."""

from typing import Annotated

import strawberry

from ..backends.read.comparison import compare
from ..core.comparison import differences
from . import translate
from .attributes import Value
from .context import Info
from .describe import First, NamespaceName, NamespaceNames, Text, argument, given, member
from .enums import Field
from .filters import Where
from .freshness import Freshness
from .scalars import Long


@strawberry.type(description="A value or a range that the selected executions have more often than the rest.")
class Difference:
    field: Field | None = member("The built-in field. Null for an attribute.")
    attribute: str | None = member("The attribute's key. Null for a built-in field.")
    query: str = member("Text that finds the executions with this value, or in this range.")
    value: Value | None = member("Null for a range, or for a missing value.")
    selected_count: Long = member("How many of the selected executions have it.")
    baseline_count: Long = member("How many of the rest have it.")
    is_outcome: bool = member(
        "Whether it tells how the runs went, as a duration or an error type does, and so may be a symptom."
    )


@strawberry.type(description="The selected executions against the rest.")
class Comparison:
    selected_count: Long = member("How many executions match the filter and the selection.")
    baseline_count: Long = member("How many match the filter, but not the selection.")
    differences: list[Difference] = member(
        "The strongest evidence first, with outcomes after all others. Empty if chance explains everything."
    )
    skipped: list[str] = member(
        "The fields and attributes that had more values than the budget allows, or whose types differ among "
        "the namespaces."
    )
    freshness: Freshness = member(
        "Whether the answer is complete. One that lacks a shard is given only if this selection shows that."
    )


@strawberry.type
class ComparisonQueries:
    @strawberry.field(
        description="Of the executions that match `where` and `query`, ranks what sets those that match "
        "`selection` apart from the rest.",
        graphql_type=Comparison | None,
    )
    async def compare(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        namespaces: NamespaceNames = None,
        where: Where = None,
        query: Text = None,
        selection: Annotated[str, argument("A filter in the text language, such as `Status = failed`.")],
        first: First = 20,
    ) -> differences.Comparison:
        reader = info.context.merged_reader(namespace, namespaces)
        filter, text = translate.execution_filter(where), translate.query_text(query)
        return await compare(reader, filter, text, selection, given(first, 20))
