"""The web console: static files, which use /graphql like any other client."""

import json
from pathlib import Path

from ...core.fields import Field, StepField, capitalised
from ...core.language.names import ALIASES, CANONICAL_NAMES, is_always_built_in
from ..http.pages import page_routes
from .bundle import bundled

_FIELDS = {name: field.type.name for name, field in CANONICAL_NAMES.items() if isinstance(field, Field)}
_NAMES = {
    "FIELDS": _FIELDS,
    "STEP_FIELDS": {capitalised(field.label): field.type.name for field in StepField},
    "FLAGS": [name for name in CANONICAL_NAMES if name not in _FIELDS],
    "HIDEABLE": [name for name in _FIELDS if not is_always_built_in(name)],
    "ALIASES": {name: field.graphql_name for name, field in ALIASES.items() if isinstance(field, Field)},
}
_FIELDS_MODULE = "".join(f"export const {name} = {json.dumps(each)};\n" for name, each in _NAMES.items())

_FOLDER = Path(__file__).parent
_FOLDERS = {"console": _FOLDER, "graphiql": _FOLDER.parent / "explorer"}
_LIBRARIES = ("preact", "preact-hooks", "htm", "uplot")
# Later sheets override earlier ones.
_SHEETS = (
    *("vendor/uplot.min", "frame/theme", "frame/base", "frame/frame", "parts/parts", "parts/chart"),
    *("query/query-bar", "overview/overview", "executions/executions", "analysis/analysis"),
    *("run/run", "monitors/monitors"),
)


def _source(path: str) -> str:
    """`path` is where the file is served."""
    served_as, name = path.split("/", 1)
    return _FIELDS_MODULE if name == "fields.js" else (_FOLDERS[served_as] / name).read_text(encoding="utf-8")


routes = page_routes(
    _FOLDER,
    "/",
    "/console",
    "style-src 'self'",
    "img-src data:",
    scripts={
        "fields.js": _FIELDS_MODULE,
        "console.js": bundled("console/frame/app.js", _source),
        "libraries.js": "\n".join(_source(f"console/vendor/{name}.min.js") for name in _LIBRARIES),
        "console.css": "\n".join(_source(f"console/{name}.css") for name in _SHEETS),
    },
)
