"""What a caller sends cannot fill the gateway's memory by way of its caches."""

import gc
import subprocess
import sys
import tracemalloc

import pytest

from runglass.schema import documents, operations
from testkit.gateways import event
from testkit.subscribers import raw_socket

PADDING = 60_000
TIMES = 20


def padded_token(tenant, number):
    with raw_socket(tenant.gateway) as socket:
        socket.send("connection_init", payload={"authorization": f"Bearer {tenant.token}".ljust(number)})
        assert socket.receive() == {"type": "connection_ack"}


def undeclared_variable(tenant, number):
    tenant.query(f"query Q{number % 2} {{ __typename }}", **{"v" * number: 1})


def padded_headers(tenant, number):
    for name in ("Accept", "Content-Type"):
        headers = {name: "application/json; a=".ljust(number - 45_000, "a")}
        assert tenant.request(
            "POST", "/graphql", json={"query": "{ __typename }"}, headers=headers
        ).is_success


def long_attribute_key(tenant, number):
    tenant.ingest(event("run"))
    tenant.query(
        "query ($key: String!) { executions { nodes { attribute(key: $key) { raw } } } }", key="k" * number
    )


def heavy_document(tenant, number):
    fields = " ".join(f"a{each}: __typename" for each in range(30))
    tenant.query(f"query Q{number} {{ {fields} }}")


@pytest.mark.parametrize(
    "send", [padded_token, undeclared_variable, padded_headers, long_attribute_key, heavy_document]
)
def test_memory_stays_flat(sqlite_tenant, send, monkeypatch):
    monkeypatch.setattr(operations, "_cached_document", documents.document_cache(400))
    send(sqlite_tenant, PADDING)
    tracemalloc.start()
    try:
        for number in range(1, TIMES + 1):
            send(sqlite_tenant, PADDING + number)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert kept < 450_000


CHURN = """
import gc
from runglass.gateway.operations.gc_tuning import tune_gc_for_server
from runglass.schema import documents, operations

operations._cached_document = documents.document_cache(30_000)
tune_gc_for_server()
for number in range(1, 1_201):
    fields = f"a{number}: id status events {{ nodes {{ type at }} }} children {{ totalCount }}"
    operations.prepare(f"{{ executions {{ nodes {{ {fields} }} }} }}", None, None)._plan()
    if number % 100 == 0:
        print(len(gc.get_objects()))
"""


def test_a_server_frees_the_documents_that_it_has_evicted():
    objects = list(map(int, subprocess.check_output([sys.executable, "-c", CHURN]).split()))
    with_a_full_cache = objects[2]

    assert max(objects) < 1.5 * with_a_full_cache
