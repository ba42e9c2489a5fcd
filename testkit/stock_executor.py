"""Runs an operation with graphql-core's own executor, as a reference for ours."""

import inspect

import graphql
from strawberry.schema.schema import StrawberryGraphQLCoreExecutionContext


async def run_unplanned(operation, context, root_value=None):
    name = operation.document.definition.name
    result = graphql.execute(
        operation.document.schema,
        operation.document.syntax,
        root_value=root_value,
        context_value=context,
        variable_values=operation.variables,
        operation_name=name and name.value,
        executor_class=StrawberryGraphQLCoreExecutionContext,
    )
    if inspect.isawaitable(result):
        result = await result
    return operation._answer(result.data, result.errors or (), context)
