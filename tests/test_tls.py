"""TLS to real databases, with certificates made here."""

import asyncio
import ipaddress
import os
import pwd
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from runglass.backends.backend import Backend
from runglass.backends.dialects import mysql
from runglass.backends.running.allowance import Allowance
from tests import servers
from tests.commands import run
from tests.conftest import BACKENDS

VERIFIED = {"postgresql": "sslmode=verify-full&sslrootcert=", "mariadb": "ssl-mode=VERIFY_IDENTITY&ssl-ca="}
REQUIRED = {"postgresql": "sslmode=require", "mariadb": "ssl-mode=REQUIRED"}


def certify(file, issuer=None):
    """A certificate authority, or with an issuer, a certificate for 127.0.0.1."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN={file.stem}")
    issuer_name, issuer_key = issuer or (name, key)
    now = datetime.now(UTC)
    draft = x509.CertificateBuilder(
        issuer_name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(1),
        now + timedelta(1),
    )
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    for extension, is_critical in (
        (x509.BasicConstraints(ca=not issuer, path_length=None), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False),
        (x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        if issuer
        else (signs_certificates, True),
    ):
        draft = draft.add_extension(extension, is_critical)
    pem = serialization.Encoding.PEM
    file.write_bytes(draft.sign(issuer_key, hashes.SHA256()).public_bytes(pem))
    file.with_suffix(".key").touch(0o600)
    file.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return name, key


@pytest.fixture(scope="module")
def certificates():
    with tempfile.TemporaryDirectory() as name:  # PostgreSQL's account cannot enter pytest's own folders
        folder = Path(name)
        certify(folder / "server.pem", certify(folder / "ours.pem"))
        certify(folder / "theirs.pem")
        if os.geteuid() == 0:
            for path in (folder, folder / "server.key"):
                os.chown(path, pwd.getpwnam("nobody").pw_uid, -1)
        yield folder


@pytest.fixture(scope="module", params=list(VERIFIED))
def secured(request, certificates):
    """The kind and URL of a database of our own that speaks TLS."""
    kind, certificate, key = request.param, certificates / "server.pem", certificates / "server.key"
    options = {
        "postgresql": {"ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": key},
        "mariadb": {"ssl_cert": certificate, "ssl_key": key},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(f"RUNGLASS_TEST_{kind.upper()}_URL", raising=False)
        if kind not in request.config.stash[BACKENDS] or not servers.is_available(kind):
            pytest.skip(f"{kind} is left out, or cannot be started here")
        with servers.start(kind, options=options[kind]) as server, server.database() as url:
            patch.undo()
            yield kind, url


@pytest.fixture
def migrate(environment):
    return lambda url: run(environment | {"RUNGLASS_DATABASE_URL": url}, "migrate")


def test_a_certificate_from_our_authority_is_accepted(secured, certificates, migrate):
    kind, url = secured
    result = migrate(f"{url}?{VERIFIED[kind]}{certificates / 'ours.pem'}")
    assert result.exit_code == 0, result.output


def test_a_certificate_from_another_authority_is_refused(secured, certificates, migrate):
    kind, url = secured
    result = migrate(f"{url}?{VERIFIED[kind]}{certificates / 'theirs.pem'}")
    assert result.exit_code == 1
    assert "cannot be used" in result.stderr


def test_a_certificate_for_another_host_is_refused(secured, certificates, migrate):
    kind, url = secured
    result = migrate(f"{url.replace('127.0.0.1', 'localhost')}?{VERIFIED[kind]}{certificates / 'ours.pem'}")
    assert result.exit_code == 1
    assert "cannot be used" in result.stderr


@pytest.mark.parametrize(
    "kind",
    [
        "postgresql",
        "mariadb",
    ],
)
def test_a_server_without_tls_is_refused_when_tls_is_required(kind, server_of, migrate):
    server = server_of(kind)
    offered = server.query("SHOW ssl" if kind == "postgresql" else "SELECT @@have_ssl")[0][0]
    if offered in ("on", "YES"):
        pytest.skip("this server offers TLS")
    with server.database() as url:
        assert migrate(f"{url}?{REQUIRED[kind]}").exit_code == 1


def test_mysql_on_another_host_is_spoken_to_over_tls_if_it_offers_that(secured, server_of, monkeypatch):
    async def cipher(url):
        backend = Backend("main", url)
        status = sa.text("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        try:
            rows = await backend.runner.run(lambda work: work.fetch(status), Allowance(backend.own_budget))
        finally:
            await backend.runner.close()
        return rows[0][1]

    kind, url = secured
    if kind != "mariadb":
        pytest.skip("asyncpg prefers TLS by itself")
    monkeypatch.setattr(mysql.MySQL, "is_on_this_machine", False)
    other = server_of(kind)

    assert asyncio.run(cipher(url))
    assert bool(asyncio.run(cipher(other.url))) == (other.query("SELECT @@have_ssl")[0][0] == "YES")
