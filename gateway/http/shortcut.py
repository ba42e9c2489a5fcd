"""Takes the busiest route's requests past Starlette's router and the wrappers around it."""

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send


class PostShortcut:
    """The route must have a fixed path, and raise no `HTTPException`. The router serves its other methods."""

    def __init__(self, app: ASGIApp, route: Route) -> None:
        self._app = app
        self._route = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] != self._route.path:
            await self._app(scope, receive, send)
            return
        scope["route"] = self._route
        response = await self._route.endpoint(Request(scope, receive, send))
        await response(scope, receive, send)
