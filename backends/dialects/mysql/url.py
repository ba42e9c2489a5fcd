"""Parses a MySQL or MariaDB URL. Each client library spells the same few options in its own way."""

import ssl

import msgspec
import sqlalchemy as sa

from ....core.errors import Misconfigured, quoted
from .. import tls
from ..hosts import Hosts
from ..tls import Mode
from ..urls import BOOLEANS, CLIENT_TUNING, Host, Options, hosts_of

# Runglass chooses the character set, and how times and statements travel.
_IGNORED = f"""{CLIENT_TUNING}
    charset collation characterEncoding connectionCollation useUnicode binary_prefix
    serverTimezone connectionTimeZone timezone loc parseTime useLegacyDatetimeCode zeroDateTimeBehavior
    autoReconnect maxReconnects failOverReadOnly allowPublicKeyRetrieval tcpKeepAlive prefer_socket
    useServerPrepStmts cachePrepStmts prepStmtCacheSize prepStmtCacheSqlLimit rewriteBatchedStatements
    interpolateParams allowMultiQueries multipleStatements permitMysqlScheme serverVersion
    read_timeout write_timeout timeout
"""
_MODES = {
    "DISABLED": Mode.DISABLE,
    "PREFERRED": Mode.PREFER,
    "REQUIRED": Mode.REQUIRE,
    "VERIFY_CA": Mode.VERIFY_CA,
    "VERIFY_IDENTITY": Mode.VERIFY_FULL,
    "trust": Mode.REQUIRE,
} | tls.LIBPQ_MODES
_SWITCH = {word: Mode.REQUIRE if is_on else Mode.DISABLE for word, is_on in BOOLEANS.items()}
_GO_MODES = {
    "true": Mode.VERIFY_FULL,
    "false": Mode.DISABLE,
    "skip-verify": Mode.REQUIRE,
    "preferred": Mode.PREFER,
}
_FLAGS = {
    "requireSSL": Mode.REQUIRE,
    "verifyServerCertificate": Mode.VERIFY_CA,
    "ssl_verify_cert": Mode.VERIFY_CA,
    "ssl_verify_identity": Mode.VERIFY_FULL,
    "ssl_check_hostname": Mode.VERIFY_FULL,
    "ssl-verify-server-cert": Mode.VERIFY_FULL,
    "ssl_disabled": Mode.DISABLE,
}


class _NodeTls(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    reject_unauthorized: bool = True


class MySQLUrl:
    def __init__(self, url: sa.URL) -> None:
        options = Options(url)
        options.ignore(_IGNORED)
        hosts = hosts_of(url, options)
        if path := options.take("unix_socket", "socket", "socketPath"):
            hosts = [Host(hosts[0].name, None)]
        self.socket = path and path.strip("()")  # Prisma allows parentheses
        # JDBC and Node.js count this in milliseconds, and the others in seconds.
        timeout = options.number("connect_timeout")
        self.hosts = Hosts(hosts, timeout / 1_000 if timeout and "connectTimeout" in url.query else timeout)
        user, password = options.take("user", "username"), options.take("password")
        self.account = {"user": url.username or user, "password": url.password or password or ""}

        authority = options.take("ssl-ca", "sslrootcert", "serverSslCert")
        certificate, key = options.take("ssl-cert"), options.take("ssl-key")
        accept = tls.prisma_mode(options)
        if certificate and not key and not tls.holds_a_key(certificate):
            authority, certificate = authority or certificate, None
        stated = tls.strictest(options.all_choices("ssl-mode", _MODES))
        demands = [
            stated,
            accept and max(accept, Mode.REQUIRE),
            _ssl_option(options),
            _jdbc_switch(options, is_mariadb=url.drivername.lower() == "mariadb+jdbc"),
            options.choice("tls", _GO_MODES),
            Mode.VERIFY_FULL if authority == tls.SYSTEM else None,
            *[mode for name, mode in _FLAGS.items() if options.flag(name)],
        ]
        if stated is None and Mode.DISABLE not in demands:
            demands.append(Mode.VERIFY_CA if authority and accept is not Mode.PREFER else None)
            demands.append(Mode.REQUIRE if certificate else None)
        self.mode = tls.strictest(demands)
        versions = _versions(options)
        self.context = tls.context_for(
            self.mode or Mode.PREFER,
            authority,
            certificate=certificate,
            key=key,
            key_password=options.take("sslpassword", "ssl_key_password"),
            revocations=options.take("ssl-crl"),
            oldest=min(versions, default=None),
            newest=max(versions, default=None),
        )
        if unknown := options.rest():
            raise Misconfigured(
                f"Runglass cannot honour the database URL's {quoted(next(iter(unknown)))}. "
                "A MySQL URL takes ssl-mode, ssl-ca, ssl-cert, ssl-key and unix_socket, among others."
            )


def _ssl_option(options: Options) -> Mode | None:
    value = options.take("ssl")
    if value is None or not value.lstrip().startswith("{"):
        return options.choice("ssl", _SWITCH | _MODES, value)
    try:
        is_checked = msgspec.json.decode(value, type=_NodeTls).reject_unauthorized
    except (msgspec.DecodeError, UnicodeError):
        raise Misconfigured(
            'In a database URL, ssl takes no JSON but {"rejectUnauthorized":true} or false. '
            "Name files in ssl-ca, ssl-cert and ssl-key."
        ) from None
    return Mode.VERIFY_FULL if is_checked else Mode.REQUIRE


def _jdbc_switch(options: Options, is_mariadb: bool) -> Mode | None:
    """MariaDB's connector checks the certificate unless it is told to trust any, and MySQL's does not."""
    mode, trusts_any = options.choice("useSSL", _SWITCH), options.flag("trustServerCertificate")
    is_checked = is_mariadb if trusts_any is None else not trusts_any
    return Mode.VERIFY_FULL if mode is Mode.REQUIRE and is_checked else mode


def _versions(options: Options) -> list[ssl.TLSVersion]:
    listed = options.take("tls-version", "tlsVersions", "enabledTLSProtocols", "enabledSslProtocolSuites")
    names = listed.split(",") if listed else []
    return [each for name in names if (each := options.choice("tls-version", tls.VERSIONS, name.strip()))]
