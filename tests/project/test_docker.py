"""What can be told of docker/ without a Docker engine."""

import re
import shutil
import subprocess
import tomllib

import pytest
import yaml
from sqlalchemy import make_url

from runglass.gateway.settings import load_settings
from runglass.sources.following.registry import configured_sources
from testkit.docs import ROOT

SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.mark.parametrize("with_examples", [False, True])
def test_the_compose_settings_load_and_match_the_databases_beside_them(tmp_path, with_examples):
    made, mounted = tmp_path / "secrets", tmp_path / "mounted"
    subprocess.run([shutil.copy(ROOT / "docker" / "make-secrets", tmp_path)], check=True)
    mounted.mkdir()
    for name in SERVICES["gateway"]["secrets"]:
        shutil.copy(made / name, mounted)
    config = tmp_path / "runglass.toml"
    text = (ROOT / "docker" / "runglass.toml").read_text().replace("/run/secrets", str(mounted))
    config.write_text(text.replace("#> ", "") if with_examples else text)
    variables = {"SSO_CLIENT_SECRET": "secret", "PAGER_URL": "json://localhost"} if with_examples else {}

    settings = load_settings({"RUNGLASS_CONFIG": str(config)} | variables)

    assert (tmp_path / SERVICES["gateway"]["env_file"]).exists()
    optional = (settings.auth.client_id, settings.channels, configured_sources(settings.sources))
    assert [bool(each) for each in optional] == [with_examples] * 3
    urls = [make_url(backend.url) for backend in settings.backends.values()]
    assert [url.host for url in urls] == ["postgres", "mysql"]
    for url in urls:
        variables, prefix = SERVICES[url.host]["environment"], url.host.upper()
        secret = variables[f"{prefix}_PASSWORD_FILE"].removeprefix("/run/secrets/")
        assert secret in SERVICES[url.host]["secrets"]
        assert (url.username, url.password) == (variables[f"{prefix}_USER"], (made / secret).read_text())
        assert url.database == variables.get("POSTGRES_DB", variables.get("MYSQL_DATABASE"))


def test_the_image_is_given_every_source_folder_and_installs_every_extra_for_users():
    let_in = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    extras = re.search(r"ARG EXTRAS=(.+)", (ROOT / "docker" / "Dockerfile").read_text())[1]

    assert set(PROJECT["tool"]["setuptools"]["package-dir"].values()) <= set(let_in)
    assert set(extras.split(",")) == PROJECT["project"]["optional-dependencies"].keys() - {
        "benchmark",
        "lint",
        "test",
    }
