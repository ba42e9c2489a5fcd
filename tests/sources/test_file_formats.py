import asyncio
import csv
import gzip
import io
import json
import tracemalloc
from codecs import BOM_UTF8

import msgspec
import pytest

from runglass.core.errors import InvalidRecord
from runglass.gateway import ingest_route
from runglass.sources.event_records import parse_line
from runglass.sources.files.cells import attribute_value
from runglass.sources.files.entries import MAX_RECORD_BYTES, UnreadableFile
from runglass.sources.files.formats import Format, read_entries
from testkit.commands import run
from testkit.gateways import event

PLANTED = "card-4111-planted"
RECORDS = [
    event("007", at="2026-11-14T12:00:00Z", attributes={"Note": 'é, "q";\nx', "Total": 12.5, "Tags": ["a"]}),
    event("007", 2, "finished", at="2026-11-14T12:00:41Z", status="completed", attributes={"Paid": True}),
    event("b", attributes={"Note": "0042", "Total": -3}),
]
HEADER = ["workflow_id", "sequence", "event_type", "at", "status"]
HEADER += [f"attributes.{key}" for key in ("Note", "Total", "Tags", "Paid")]
ROWS = [
    ["007", "1", "started", "2026-11-14T12:00:00Z", "", 'é, "q";\nx', "12.5", '["a"]', ""],
    ["007", "2", "finished", "14 Nov 2026 12:00:41", "Success", "", "", "", "TRUE"],
    ["b", "1", "started", "", "", "0042", "-3", "", ""],
]
LINES = "".join(json.dumps(each) + "\n" for each in RECORDS).encode()
ARRAY = json.dumps(RECORDS, indent=2, ensure_ascii=False).encode()
SHORT_HEADER = b"workflow_id,sequence,event_type\n"


