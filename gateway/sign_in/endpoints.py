"""The routes under /auth. None takes an address to return to, so none can redirect to another site."""

import logging
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...core.errors import DeadlineExceeded, Forbidden, Unauthenticated, Unavailable
from ..auth.discovery import FetchFailed
from ..graphql.origins import Origin, origin_of
from ..http.bodies import json_response
from ..http.errors import error_response
from ..services import services_of
from .cookies import Cookies, CookieTooLarge
from .provider import Provider
from .sessions import Sessions, UnknownAttempt

log = logging.getLogger(__name__)

_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
# The page has a sentence for each code, so a link cannot put words of its own there.
_PROBLEMS: dict[type[Exception], tuple[str, str]] = {
    UnknownAttempt: ("expired", "It was not started in this browser, or took too long."),
    Unauthenticated: ("refused", "{}"),
    Forbidden: ("no_access", "{}"),
    CookieTooLarge: ("too_large", "The refresh token and the namespaces do not fit in a cookie."),
    FetchFailed: ("unavailable", "The identity provider cannot be used: {}"),
    Unavailable: ("unavailable", "{}"),
    DeadlineExceeded: ("unavailable", "{}"),
}


def _problem(error: Exception) -> str:
    code, reason = next(problem for kind, problem in _PROBLEMS.items() if isinstance(error, kind))
    log.warning("A sign-in failed. %s", reason.format(error))
    return code


def _public_url(request: Request) -> str:
    return (services_of(request).settings.server.public_url or str(request.base_url)).rstrip("/")


def _sessions(request: Request) -> tuple[Sessions, Cookies] | None:
    services, shared = services_of(request), request.app.state
    settings, url = services.settings.auth, _public_url(request)
    if not settings.client_id:
        return None
    if not hasattr(shared, "identity_provider"):
        shared.identity_provider = Provider(settings, services.verifier)
    cookies = Cookies(request, settings, url)
    return Sessions(
        settings, shared.identity_provider, cookies, services.store.saved.signed_out, url
    ), cookies


def _redirecting(path: str, work: Callable[[Sessions, Request], Awaitable[str | None]]) -> Route:
    """A route that the browser visits. `work` returns where it goes next, or None for the console."""

    async def handle(request: Request) -> Response:
        if (found := _sessions(request)) is None:
            return Response("Single sign-on is not set up.", 404, media_type="text/plain")
        sessions, cookies = found
        console = f"{_public_url(request)}/"
        try:
            url = await work(sessions, request) or console
        except tuple(_PROBLEMS) as error:
            url = f"{console}#sign_in_problem={_problem(error)}"
        response = RedirectResponse(url, 303, _HEADERS)
        cookies.add_to(response)
        return response

    return Route(path, handle)


def _fetched(path: str, work: Callable[[Sessions], Awaitable[dict[str, object]]]) -> Route:
    """A route for our own pages' scripts. Origins that CORS allows get no part in a session."""

    async def handle(request: Request) -> Response:
        if (found := _sessions(request)) is None:
            return json_response({})
        url = _public_url(request)
        if origin_of(request.headers, ["/".join(url.split("/")[:3])]) is not Origin.TRUSTED:
            return error_response(Forbidden("Only Runglass's own pages may use a session."))
        sessions, cookies = found
        try:
            answer = await work(sessions)
        except tuple(_PROBLEMS) as error:
            answer = {"problem": _problem(error)}
        response = json_response({"signInUrl": f"{url}/auth/sign-in", **answer})
        cookies.add_to(response)
        return response

    return Route(path, handle, methods=["POST"])


async def _token(sessions: Sessions) -> dict[str, object]:
    if (found := await sessions.token()) is None:
        return {}
    token, seconds, access = found
    user = {"subject": access.subject, "name": access.display_name}
    return {"token": token, "expiresInSeconds": seconds, "defaultNamespace": access.default_namespace, **user}


async def _sign_out(sessions: Sessions) -> dict[str, object]:
    return {"signOutUrl": await sessions.end()}


routes = [
    _redirecting("/auth/sign-in", lambda sessions, _: sessions.begin()),
    _redirecting("/auth/callback", lambda sessions, request: sessions.finish(request.query_params)),
    _fetched("/auth/token", _token),
    _fetched("/auth/sign-out", _sign_out),
]
