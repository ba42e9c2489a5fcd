"""A DBOS application. Its argument is the URL of its system database."""

import sys
import threading
from collections import defaultdict
from contextlib import suppress

from calls import PLANTED, serve
from dbos import DBOS, SetWorkflowAttributes, SetWorkflowID, SetWorkflowTimeout, WorkflowSerializationFormat

DBOS(config={"name": "shop", "system_database_url": sys.argv[1], "enable_otlp": False, "log_level": "ERROR"})
gates = defaultdict(threading.Event)
mended = set()


class CardDeclined(Exception):
    pass


@DBOS.step()
def reserve(secret):
    return secret


@DBOS.step()
def charge(secret):
    if DBOS.workflow_id not in mended:
        raise CardDeclined(secret)


@DBOS.step()
def wait_at(gate):
    gates[gate].wait()


@DBOS.workflow()
def receipt(secret):
    return reserve(secret)


@DBOS.workflow()
def shipment(secret):
    return receipt(secret)


@DBOS.workflow()
def order(secret):
    reserve(secret)
    DBOS.sleep(0.01)
    return shipment(secret)


@DBOS.workflow()
def payment(secret):
    reserve(secret)
    if DBOS.workflow_id not in mended:
        reserve(secret)
    charge(secret)


@DBOS.workflow(serialization_type=WorkflowSerializationFormat.PORTABLE)
def portable(secret):
    raise KeyError(secret)


@DBOS.workflow()
def gated(secret):
    wait_at(f"{DBOS.workflow_id} 1")
    wait_at(f"{DBOS.workflow_id} 2")


@DBOS.workflow()
def asleep(secret):
    DBOS.sleep(3_600)


@DBOS.workflow()
def small(secret):
    for _ in range(3):
        reserve(secret)


def start(workflow, id, attributes=None, timeout=None):
    with SetWorkflowID(id), SetWorkflowAttributes(attributes), SetWorkflowTimeout(timeout):
        DBOS.start_workflow(globals()[workflow], PLANTED)


def wait(id):
    with suppress(BaseException):
        DBOS.retrieve_workflow(id).get_result(polling_interval_sec=0.05)


def run(workflow, id, attributes=None, timeout=None):
    start(workflow, id, attributes, timeout)
    wait(id)


def open_gate(gate):
    gates[gate].set()


def rewind(id, step):
    mended.add(id)
    DBOS.rewind_workflow(id, start_step=step)
    wait(id)


def fork(id, step):
    forked = DBOS.fork_workflow(id, step).get_workflow_id()
    wait(forked)
    return forked


def resume(id):
    DBOS.resume_workflow(id)


def runs():
    """What DBOS's own API says."""
    return {
        each.workflow_id: {
            "type": each.name,
            "state": each.status,
            "started": each.created_at,
            "closed": each.completed_at,
            "parent": each.parent_workflow_id,
            "steps": {
                str(step["function_id"]): {
                    "name": step["function_name"],
                    "started": step["started_at_epoch_ms"],
                    "errorType": step["error"] and type(step["error"]).__name__,
                }
                for step in DBOS.list_workflow_steps(each.workflow_id)
            },
        }
        for each in DBOS.list_workflows(load_input=False, load_output=False)
    }


cancel, delete, tag = DBOS.cancel_workflow, DBOS.delete_workflow, DBOS.update_workflow_attributes
DBOS.launch()
serve(globals())
