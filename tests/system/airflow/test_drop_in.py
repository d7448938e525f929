"""Copying project folders into the dags folder of a running Airflow."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.airflow_home import AIRFLOW_VERSION, IS_AIRFLOW_2, LOADER
from tests.support.mail import alerts
from tests.support.manual import examples
from tests.support.projects import CASES, write_project
from tests.support.warehouse import rows
from tests.system.live_airflow import live_airflow
from tests.system.servers import wait_until

GOOD = {
    "definitions/a.sqlx": """config { type: "table", description: `Built at ${new Date().toISOString()}` }
        select '${new Date().toISOString()}' as made""",
    "definitions/b.sqlx": 'config { type: "incremental" } select count(*) as n from ${ref("a")}',
}
BROKEN = {"definitions/b.sqlx": GOOD["definitions/b.sqlx"]}


def copy_in(airflow, target, dataset):
    for name, files in ((dataset, GOOD), (f"{dataset}_broken", BROKEN)):
        shutil.copytree(write_project(airflow.home / "source" / name, files, dataset), target / name)


def check_the_good_project(airflow, dataset, column):
    assert wait_until(lambda: airflow.dag(dataset), "the DAG")["is_paused"]
    airflow.unpause(dataset)
    assert airflow.run(dataset).state == "success"
    assert column("b") == ["1"]
    if not IS_AIRFLOW_2:
        airflow.reparse(dataset)
        assert airflow.call("GET", f"/dags/{dataset}/dagVersions")["total_entries"] == 1


def test_through_the_loader(airflow, dataset, column):
    copy_in(airflow, airflow.dags / "team", dataset)
    (airflow.dags / "team/sqlx_dags.py").write_text(LOADER)
    check_the_good_project(airflow, dataset, column)
    errors = airflow.call("GET", f"/dags/{dataset}_broken__errors/details")
    assert "definitions/b.sqlx:1: " in errors["doc_md"]


@pytest.mark.skipif(AIRFLOW_VERSION < (3, 4), reason="importers came with Airflow 3.4")
def test_through_the_importer(tmp_path, warehouse_url, dataset, column):
    from_the_manual = examples("ini", "dropping-in.md")[0].partition("dag_importer_configs = ")[2]
    importers = {"AIRFLOW__DAG_PROCESSOR__DAG_IMPORTER_CONFIGS": from_the_manual}
    with live_airflow(tmp_path, warehouse_url, **importers) as airflow:
        copy_in(airflow, airflow.dags, dataset)
        check_the_good_project(airflow, dataset, column)
        (error,) = airflow.call("GET", "/importErrors")["import_errors"]
        assert error["filename"] == f"{dataset}_broken/workflow_settings.yaml"
        assert error["stack_trace"].startswith("definitions/b.sqlx:1: ")


def test_a_written_table_starts_the_dag_that_waits_for_it(airflow, bigquery):
    """The table's name is not ASCII."""
    folder = airflow.home / "staging/uri"
    shutil.copytree(CASES / "airflow/asset-uri-non-ascii", folder / "project")
    (folder / "loader.py").write_text(LOADER)
    shutil.move(folder, airflow.dags)
    for dag_id in ("uri_load", "uri_report"):
        airflow.unpause(dag_id)
    airflow.run("uri_load", {"dry_run": True})
    airflow.run("uri_load")
    (run,) = wait_until(lambda: airflow.runs("uri_report"), "the asset to start a run")
    assert (run.finish().state, rows(bigquery, "select n from asset_uri_non_ascii.report")) == ("success", [(1,)])
    assert len(airflow.runs("uri_report")) == 1


def test_a_schedule_loads_the_day_that_has_ended_and_alerts_when_its_project_is_broken(airflow, dataset, column):
    # The README's settings, which must give the same dates on every version.
    settings = examples("yaml", "README.md")[0] + alerts("on_failure")
    table = "config { type: 'incremental' } select date '${dataform.projectConfig.vars.day}' as day"
    for name, files in ((f"{dataset}_broken", BROKEN), (dataset, {"definitions/t.sqlx": table})):
        write_project(airflow.home / "staging" / dataset / name, files | {"airflow.yaml": settings}, dataset)
    (airflow.home / "staging" / dataset / "loader.py").write_text(LOADER)
    began = datetime.now(UTC).date()
    shutil.move(airflow.home / "staging" / dataset, airflow.dags)
    airflow.unpause(dataset)

    run = wait_until(lambda: airflow.runs(dataset), "the scheduled run")[0].finish()
    due = datetime.fromisoformat(run.details["logical_date"]).date()
    assert began <= due <= datetime.now(UTC).date()
    assert (run.state, column("t")[0]) == ("success", str(due - timedelta(days=1)))

    missed = wait_until(lambda: airflow.runs(f"{dataset}_broken__errors"), "the placeholder's run")[0]
    assert missed.finish().state == "failed"
    _, _, body = wait_until(lambda: [mail for mail in airflow.inbox if dataset in mail[1]], "the alert")[0]
    assert "definitions/b.sqlx:1: " in body
    assert f"{airflow.url}/dags/{dataset}_broken__errors/" in body
