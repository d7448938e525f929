"""Samples stand for a project's sources on the local warehouse, and `samples` writes them."""

import json
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.local.test_sql import columns
from tests.support.warehouse import rows

pytestmark = pytest.mark.usefixtures("emulator")

CLEAN = 'id,name,zip,amount,paid,day\n1,Zoé,01234,1234.5,true,2026-01-31\n2,"Lee, ""Al""",75001,,false,2026-02-01\n'
SEMICOLONS = (
    'id;name;zip;amount;paid;day\n1;Zoé;01234;1.234,5;TRUE;31.01.2026\n2;"Lee, ""Al""";75001;;FALSE;01.02.2026\n'
)
AS_SAVED = {
    "clean": CLEAN.encode(),
    "Excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel in Germany": f"sep=;\n{SEMICOLONS};;;;;\n".encode(),
    "Unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "American formats": CLEAN.replace("1234.5", '"1,234.50"')
    .replace("2026-01-31", "1/31/2026")
    .replace("2026-02-01", "2/1/2026")
    .encode(),
    "empty rows and columns": ("\n" + CLEAN.replace("\n", ",,\n\n").replace("75001,", "75001,N/A")).encode(),
}
EVERY_TYPE = """
SELECT 9007199254740993 AS i, 1.5 AS f, CAST('inf' AS FLOAT64) AS endless, NUMERIC '0.123456789' AS n,
  TRUE AS b, 'é"\\\\' AS s,
  DATE '2026-01-31' AS d, DATETIME '2026-01-31 01:02:03.5' AS dt, TIME '01:02:03' AS t, CAST(NULL AS STRING) AS nothing,
  TIMESTAMP '2026-01-31 01:02:03.000004+02' AS ts, JSON '{"a": [1.5, null]}' AS j,
  ['x', 'y'] AS tags, INTERVAL 3 DAY AS wait, RANGE(DATE '2026-01-01', NULL) AS span,
  [STRUCT(b'\\xff\\\\' AS raw, JSON '"text"' AS j, STRUCT([1, 2] AS ns) AS deep)] AS items
"""


@pytest.fixture
def raw(dataset):
    return f"{dataset}_raw"