def table(*rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue().encode()


CSV = table(HEADER, *ROWS)


def read(content, format, chunk_bytes=2**16, take=list.extend):
    async def chunks():
        for start in range(0, len(content), chunk_bytes):
            yield content[start : start + chunk_bytes]

    async def collect():
        entries = []
        async for batch in read_entries(chunks(), Format(format)):
            take(entries, [entry for entry in batch if entry[2]])
        return entries

    return asyncio.run(collect())


def post(tenant, content, media_type, query="", **headers):
    headers = {"Content-Type": media_type} | {name.replace("_", "-"): to for name, to in headers.items()}
    return tenant.request("POST", f"/ingest/{tenant.namespace}{query}", content=content, headers=headers)


SAVED = {
    "array": ("json", ARRAY),
    "array on one line": ("json", json.dumps(RECORDS).encode()),
    "array from Windows": ("json", BOM_UTF8 + b"\r\n" + ARRAY.replace(b"\n", b"\r\n")),
    "arrays joined": ("json", (json.dumps(RECORDS[:1]) + "[]" + json.dumps(RECORDS[1:])).encode()),
    "objects from jq": ("json", "\n".join(json.dumps(each, indent=2) for each in RECORDS).encode()),
    "lines named json": ("json", LINES),
    "csv": ("csv", CSV),
    "csv from Windows": ("csv", BOM_UTF8 + table(HEADER, *ROWS, quoting=csv.QUOTE_ALL)),
    "csv from an old Mac": ("csv", table(HEADER, *ROWS, lineterminator="\n").replace(b"\n", b"\r")),
    "semicolons": ("csv", b"sep=;\n" + table(HEADER, *ROWS, delimiter=";").replace(b"12.5", b"12,5")),
    "tabs": ("tsv", table(HEADER, *ROWS, delimiter="\t")),
    "title and blank rows": ("csv", table(["Runs, November"], [], HEADER, ROWS[0], [""] * 9, [], *ROWS[1:])),
    "typed headings": ("csv", table(["Workflow ID", " SEQUENCE ", "eventType", *HEADER[3:]], *ROWS)),
    "tables joined": ("csv", table(HEADER, ROWS[0]) + BOM_UTF8 + table(HEADER, *ROWS[1:])),
    "gzip": ("jsonl", gzip.compress(LINES)),
    "gzips joined": ("csv", gzip.compress(CSV[:99]) + gzip.compress(CSV[99:]) + bytes(9)),
    "gzipped array": ("json", gzip.compress(ARRAY)),
}


@pytest.mark.parametrize(("format", "content"), SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_same_events_however_it_arrives(format, content):
    wanted = [parse_line(line).event for line in LINES.splitlines()]

    for chunk_bytes in (1, 7, len(content)):
        assert [parse_line(text).event for _, _, text in read(content, format, chunk_bytes)] == wanted


@pytest.mark.parametrize(
    ("separator", "mark", "wanted"),
    [
        (",", None, {"1,200.50": "1200.5", "1.200,5": "1200.5", "1\xa0200,5": "1200.5", "1.234": "1.234"}),
        (",", None, {"1,234": "1,234", "1,2": "1,2", "1.10": "1.10", "10.200.100.100": "10.200.100.100"}),
        (";", None, {"-12,50": "-12.5", "0,125": "0.125", "12.5": "12.5", "1234,567": "1234.567"}),
        (";", ",", {"1.234": "1234", "1,234": "1.234", "1.234.567": "1234567", "1,2,3": "1,2,3"}),
        ("\t", ",", {"12,5": "12.5", "1 234": "1234", "007": "007"}),
        (";", ".", {"1.234": "1.234", "1,234": "1234", "1,234,567": "1234567", "1,2": "1,2"}),
    ],
)
def test_a_formatted_number_is_read_where_it_has_one_meaning(separator, mark, wanted):
    def value(cell):
        return attribute_value("Total", cell, separator, mark)

    records = {cell: msgspec.json.encode(event("a", attributes={"Total": value(cell)})) for cell in wanted}

    assert {cell: parse_line(text).event.attributes[0].text for cell, text in records.items()} == wanted


def test_a_number_with_two_meanings_is_rejected_until_the_decimal_mark_is_given(sqlite_tenant, environment):
    content = "workflow_id;sequence;event_type;attributes.Total\na;1;started;1.234\n"
    sqlite_tenant.ingest(event("a", attributes={"Total": 1234}))

    (problem,) = post(sqlite_tenant, content, "text/csv").json()["problems"]
    result = run(environment, "ingest", "-n", "a", "--format=csv", "--decimal-mark=,", "-", input=content)

    assert "--decimal-mark" in problem["message"]
    assert post(sqlite_tenant, content, "text/csv", "?decimal_mark=,").json()["repeated"] == 1
    assert "1 stored" in result.stdout


FIRST_FILE = b"workflow_id,sequence,event_type,attributes.X\nw,1,e,x\n"


@pytest.mark.parametrize(
    "options",
    [{}, {"delimiter": ";"}, {"quoting": csv.QUOTE_ALL}, {"delimiter": "|", "quoting": csv.QUOTE_ALL}],
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 0, 1), (0, 1, 2, 3, 3)])
def test_each_joined_file_is_read_by_its_own_header(options, order):
    rows = [["workflow_id", "sequence", "event_type", "input"], ["w2", "1", "e", PLANTED]]
    second = BOM_UTF8 + table(*([row[index] for index in order] for row in rows), **options)

    for chunk_bytes in (1, 1_000):
        texts = [text for _, _, text in read(FIRST_FILE + second + FIRST_FILE, "csv", chunk_bytes)]
        assert [parse_line(text).event.workflow_id for text in texts] == ["w", "w2", "w"]
        assert (PLANTED.encode() in texts[1], texts[0]) == (False, texts[2])


@pytest.mark.parametrize(
    "start",
    [
        FIRST_FILE + b"workflow_id,seq,type,input",
        FIRST_FILE + b"run,seq,event,input",
        FIRST_FILE + b"id,sequence,event_type,input",
        FIRST_FILE.removesuffix(b"\n") + b"workflow_id,sequence,event_type,input",
        FIRST_FILE.removesuffix(b"x\n") + b"workflow_id,sequence,event_type,input",
    ],
)
def test_a_later_header_that_cannot_be_used_ends_the_file(start):
    with pytest.raises(UnreadableFile, match="another file's header"):
        read(start + f"\nw2,1,e,{PLANTED}\n".encode(), "csv")


