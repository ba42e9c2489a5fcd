"""The benchmark's data is seeded, and its report says what the results file does."""

from xml.etree import ElementTree

from benchmarks.dataset import Dataset
from benchmarks.report import write_report
from testkit.figures import END, START, Figure, Measured, Spread, merge_result, read_results


def lines(size):
    return [run.summary() for run in Dataset(0.001).runs(size)]


def test_the_small_set_is_the_newest_tenth_of_the_seeded_large_one():
    large = lines("large")
    assert len(set(large)) == 1_000
    assert lines("small") == large[-100:]


def test_the_report_judges_each_figure_and_keeps_the_rest_of_the_page(tmp_path):
    results, page = tmp_path / "results.json", tmp_path / "performance.md"
    ours, theirs = Spread.of([1, 2, 4]), Spread.of([6])
    quicker = Figure("Failed", "ms", ours, "Temporal", theirs, ("at least", 2), as_speedup=True)
    merge_result(results, "temporal", "sqlite", Measured([quicker], {"Temporal": "1.31"}))
    heavy = Figure("Memory", "MB", Spread.of([301]), target=("at most", 300))
    merge_result(results, "writes", "mysql", Measured([heavy], scale=0.5))
    page.write_text(f"Before\n{START}\nstale\n{END}\nAfter\n")

    write_report(read_results(results), page)

    text = page.read_text(encoding="utf-8")
    assert "| SQLite | Failed | 2 ms (1–4) | Temporal | 6 ms | 3.00× as fast | at least 2× | met |" in text
    assert "| MySQL | Memory | 301 MB | at most 300 MB | **missed** |" in text
    assert "Temporal 1.31" in text
    assert "at scale 0.5" in text
    assert text.startswith("Before\n")
    assert text.endswith("\nAfter\n")
    assert "stale" not in text
    assert "Failed" in ElementTree.parse(page.with_suffix(".svg")).getroot().itertext()
