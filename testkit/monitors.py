"""A webhook on loopback that stands for a channel, and a tenant's view of its monitors."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from testkit.gateways import event, wait_until

SAVE = "mutation ($monitor: MonitorInput!) { saveMonitor(monitor: $monitor) { name state savedAt } }"
MUTE = (
    "mutation ($name: String!, $until: DateTime) { muteMonitor(name: $name, until: $until) { mutedUntil } }"
)
DELETE = "mutation ($name: String!) { deleteMonitor(name: $name) }"
MONITORS = """{ monitors {
  name state problem evaluatedAt firingCount mutedUntil undelivered { channel count attempts }
  groups { keys { text } value { text } count isFiring }
} }"""
ALERT = "monitor state keys { text } value { text } resolvedValue { text } firedAt resolvedAt query selection"
FAILURE_RATE = {
    "name": "failure rate",
    "query": "ClosedAt > now - 15m",
    "groupBy": ["WorkflowType"],
    "measure": "ratio where Status = failed",
    "condition": "> 25%",
}


def save(tenant, **monitor):
    return tenant.query(SAVE, monitor={"everySeconds": 1} | monitor)["saveMonitor"]


def monitor_named(tenant, name):
    return next(each for each in tenant.query(MONITORS)["monitors"] if each["name"] == name)


def in_state(tenant, name, state):
    return wait_until(lambda: (found := monitor_named(tenant, name))["state"] == state and found)


def evaluated_again(tenant, name):
    before = monitor_named(tenant, name)["evaluatedAt"]
    return wait_until(lambda: (found := monitor_named(tenant, name))["evaluatedAt"] != before and found)


def alerts(tenant, state=None):
    document = (
        f"query ($state: AlertState) {{ alerts(state: $state, first: 1000) {{ nodes {{ {ALERT} }} }} }}"
    )
    return tenant.query(document, state=state)["alerts"]["nodes"]


def closed(workflow_id, type, status, seconds_ago=0, **members):
    at = int((time.time() - seconds_ago) * 1_000)
    return event(
        workflow_id, workflow_type=type, status=status, at=at, **{"started_at": at - 2_000} | members
    )


def links_in(notice):
    """Returns the address and the view of each link."""
    links = (
        line.rpartition(" ")[2].partition("/#") for line in notice["message"].splitlines() if "/#" in line
    )
    return [(address, dict(parse_qsl(fragment))) for address, _, fragment in links]


class Webhook:
    def __init__(self):
        self.url = None
        self.received = []
        self.refused = 0
        self.is_down = False
        self.answer_seconds = 0

    def of(self, tenant):
        return [each for each in self.received if f"({tenant.namespace}" in each.get("title", "")]

    def wait_for(self, tenant, count):
        return wait_until(lambda: len(found := self.of(tenant)) >= count and found)


@contextmanager
def webhook(read=json.loads):
    hook = Webhook()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, is_down = self.rfile.read(int(self.headers["Content-Length"])), hook.is_down
            if is_down:
                hook.refused += 1
            else:
                hook.received.append(read(body))
            time.sleep(hook.answer_seconds)
            self.send_response(503 if is_down else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hook.url = f"json://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hook
        finally:
            server.shutdown()
