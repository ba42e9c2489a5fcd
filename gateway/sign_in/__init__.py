"""Signs the console in by OpenID Connect."""

from starlette.routing import Route

routes: list[Route] = []
