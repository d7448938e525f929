"""Faults that Dataform's users have reported from their runs."""

import datetime

import pytest

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.compiler.options import Overrides
from airflow_sqlx.warehouse.errors import AssertionFailed
from tests.support.projects import CASES


@pytest.fixture
def case(project):
    def load(name):
        overrides = Overrides(default_dataset=project.dataset, assertion_dataset=project.dataset)
        graph = compile_project(CASES / name, overrides)
        project.use(graph)
        return graph

    return load


def test_jinja_lookalike(project, case):
    case("jinja-lookalike")
    project.run(name="a")
    assert project.rows("a") == [("{{ not_jinja }}", "{1}", "{#")]


def test_empty_preop(project, case):
    case("empty-preop")
    assert project.run(name="a").sql.count(";") == 1
    project.execute("INSERT INTO {ds}.a VALUES (-1)")
    project.run(name="a")
    assert project.ids("a") == [1, 1]


@pytest.mark.parametrize(("name", "value"), [("a", 9), ("b", "--"), ("c", 9)])
def test_preop_trailing_comment(project, case, name, value):
    case("preop-trailing-comment")
    project.run(name=name)
    assert project.rows(name) == [(value,)]


@pytest.mark.parametrize(("name", "ids"), [("a", [1]), ("b", [1, 1])])
def test_trailing_semicolon(project, case, name, ids):
    case("trailing-semicolon")
    project.run(name=name)
    project.run(name=name)
    assert project.ids(name) == ids


def test_no_default_project(project, case):
    case("no-default-project")
    reports = [project.run(name="a"), project.run(name="a")]
    assert [(report.mode, report.target.project) for report in reports] == [("create", "proj"), ("incremental", "proj")]
    assert project.ids("a") == [1, 1]


def test_on_schema_change(project, case):
    case("on-schema-change")
    project.execute("CREATE TABLE {ds}.a AS SELECT 0 AS id")
    project.run(name="a")
    assert project.rows("a") == [(0, None), (1, 2)]


def test_update_partition_filter(project, case):
    case("update-partition-filter")
    project.execute(
        """CREATE TABLE {ds}.a PARTITION BY sold_on AS SELECT 1 AS id, DATE '2024-01-15' AS sold_on;
        CREATE TABLE {ds}.b PARTITION BY DATE(seen_at) AS SELECT 1 AS id, TIMESTAMP '2024-01-15' AS seen_at"""
    )
    assert "DATAFORM_DEST.sold_on >= '2024-01-01' and DATAFORM_DEST.sold_on <" in project.run(name="a").sql
    assert "(date(DATAFORM_DEST.seen_at) >= '2024-01-01')" in project.run(name="b").sql
    assert (
        project.rows("a", "id, sold_on > '2025-01-01'")
        == project.rows("b", "id, seen_at > '2025-01-01'")
        == [(1, True)]
    )


def test_insert_overwrite(project, case):
    case("insert-overwrite")
    project.execute(
        """CREATE TABLE {ds}.a PARTITION BY sold_on AS
        SELECT 7 AS id, CURRENT_DATE() AS sold_on UNION ALL SELECT 8, NULL UNION ALL SELECT 9, DATE '2020-01-01'"""
    )
    project.run(name="a")
    assert project.ids("a") == [1, 8, 9]
    source = (CASES / "insert-overwrite/definitions/a.sqlx").read_text()
    project.define(a=source.replace("1 as id, current_date()", "2 as id, cast(null as date)"))
    project.run(name="a")
    assert project.ids("a") == [1, 2, 9]


def test_partition_spec_change(project, case):
    case("partition-spec-change")
    project.execute("CREATE TABLE {ds}.a AS SELECT 9 AS id")
    project.run(name="a")
    assert (project.ids("a"), project.table("a").time_partitioning.field, project.tables()) == ([1], "sold_on", ["a"])


def test_preserve_governance(project, case):
    case("preserve-governance")
    project.execute("CREATE TABLE {ds}.a AS SELECT 9 AS id")
    table = project.table("a")
    table.schema = [{"name": "id", "type": "INTEGER", "dataPolicies": [{"name": "mask"}]}]
    project.bigquery.update_table(table, ["schema"])
    project.run(name="a")
    assert project.ids("a") == [1]
    assert project.table("a").schema[0].to_api_repr()["dataPolicies"] == [{"name": "mask"}]


def test_assertion_partition_filter(project, case):
    [assertion] = [
        action.target.name for action in case("assertion-partition-filter").actions if action.target.name != "a"
    ]
    project.run(name="a")
    assert project.table("a").require_partition_filter
    assert project.run(name=assertion).failing_rows == 0
    project.execute("INSERT INTO {ds}.a VALUES (1, NULL)")
    with pytest.raises(AssertionFailed, match="1 row"):
        project.run(name=assertion)


def test_materialized_view(project):
    project.execute("CREATE TABLE {ds}.sales AS SELECT DATE '2024-01-01' AS sold_on, 'x' AS shop")
    project.define(a=(CASES / "materialized-view/definitions/a.sqlx").read_text().replace("landing", "{ds}"))
    assert "PARTITION BY sold_on\nCLUSTER BY shop" in project.run(name="a").sql
    assert project.rows("a") == [(datetime.date(2024, 1, 1), "x", 1)]
    assert project.table("a").table_type == "MATERIALIZED_VIEW"
