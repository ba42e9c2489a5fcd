"""A tenant's ingests are bounded in number and in bytes, and no other tenant's count."""

import json
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest

from runglass.core.budget import Budget
from runglass.gateway.quotas import admission
from runglass.gateway.quotas.policy import QuotaPolicy, TenantPolicy
from runglass.sources import ingest
from testkit.gateways import event, running_gateway, settings_for, wait_until


def test_a_lone_refusal_is_sent_at_once_and_a_stream_of_them_is_spaced_out(monkeypatch):
    now = 100.0
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: now))
    quotas = admission.Quotas(QuotaPolicy(), Budget())

    delays = [quotas.delay_of_refusal() for _ in range(1_000)]
    now += 2

    assert delays[:3] == pytest.approx([0, 0.005, 0.01])
    assert (max(delays), quotas.delay_of_refusal()) == (1, 0)


@pytest.mark.parametrize(
    ("bound", "ending"),
    [({"max_ingests": 1}, "\n"), ({"max_ingest_bytes": 100}, "\n"), ({"max_ingest_bytes": 100}, "")],
)
def test_a_tenant_past_its_quota_is_told_to_retry(tmp_path, monkeypatch, bound, ending):
    monkeypatch.setattr(ingest, "_BATCH_SECONDS", 60)
    quotas = QuotaPolicy(default=TenantPolicy(**bound))
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'store.db'}", quotas=quotas)) as gateway:
        busy, other, line = gateway.tenant(), gateway.tenant(), json.dumps(event("w" * 200)) + ending

        def answer(status):
            response = busy.request("POST", f"/ingest/{busy.namespace}", json=event("small"))
            return response if response.status_code == status else None

        with closing(socket.create_connection(("127.0.0.1", gateway.http.base_url.port))) as held:
            head = f"POST /ingest/{busy.namespace} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9999\r\n"
            held.sendall(f"{head}Authorization: Bearer {busy.token}\r\n\r\n{line}".encode())
            refusal = wait_until(lambda: answer(429))
            assert refusal.headers["Retry-After"] == "1"
            assert (refusal.json()["error"]["code"], refusal.json()["stored"]) == ("RESOURCE_EXHAUSTED", 0)
            assert other.ingest(event("w" * 200))["stored"] == 1  # a lone request may pass the bytes
            assert busy.query("{ executions { totalCount } }")
        wait_until(lambda: answer(200))
