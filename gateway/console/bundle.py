"""Joins ES modules into one script, since a browser takes several milliseconds over each file that it loads.

It knows the forms that the console uses: named and namespace imports, and exported constants and functions.
"""

import posixpath
import re
from collections.abc import Callable
from graphlib import TopologicalSorter

_IMPORT = re.compile(r'^import (?:\* as (\w+)|(\{(?:\s*\w+,)*\s*\w*\s*\})) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:const|(?:async )?function\*?) (\w+|[\[{][\w\s,]*[\]}]))", re.MULTILINE)
_UNKNOWN_FORM = re.compile(r"^(?:import|export)\b.*|\bimport\.meta\b", re.MULTILINE)


def bundled(entry: str, read: Callable[[str], str]) -> str:
    """`read` gives the source at a path. Each module keeps its own scope,
    and imports may not form a cycle."""
    scripts, imports, wanted = dict[str, str](), dict[str, list[str]](), [entry]
    for path in wanted:
        if path not in scripts:
            scripts[path], imports[path] = _scoped(path, read(path), is_entry=path == entry)
            wanted += imports[path]
    in_order = TopologicalSorter(imports).static_order()
    return "\n".join(["const modules = {};", *(scripts[path] for path in in_order)])


def _scoped(path: str, source: str, is_entry: bool) -> tuple[str, list[str]]:
    """A module as a statement, and the paths that it imports. Only the entry may await at its top level."""
    imported: list[str] = []

    def constant(match: re.Match[str]) -> str:
        imported.append(posixpath.normpath(posixpath.join(posixpath.dirname(path), match[3])))
        return f'const {match[1] or match[2]} = modules["{imported[-1]}"];'

    exported = ", ".join(each.strip("[]{} \n,") for each in _EXPORT.findall(source))
    body = _EXPORT.sub("", _IMPORT.sub(constant, source))
    if unknown := _UNKNOWN_FORM.search(body):
        raise ValueError(f"{path} cannot be bundled because of: {unknown[0]}")
    if is_entry:
        return f"{{\n{body}}}", imported
    return f'modules["{path}"] = (() => {{\n{body}return {{ {exported} }};\n}})();', imported
