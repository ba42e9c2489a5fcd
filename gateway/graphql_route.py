"""`/graphql`, as the GraphQL over HTTP specification has it."""

from codecs import BOM_UTF8
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ..core.errors import BadRequest, Forbidden, InvalidQuery, RunglassError
from ..schema import operations
from ..schema.context import Context
from .http import error_headers, json_response, read_body
from .operations.visits import note_errors
from .quota_policy import BudgetOverrides
from .quotas import NotAdmitted
from .services import services_of

MAX_BODY_BYTES = 1024 * 1024

_JSON = "application/json"
_GRAPHQL_JSON = "application/graphql-response+json"
_SERVED_AS = {_GRAPHQL_JSON: _GRAPHQL_JSON, _JSON: _JSON, "application/*": _JSON, "*/*": _JSON}


class MethodNotAllowed(BadRequest):
    status = 405


class NotAcceptable(BadRequest):
    status = 406


class UnsupportedMediaType(BadRequest):
    status = 415


class Parameters(msgspec.Struct, rename="camel"):
    query: str
    operation_name: str | None = None
    variables: dict[str, Any] | None = None
    extensions: dict[str, Any] | None = None


async def graphql_endpoint(request: Request) -> Response:
    accept = request.headers.get("accept") or _JSON
    if request.method == "GET" and "text/html" in accept and "query" not in request.query_params:
        return RedirectResponse("graphiql")
    media_type = _negotiate(accept)
    try:
        answer, status, headers = await _answer(request, media_type), 200, {}
    except RunglassError as error:
        answer, status, headers = operations.refusal(error), error.status, error_headers(error)
        if isinstance(error, NotAdmitted):
            answer["extensions"] = {"cost": error.meter.report()}
        if isinstance(error, MethodNotAllowed):
            headers["Allow"] = "POST"
        # Clients of plain JSON read GraphQL errors only from a 200.
        if media_type == _JSON and isinstance(error, InvalidQuery | Forbidden):
            status = 200
    if "errors" in answer:
        note_errors(each["extensions"]["code"] for each in answer["errors"])
    return json_response(answer, status, headers, f"{media_type or _JSON}; charset=utf-8")


async def _answer(request: Request, media_type: str | None) -> operations.Json:
    services = services_of(request)
    grant = await services.authenticate(request)
    if media_type is None:
        raise NotAcceptable(f"Accept {_GRAPHQL_JSON} or {_JSON}.")
    parameters = await _parameters(request)
    operation = operations.prepare(parameters.query, parameters.operation_name, parameters.variables)
    if request.method != "POST" and not operation.is_query:
        raise MethodNotAllowed("Send a mutation with POST.")
    namespaces = operation.authorise(grant)
    with services.quotas.admit(namespaces, _budget(parameters).over) as allowance:
        return await operation.run(Context(services.store, grant, allowance))


def _budget(parameters: Parameters) -> BudgetOverrides:
    try:
        return msgspec.convert((parameters.extensions or {}).get("budget", {}), BudgetOverrides, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidQuery(f"extensions.budget is not valid. {error}.", field="budget") from None


async def _parameters(request: Request) -> Parameters:
    try:
        if request.method == "POST":
            media_type, options = _media_type(request.headers.get("content-type", ""))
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


def _negotiate(accept: str) -> str | None:
    """The caller's favourite among the types that we serve; of equals, the first named outright."""
    offers: list[tuple[float, bool, str]] = []
    for media_type, options in map(_media_type, accept.split(",")):
        try:
            quality = float(options.get("q", 1))
        except ValueError:
            continue
        if media_type in _SERVED_AS and quality > 0:
            offers.append((quality, "*" not in media_type, _SERVED_AS[media_type]))
    return max(offers, key=lambda offer: offer[:2])[2] if offers else None


def _media_type(header: str) -> tuple[str, dict[str, str]]:
    media_type, *options = (part.strip() for part in header.lower().split(";"))
    return media_type, {
        name: value.strip('"') for name, _, value in (option.partition("=") for option in options)
    }
