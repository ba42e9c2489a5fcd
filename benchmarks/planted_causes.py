"""Prints how often `compare` puts a planted cause first, and how often it claims one where there is none."""

import argparse
import tempfile

from testkit import planted
from testkit.gateways import Gateway, running_gateway, settings_for

_COMPARE = '{ compare(selection: "Status = failed") { differences { field attribute query } } }'


def _differences(gateway: Gateway, seed: int, cause: planted.Cause | None) -> list[dict[str, str]]:
    tenant = gateway.tenant()
    tenant.register(**planted.TYPES)
    tenant.ingest(*planted.runs(seed, cause))
    return tenant.query(_COMPARE)["compare"]["differences"]


def _rows(gateway: Gateway, seeds: range) -> None:
    print("| Planted cause | Comes first | Nothing is claimed but outcomes | Something else comes first |")
    print("|---|---:|---:|---:|")
    for description, cause in {**planted.CAUSES, "None": None}.items():
        found = [_differences(gateway, seed, cause) for seed in seeds]
        # With no cause there is no symptom either, so any claim at all is false.
        leading = [each[0] for each in found if each and not (cause and each[0]["field"] == "DURATION_MS")]
        right = sum(bool(cause and each["query"].startswith(cause.queries)) for each in leading)
        print(
            f"| {description} | {right} | {len(seeds) - len(leading)} | {len(leading) - right} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planted_causes", description=__doc__)
    parser.add_argument("--seeds", type=int, default=50, help="data sets for each cause; default: 50")
    seeds = range(parser.parse_args().seeds)
    with tempfile.TemporaryDirectory() as folder:
        settings = settings_for(f"sqlite:///{folder}/runglass.db")
        with running_gateway(settings) as gateway:
            _rows(gateway, seeds)


if __name__ == "__main__":
    main()
