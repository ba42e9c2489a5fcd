"""Checks the name of a backend, a channel or a source."""

import re

from .errors import Misconfigured, quoted


def check_section_name(noun: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise Misconfigured(f"{quoted(name)} is not a {noun} name: use letters, digits, '_' and '-'.")
