"""Runs release 0.1.0, taken from git history, to write the stores that later releases must open."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from testkit.tools import TESTS, missing, require

COMMIT = "cfdce2d2b84aed17907584891b229c4d4f106291"
PACKAGES = ("backends", "core", "gateway", "migrations", "schema", "sources")


def unpack(folder):
    """Afterwards, a Python that starts in the folder imports that release and its test helpers."""
    for prefix, paths in (("runglass/", PACKAGES), ("", ["tests", "docs", "README.md"])):
        command = [require("git"), "archive", "--format=zip", f"--prefix={prefix}", COMMIT, *paths]
        archive = subprocess.run(command, cwd=TESTS.parent, capture_output=True)
        if archive.returncode:
            missing(f"git history lacks commit {COMMIT}: run `git fetch --unshallow`")
        with ZipFile(io.BytesIO(archive.stdout)) as files:
            files.extractall(folder)
    Path(folder, "runglass", "__init__.py").touch()
    return folder


def run(folder, program, **given):
    """The program reads `given` as JSON from standard input, and prints its result as JSON."""
    check = "import os, runglass.backends as used; assert used.__file__.startswith(os.getcwd())"
    result = subprocess.run(
        [sys.executable, "-c", f"{check}\n{program}"],
        input=json.dumps(given),
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
