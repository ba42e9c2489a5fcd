"""Database URLs as people paste them. Every address here is a test's own server, or is never dialled."""

import asyncio
import socket
import threading
import traceback
from urllib.parse import urlsplit

import pytest
from sqlalchemy.exc import OperationalError

from runglass.backends.dialects import dialect_for, hosts
from runglass.backends.dialects.foreign import source_dialect
from runglass.core.errors import Misconfigured
from testkit import stores
from testkit.gateways import settings_for

SPELLINGS = {
    "sqlite": ["sqlite+aiosqlite:{}", "sqlite+pysqlite:{}", " SQLite:{}\n"],
    "postgresql": [
        "postgres:{}",
        "postgresql+psycopg2:{}",
        " PostgreSQL+asyncpg:{}\n",
        "postgresql:{}?sslmode=prefer&channel_binding=prefer&connect_timeout=10",
        "postgresql:{}?application_name=shop@work",
        "postgres:{}?pgbouncer=true&connection_limit=1&pool_timeout=0&schema=public",
        "postgres:{}?pool_mode=transaction&application_name=a&fallback_application_name=b",
        "postgres:{}?pool_mode=session&connect_timeout=9&connect_timeout=9&pool=1&pool=2",
        "postgres:{}?supa=base-pooler.x&workaround=supabase-pooler.vercel",
        "postgres:{}?keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5",
        "postgres:{}?sslsni=1&gssencmode=disable&sslcompression=0&tcp_user_timeout=9000&client_encoding=utf8",
        "postgres:{}?sslsni=0&gssencmode=prefer&target_session_attrs=read-write&load_balance_hosts=random",
        "postgres:{}?target_session_attrs=prefer-standby&ssl=false",
        "jdbc:postgresql:{}?ApplicationName=shop&prepareThreshold=0&tcpKeepAlive=true&targetServerType=primary",
    ],
    "mysql": [
        "mariadb:{}",
        "mysql+pymysql:{}?charset=utf8",
        " MySQL:{}\n",
        "mysql:{}?ssl-mode=disabled",
        "mysql:{}?reconnect=true&ssl=false",
        "mysql:{}?connection_limit=5&connect_timeout=30&sslmode=prefer",
        "jdbc:mysql:{}?useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC&connectTimeout=5000",
    ],
}


def told_on_opening(url, caplog):
    """The refusal's message, and everything else that an operator might be shown."""
    with pytest.raises(Misconfigured) as refusal, stores.opened(settings_for(url)):
        pass
    error = refusal.value
    shown = traceback.format_exception(type(error), error, None)
    return error.message, "".join(shown) + caplog.text


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_other_spellings_reach_the_same_database(empty_database_url):
    scheme, rest = empty_database_url.split(":", 1)
    stores.on_connection(empty_database_url, lambda link: link.exec_driver_sql("CREATE TABLE here (n INT)"))

    for spelling in SPELLINGS[scheme]:
        url = spelling.format(rest)
        assert stores.on_connection(url, lambda link: link.exec_driver_sql("SELECT * FROM here").all()) == []