@pytest.fixture
def sampled(project, raw):
    """Writes a project that copies its one source, and samples for it."""

    def write(files, source="orders", query=None):
        declaration = f'config {{ type: "declaration", database: "elsewhere", schema: "{raw}", name: "{source}" }}'
        folder = project(
            source=declaration, copy=f'config {{ type: "table" }}\n{query or "SELECT * FROM"} ${{ref("{source}")}}'
        )
        for name, content in files.items():
            (folder / "samples" / raw).mkdir(parents=True, exist_ok=True)
            (folder / "samples" / raw / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return write


@pytest.mark.parametrize("saved", AS_SAVED)
def test_a_csv_file_loads_the_same_however_it_was_saved(cli, sampled, bigquery, raw, saved):
    assert cli("plan", sampled({"orders.csv": AS_SAVED[saved]})).code == 0
    table = bigquery.get_table(f"elsewhere.{raw}.orders")
    assert columns(table.schema) == "id INT64, name STRING, zip STRING, amount FLOAT64, paid BOOL, day DATE"
    assert rows(bigquery, f"SELECT * FROM elsewhere.{raw}.orders ORDER BY id") == [
        (1, "Zoé", "01234", 1234.5, True, date(2026, 1, 31)),
        (2, 'Lee, "Al"', "75001", None, False, date(2026, 2, 1)),
    ]


def test_types_come_from_the_header_or_the_schema_file(cli, sampled, bigquery, raw):
    schema = [{"name": "at", "type": "TIMESTAMP"}, {"name": "id", "type": "STRING"}, {"name": "n", "type": "INTEGER"}]
    files = {"orders.csv": "id:STRING,price:NUMERIC\n1,0.1\n", "typed.csv": "ID,at\n1,2026-01-31\n"}
    done = cli("plan", sampled(files | {"typed.schema.json": json.dumps(schema)}))
    assert f"The project has no source {raw}.typed" in done.err
    assert rows(bigquery, f"SELECT * FROM elsewhere.{raw}.orders") == [("1", Decimal("0.1"))]
    assert rows(bigquery, f"SELECT * FROM {raw}.typed") == [(datetime(2026, 1, 31, tzinfo=UTC), "1", None)]


def test_nested_shards_stand_for_a_wildcard_and_follow_their_files(cli, sampled, bigquery, dataset, raw):
    event = '{"id": %d, "params": [{"key": "page", "value": {"text": "/a"}}, {"key": "n", "value": {"number": 7}}]}\n'
    query = "SELECT _TABLE_SUFFIX AS day, id, (SELECT value.number FROM UNNEST(params) WHERE key = 'n') AS n FROM"
    files = {"events_20260102.jsonl": event % 1, "events_20260101.sql": f"SELECT * FROM {raw}.events_20260102; -- same"}
    folder = sampled(files, "events_*", query)

    def run():
        assert cli("run", folder).code == 0
        return rows(bigquery, f"SELECT * FROM {dataset}.copy ORDER BY day")

    def modified():
        return [bigquery.get_table(table).modified for table in bigquery.list_tables(f"elsewhere.{raw}")]

    assert run() == [("20260101", 1, 7), ("20260102", 1, 7)]
    before = modified()
    sampled(files, "events_*", query)
    assert (run(), modified()) == ([("20260101", 1, 7), ("20260102", 1, 7)], before)
    sampled({"events_20260102.jsonl": event % 2}, "events_*", query)
    assert run() == [("20260101", 2, 7), ("20260102", 2, 7)]
    (folder / f"samples/{raw}/events_20260101.sql").unlink()
    assert run() == [("20260102", 2, 7)]


def test_a_sample_stands_for_a_table_that_the_sql_names_without_declaring_it(cli, sampled, bigquery, dataset, raw):
    query = f"SELECT rate FROM `third-party.{raw}.rates` CROSS JOIN"
    assert cli("run", sampled({"orders.csv": "id\n1\n", "rates.csv": "rate\n2\n"}, query=query)).code == 0
    assert rows(bigquery, f"SELECT rate FROM {dataset}.copy") == [(2,)]


def test_a_sample_gives_an_external_table_its_rows(cli, project, bigquery, dataset):
    create = "CREATE OR REPLACE EXTERNAL TABLE ${self()} OPTIONS (format = 'CSV', uris = ['gs://b/*'])"
    folder = project(files=f'config {{ type: "operations", hasOutput: true }}\n{create}')
    assert f"Give its rows in samples/{dataset}/files.csv" in cli("run", folder).out
    (folder / "samples" / dataset).mkdir(parents=True)
    (folder / "samples" / dataset / "files.csv").write_text("id\n1\n")
    assert cli("run", folder).code == 0
    assert rows(bigquery, f"SELECT id FROM {dataset}.files") == [(1,)]


def test_a_code_that_reads_as_a_number_stays_text(cli, sampled, bigquery, raw):
    cli("plan", sampled({"orders.csv": "code,n\n1E5,1E+05\n"}))
    assert rows(bigquery, f"SELECT * FROM elsewhere.{raw}.orders") == [("1E5", 100_000.0)]


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"orders.csv": "id,name\n1,a\n2,Zoé\n".encode("cp1252")}, "orders.csv:3: The file is not UTF-8"),
        ({"orders.csv": 'id,name\n1,"two\nlines"\n2,b,c\n'}, 'orders.csv:4: "c" is in a column that has no name'),
        ({"orders.csv": "id,name\n1\n"}, "orders.csv:2: The row has 1 of 2 values"),
        ({"orders.csv": 'id,name\n1,"a\n2,b\n'}, "orders.csv:2: A quote is not closed"),
        ({"orders.csv": "id,ID\n"}, "orders.csv:1: There are two columns named 'ID'"),
        ({"orders.csv": "1,a\n2,b\n"}, 'orders.csv:1: "1" is a value, but this line should name the columns'),
        ({"orders.csv": "day\n01/02/2026\n"}, 'orders.csv:2: day: "01/02/2026" could be 2026-02-01 or 2026-01-02'),
        ({"orders.csv": "day\n2026-01-31\n2026-02-30\n"}, 'orders.csv:3: day: "2026-02-30" is not of the type DATE'),
        ({"orders.csv": "day\n46053\n"}, "orders.csv:2: day: 46053 may be a spreadsheet's number for a date"),
        ({"orders.csv": "a;n\nx;1.234\n"}, 'orders.csv:2: n: "1.234" could be 1.234 or 1234.0'),
        ({"orders.csv": "n\n1\n2\n#DIV/0!\n"}, 'orders.csv:4: n: "#DIV/0!" is not of the type'),
        ({"orders.csv": "id:INT64\n1.23E+15\n"}, 'orders.csv:2: id: "1.23E+15" is not of the type INT64'),
        ({"orders.csv": "n\n0.1\n1234567890.123456789\n"}, 'orders.csv:3: n: "1234567890.123456789" has more digits'),
        ({"orders.jsonl": '{"n": 0.1}\n{"n": 9007199254740993}'}, 'orders.jsonl:2: n: "9007199254740993" has more'),
        ({"orders.csv": "id:STRNG\n1\n"}, "orders.csv:1: id has the unknown type 'STRNG'. Did you mean 'STRING'"),
        ({"orders.csv": "a,n\nx,1\nTotal,1\n"}, "orders.csv:3: The last row looks like a total"),
        ({"orders.jsonl": '{"a": 1}\n\n{"a": }\n'}, "orders.jsonl:3: Not JSON at column 7"),
        ({"orders.jsonl": '{"a": {"b": 1}}\n{"a": {"b": "x"}}\n'}, 'orders.jsonl:2: b: "x" is not of the type INT64'),
        ({"orders.jsonl": '{"a": [1]}\n{"a": 1}\n'}, "orders.jsonl:2: a: 1 is not an array"),
        ({"orders.jsonl": '{"a": 1, "A": 2}\n'}, "orders.jsonl:1: The key 'a' is there twice"),
        (
            {"orders.jsonl": '{"nme": 1}', "orders.schema.json": '[{"name": "name", "type": "STRING"}]'},
            "orders.jsonl:1: The schema has no column 'nme'. Did you mean 'name'?",
        ),
        ({"orders.schema.json": '[\n{"name": }]'}, "orders.schema.json:2: Not JSON"),
        ({"orders.sql": "-- Orders\n\nSELECT 1 AS a,\n  (2 AS b"}, "orders.sql:4: Syntax error"),
        ({"orders.sql": "-- Orders\nSELECT 1 AS a,\n  nothing AS b"}, "orders.sql:3: Unrecognized name: nothing"),
        ({"orders.sql": "SELECT 1 AS a; DROP SCHEMA x"}, "orders.sql: The file should hold one SELECT"),
        ({"orders.csv": "a\n", "orders.jsonl": ""}, "orders.csv stands for the same table"),
        ({"orders_*.csv": "a\n"}, "such as orders_20260131.csv"),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_the_cause(cli, sampled, files, error):
    done = cli("run", sampled(files))
    assert (done.code, done.out) == (1, "")
    assert error in done.err


