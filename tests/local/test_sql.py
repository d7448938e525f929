"""The local warehouse gives BigQuery's columns and rows for SQL that the emulator alone gets wrong."""

import json
import re
from pathlib import Path

import pytest
from google.cloud.bigquery import QueryJobConfig

TABLES = """
CREATE SCHEMA sql_cases;
CREATE TABLE sql_cases.events (
  id INT64, amount FLOAT64, day DATE, tags ARRAY<STRING>, doc JSON,
  device STRUCT<kind STRING, os STRUCT<name STRING, version INT64>>,
  params ARRAY<STRUCT<key STRING, value STRUCT<string_value STRING, int_value INT64>>>
);
INSERT sql_cases.events VALUES
  (1, 1.5, '2026-01-01', ['a', 'b', 'c'], JSON '{"user": {"name": "ann"}, "ns": [1, 2], "things": [{"k": "v"}]}',
   ('phone', ('ios', 17)), [('page', ('/a', NULL)), ('n', (NULL, 7))]),
  (2, 2.5, '2026-01-02', ['z'], NULL, ('laptop', ('win', 11)), [('n', (NULL, 9))]),
  (3, 3.5, '2026-01-03', [], NULL, NULL, []);
CREATE TABLE sql_cases.shard_1 AS SELECT 1 AS n UNION ALL SELECT 1;
CREATE TABLE sql_cases.shard_2 AS SELECT 2 AS n, 'x' AS added;
"""
CASES = re.findall(r"(?m)^([^#\n].*)\n(.+)\n(.+)", Path(__file__).with_name("queries.txt").read_text())
NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}


def columns(fields):
    def kind(field):
        name = f"STRUCT<{columns(field.fields)}>" if field.fields else NAMES.get(field.field_type, field.field_type)
        return f"ARRAY<{name}>" if field.mode == "REPEATED" else name

    return ", ".join(f"{field.name} {kind(field)}" for field in fields)


def plain(value, field):
    if isinstance(value, list) and field.field_type != "JSON":
        return [plain(item, field) for item in value]
    if value is not None and field.fields:
        return [plain(value[each.name], each) for each in field.fields]
    return json.loads(json.dumps(value, default=str))


@pytest.fixture(scope="module")
def query(bigquery):
    bigquery.query_and_wait(TABLES)

    def send(sql, **options):
        config = QueryJobConfig(default_dataset="proj.sql_cases", **options)
        return bigquery.query(sql, config, retry=None, job_retry=None)

    return send


@pytest.mark.parametrize(("sql", "schema", "rows"), CASES, ids=[sql[:70] for sql, *_ in CASES])
def test_a_query_and_its_dry_run_give_bigquery_s_result(query, sql, schema, rows):
    result = query(sql).result()
    assert columns(result.schema) == schema
    assert [[plain(*cell) for cell in zip(row, result.schema, strict=True)] for row in result] == json.loads(rows)
    if "; " not in sql:
        assert columns(query(sql, dry_run=True).schema) == schema
