"""Database servers for tests and benchmarks.

    with start("postgresql") as server, server.database() as url:
        ...

RUNGLASS_TEST_<KIND>_URL names a running server, with an account that may create databases. Without
it, a throwaway server starts from the installed binaries. Its collation and time zone are awkward
on purpose, so that code which leans on a server's defaults fails here first.
"""

import functools
import os
import pwd
import secrets
import shutil
import signal
import socket
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from testkit.database_clients import MySQLServer, PostgresServer, SQLiteServer, named_url, scratch_folder
from testkit.server_processes import ServerUnavailable, run, serving

KINDS = ("sqlite", "postgresql", "mariadb", "mysql")
HOW_TO_GET = {
    "postgresql": "install PostgreSQL (Debian: postgresql) or set RUNGLASS_TEST_POSTGRESQL_URL",
    "mariadb": "install MariaDB (Debian: mariadb-server) or set RUNGLASS_TEST_MARIADB_URL",
    "mysql": "put MySQL's mysqld on PATH or in RUNGLASS_TEST_MYSQLD, or set RUNGLASS_TEST_MYSQL_URL",
}


def is_available(kind):
    return kind == "sqlite" or bool(named_url(kind) or _find_server(kind))


def is_installed(kind):
    return bool(_find_server(kind))


@contextmanager
def start(kind, *, durable=False, options=None):
    """Yields a server of one of KINDS.

    `durable` keeps the server's own flushing to disk. `options` are further server settings, such as
    {"shared_buffers": "2GB"}. Both apply to throwaway servers only.
    """
    if kind == "sqlite":
        yield SQLiteServer()
    elif url := named_url(kind):
        yield _connect(kind, url)
    else:
        with start_own(kind, durable=durable, options=options) as server:
            yield server


@contextmanager
def start_own(kind, *, durable=False, options=None, parent=None):
    """Always a throwaway server, whose `process` the caller may stop and freeze. Its files go in `parent`."""
    if kind == "sqlite":
        yield SQLiteServer(parent)
        return
    program = _find_server(kind)
    if not program:
        raise ServerUnavailable(f"No {kind} server: {HOW_TO_GET[kind]}")
    launch = _launch_postgres if kind == "postgresql" else _launch_mysql
    with scratch_folder(parent) as folder, launch(kind, program, folder, durable, options or {}) as server:
        yield server


@contextmanager
def standby_of(primary):
    """Yields a throwaway PostgreSQL server that follows `primary` by streaming replication."""
    program, source, port = _find_server("postgresql"), urlsplit(primary.url), free_port()
    with scratch_folder(None) as folder:
        account = _unprivileged(folder)
        backup = [program.with_name("pg_basebackup"), f"--dbname={primary.url}", "--pgdata=data"]
        run([*backup, "--write-recovery-conf", "--checkpoint=fast"], cwd=folder, **account)
        settings = {"listen_addresses": "127.0.0.1", "port": port, "unix_socket_directories": ""}
        command, url = (
            [program, "-D", "data", *_flags(settings)],
            primary.url.replace(f":{source.port}/", f":{port}/"),
        )
        with _serving_at("postgresql", url, command, signal.SIGQUIT, folder, **account) as standby:
            yield standby


def find_pgbouncer():
    return next(_installed("pgbouncer", "/usr/sbin"), None)


@contextmanager
def pgbouncer(url, mode, *, accounts=None, options=None):
    """Yields PgBouncer in front of the PostgreSQL server at `url`, with its default settings but for `mode`.

    `accounts` are further users and their passwords. Its `through` turns a direct URL into a pooled one.
    """
    program, target, port = find_pgbouncer(), urlsplit(url), free_port()
    if not program:
        raise ServerUnavailable("No pooler: install PgBouncer (Debian: pgbouncer)")

    def through(direct):
        parts = urlsplit(direct)
        return parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{port}").geturl()

    users = {unquote(target.username): unquote(target.password or "")} | (accounts or {})
    settings = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "pool_mode": mode}
    settings |= {"auth_type": "md5", "auth_file": "users.txt"} | (options or {})
    with scratch_folder(None) as folder:
        (folder / "users.txt").write_text("".join(f'"{user}" "{word}"\n' for user, word in users.items()))
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={target.hostname} port={target.port or 5432}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        command, account = [program, "pgbouncer.ini"], _unprivileged(folder)
        with _serving_at("postgresql", through(url), command, signal.SIGKILL, folder, **account) as pooler:
            pooler.through = through
            yield pooler


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _serving_at(kind, url, *launch, **account):
    return serving(functools.partial(_connect, kind, url), *launch, **account)


