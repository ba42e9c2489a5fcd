"""Ids that are unique across types and namespaces. They are no secret, and they grant nothing."""

import base64
from enum import Enum
from typing import NamedTuple

from ..core.access import is_namespace_name
from ..core.identity import hash_of_workflow, workflow_hash
from ..core.limits import MAX_INT64, MAX_NAME_BYTES
from ..core.values import text_fault

_KEY_BYTES = 16
_LONGEST = 2 * MAX_NAME_BYTES


class Kind(Enum):
    """Clients store ids, so these marks must not change."""

    WORKFLOW = b"W"
    EXECUTION = b"X"
    EVENT = b"E"
    STEP = b"S"


class GlobalId(NamedTuple):
    kind: Kind
    namespace: str
    key: bytes = b""  # the execution's, which is a digest of the source's two ids
    name: str = ""  # a workflow's id, a step's id or an event's sequence

    def encode(self) -> str:
        whole = b"%b%b:%b%b" % (self.kind.value, self.namespace.encode(), self.key, self.name.encode())
        return base64.urlsafe_b64encode(whole).rstrip(b"=").decode()

    @property
    def can_exist(self) -> bool:
        if not is_namespace_name(self.namespace) or text_fault(self.name, MAX_NAME_BYTES + 1):
            return False
        if self.kind is Kind.EVENT:
            return self.name.isdecimal() and str(min(int(self.name), MAX_INT64)) == self.name
        return bool(self.name) != (self.kind is Kind.EXECUTION)


def decode(text: object) -> GlobalId | None:
    """Returns None for anything that `encode` could not have given."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        return None
    try:
        whole = base64.urlsafe_b64decode(text + "==")
        kind, (namespace, _, rest) = Kind(whole[:1]), whole[1:].partition(b":")
        size = 0 if kind is Kind.WORKFLOW else _KEY_BYTES
        id = GlobalId(kind, namespace.decode(), rest[:size], rest[size:].decode())
    except ValueError:
        return None
    return id if len(id.key) == size and id.can_exist and id.encode() == text else None


def given_to_lookup(kind: Kind, id: object, namespace: object, workflow_id: object = None) -> GlobalId | None:
    """`workflow` and `execution` take either kind of id. Returns None if this one is the source's own."""
    found = decode(id)
    if found is None or found.kind is not kind or namespace not in (None, found.namespace):
        return None
    if isinstance(workflow_id, str) and hash_of_workflow(workflow_id) != workflow_hash(found.key):
        return None
    return found
