"""Runs Prefect flows in this process, against the server at PREFECT_API_URL."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from calls import PLANTED, serve
from prefect import flow, get_client, states, task
from prefect.client.schemas.filters import TaskRunFilter
from prefect.flow_engine import run_flow
from prefect.runtime import flow_run, task_run

client = get_client(sync_client=True).__enter__()
gates = defaultdict(threading.Event)
threads = {}


class CardDeclined(Exception):
    pass


@task
def extract(secret):
    return secret


@task(retries=2)
def flaky(secret):
    time.sleep(0.02)
    if task_run.run_count < 3:
        raise TimeoutError(secret)


@task(task_run_name="each of {secret}")
def each(secret):
    return secret


@task
def charge(secret):
    if flow_run.run_count == 1:
        raise CardDeclined(secret)


@task
def wait_at(gate):
    gates[f"{flow_run.id} {gate}"].wait()


@flow
def receipt(secret):
    return extract(secret)


@flow
def shipment(secret):
    return receipt(secret)


@flow(version="7", flow_run_name="etl of {secret}")
def etl(secret):
    flaky(extract(secret))
    each.map([secret, secret]).wait()
    return shipment(secret)


@flow
def payment(secret):
    charge(secret)


@flow
def small(secret):
    for _ in range(3):
        extract(secret)


@flow(timeout_seconds=0.1)
def slow(secret):
    for _ in range(200):
        time.sleep(0.05)


@flow
def gated(secret):
    wait_at("first")
    wait_at("second")


def create(name, tags=(), labels=None, due_in=None):
    state = due_in and states.Scheduled(scheduled_time=datetime.now(UTC) + timedelta(seconds=due_in))
    made = client.create_flow_run(globals()[name], parameters={"secret": PLANTED}, tags=tags, state=state)
    if labels:
        client.update_flow_run_labels(made.id, labels)
    return str(made.id)


def _execute(name, id):
    with suppress(Exception):
        run_flow(globals()[name], client.read_flow_run(id), {"secret": PLANTED}, return_type="state")


def run(name, tags=(), labels=None):
    _execute(name, id := create(name, tags, labels))
    return id


def start(name):
    id = create(name)
    threads[id] = threading.Thread(target=_execute, args=(name, id))
    threads[id].start()
    return id


def wait(id):
    threads.pop(id).join()


def open_gate(gate):
    gates[gate].set()


def set_state(id, name):
    client.set_flow_run_state(id, getattr(states, name)(message=PLANTED), force=True)


def retry(name, id):
    """As the Retry button does, and then a worker."""
    set_state(id, "AwaitingRetry")
    client.set_flow_run_state(id, states.Pending(), force=True)
    _execute(name, id)


def tag(id, tags):
    client.update_flow_run(id, tags=tags)


def delete(id):
    client.delete_flow_run(id)


def _milliseconds(moment):
    return moment and round(moment.timestamp() * 1e6) // 1_000


def runs():
    """What Prefect's own client says."""
    return {
        str(run.id): {
            "type": client.read_flow(run.flow_id).name,
            "state": run.state_name,
            "attempt": run.run_count or None,
            "started": _milliseconds(run.start_time or run.created),
            "steps": {
                str(step.id): {
                    "state": step.state_name,
                    "attempt": step.run_count or None,
                    "closed": _milliseconds(step.end_time),
                }
                for step in client.read_task_runs(
                    task_run_filter=TaskRunFilter(flow_run_id={"any_": [run.id]})
                )
            },
        }
        for run in client.read_flow_runs()
    }


serve(globals())