def test_a_header_inside_a_cell_is_only_text():
    entries = read(FIRST_FILE + b'a,1,e,"x;workflow_id;sequence;event_type;y"\nb,1,e,x\n', "csv")

    assert [parse_line(text).event.workflow_id for _, _, text in entries] == ["w", "a", "b"]


@pytest.mark.parametrize("cell", [b"1.23457E+17", b"-1.23457E+17", b'"1,23457E+17"'])
def test_an_attribute_that_a_spreadsheet_rounded_is_rejected(cell):
    _, (_, _, fault), (_, _, text) = read(FIRST_FILE + b"a,1,e," + cell + b"\nb,1,e,6.02e+23\n", "csv")

    assert "scientific notation" in fault.message
    assert parse_line(text).event.attributes[0].text == "6.02e+23"


def test_rows_that_were_sorted_above_the_header_are_not_lost():
    entries = read(b"Runs\na,1,started\n" + SHORT_HEADER + b"z,1,started\n", "csv")

    assert [(line, parse_line(text).event.workflow_id) for line, _, text in entries] == [(2, "a"), (4, "z")]


@pytest.mark.parametrize(
    ("cause", "row"),
    [
        ("3 columns, but this row has 4. Put quotes", b"a,1,one,two"),
        ("3 columns, but this row has 2", b"a,1"),
        ("text after a closing quote", b'"a"b,1,started'),
        ("scientific notation", b"1.23457E+17,1,started"),
        ("not UTF-8", b"\xe9,1,started"),
    ],
)
def test_a_bad_row_is_rejected_alone_with_its_line(cause, row):
    _, (line, _, fault), (next_line, _, text) = read(SHORT_HEADER + b'"x\ny",1,s\n' + row + b"\nz,1,s", "csv")

    assert isinstance(fault, InvalidRecord)
    assert (cause in fault.message, line, next_line) == (True, 4, 5)
    assert parse_line(text).event.workflow_id == "z"


UNREADABLE = {
    "truncated": ("json", ARRAY[:-30]),
    "malformed": ("json", b'[{"input": ' + PLANTED.encode() + b"}]"),
    "Expecting value": ("json", b"// exported on Friday\n" + ARRAY),
    "nests too deeply": ("json", b'[{"a":' + b"[" * 200_000),
    "record is longer": ("json", b'[{"a": "' + b"x" * MAX_RECORD_BYTES + b'"}]'),
    "no column named sequence": ("csv", b"workflow_id,seq,event_type\na,1,s\n"),
    "needs a header row": ("csv", b"a,1,started\n" * 100),
    "two columns": ("csv", b"workflow_id,Workflow ID,sequence,event_type\n"),
    "never closed": ("csv", SHORT_HEADER + b'"a,1,s\nb,1,s\n'),
    "row is longer": ("csv", SHORT_HEADER + b'"' + b"a\n" * MAX_RECORD_BYTES),
    "UTF-16": ("csv", CSV.decode().encode("utf-16")),
    "workbook": ("jsonl", b"PK\x03\x04\x14\x00"),
    "gzip data is truncated": ("jsonl", gzip.compress(LINES)[:-9]),
    "gzip data is damaged": ("jsonl", gzip.compress(LINES)[:-8] + bytes(8)),
    "expands over": ("json", gzip.compress(b"[" + b" " * 10_000_000)),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_an_unreadable_file_names_the_cause(cause):
    format, content = UNREADABLE[cause]

    with pytest.raises(UnreadableFile, match=cause) as fault:
        read(content, format)
    assert PLANTED not in fault.value.message


@pytest.mark.parametrize("format", ["json", "csv"])
def test_memory_does_not_grow_with_the_file(format):
    def peak(count):
        content = table(HEADER, *ROWS * count) if format == "csv" else json.dumps(RECORDS * count).encode()
        content = gzip.compress(content, 0)
        tracemalloc.start()
        try:
            counts = read(content, format, 4_096, lambda counts, batch: batch and counts.append(len(batch)))
            assert sum(counts) == 3 * count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1_000) < 2 * peak(100)