def test_a_sample_does_not_replace_a_table_that_the_project_builds(cli, sampled, dataset, raw):
    folder = sampled({"copy.csv": "id\n1\n"})
    (folder / "samples" / raw).rename(folder / "samples" / dataset)
    assert f"copy.csv: definitions/copy.sqlx builds proj.{dataset}.copy" in cli("run", folder).err


def test_samples_are_not_definitions_and_a_misplaced_one_is_pointed_out(cli, sampled, raw):
    folder = sampled(
        {"orders.sql": "SELECT 1 AS id", "stray.sqlx": "${broken", "~$orders.csv": b"\xff", "README.md": ""}
    )
    done = cli("run", folder)
    assert "1 succeeded" in done.out
    assert [line.split()[1] for line in done.err.splitlines() if "Warning" in line] == [f"samples/{raw}/stray.sqlx"]


def test_another_server_on_this_machine_gets_no_sample(cli, sampled, monkeypatch):
    sent = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            sent.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"user_email": "ann@example.com"}')

        def do_GET(self):
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        done = cli("plan", sampled({"orders.csv": "id\n1\n"}))
        server.shutdown()
    assert "samples/ is not loaded" in done.err
    assert [body["configuration"]["dryRun"] for body in sent] == [True]


def test_the_command_writes_schemas_and_rows_only_if_asked(cli, sampled, bigquery, raw):
    real = f"elsewhere.{raw}.events_20260102"
    rows(bigquery, f"CREATE SCHEMA elsewhere.{raw}; CREATE TABLE {real} AS {EVERY_TYPE}")
    for other in ("20260101", "intraday_20260103"):
        rows(bigquery, f"CREATE TABLE elsewhere.{raw}.events_{other} (old INT64)")
    expected = (columns(bigquery.get_table(real).schema), rows(bigquery, f"SELECT * FROM {real}"))
    folder = sampled({}, "events_*")
    declaration = (folder / "definitions/source.sqlx").read_text()
    (folder / "definitions/shard.sqlx").write_text(declaration.replace("*", "20260102"))

    assert cli("samples", folder).code == 0
    assert [path.name for path in folder.glob("samples/*/*")] == ["events_20260102.schema.json"]
    assert "now holds real rows" in cli("samples", folder, "--rows", "5").out

    rows(bigquery, f"DROP TABLE {real}")
    assert cli("plan", folder).code == 0
    assert (columns(bigquery.get_table(real).schema), rows(bigquery, f"SELECT * FROM {real}")) == expected


