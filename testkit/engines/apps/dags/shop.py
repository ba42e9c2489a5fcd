"""The DAGs that Airflow runs in the tests."""

import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, task

PLANTED = os.environ["PLANTED"]
HOME = Path(os.environ["AIRFLOW_HOME"])


@task(retries=1, retry_delay=timedelta(0))
def flaky(secret, ti=None):
    if ti.try_number == 1:
        raise TimeoutError(secret)
    return secret


@task(map_index_template=PLANTED)
def each(secret):
    return secret


@task
def charge(secret, ti=None):
    if ti.try_number == 1:
        raise KeyError(secret)
    while not (HOME / "gate").exists():
        time.sleep(0.1)


with DAG("etl", tags=["finance", "daily"]):
    flaky(PLANTED) >> EmptyOperator(task_id="done")
    each.expand(secret=[PLANTED, PLANTED])

with DAG("payment"):
    EmptyOperator(task_id="reserve") >> charge(PLANTED) >> EmptyOperator(task_id="confirm")

with DAG("order"):
    long_ago = datetime(2025, 1, 1, tzinfo=UTC)
    TriggerDagRunOperator(
        task_id="ship", trigger_dag_id="small", conf={"secret": PLANTED}, run_after=long_ago
    )

with DAG("small", tags=["quick"]):
    EmptyOperator(task_id="extract") >> [EmptyOperator(task_id="check"), EmptyOperator(task_id="load")]

with DAG("paused", is_paused_upon_creation=True):
    EmptyOperator(task_id="extract")
