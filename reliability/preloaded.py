"""What a command would import as it starts. The process that the killed ones are forked from imports this."""

import gc
from importlib import import_module

from runglass.gateway.app import create_app
from testkit.gateways import settings_for

_COMMANDS = ("attributes", "ingest", "move", "purge", "serve", "serve_follow")
_LATE_IMPORTS = (
    *(f"runglass.gateway.cli.{name}" for name in _COMMANDS),
    *(f"sqlalchemy.dialects.{name}" for name in ("mysql", "postgresql", "sqlite")),
    *("aiosqlite", "apprise", "uvicorn.lifespan.on", "uvicorn.protocols.websockets.auto", "uvloop"),
)

for module in _LATE_IMPORTS:
    import_module(module)
create_app(settings_for("sqlite:///never-opened.db"))
gc.freeze()  # or a child's first collection would copy every page
