import pytest

from airflow_sqlx.warehouse.errors import ActionFailed
from tests.warehouse.harness import undated

SOURCES = {
    "up": 'config { type: "table", assertions: { nonNull: ["id"] } }\nSELECT 1 AS id',
    "down": 'config { type: "incremental", onSchemaChange: "EXTEND" }\nSELECT * FROM ${ref("up")}',
    "check": 'config { type: "assertion" }\nSELECT * FROM ${ref("down")}',
}


def validate(project, name):
    return project.warehouse().validate(project.action(name), undated())


@pytest.mark.parametrize("dataset_exists", [False, True])
def test_an_upstream_table_that_does_not_exist_yet_is_no_failure(project, proxy, dataset_exists):
    if dataset_exists:
        project.execute("SELECT 1")
    project.define(**SOURCES)
    assert "no error" in validate(project, "up").reason
    for name in ("down", "check", f"{project.dataset}_up_assertions_rowConditions"):
        report = validate(project, name)
        assert "not validated" in report.reason
        assert not report.wrote
    assert {call.method for call in proxy.calls if not call.configuration.get("dryRun")} == {"GET"}


@pytest.mark.parametrize("query", ["SELECT typo", "SELECT * FROM {ds}.misspelt", "SELEC 1"])
@pytest.mark.parametrize("kind", ["table", "assertion"])
def test_a_fault_in_the_sql_fails(project, kind, query):
    project.execute("SELECT 1")
    project.define(t=f'config {{ type: "{kind}" }}\n{query}')
    with pytest.raises(ActionFailed, match=r"definitions/t\.sqlx") as failure:
        validate(project, "t")
    assert query.split()[0] in failure.value.report.sql


def test_a_schema_change_is_shown_and_not_made(project):
    project.execute("CREATE TABLE {ds}.up AS SELECT 1 AS id, 2 AS more; CREATE TABLE {ds}.down AS SELECT 1 AS id")
    project.define(**SOURCES)
    assert validate(project, "down").reason == "the table exists; adds more; BigQuery found no error in a dry run"
    assert project.rows("down") == [(1,)]
