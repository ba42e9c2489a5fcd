"""The kinds of work that are killed, by the names that `--jobs` takes."""

from .alerts import Delivery
from .fills import Fill
from .ingests import CommandIngest, GroupedCommit, HttpIngest
from .job import Job
from .maintenance import GatewayReprojection, Move, Purge, Reprojection, Retention
from .upgrades import Backfill, Migration

JOBS: dict[str, type[Job]] = {
    "http-ingest": HttpIngest,
    "grouped-commit": GroupedCommit,
    "ingest": CommandIngest,
    "reprojection": GatewayReprojection,
    "register": Reprojection,
    "retention": Retention,
    "purge": Purge,
    "move": Move,
    "migration": Migration,
    "backfill": Backfill,
    "fill": Fill,
    "alerts": Delivery,
}

__all__ = ["JOBS", "Job"]
