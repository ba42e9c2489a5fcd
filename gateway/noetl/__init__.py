"""NoETL's routes."""

from ..rest import Endpoint

endpoints: list[Endpoint] = []
