"""Append, merge and insert-overwrite, and what each does when the query's columns change."""

import pytest

from airflow_sqlx.warehouse.errors import ActionFailed
from tests.warehouse.harness import undated

SALES = """CREATE TABLE {ds}.t PARTITION BY day OPTIONS (require_partition_filter = REQUIRED) AS
    SELECT 1 AS id, DATE '2024-01-01' AS day, 'old' AS v UNION ALL
    SELECT 2, DATE '2024-01-02', 'old' UNION ALL SELECT 3, DATE '2024-01-02', 'old' UNION ALL SELECT 4, NULL, 'old'"""
NEW = "SELECT 'new' AS v, 2 AS id, DATE '2024-01-02' AS day UNION ALL SELECT 'new', 5, DATE '2024-01-03'"
STRATEGIES = {
    "append": "",
    "merge": 'uniqueKey: ["id"],',
    "overwrite": 'incrementalStrategy: "INSERT_OVERWRITE",',
}


def incremental(strategy, query, config="", bigquery='partitionBy: "day"'):
    return f'config {{ type: "incremental", {STRATEGIES[strategy]} {config} bigquery: {{ {bigquery} }} }}\n{query}'


def contents(project):
    return " ".join(f"{id}{v[0]}" for id, v in project.rows(columns="id, v", where="day IS NULL OR day IS NOT NULL"))


@pytest.mark.parametrize("required", ["FALSE", "TRUE"])
@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("append", "1o 2n 2o 3o 4o 5n"), ("merge", "1o 2n 3o 4o 5n"), ("overwrite", "1o 2n 4o 5n")],
)
def test_each_strategy_matches_columns_by_name(project, strategy, expected, required):
    project.execute(SALES.replace("REQUIRED", required))
    project.define(t=incremental(strategy, NEW))
    project.run()
    assert (contents(project), project.tables()) == (expected, ["t"])


@pytest.mark.parametrize(
    ("strategy", "limit", "expected"),
    [
        ("merge", "updatePartitionFilter: \"day < '2024-01-02' or day > '2024-01-02'\"", "1o 2n 2o 3o 4o 5n"),
        ("merge", "updatePartitionFilter: \"day > '2024-01-01' and T.day < '2025-01-01' -- a year\"", "1o 2n 3o 4o 5n"),
        ("merge", "incrementalPredicates: ['DATAFORM_DEST.v = DATAFORM_SOURCE.v']", "1o 2n 2o 3o 4o 5n"),
        ("overwrite", "incrementalPredicates: ['DATAFORM_DEST.id < 3']", "1o 2n 3o 4o 5n"),
        ("overwrite", "updatePartitionFilter: \"day > '2024-01-02'\"", "1o 2n 2o 3o 4o 5n"),
    ],
)
def test_filters_and_predicates_limit_the_rows_that_are_touched(project, strategy, limit, expected):
    project.execute(SALES.replace("REQUIRED", "FALSE"))
    project.define(t=incremental(strategy, NEW, bigquery=f'partitionBy: "day", {limit}'))
    project.run()
    assert contents(project) == expected


def test_incremental_where_applies_only_to_an_incremental_run(project):
    project.define(t=incremental("append", NEW + " -- all\nincremental_where { id > 2 -- new ones\n}"))
    project.run()
    project.run()
    assert contents(project) == "2n 5n 5n"


@pytest.mark.parametrize(
    ("actual", "configured"), [("day", "DATE_TRUNC(day, MONTH)"), ("DATE_TRUNC(day, MONTH)", "day")]
)
def test_overwriting_after_a_change_of_partitioning_replaces_only_what_both_agree_on(project, actual, configured):
    project.execute(SALES.replace("REQUIRED", "FALSE").replace("BY day", f"BY {actual}"))
    project.define(t=incremental("overwrite", NEW, "protected: true,", f'partitionBy: "{configured}"'))
    project.run(refresh=True)
    assert contents(project) == "1o 2n 4o 5n"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_delete_before_the_write_is_undone_when_the_write_fails(project, strategy):
    project.execute(SALES.replace("REQUIRED", "FALSE"))
    delete = "pre_operations { DELETE FROM ${self()} WHERE id < 3 }\n"
    project.define(t=incremental(strategy, delete + NEW.replace("'new' AS", "ERROR('no') AS")))
    with pytest.raises(ActionFailed) as failure:
        project.run()
    assert "committed" not in str(failure.value)
    assert contents(project) == "1o 2o 3o 4o"