def _connect(kind, url):
    return PostgresServer(kind, url) if kind == "postgresql" else MySQLServer(kind, url)


@functools.cache
def _find_server(kind):
    if kind == "postgresql":
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: -float(p.parent.name))
        return next((p.resolve() for p in _installed("postgres", *debian)), None)
    if kind == "mariadb":
        return next(_installed("mariadbd", "/usr/sbin"), None)
    named = os.environ.get("RUNGLASS_TEST_MYSQLD")
    candidates = [Path(named).absolute()] if named else _installed("mysqld", "/usr/sbin")
    # MariaDB installs a `mysqld` too.
    return next((p for p in candidates if p.is_file() and "MariaDB" not in run([p, "--version"])), None)


def _installed(name, *more_folders):
    for folder in (*os.get_exec_path(), *more_folders):
        if found := shutil.which(name, path=folder):
            yield Path(found).absolute()


def _unprivileged(folder):
    """PostgreSQL and PgBouncer refuse to run as root. Gives the folder to the account that they get."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    for path in (folder, *folder.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _launch_postgres(kind, program, folder, durable, options):
    password, port = secrets.token_hex(12), free_port()
    (folder / "password").write_text(password)
    account = _unprivileged(folder)

    initdb = [program.with_name("initdb"), "--pgdata=data", "--username=runglass", "--pwfile=password"]
    initdb += ["--auth=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
    try:
        run([*initdb, "--locale-provider=icu", "--icu-locale=en-US"], cwd=folder, **account)
    except ServerUnavailable:  # built without ICU, or older than version 15
        run(initdb, cwd=folder, **account)

    settings = {"listen_addresses": "127.0.0.1", "port": port, "unix_socket_directories": ""}
    settings |= {"timezone": "Asia/Kathmandu"}
    if not durable:
        settings |= {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}
    command = [program, "-D", "data", *_flags(settings | options)]
    url = f"postgresql://runglass:{password}@127.0.0.1:{port}/postgres"
    # SIGQUIT skips the checkpoint but, unlike SIGKILL, takes the children and shared memory along.
    return _serving_at(kind, url, command, signal.SIGQUIT, folder, **account)


def _launch_mysql(kind, program, folder, durable, options):
    password, port = secrets.token_hex(12), free_port()
    common = ["--no-defaults", f"--datadir={folder / 'data'}", f"--tmpdir={folder}"]
    if os.geteuid() == 0:
        common.append("--user=root")
    settings = {"bind_address": "127.0.0.1", "port": port, "socket": folder / "socket"}
    settings |= {"init_file": folder / "init.sql", "default_time_zone": "+05:45"}
    if kind == "mariadb":
        installer = next(_installed("mariadb-install-db", program.parent), "mariadb-install-db")
        run([installer, *common, "--skip-test-db"], cwd=folder)
    else:
        run([program, *common, "--initialize-insecure"], cwd=folder)
        settings |= {"mysqlx": "OFF"}
    if not durable:
        settings |= {"innodb_flush_log_at_trx_commit": 0, "innodb_doublewrite": "OFF", "sync_binlog": 0}
        settings |= {"innodb_file_per_table": "OFF"}

    (folder / "init.sql").write_text(
        f"ALTER USER root@localhost IDENTIFIED BY '{password}';\n"
        f"CREATE USER IF NOT EXISTS runglass@'127.0.0.1' IDENTIFIED BY '{password}';\n"
        "GRANT ALL ON *.* TO runglass@'127.0.0.1' WITH GRANT OPTION;\n"
    )
    command = [program, *common, "--skip-name-resolve", "--skip-log-bin", *_flags(settings | options)]
    url = f"mysql://runglass:{password}@127.0.0.1:{port}/mysql"
    return _serving_at(kind, url, command, signal.SIGKILL, folder)


def _flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]
