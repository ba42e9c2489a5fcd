"""Writes the figures of docs/reliability.md from a results file."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from testkit.figures import END, NAMES, START, Measured, Results, read_results

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parent.parent / "docs/reliability.md"
TOGETHER = "together"  # in place of a database, for a part that uses them all at once
_COLUMNS = NAMES | {TOGETHER: "The chosen databases at once"}
# The rows of the page's first table: a part, and one of its figures. The results file has the others.
_SUMMARY = {
    "Kills": ("kills", "Kills in all"),
    "Of those, in the middle of a write": ("kills", "Of those, in the middle of a write of data"),
    "Random queries": ("queries", "Queries in all"),
    "Of those, answered by the replica alone": ("queries", "Of those, answered by the replica alone"),
    "Database crashes": ("crash", "Outages"),
    "Frozen shards": ("freeze", "Outages"),
    "Full disks": ("disk", "Outages"),
    "Restores from a backup": ("restore", "Rollbacks"),
    "Failovers to a standby that lags": ("failover", "Rollbacks"),
    "Limits tried at their value and past it": ("caps", "Limits tried at their value and past it"),
    "Inputs to fuzzers": ("fuzzing", "Inputs"),
}
_SENTENCES = {
    ("upgrade", "sqlite"): "**Upgrade.** A SQLite store of 0.1.0 with {Runs} runs and {Events} events "
    "({MiB before} MiB) came through whole. Changing its schema, during which it cannot be served, took "
    "{Seconds to change the schema} seconds. Working out its {Steps} steps, during which "
    "it can, took {Seconds to work out the steps}.",
    ("soak", TOGETHER): "**Soak.** In {Minutes} minutes of mixed load, the gateway's memory was "
    "{Memory in quarter 2, MiB} MiB in the second quarter and {Memory in quarter 4, MiB} MiB in the last. "
    "Under retention, the stores took {Stores in quarter 2, MiB} "
    "and then {Stores in quarter 4, MiB} MiB, and "
    "the replica's files {Replica in quarter 2, MiB} and then {Replica in quarter 4, MiB} MiB.",
}
_FAILED = "**failed**"


def table(by_database: Mapping[str, Measured]) -> str:
    """A run that failed has no figures."""
    columns = {name: _figures(by_database[kind]) for kind, name in _COLUMNS.items() if kind in by_database}
    lines = [["", *columns], ["---", *["---:"] * len(columns)]]
    lines.append(["Checks", *("passed" if column else _FAILED for column in columns.values())])
    runs = [by_database[kind] for kind in _COLUMNS if kind in by_database]
    lines += [["Measured on", *(run.date for run in runs)], ["Scale", *(f"{run.scale:.3g}" for run in runs)]]
    works = dict.fromkeys(work for column in columns.values() for work in column)
    for work in sorted(works, key=lambda work: not work.startswith("Kills of")):  # added runs bring more
        lines.append([work, *(_number(column.get(work)) for column in columns.values())])
    return _markdown(lines)


def _figures(run: Measured) -> dict[str, float]:
    return {each.work: each.ours.median for each in run.figures}


def _markdown(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _summary(results: Results) -> str:
    def cell(run: Measured | None, work: str) -> str:
        return "" if run is None else _number(_figures(run).get(work)) if run.figures else _FAILED

    rows = [
        [title, *(cell(results.get(part, {}).get(kind), work) for kind in NAMES)]
        for title, (part, work) in _SUMMARY.items()
    ]
    return _markdown([["Tried", *NAMES.values()], ["---", *["---:"] * len(NAMES)], *rows])


def _sentence(part: str, run: Measured, template: str) -> str:
    figures = {work: _number(value) for work, value in _figures(run).items()}
    return template.format_map(figures) if figures else f"The {part} {_FAILED}."


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _setting(results: Results) -> str:
    measured = [each for part in results.values() for each in part.values()]
    machines = "; ".join(sorted({each.machine for each in measured}))
    versions = sorted({f"{name} {number}" for each in measured for name, number in each.versions.items()})
    dates = " to ".join(sorted({pick(each.date for each in measured) for pick in (min, max)}))
    return f"Measured {dates} on {machines}, with {', '.join(versions)}."


def with_figures(page: str, results: Results) -> str:
    """Replaces what stands between the markers."""
    sentences = [
        _sentence(part, run, template)
        for (part, kind), template in _SENTENCES.items()
        if (run := results.get(part, {}).get(kind))
    ]
    before, after = page[: page.index(START)], page[page.index(END) :]
    return "\n\n".join([before + START, _summary(results), *sentences, _setting(results), after])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m reliability.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FILE")
    results = read_results(parser.parse_args().results)
    PAGE.write_text(with_figures(PAGE.read_text(encoding="utf-8"), results), encoding="utf-8")
