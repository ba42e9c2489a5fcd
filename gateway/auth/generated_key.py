"""The signing key that Runglass makes for itself when the settings name no other."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from ...core.errors import Misconfigured
from ..settings import DATA_DIR_VARIABLE
from ..settings.auth import MIN_SECRET_BYTES
from ..settings.folders import make_private_folder


def generated_secret(file: Path) -> bytes:
    try:
        if not file.exists():
            _create(file)
        secret = file.read_bytes().strip()
        is_exposed = os.name == "posix" and file.stat().st_mode & 0o077
    except OSError as error:
        raise Misconfigured(
            f"Cannot use the signing key {file}: {error.strerror}. Set {DATA_DIR_VARIABLE} to a folder "
            "that Runglass may write to, or set RUNGLASS_JWT_SECRET."
        ) from None
    if is_exposed:
        raise Misconfigured(f"Other users have access to the signing key. Run: chmod 600 '{file}'")
    if len(secret) < MIN_SECRET_BYTES:
        raise Misconfigured(f"The signing key {file} is damaged. Delete it, and mint new tokens.")
    return secret


def _create(file: Path) -> None:
    """A hard link appears whole and never replaces a file, so racing processes agree on one key."""
    with tempfile.NamedTemporaryFile(dir=make_private_folder(file.parent), prefix=".signing-") as temporary:
        temporary.write(f"{secrets.token_hex(MIN_SECRET_BYTES)}\n".encode())
        temporary.flush()
        os.fsync(temporary.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(temporary.name, file)