NESTED = """CREATE TABLE {ds}.t PARTITION BY day AS SELECT 1 AS id, DATE '2024-01-01' AS day, 'a' AS note,
    STRUCT(1 AS x, 2 AS y) AS point, [STRUCT(1 AS n, [STRUCT(1 AS k)] AS parts)] AS items"""
COLUMNS = {
    "id": "2",
    "day": "DATE '2024-01-02'",
    "note": "'b'",
    "point": "STRUCT(3 AS x, 4 AS y)",
    "items": "[STRUCT(5 AS n, [STRUCT(6 AS k)] AS parts)]",
}
ROW = {"note": "b", "point": {"x": 3, "y": 4}, "items": [{"n": 5, "parts": [{"k": 6}]}]}
ADDED = {"more": "7", "point": "STRUCT(8 AS z, 3 AS x, 4 AS y)"}
ADDED_DEEP = {"items": "[STRUCT(5 AS n, [STRUCT(9 AS j, 6 AS k)] AS parts)]"}


def change_columns(project, policy, changes, strategy="append"):
    project.execute(NESTED)
    columns = ", ".join(f"{value} AS {name}" for name, value in (COLUMNS | changes).items() if value)
    project.define(t=incremental(strategy, f"SELECT {columns}", f'onSchemaChange: "{policy}",'))
    project.run()
    [row] = project.bigquery.query_and_wait(f"SELECT * EXCEPT (id, day) FROM {project.dataset}.t WHERE id = 2")
    assert project.ids() == [1, 2]
    return dict(row)


@pytest.mark.parametrize(
    ("policy", "changes", "expected"),
    [
        ("IGNORE", ADDED | ADDED_DEEP, ROW),
        ("IGNORE", {"point": "STRUCT(4 AS y, 3 AS x)"}, ROW),
        ("FAIL", {"point": "STRUCT(4 AS Y, 3 AS x)"}, ROW),
        ("EXTEND", ADDED_DEEP, ROW | {"items": [{"n": 5, "parts": [{"k": 6, "j": 9}]}]}),
        ("SYNCHRONIZE", {"point": "STRUCT(4 AS y)"}, ROW | {"point": {"x": None, "y": 4}}),
    ],
)
def test_nested_fields_are_matched_by_name(project, policy, changes, expected):
    assert change_columns(project, policy, changes) == expected


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_synchronize_adds_and_drops_columns(project, strategy):
    row = change_columns(project, "SYNCHRONIZE", ADDED | {"note": None}, strategy)
    assert row == {"point": {"x": 3, "y": 4, "z": 8}, "items": ROW["items"], "more": 7}


@pytest.mark.parametrize(
    ("policy", "changes", "strategy", "message"),
    [
        ("IGNORE", {"note": None}, "append", 'lacks note, which onSchemaChange "IGNORE"'),
        ("FAIL", ADDED, "append", 'adds point.z, more, which onSchemaChange "FAIL"'),
        ("FAIL", {"note": None}, "append", "lacks note"),
        ("EXTEND", {"point": "STRUCT(3 AS x)", "more": "1"}, "append", "adds more and lacks point.y"),
        ("SYNCHRONIZE", {"id": None}, "merge", "lacks id, and a key"),
        ("SYNCHRONIZE", {"day": None}, "append", "lacks day, and a key, partitioning"),
        ("SYNCHRONIZE", {"note": "1"}, "append", "changes note from STRING to INT64"),
        ("EXTEND", {"note": "['b']"}, "append", "changes note from STRING to ARRAY<STRING>"),
        ("IGNORE", {"point": "STRUCT('3' AS x, 4 AS y)"}, "append", "changes point.x from INT64 to STRING"),
    ],
)
def test_a_change_that_is_not_allowed_stops_before_anything_is_changed(project, policy, changes, strategy, message):
    with pytest.raises(ActionFailed, match=f"definitions/t.sqlx: .*{message}") as failure:
        change_columns(project, policy, changes, strategy)
    assert not failure.value.retryable
    assert (project.ids(), [column.name for column in project.table().schema]) == ([1], list(COLUMNS))


