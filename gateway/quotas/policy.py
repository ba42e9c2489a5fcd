"""The operator's quota policy, in the shape of Hopskip's file, and the budgets that requests ask for."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from ...core.access import check_namespace_name
from ...core.budget import Budget
from ...core.errors import InvalidQuery, Misconfigured, quoted
from ...core.limits import MAX_INT64

_Positive = Annotated[int, msgspec.Meta(ge=1, le=MAX_INT64)]


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class BudgetOverrides(_Strict, frozen=True):
    max_rows: _Positive | None = None
    max_groups: Annotated[int, msgspec.Meta(ge=1, le=2**62)] | None = None
    max_time_ms: _Positive | None = None
    max_state_bytes: _Positive | None = None
    max_vm_steps: _Positive | None = None

    def over(self, budget: Budget) -> Budget:
        given = {name: limit for name, limit in msgspec.structs.asdict(self).items() if limit is not None}
        return replace(budget, **given) if given else budget


class TenantPolicy(_Strict, frozen=True):
    max_concurrent: _Positive | None = None
    max_subscriptions: _Positive | None = None
    max_ingests: _Positive | None = None
    max_ingest_bytes: _Positive | None = None
    budget: BudgetOverrides = BudgetOverrides()

    def __post_init__(self) -> None:
        if (self.budget.max_time_ms or 0) > 86_400_000:
            raise ValueError("max_time_ms is at most 86400000, one day")


class Tenant(_Strict, frozen=True):
    tenant: Annotated[str, msgspec.Meta(min_length=1)]
    namespaces: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    policy: TenantPolicy = TenantPolicy()


class QuotaPolicy(_Strict, frozen=True):
    max_concurrent: _Positive = 512
    default: TenantPolicy = TenantPolicy()
    tenants: tuple[Tenant, ...] = ()

    def __post_init__(self) -> None:
        namespaces = [name for tenant in self.tenants for name in tenant.namespaces]
        for noun, names in (("tenant", [each.tenant for each in self.tenants]), ("namespace", namespaces)):
            for name, count in Counter(names).items():
                if count > 1:
                    raise ValueError(f"The {noun} {quoted(name)} is listed more than once")
        try:
            for name in namespaces:
                check_namespace_name(name)
        except InvalidQuery as error:
            raise ValueError(error.message.rstrip(".")) from None


def read_quota_file(path: str) -> QuotaPolicy:
    try:
        return msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=QuotaPolicy)
    except OSError as error:
        raise Misconfigured(f"Cannot read the quota file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise Misconfigured(f"The quota file {path} is not valid. {error}.") from None
