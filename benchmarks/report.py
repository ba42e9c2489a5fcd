"""Writes the tables of docs/performance.md, and its chart, from a results file."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from testkit.figures import END, NAMES, START, Figure, Measured, Results, Spread, read_results

PAGE = Path(__file__).parent.parent / "docs/performance.md"
RESULTS = Path(__file__).with_name("results.json")
_TITLES = {
    "scans": "Scans",
    "tenfold": "Ten million runs",
    "namespaces": "Many namespaces",
    "small_namespace": "A small namespace",
    "throughput": "GraphQL pages",
    "writes": "Writes over HTTP",
    "files": "Files",
    "large_file": "A large file",
    "temporal": "Against Temporal",
    "scaling": "As the data grows",
    "isolation": "Beside a busy tenant",
    "subscriptions": "Subscriptions",
}
_OUR_COLOUR, _THEIR_COLOUR = "#1f6feb", "#afb8c1"


def table(by_database: Mapping[str, Measured]) -> str:
    header = ["Database", "Work", "Runglass", "Against", "Its figure", "Ratio", "Target", "Result"]
    rows = [
        [name, *_cells(figure)]
        for kind, name in NAMES.items()
        if kind in by_database
        for figure in by_database[kind].figures
    ]
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line[column] for column in used)} |" for line in lines)


def _cells(figure: Figure) -> list[str]:
    ratio = target = result = ""
    if figure.theirs:
        ratio = f"{figure.outcome:.2f}×" + (" as fast" if figure.as_speedup else "")
    if figure.target and figure.headroom is not None:
        side, bound = figure.target
        target = f"{side} {bound:,g}" + ("×" if figure.theirs else f" {figure.unit}")
        result = "met" if figure.headroom >= 1 else "**missed**"
    theirs = _spread(figure.theirs, figure.unit) if figure.theirs else ""
    return [figure.work, _spread(figure.ours, figure.unit), figure.against, theirs, ratio, target, result]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _spread(spread: Spread, unit: str) -> str:
    rounds = f" ({_number(spread.low)}–{_number(spread.high)})" if spread.low < spread.high else ""
    return f"{_number(spread.median)} {unit}{rounds}"


def _setting(results: Results) -> str:
    measured = [each for part in results.values() for each in part.values()]
    versions = sorted({f"{name} {number}" for each in measured for name, number in each.versions.items()})
    days = " and ".join(sorted({each.date for each in measured}))
    machines = "; ".join(sorted({each.machine for each in measured}))
    text = f"Measured on {days}: {machines}. Brackets hold the lowest and highest round.\n\n"
    text += f"Versions: {', '.join(sorted(versions, key=str.lower))}."
    if scales := sorted({each.scale for each in measured} - {1}):
        text += f"\n\n**Some figures are not at full size, but at scale {', '.join(map(str, scales))}.**"
    return text


def _draw(results: Results, path: Path) -> bool:
    """The two comparisons with other products. False if the results hold neither."""
    # Matplotlib takes a second to import, which a run that only prints tables can do without.
    from matplotlib import figure as plots
    from matplotlib import rc_context

    panels: dict[str, list[tuple[str, float, bool]]] = {}
    for measured in results.get("throughput", {}).values():
        plain = [each for each in measured.figures if each.work == measured.figures[0].work]
        bars = [(each.against, each.theirs.median, False) for each in plain if each.theirs]
        bars.append(("Runglass", plain[0].ours.median, True))
        panels["GraphQL pages a second, on PostgreSQL"] = sorted(bars, key=lambda bar: -bar[1])
    for measured in results.get("temporal", {}).values():
        bars = [(each.work, each.outcome, True) for each in measured.figures if each.as_speedup]
        panels["Times as fast as Temporal, on SQLite"] = bars
    if not panels:
        return False
    with rc_context({"svg.hashsalt": "runglass", "svg.fonttype": "none", "font.size": 10}):
        heights = [len(bars) + 1 for bars in panels.values()]
        chart = plots.Figure(figsize=(8, 0.36 * sum(heights)), layout="constrained")
        all_axes = chart.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (title, bars) in zip(all_axes, panels.items(), strict=True):
            labels, values, ours = zip(*bars, strict=True)
            drawn = axes.barh(labels, values, color=[_OUR_COLOUR if mine else _THEIR_COLOUR for mine in ours])
            axes.bar_label(drawn, [_number(value) for value in values], padding=4)
            axes.set_title(title, loc="left", fontweight="bold")
            axes.set(xticks=[], xlim=(0, max(values) * 1.12), frame_on=False)
            axes.tick_params(length=0)
            axes.invert_yaxis()
        chart.savefig(path, metadata={"Date": None})
    return True


def write_report(results: Results, page: Path) -> None:
    """Replaces what stands between the markers, and leaves the rest of the page alone."""
    text = page.read_text(encoding="utf-8") if page.exists() else f"# Performance\n\n{START}\n{END}\n"
    before, _, rest = text.partition(START)
    _, found, after = rest.partition(END)
    if not found:
        raise SystemExit(f"{page} needs the lines {START} and {END}.")
    chart = page.with_suffix(".svg")
    blocks = [f"![Runglass beside the alternatives]({chart.name})"] if _draw(results, chart) else []
    blocks.append(_setting(results))
    blocks += [f"## {title}\n\n{table(results[part])}" for part, title in _TITLES.items() if part in results]
    page.write_text("\n\n".join([before + START, *blocks, END + after]), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FILE")
    parser.add_argument("--page", type=Path, default=PAGE, metavar="FILE")
    arguments = parser.parse_args()
    write_report(read_results(arguments.results), arguments.page)