def test_the_command_says_why_a_wildcard_has_no_shard(cli, sampled, bigquery, raw):
    folder = sampled({}, "events_*")
    assert "Its dataset does not exist" in cli("samples", folder).out
    rows(bigquery, f"CREATE SCHEMA elsewhere.{raw}")
    assert "It matches no table" in cli("samples", folder).out


def test_the_command_keeps_files_unless_told_and_names_a_missing_source(cli, sampled, bigquery, raw):
    folder = sampled({})
    done = cli("samples", folder)
    assert (done.code, f"failed  elsewhere.{raw}.orders: Not found" in done.out) == (1, True)
    view = "SELECT n, TIMESTAMP '2026-01-31' AS moment FROM UNNEST([1, 2, 3]) AS n"
    rows(bigquery, f"CREATE SCHEMA elsewhere.{raw}; CREATE VIEW elsewhere.{raw}.orders AS {view}")
    mine = sampled({"orders.jsonl": '{"mine": 1}\n'}) / f"samples/{raw}/orders.jsonl"

    assert f"kept    samples/{raw}/orders.jsonl" in cli("samples", folder, "--rows", "2").out
    assert ([path.name for path in mine.parent.iterdir()], mine.read_text()) == (["orders.jsonl"], '{"mine": 1}\n')
    assert cli("samples", folder, "--rows", "2", "--overwrite", "--sources", "orders").code == 0
    assert cli("samples", folder, "--sources", "order").code == 2

    rows(bigquery, f"DROP VIEW elsewhere.{raw}.orders")
    assert cli("plan", folder).code == 0
    assert rows(bigquery, f"SELECT moment FROM elsewhere.{raw}.orders") == [(datetime(2026, 1, 31, tzinfo=UTC),)] * 2
