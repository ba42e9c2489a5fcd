"""Runs Airflow, Prefect, Dagster and DBOS from the environments that scripts/install-engines makes."""