def test_the_route_takes_its_format_from_the_content_type(sqlite_tenant):
    sqlite_tenant.ingest(*RECORDS)
    plain = table([*HEADER[:5], "Note", *HEADER[6:], "Input"], *([*row, PLANTED] for row in ROWS))

    responses = [
        post(sqlite_tenant, ARRAY, "Application/JSON; charset=utf-8"),
        post(sqlite_tenant, LINES, "application/json"),
        post(sqlite_tenant, gzip.compress(CSV), "text/csv", Content_Encoding="gzip"),
        post(sqlite_tenant, gzip.compress(LINES), "application/x-www-form-urlencoded"),
        post(sqlite_tenant, plain, "text/csv", "?attribute=Note"),
    ]

    assert [(each.status_code, each.json()["repeated"]) for each in responses] == [(200, 3)] * 5
    assert responses[-1].json()["ignored_members"] == ["Input"]
    assert post(sqlite_tenant, b"x", "text/csv", Content_Encoding="br").status_code == 415


def test_the_limit_on_a_body_holds_after_decompression(sqlite_tenant, monkeypatch):
    monkeypatch.setattr(ingest_route, "MAX_BODY_BYTES", len(LINES))

    assert post(sqlite_tenant, gzip.compress(LINES + b"\n"), "text/plain").status_code == 413
    assert post(sqlite_tenant, gzip.compress(LINES), "text/plain").json()["stored"] == 3


def test_an_array_keeps_its_good_records_and_numbers_its_bad_ones(sqlite_tenant):
    cut_off = json.dumps([event("a"), event("b", at="soon"), event("c"), event("d")])[:-9]

    report = post(sqlite_tenant, cut_off, "application/json").json()

    truncated, bad_time = (each["message"] for each in report["problems"])
    assert (report["stored"], report["rejected"], report["through_line"]) == (2, 2, 0)
    assert ("truncated" in truncated, bad_time.startswith("Record 2: at is")) == (True, True)


def test_the_command_takes_the_format_from_the_extension_or_the_option(environment, tmp_path):
    files = {"a.ndjson": LINES, "b.JSON": ARRAY, "c.csv.gz": gzip.compress(CSV), "d.tsv": SAVED["tabs"][1]}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    by_name = run(environment, "ingest", "-n", "orders", *(tmp_path / name for name in files))
    piped = run(environment, "ingest", "-n", "orders", "--format", "CSV", "-", input=CSV.decode())
    by_default = run(environment, "ingest", "-n", "orders", "-", input=CSV.decode())

    assert (by_name.exit_code, by_name.stdout.count("0 stored, 3 already stored")) == (0, 3)
    assert (piped.exit_code, "3 already stored" in piped.stdout) == (0, True)
    assert (by_default.exit_code, "give the format as json or csv" in by_default.stderr) == (1, True)


def test_a_wrong_kind_of_file_gives_the_first_problems_and_a_count(environment):
    brief = run(environment, "ingest", "-n", "orders", "-", input="INFO started\n" * 2_300)
    full = run(environment, "ingest", "-n", "orders", "--all-problems", "-", input="INFO started\n" * 30)

    *shown, count = brief.stderr.splitlines()
    assert (len(shown), "2,290 more problems" in count, "2300 rejected" in brief.stdout) == (10, True, True)
    assert len(full.stderr.splitlines()) == 30


def test_the_operators_commands_take_the_namespace_as_an_option_too(environment):
    run(environment, "ingest", "-n", "orders", "-", input=LINES.decode())

    registered = run(environment, "attributes", "register", "Tags", "KeywordList", "--namespace=orders")
    purged = run(environment, "purge", "-w", "007", "-n", "orders", "--yes")
    again = run(environment, "ingest", "-n", "orders", "-", input=LINES.decode())

    assert (registered.exit_code, "keyword_list" in registered.stdout) == (0, True)
    assert "Removed 1 executions" in purged.stdout
    assert "2 skipped, as their executions were purged" in again.stdout


def test_the_route_counts_the_records_of_purged_runs(sqlite_tenant, sqlite_gateway, environment):
    beside = environment | {"RUNGLASS_DATABASE_URL": sqlite_gateway.settings.backends["main"].url}
    sqlite_tenant.ingest(*RECORDS)
    run(beside, "purge", sqlite_tenant.namespace, "--workflow", "007", "--yes")

    report = post(sqlite_tenant, CSV, "text/csv").json()

    assert (report["purged"], report["repeated"], report["stored"]) == (2, 1, 0)
