"""Runs Dagster jobs in this process, on the instance in DAGSTER_HOME."""

import threading
import uuid
from collections import defaultdict

import dagster as dg
from calls import PLANTED, serve

instance = dg.DagsterInstance.get()
gates = defaultdict(threading.Event)
threads = {}


class CardDeclined(Exception):
    pass


class Secret(dg.Config):
    secret: str


@dg.op
def extract(context, config: Secret):
    context.log.info(config.secret)
    return dg.Output(config.secret, metadata={"secret": config.secret})


@dg.op(retry_policy=dg.RetryPolicy(max_retries=2))
def flaky(context, secret):
    if context.retry_number < 2:
        raise TimeoutError(secret)


@dg.op(out=dg.DynamicOut())
def split(_):
    for key in "ab":
        yield dg.DynamicOutput(PLANTED, mapping_key=key)


@dg.op
def each(secret):
    return secret


@dg.op
def charge(context, secret):
    if not context.run.parent_run_id:
        raise CardDeclined(secret)


@dg.op(out=dg.Out(is_required=False))
def nothing(secret):
    yield from ()


@dg.op
def wait_at(context, _):
    gates[f"{context.run_id} {context.op.name}"].wait()


@dg.op(retry_policy=dg.RetryPolicy(max_retries=1))
def wait_in_retry(context, _):
    if not context.retry_number:
        raise KeyError(PLANTED)
    gates[f"{context.run_id} second"].wait()


@dg.job
def etl():
    secret = extract()
    flaky(secret)
    split().map(each)


@dg.job
def payment():
    each(charge(extract()))


@dg.job
def small():
    each.alias("load")(each(extract()))


@dg.job
def skipping():
    each(nothing(extract()))


@dg.job
def gated():
    wait_in_retry(wait_at.alias("first")(extract()))


def _execute(job, id, tags):
    config = {"ops": {"extract": {"config": {"secret": PLANTED}}}}
    config["loggers"] = {"console": {"config": {"log_level": "CRITICAL"}}}
    globals()[job].execute_in_process(config, instance=instance, run_id=id, tags=tags, raise_on_error=False)


def start(job, tags=None):
    id = str(uuid.uuid4())
    threads[id] = threading.Thread(target=_execute, args=(job, id, tags))
    threads[id].start()
    return id


def wait(id):
    threads.pop(id).join()
    return id


def run(job, tags=None):
    return wait(start(job, tags))


def open_gate(gate):
    gates[gate].set()


def create(job, parent=None, tags=None):
    """Makes a run that nothing launches."""
    config = {"ops": {"extract": {"config": {"secret": PLANTED}}}}
    lineage = {"parent_run_id": parent, "root_run_id": parent}
    return instance.create_run_for_job(globals()[job], run_config=config, tags=tags, **lineage).run_id


def cancel(id):
    instance.report_run_canceled(instance.get_run_by_id(id), PLANTED)


def _milliseconds(seconds):
    return seconds and int(seconds * 1_000)


def runs():
    """What Dagster's own instance says."""
    return {
        record.dagster_run.run_id: {
            "type": record.dagster_run.job_name,
            "state": record.dagster_run.status.value,
            "closed": _milliseconds(record.end_time),
            "steps": {
                step.step_key: {
                    "state": step.status.value,
                    "attempt": None if step.status.value == "SKIPPED" else step.attempts,
                    "closed": _milliseconds(step.end_time),
                }
                for step in instance.get_run_step_stats(record.dagster_run.run_id)
            },
        }
        for record in instance.get_run_records()
    }


delete, tag = instance.delete_run, instance.add_run_tags
serve(globals())