@pytest.mark.parametrize(
    ("query", "message"), [("SELECT 2 AS id", "note"), ("SELECT '2' AS id, 'b' AS note", "STRING")]
)
def test_by_default_bigquery_refuses_a_missing_or_retyped_column(project, query, message):
    project.execute("CREATE TABLE {ds}.t AS SELECT 1 AS id, 'a' AS note")
    variable = "pre_operations { DECLARE note STRING DEFAULT 'not the column' }\n"
    project.define(t=incremental("append", variable + query, bigquery=""))
    with pytest.raises(ActionFailed, match=message):
        project.run()
    assert project.ids() == [1]


def test_a_column_is_not_dropped_when_the_write_fails(project, proxy):
    proxy.fail_statement("INSERT INTO")
    with pytest.raises(ActionFailed):
        change_columns(project, "SYNCHRONIZE", {"note": None})
    assert project.rows(columns="note") == [("a",)]


def test_a_narrower_number_fits_its_column(project):
    project.execute("CREATE TABLE {ds}.t AS SELECT 1 AS id, CAST(0.5 AS FLOAT64) AS share")
    project.define(t=incremental("append", "SELECT 2 AS id, 1 AS share", 'onSchemaChange: "FAIL",', ""))
    project.run()
    assert project.rows() == [(1, 0.5), (2, 1.0)]


def test_comparing_columns_does_not_run_the_pre_operations_that_change_rows(project):
    project.execute("CREATE TABLE {ds}.t AS SELECT 1 AS id; CREATE TABLE {ds}.audit (id INT64)")
    source = """pre_operations {
          CREATE OR REPLACE VIEW {ds}.helper AS SELECT 7 AS more;
          CREATE TEMP TABLE fresh AS SELECT 2 AS id, more FROM {ds}.helper;
          INSERT INTO {ds}.audit VALUES (1)
        }
        SELECT * FROM fresh"""
    project.define(t=incremental("append", source, 'onSchemaChange: "EXTEND",', ""))
    project.warehouse().plan(project.action(), undated())
    assert project.tables() == ["audit", "t"]
    project.run()
    assert (project.rows(), project.ids("audit")) == ([(1, None), (2, 7)], [1])


def test_comparing_columns_does_not_replace_a_table_before_a_pre_operation_has_read_it(project):
    project.execute("CREATE TABLE {ds}.t AS SELECT 1 AS id; CREATE TABLE {ds}.stage AS SELECT 2 AS id")
    source = """pre_operations {
          INSERT INTO ${self()} SELECT * FROM {ds}.stage;
          CREATE OR REPLACE TABLE {ds}.stage AS SELECT 3 AS id
        }
        SELECT * FROM {ds}.stage"""
    project.define(t=incremental("append", source, 'onSchemaChange: "FAIL",', ""))
    project.run()
    assert project.ids() == [1, 2, 3]


def test_a_script_that_returns_early_is_not_taken_for_a_query_with_other_columns(project):
    project.execute("CREATE TABLE {ds}.t AS SELECT 1 AS id, 'a' AS note")
    early = "pre_operations { DECLARE n INT64; IF TRUE THEN SET n = 1; SELECT n AS id; RETURN; END IF }\n"
    project.define(t=incremental("append", early + "SELECT 2 AS id, 'b' AS note", 'onSchemaChange: "SYNCHRONIZE",', ""))
    assert "DROP COLUMN" not in project.run().sql
    assert project.rows() == [(1, "a")]


def test_structs_are_not_written_unchecked_because_of_a_passing_error(project, proxy):
    project.execute("CREATE TABLE {ds}.t AS SELECT STRUCT(1 AS x, 2 AS y) AS point")
    query = "pre_operations { DECLARE n INT64 }\nSELECT STRUCT(4 AS y, 3 AS x) AS point"
    project.define(t=incremental("append", query, bigquery=""))
    proxy.fail_statement(r"SELECT \* FROM \(", reason="backendError")
    with pytest.raises(ActionFailed) as failure:
        project.run()
    assert (failure.value.retryable, "LIMIT 0" in failure.value.report.sql) == (True, True)
    project.run()
    assert project.rows(columns="point.x") == [(1,), (3,)]
