"""Serves `/graphql` according to the GraphQL over HTTP specification."""

from codecs import BOM_UTF8
from functools import lru_cache
from typing import Any

import msgspec
from graphql import GraphQLSchema, OperationType
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ...core.access import Grant
from ...core.errors import BadRequest, Forbidden, InvalidQuery, RunglassError
from ...schema.documents import SCHEMA
from ...schema.errors import Json, refusal
from ...schema.operations import Operation
from ...schema.subgraph import subgraph_schema
from ..http.bodies import UnsupportedMediaType, json_response, read_body
from ..http.errors import error_headers
from ..operations.request_records import note_errors
from ..quotas.admission import BudgetChoice, NotAdmitted
from ..quotas.policy import BudgetOverrides
from ..services import Services, services_of
from .admission import admit
from .event_streams import EVENT_STREAM, EventStream, single_event
from .subscriptions import Subscription, subscribe

MAX_BODY_BYTES = 1024 * 1024

_JSON = "application/json"
_GRAPHQL_JSON = "application/graphql-response+json"
_SERVED_AS = {name: name for name in (_GRAPHQL_JSON, _JSON, EVENT_STREAM)} | {
    "application/*": _JSON,
    "*/*": _JSON,
}
_LONGEST_HEADER_READ = 1_024  # parsed headers are cached, and Accept is parsed before authentication


class MethodNotAllowed(BadRequest):
    status = 405


class NotAcceptable(BadRequest):
    status = 406


class Parameters(msgspec.Struct, rename="camel"):
    query: str | None = None
    operation_name: str | None = None
    variables: dict[str, Any] | None = None
    extensions: dict[str, Any] | None = None

    async def operation(self, services: Services, grant: Grant, schema: GraphQLSchema = SCHEMA) -> Operation:
        reference = (self.extensions or {}).get("persistedQuery")
        query = services.persisted_queries.text_of(grant, self.query, reference)
        return await services.operations.get(grant, query, self.operation_name, self.variables, schema)

    def budget(self) -> BudgetChoice | None:
        if not self.extensions:
            return None
        try:
            return msgspec.convert(self.extensions.get("budget", {}), BudgetOverrides, strict=False).over
        except msgspec.ValidationError as error:
            raise InvalidQuery(f"extensions.budget is not valid. {error}.", field="budget") from None


async def subgraph_endpoint(request: Request) -> Response:
    return await graphql_endpoint(request, subgraph_schema())


async def graphql_endpoint(request: Request, schema: GraphQLSchema = SCHEMA) -> Response:
    accept = request.headers.get("accept") or _JSON
    if "text/html" in accept and request.method == "GET" and "query" not in request.query_params:
        return RedirectResponse("graphiql")
    accepted = _negotiate(accept[:_LONGEST_HEADER_READ])
    media_type = next(iter(accepted), _JSON)
    try:
        answer, status, headers = await _answer(request, accepted, schema), 200, {}
    except RunglassError as error:
        answer, status, headers = refusal(error), error.status, error_headers(error)
        if isinstance(error, NotAdmitted):
            answer["extensions"] = {"cost": error.meter.report()}
        if isinstance(error, MethodNotAllowed):
            headers["Allow"] = "POST"
        # Clients of plain JSON and of event streams read GraphQL errors only from a 200.
        if media_type != _GRAPHQL_JSON and isinstance(error, InvalidQuery | Forbidden):
            status = 200
    if isinstance(answer, Subscription):
        return EventStream(answer, request.state.stopping)
    if "errors" in answer:
        note_errors(each["extensions"]["code"] for each in answer["errors"])
    if media_type == EVENT_STREAM:
        if status == 200:
            return single_event(answer)
        media_type = _JSON
    return json_response(answer, status, headers, f"{media_type}; charset=utf-8")


async def _answer(request: Request, accepted: list[str], schema: GraphQLSchema) -> Json | Subscription:
    services = services_of(request)
    grant = await services.authenticate(request)
    if not accepted:
        raise NotAcceptable(f"Accept {_GRAPHQL_JSON} or {_JSON}.")
    parameters = await _parameters(request)
    operation = await parameters.operation(services, grant, schema)
    if operation.kind is OperationType.SUBSCRIPTION:
        if EVENT_STREAM not in accepted:
            raise InvalidQuery(f"Send a subscription over a WebSocket, or with 'Accept: {EVENT_STREAM}'.")
        return await subscribe(
            services, request.headers.get("authorization"), grant, operation, parameters.budget()
        )
    if operation.kind is OperationType.MUTATION and request.method != "POST":
        raise MethodNotAllowed("Send a mutation with POST.")
    context = await admit(services, grant, operation, parameters.budget())
    with context.request_budget:
        return await operation.run(context)


async def _parameters(request: Request) -> Parameters:
    try:
        if request.method == "POST":
            media_type, options = _media_type(request.headers.get("content-type", "")[:_LONGEST_HEADER_READ])
            if media_type != _JSON or options.get("charset", "utf-8") not in ("utf-8", "utf8"):
                raise UnsupportedMediaType(f"Send the request as {_JSON}, in UTF-8.")
            body = await read_body(request, MAX_BODY_BYTES)
            return msgspec.json.decode(body.removeprefix(BOM_UTF8), type=Parameters)
        given = {
            name: msgspec.json.decode(value) if name in ("variables", "extensions") else value
            for name, value in request.query_params.items()
            if value
        }
        return msgspec.convert(given, Parameters)
    except ValueError as error:
        reason = "It is not UTF-8" if isinstance(error, UnicodeError) else error
        raise BadRequest(f"This is not a GraphQL request. {reason}.") from None
    except RecursionError:
        raise BadRequest("The request's JSON nests too deeply.") from None


@lru_cache(maxsize=64)
def _negotiate(accept: str) -> list[str]:
    """Returns the accepted types that we serve, by quality. At equal quality, wildcards come last."""
    offers: list[tuple[float, bool, str]] = []
    for media_type, options in map(_media_type, accept.split(",")):
        try:
            quality = float(options.get("q", 1))
        except ValueError:
            continue
        if media_type in _SERVED_AS and quality > 0:
            offers.append((quality, "*" not in media_type, _SERVED_AS[media_type]))
    return [offer[2] for offer in sorted(offers, key=lambda offer: offer[:2], reverse=True)]


@lru_cache(maxsize=64)
def _media_type(header: str) -> tuple[str, dict[str, str]]:
    media_type, *options = (part.strip() for part in header.lower().split(";"))
    return media_type, {
        name: value.strip('"') for name, _, value in (option.partition("=") for option in options)
    }