def test_a_sqlite_path_may_be_relative_or_in_the_home_folder(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    for path, file in (("my runs é.db", "my runs é.db"), ("~/runs.db", "home/runs.db")):
        with stores.opened(settings_for(f"sqlite:///{path}")):
            assert (tmp_path / file).exists()


def test_a_sqlite_file_that_cannot_be_used_is_refused_with_the_reason(tmp_path, caplog):
    (tmp_path / "notes.txt").write_text("These are notes, and not a database. " * 10)

    assert "not a database" in told_on_opening(f"sqlite:///{tmp_path}/notes.txt", caplog)[0]
    assert "unable to open" in told_on_opening(f"sqlite:///{tmp_path}/no/folder.db", caplog)[0]


def test_no_thread_outlives_a_sqlite_file_that_cannot_be_opened(tmp_path):
    async def threads_left():
        before = set(threading.enumerate())
        with pytest.raises(OperationalError):
            await dialect_for(f"sqlite:///{tmp_path}/no/folder.db").create_engine().connect()
        return set(threading.enumerate()) - before

    assert not asyncio.run(threads_left())


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("runs.db", "sqlite:///FILE"),
        ("sqlite://runs.db", "names a file"),
        ("sqlite:///:memory:", "names a file"),
        ("oracle://me:swordfish@{}/runs", "postgresql://USER"),
        ("me:swordfish@{}/runs", "postgresql://USER"),
        ("postgresql://me:swordfish@127.0.0.1:port/runs", "postgresql://USER"),
        ("postgresql://me:a@swordfish@{}/runs", "%40"),
        ("mysql://me:a@127.0.0.1/swordfish@{}/runs?ssl-mode=x", "%40"),
        ("mysql://me@{}/runs?password=swordfish", "cannot be used"),
        ("mysql://me:swordfish@{}/runs?ssl-mode=sometimes", "VERIFY_IDENTITY"),
        ("mysql://me:swordfish@{}/runs?ssl-ca=/no/such/file.pem", "ssl-ca"),
        ("postgresql://me:swordfish@{}/runs", "cannot be used"),
        ("postgresql://me:swordfish@{}/runs?sslmode=sometimes", "sslmode"),
        ("postgresql://me@{}/runs?password=swordfish", "cannot be used"),
        ("mysql://me:swordfish@{}/runs", "cannot be used"),
        ("mysql://{}?user=me@127.0.0.1&password=swordfish", "follow its name"),
        ("mysql://{}/runs;password=swordfish", "follow its name"),
        ("postgresql://me:a@swordfish@{0},{0}/runs", "%40"),
        ("mysql://me:swordfish@{}/runs?colour=red", '"colour"'),
        ("mysql://{}/runs?user=me&password=a&swordfish=b", "%26"),
        ("mysql://{}/runs?Password=a&ssl=1&swordfish=b", "%26"),
        ("mysql://{}/runs?password=a&tls=swordfish", "skip-verify"),
        ("postgresql://{}/runs?password=a&swordfish=b", "%26"),
        ("postgresql://{}/runs?sslpassword=a&b.swordfish=c", "%26"),
        ("postgresql://{}/runs?password=a&password=swordfish", "twice"),
        ("postgresql://{}/runs?sslmode=require&sslmode=disable", "disables TLS"),
        ("postgresql://{}/runs?sslmode=require&ssl-mode=disable", "disables TLS"),
        ("postgresql://{}/runs?channel_binding=require&channelBinding=disable", "twice"),
        ("postgresql://{}/runs?gssencmode=require&gssencmode=disable", "twice"),
        ("postgresql://{}/runs?pool_mode=statement", "transaction, session"),
        ("mysql://{}/runs?ssl-mode=REQUIRED&sslMode=DISABLED", "disables TLS"),
        ("mysql://{}/runs?ssl=true&ssl=false", "twice"),
        ("mysql://{}/runs?tls-version=TLSv1.2&tlsVersions=TLSv1.3", "twice"),
        ("mysql://{}/runs?ssl-mode=REQUIRED;password=swordfish", "VERIFY_IDENTITY"),
        ('mysql://me@{}/runs?ssl={{"passphrase":"swordfish"}}', "rejectUnauthorized"),
        ('mysql://me:swordfish@{}/runs?ssl={{"\udcff":true}}', "rejectUnauthorized"),
        ("mysql://me:swordfish@{}/runs?sslaccept=strict&ssl-mode=DISABLED", "disables TLS"),
        ("mysql://me@{}/runs?sslidentity=me.p12&sslpassword=swordfish", "PEM"),
        ("mysql://me:swordfish@{0},{0}/runs", "none of its hosts"),
        ("postgresql://me:swordfish@{0},{0}/runs", "none of its hosts"),
        ("jdbc:postgresql://{}/runs?user=me@shop&password=swordfish", "cannot be used"),
        ("postgresql://me:swordfish@127.0.0.1:99999/runs", "65535"),
        ("postgresql://me:swordfish@/runs?host=127.0.0.1,127.0.0.1&port=1,2,3", "one for each"),
        ("postgresql://me:swordfish@{}/runs?gssencmode=require", "gssencmode"),
        ("postgresql://me:swordfish@{}/runs?require_auth=scram-sha-256", "require_auth"),
        ("postgresql://me:swordfish@{}/runs?sslcrldir=/etc/crl", "sslcrldir"),
        ("postgresql://me:swordfish@{}/runs?sslmode=verify-full&sslsni=0", "sslsni"),
        ("postgresql://me:swordfish@{}/runs?sslmode=verify-ca&sslrootcert=/no/such.pem", "sslrootcert"),
        ("postgresql://me:swordfish@{}/runs?sslmode=disable&channel_binding=require", "disables TLS"),
        ("postgresql://me:swordfish@/runs?host=/no/such/folder&channel_binding=require", "socket"),
        ("postgresql://me:swordfish@{}/runs?channel_binding=always", "require, prefer, disable"),
        ("postgresql://me:swordfish@{}/runs?connect_timeout=soon", "whole number"),
    ],
)
def test_a_url_that_cannot_work_is_refused_with_advice_and_without_its_password(
    url, advice, closed_port, caplog
):
    message, everything = told_on_opening(url.format(f"127.0.0.1:{closed_port}"), caplog)

    assert advice in message
    assert "swordfish" not in everything
    assert "(2003, " not in message


