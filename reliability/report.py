"""Writes the tables of docs/reliability.md from a results file."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from testkit.figures import END, NAMES, START, Measured, Results, read_results

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parent.parent / "docs/reliability.md"
TOGETHER = "together"  # in place of a database, for a part that uses them all at once
_COLUMNS = NAMES | {TOGETHER: "The chosen databases at once"}
_TITLES = {
    "kills": "Kills",
    "queries": "Random queries",
    "caps": "Limits",
    "upgrade": "An upgrade from 0.1.0",
    "crash": "A database crash",
    "freeze": "A frozen shard",
    "disk": "A full disk",
    "restore": "A restore",
    "failover": "A failover to a standby that lags",
    "soak": "Soak and overload",
}


def table(by_database: Mapping[str, Measured]) -> str:
    """A run that failed has no figures."""
    columns = {
        name: {each.work: each.ours.median for each in by_database[kind].figures}
        for kind, name in _COLUMNS.items()
        if kind in by_database
    }
    lines = [["", *columns], ["---", *["---:"] * len(columns)]]
    lines.append(["Checks", *("passed" if column else "**failed**" for column in columns.values())])
    runs = [by_database[kind] for kind in _COLUMNS if kind in by_database]
    lines += [["Measured on", *(run.date for run in runs)], ["Scale", *(f"{run.scale:.3g}" for run in runs)]]
    works = dict.fromkeys(work for column in columns.values() for work in column)
    for work in sorted(works, key=lambda work: not work.startswith("Kills of")):  # added runs bring more
        lines.append([work, *(_number(column.get(work)) for column in columns.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _setting(results: Results) -> str:
    measured = [each for part in results.values() for each in part.values()]
    machines = "; ".join(sorted({each.machine for each in measured}))
    versions = sorted({f"{name} {number}" for each in measured for name, number in each.versions.items()})
    return f"{machines}. Versions: {', '.join(versions)}."


def with_figures(page: str, results: Results) -> str:
    """Replaces what stands between the markers."""
    blocks = [f"### {title}\n\n{table(results[part])}" for part, title in _TITLES.items() if part in results]
    before, after = page[: page.index(START)], page[page.index(END) :]
    return "\n\n".join([before + START, _setting(results), *blocks, after])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m reliability.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FILE")
    results = read_results(parser.parse_args().results)
    PAGE.write_text(with_figures(PAGE.read_text(encoding="utf-8"), results), encoding="utf-8")
