"""The projects in tests/cases/airflow. The live tests schedule the one with a non-ASCII asset."""

import shutil
from datetime import UTC, datetime

import pytest

from airflow_sqlx.cli.main import main
from airflow_sqlx.compiler.engine import sandbox
from tests.provider.dags_folder import dag_bag, serialized
from tests.support.projects import CASES
from tests.support.warehouse import rows


def test_asset_uri_non_ascii(folder):
    folder.copy_case("asset-uri-non-ascii")
    dags = folder.parse().dags
    assert set(dags) == {"uri_load", "uri_report", "uri_report_control"}
    (written,) = dags["uri_load"].get_task("ds.売上").outlets
    assert written.uri.isascii()
    assert written.uri in str(serialized(dags["uri_report"])["dag"]["timetable"])


def test_runaway_takes_loader(folder, monkeypatch):
    class BusyMachine:
        """An engine whose CPU time passes at an eighth of the clock's speed."""

        def __init__(self, make=sandbox._quickjs.Context):
            self._context = make()

        def __getattr__(self, name):
            return getattr(self._context, name)

        def set_time_limit(self, seconds):
            self._context.set_time_limit(seconds * 8 if seconds > 0 else seconds)

    monkeypatch.setattr(sandbox._quickjs, "Context", BusyMachine)
    monkeypatch.setenv("AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT", "5")
    shutil.copytree(CASES / "airflow/runaway-takes-loader", folder.path, dirs_exist_ok=True)
    bag = dag_bag(folder.path)
    assert (set(bag.dags), bag.import_errors) == ({"good", "bad__errors"}, {})
    assert "definitions/a.js" in bag.dags["bad__errors"].description


def test_mapped_task_group(folder):
    folder.copy_case("mapped-task-group")
    (error,) = dag_bag(folder.path).import_errors.values()
    assert "'each.shop' is inside a mapped task group" in error


def test_templated_var_breaks_parse(folder, capsys):
    project = folder.copy_case("templated-var-breaks-parse")
    assert main(["compile", str(project)]) == 1
    for errors in (folder.parse().dags["ds__errors"].doc_md, capsys.readouterr().err):
        assert all(part in errors for part in ("airflow.yaml:2: vars.regions", "'2000-01-01'", "a sample value"))

    with (project / "workflow_settings.yaml").open("a") as file:
        file.write("  regions: '[]'\n")
    assert list(folder.parse().dags) == ["ds"]


@pytest.mark.parametrize(
    "shard", [None, 'new Date().toISOString().slice(0, 10).replaceAll("-", "")'], ids=["var", "clock"]
)
def test_sharded_output(airflow, bigquery, dataset, shard):
    file = airflow.copy_case("sharded-output") / "definitions/snapshot.sqlx"
    text = file.read_text().replace('"table",', '"table", assertions: {nonNull: ["n"]},')
    file.write_text(text.replace("dataform.projectConfig.vars.shard", shard) if shard else text)
    for day in (1, 2):
        moment = datetime(2026, 1, day, tzinfo=UTC)
        run = airflow.run(logical_date=moment, run_after=moment)
        assert (run.state, run.states[f"{dataset}.snapshot_20000101"]) == ("success", "success")
    tables = {table.table_id for table in bigquery.list_tables(dataset)}
    assert tables == {"snapshot_20260101", "snapshot_20260102", "_sqlx_state"}


@pytest.mark.parametrize(("zone", "hour_in_utc"), [("Asia/Tokyo", "09T21"), ("America/Los_Angeles", "10T13")])
def test_timezone_ds(airflow, bigquery, dataset, zone, hour_in_utc):
    project = airflow.copy_case("timezone-ds")
    file = project / "airflow.yaml"
    file.write_text(file.read_text().replace("{{ ds }}", "{{ local_ds }}").replace("Asia/Tokyo", zone))
    assert airflow.run(logical_date=datetime.fromisoformat(f"2026-03-{hour_in_utc}:00Z")).state == "success"
    assert main(["run", str(project), "--date", "2026-03-11"]) == 0
    assert main(["run", str(project), "--from", "2026-03-12", "--to", "2026-03-13"]) == 0
    assert sorted(row[0].day for row in rows(bigquery, f"select day from {dataset}.t")) == [10, 11, 12, 13]