def test_a_servers_refusal_names_the_cause_and_not_the_password(server, caplog):
    if server.kind == "sqlite":
        pytest.skip("SQLite has no accounts")
    url = urlsplit(server.url)

    message, everything = told_on_opening(url._replace(path="/runglass_never_made").geturl(), caplog)

    assert "runglass_never_made" in message
    assert f":{url.password}@" not in everything


def answer(url, sql):
    return stores.on_connection(url, lambda link: link.exec_driver_sql(sql).scalar())


@pytest.fixture
def parts(server):
    if server.kind == "sqlite":
        pytest.skip("SQLite has no hosts or accounts")
    return urlsplit(server.url)


def test_the_account_and_the_host_may_be_options(parts):
    account = f"user={parts.username}&password={parts.password}"

    for url in (
        f"jdbc:{parts.scheme}://{parts.hostname}:{parts.port}{parts.path}?{account}",
        f"{parts.scheme}://{parts.path}?host={parts.hostname}&port={parts.port}&{account}",
    ):
        assert answer(url, "SELECT 7") == 7


def test_hosts_that_are_down_or_silent_are_passed_over(parts, closed_port, monkeypatch):
    monkeypatch.setattr(hosts, "CONNECT_SECONDS", 3)
    start, live = f"{parts.scheme}://{parts.username}:{parts.password}@", f"{parts.hostname}:{parts.port}"

    with socket.create_server(("127.0.0.1", 0)) as silent:
        for url in (
            f"{start}127.0.0.1:{closed_port},127.0.0.1:{silent.getsockname()[1]},{live}{parts.path}",
            f"{start}[::1]:{closed_port},{live}{parts.path}",
            f"{start}{parts.path}?host=127.0.0.1:{closed_port}&host={live}",
            f"{start}{parts.path}?host=127.0.0.1,{parts.hostname}&port={closed_port},{parts.port}",
        ):
            assert answer(url, "SELECT 7") == 7


def test_of_several_hosts_a_store_needs_a_writable_one_and_a_follower_does_not(server, parts, caplog):
    async def connects(dialect):
        async with dialect.engine.connect() as connection:
            return (await connection.exec_driver_sql("SELECT 7")).scalar() == 7

    if server.kind != "postgresql":
        pytest.skip("a whole MySQL server is read-only, so the TLS tests try that on one of their own")
    with server.database() as url:
        server.query(f"ALTER DATABASE {urlsplit(url).path[1:]} SET default_transaction_read_only = on")
        address = f"{parts.hostname}:{parts.port}"
        twice = url.replace(address, f"{address},{address}")

        assert "writable" in told_on_opening(twice, caplog)[0]
        assert "kind of server" in told_on_opening(f"{url}?target_session_attrs=standby", caplog)[0]
        assert asyncio.run(connects(source_dialect(twice)))
        assert asyncio.run(connects(dialect_for(f"{twice}?target_session_attrs=read-only")))


@pytest.mark.parametrize(
    ("options", "setting", "value"),
    [
        ("schema=My%20%22Runs'", "search_path", '"My ""Runs\'"'),
        ("currentSchema=runs,public", "search_path", "runs,public"),
        ("options=-c%20work_mem%3D7MB%20-csearch_path%3Da,%5C%20b", "search_path", "a, b"),
        ("options=--work-mem%3D7MB", "work_mem", "7MB"),
        ("work_mem=7MB", "work_mem", "7MB"),
        ("application_name=shop", "application_name", "shop"),
    ],
)
def test_postgresql_gets_the_settings_in_its_url(server_of, options, setting, value):
    assert answer(f"{server_of('postgresql').url}?{options}", f"SHOW {setting}") == value


def test_postgresql_names_an_unknown_option_or_a_missing_schema(server_of, caplog):
    url = server_of("postgresql").url

    assert '"colour"' in told_on_opening(f"{url}?colour=red", caplog)[0]
    assert "CREATE SCHEMA" in told_on_opening(f"{url}?schema=never_made", caplog)[0]


def test_keepalives_reach_the_socket(server_of):
    def read(link):
        dialled = link.connection.driver_connection._transport.get_extra_info("socket")
        return dialled.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL)

    assert stores.on_connection(f"{server_of('postgresql').url}?keepalives_interval=17", read) == 17
