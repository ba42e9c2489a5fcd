import json
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import httpx2
import pytest

from testkit.docs import ROOT
from testkit.gateways import event

FOLDERS = ("backends", "core", "gateway", "migrations", "schema", "sources")
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
FOR_CHECKS = ("*.d.ts", "biome.json", "tsconfig.json")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, as setuptools would pack whatever an earlier build left in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*", *FOR_CHECKS)
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source], check=True)
    (built,) = folder.iterdir()
    return built


def test_the_wheel_holds_every_file_under_the_one_name(source, wheel):
    files = [path for folder in FOLDERS for path in (source / folder).rglob("*") if path.is_file()]
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert packed == {f"runglass/{path.relative_to(source).as_posix()}" for path in files}


def test_installed_outside_the_checkout_it_does_the_main_job(wheel, environment, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    programs = tmp_path / "venv" / "bin"
    install = ("--python", programs / "python", "install", "--no-deps", "--no-index", wheel)
    subprocess.run([*PIP, *install], check=True)
    # Folders named in a .pth file lend their packages, but not the hook that imports the checkout.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    lent = [folder for folder in sys.path if Path(folder).name.endswith("-packages")]
    (packages / "dependencies.pth").write_text("\n".join(lent))
    options = {"env": environment | {"PYTHONPATH": ""}, "cwd": tmp_path, "text": True}

    def output(program, *arguments, input=None):
        return subprocess.check_output([programs / program, *arguments], input=input, **options).strip()

    origin = output("python", "-c", "import runglass.core; print(runglass.core.__file__)")
    assert Path(origin).is_relative_to(packages)
    output("runglass", "ingest", "-", input=json.dumps(event("a", namespace="orders")))
    token = output("runglass", "token", "--namespace", "orders")
    serve = [programs / "runglass", "serve", "--port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, **options) as server:
        try:
            url = server.stderr.readline().split()[-1]
            with httpx2.Client(
                headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
            ) as http:
                answer = http.post(url, json={"query": "{ executions { nodes { id: executionId } } }"}).json()
                explorer = http.get(url.replace("/graphql", "/graphiql"))
        finally:
            server.terminate()

    assert answer["data"] == {"executions": {"nodes": [{"id": "a"}]}}
    assert explorer.status_code == 200
