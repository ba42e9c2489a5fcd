"""The ASGI application."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import cast

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp

from . import console, explorer, openapi, rpc, sign_in, workflow_metrics
from .compat.shims import SHIMS
from .graphql.event_streams import shutdown_signal
from .graphql.route import graphql_endpoint, subgraph_endpoint
from .graphql.websocket import graphql_socket
from .http.disconnects import CancelOnDisconnect
from .http.endpoints import EndpointRoute
from .http.shortcut import PostShortcut
from .ingest_route import ingest_endpoint
from .monitors import Channels, running_monitors
from .operations import monitoring
from .operations.heap import trimming_heap
from .operations.request_records import ID_HEADER
from .services import start_services
from .settings import DEFAULT_PORT, Settings, load_settings


class _Application(Starlette):
    def build_middleware_stack(self) -> ASGIApp:
        """Leaves out Starlette's outermost wrapper, since `RecordRequests` answers for any failure."""
        return cast(ServerErrorMiddleware, super().build_middleware_stack()).app


def create_app(settings: Settings | None = None, listening_at: str | None = None) -> Starlette:
    """Notices link to `listening_at`, unless the settings give a public address."""
    chosen = settings or load_settings()
    channels = Channels(chosen.channels)
    address = chosen.server.public_url or listening_at or f"http://127.0.0.1:{DEFAULT_PORT}"

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncGenerator[dict[str, object]]:
        async with (
            trimming_heap(),
            start_services(chosen) as services,
            monitoring.start_monitoring(services) as probes,
            running_monitors(services.store, services.quotas, channels, chosen.monitors, address),
        ):
            with shutdown_signal() as stopping:
                yield {"services": services, "probes": probes, "stopping": stopping}

    middleware = monitoring.middleware(chosen.operations)
    if origins := chosen.server.cors_origins:
        cors = Middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["WWW-Authenticate", "Retry-After", ID_HEADER],
        )
        middleware.append(cors)
    busiest = [
        Route("/graphql", graphql_endpoint, methods=["GET", "POST"]),
        Route("/ingest/{namespace}", ingest_endpoint, methods=["POST"]),
    ]
    middleware += [Middleware(CancelOnDisconnect), Middleware(PostShortcut, busiest)]
    routes = [
        *busiest,
        Route("/graphql/subgraph", subgraph_endpoint, methods=["POST"]),
        WebSocketRoute("/graphql", graphql_socket),
        *(EndpointRoute(endpoint) for endpoints in SHIMS.values() for endpoint in endpoints),
        openapi.route,
        workflow_metrics.route,
        *rpc.routes,
        *sign_in.routes,
        *console.routes,
        *explorer.routes,
        *monitoring.routes(chosen.operations),
    ]
    return _Application(routes=routes, middleware=middleware, lifespan=lifespan)
