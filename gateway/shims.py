"""The other systems' REST routes, for both the router and the OpenAPI document."""

from . import durable, hopskip, noetl
from .rest import Endpoint

# The router tries them in this order, and Hopskip gets what Durable Workflow does not claim of a shared path.
SHIMS: dict[str, list[Endpoint]] = {
    "Durable Workflow": durable.endpoints,
    "Hopskip": hopskip.endpoints,
    "NoETL": noetl.endpoints,
}
