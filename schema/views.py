"""Saved views."""

from typing import Annotated

import strawberry

from ..core import views as model
from ..core.access import Permission
from .context import Info
from .describe import NEEDS_EDIT, NamespaceName, argument, member, option
from .enums import Subject
from .scalars import DateTime

_NAME = "Up to 200 bytes on one line. It is unique in the namespace."
_SUBJECT = "What the query lists."
_QUERY = "A filter in the text language, with any ORDER BY."
_FRAGMENT = "The console's address after the `#`, which holds its page, columns and time range."


@strawberry.input(description="A view to save.")
class ViewInput:
    name: str = strawberry.field(description=_NAME)
    subject: Subject | None = option(_SUBJECT, default=Subject.EXECUTIONS)
    query: str | None = option(_QUERY, default=None)
    fragment: str | None = option(_FRAGMENT, default=None)


@strawberry.type(description="A named query that the namespace's users share.")
class View:
    name: str = member(_NAME)
    subject: Subject = member(_SUBJECT)
    query: str | None = member(f"{_QUERY} Null if none was given.")
    fragment: str | None = member(f"{_FRAGMENT} Null if none was given.")
    saved_by: str = member("The subject of the token that saved it.")
    saved_at: DateTime = member("When it was last saved.")


@strawberry.type
class ViewQueries:
    @strawberry.field(description="The saved views, in order of name.", graphql_type=list[View] | None)
    async def views(self, info: Info, namespace: NamespaceName = None) -> list[model.View]:
        return await info.context.views(namespace).all()


@strawberry.type
class ViewMutations:
    @strawberry.mutation(
        metadata=NEEDS_EDIT,
        description="Saves a view, in place of any of that name.",
        graphql_type=View | None,
    )
    async def save_view(
        self,
        info: Info,
        *,
        namespace: NamespaceName = None,
        view: Annotated[ViewInput, argument("The view.")],
    ) -> model.View:
        subject = view.subject or Subject.EXECUTIONS
        definition = model.ViewDefinition(view.name, subject, view.query, view.fragment)
        return await info.context.views(namespace, Permission.EDIT).save(definition)

    @strawberry.mutation(metadata=NEEDS_EDIT, description="Deletes a view. False if there was none.")
    async def delete_view(
        self, info: Info, *, namespace: NamespaceName = None, name: Annotated[str, argument("Its name.")]
    ) -> bool | None:
        return await info.context.views(namespace, Permission.EDIT).delete(name)
