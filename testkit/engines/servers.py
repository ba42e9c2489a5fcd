"""Each engine as a context manager. It is on SQLite, unless given the URL of an empty PostgreSQL database."""

import json
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from subprocess import Popen
from typing import Any

import httpx2

from testkit.engines.programs import APPS, Installation
from testkit.servers import free_port
from testkit.source_databases import READER_PASSWORD


@dataclass
class Engine:
    source: dict  # the keys of a source that follows it
    app: Any  # makes and changes runs
    server: Popen | None
    installation: Installation


def _with_driver(url, driver):
    return url.replace("postgresql://", f"postgresql+{driver}://")


@contextmanager
def running_dbos(folder, database=None):
    installation, url = Installation("dbos", folder), database or f"sqlite:///{folder / 'dbos.sqlite'}"
    with installation.app("dbos_app.py", url) as app:
        app.runs()  # it has made its tables
        yield Engine({"kind": "dbos", "url": url}, app, None, installation)


@contextmanager
def running_dagster(folder, database=None):
    installation, port = Installation("dagster-postgresql" if database else "dagster", folder), free_port()
    installation.variables["DAGSTER_HOME"] = str(folder)
    settings = {"telemetry": {"enabled": False}}
    if database:
        settings["storage"] = {"postgres": {"postgres_url": _with_driver(database, "psycopg2")}}
    (folder / "dagster.yaml").write_text(json.dumps(settings))
    url, options = f"http://127.0.0.1:{port}", ("--empty-workspace", "--read-only", "--host", "127.0.0.1")
    with installation.app("dagster_app.py") as app:
        app.runs()  # only one process may make the tables
        with installation.running("dagster-webserver", *options, "--port", port) as server:
            installation.wait_for(f"{url}/server_info", server)
            yield Engine({"kind": "dagster", "url": url}, app, server, installation)


@contextmanager
def running_prefect(folder, database=None):
    installation, port = Installation("prefect", folder), free_port()
    url, account = f"http://127.0.0.1:{port}", f"reader:{READER_PASSWORD}"
    installation.variables |= {
        "PREFECT_HOME": str(folder),
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_API_AUTH_STRING": account,
        "PREFECT_SERVER_API_AUTH_STRING": account,
        "PREFECT_SERVER_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_LOGGING_TO_API_ENABLED": "false",
        "PREFECT_LOGGING_LEVEL": "CRITICAL",
    }
    if database:
        installation.variables["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = _with_driver(database, "asyncpg")
    with installation.running("prefect", "server", "start", "--host", "127.0.0.1", "--port", port) as server:
        installation.wait_for(f"{url}/api/health", server)
        with installation.app("prefect_app.py") as app:
            source = {"kind": "prefect", "url": url, "username": "reader", "password": READER_PASSWORD}
            yield Engine(source, app, server, installation)


@contextmanager
def running_airflow(folder, database=None):
    """Its `app` is an administrator's client of the REST API. The source's account is a viewer's."""
    installation, port = Installation("airflow", folder), free_port()
    url, passwords = f"http://127.0.0.1:{port}", folder / "passwords.json"
    passwords.write_text(json.dumps({"admin": "admin", "reader": READER_PASSWORD}))
    settings = {
        "core.dags_folder": APPS / "dags",
        "core.load_examples": False,
        "core.dags_are_paused_at_creation": False,
        "core.parallelism": 2,
        "core.execution_api_server_url": f"{url}/execution/",
        "core.simple_auth_manager_users": "admin:admin,reader:viewer",
        "core.simple_auth_manager_passwords_file": passwords,
        "api.base_url": url,
        "api_auth.jwt_secret": READER_PASSWORD * 3,
    }
    if database:
        settings["database.sql_alchemy_conn"] = _with_driver(database, "psycopg2")
    installation.variables |= {
        f"AIRFLOW__{key.replace('.', '__').upper()}": str(value) for key, value in settings.items()
    } | {"AIRFLOW_HOME": str(folder)}
    installation.run("airflow", "db", "migrate")
    with ExitStack() as running:
        start = installation.running
        server = running.enter_context(start("airflow", "api-server", "--host", "127.0.0.1", "--port", port))
        installation.run("airflow", "dags", "reserialize")
        running.enter_context(start("airflow", "scheduler", "--skip-serve-logs"))
        installation.wait_for(f"{url}/api/v2/version", server)
        admin = running.enter_context(httpx2.Client(base_url=f"{url}/api/v2", timeout=60, trust_env=False))
        token = admin.post(f"{url}/auth/token", json={"username": "admin", "password": "admin"})
        admin.headers["Authorization"] = f"Bearer {token.json()['access_token']}"
        admin.event_hooks["response"] = [httpx2.Response.raise_for_status]
        source = {"kind": "airflow", "url": url, "username": "reader", "password": READER_PASSWORD}
        yield Engine(source, admin, server, installation)
