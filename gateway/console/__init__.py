"""The web console: static files, which use /graphql like any other client."""

import json
from pathlib import Path

from ...core.fields import Field, StepField, capitalised
from ...core.language.names import ALIASES, CANONICAL_NAMES, is_always_built_in
from ..http.pages import page_routes

_FIELDS = {name: field.type.name for name, field in CANONICAL_NAMES.items() if isinstance(field, Field)}
_NAMES = {
    "FIELDS": _FIELDS,
    "STEP_FIELDS": {capitalised(field.label): field.type.name for field in StepField},
    "FLAGS": [name for name in CANONICAL_NAMES if name not in _FIELDS],
    "HIDEABLE": [name for name in _FIELDS if not is_always_built_in(name)],
    "ALIASES": {name: field.graphql_name for name, field in ALIASES.items() if isinstance(field, Field)},
}

routes = page_routes(
    Path(__file__).parent,
    "/",
    "/console",
    "style-src 'self'",
    "img-src data:",
    scripts={
        "fields.js": "".join(f"export const {name} = {json.dumps(each)};\n" for name, each in _NAMES.items())
    },
)
