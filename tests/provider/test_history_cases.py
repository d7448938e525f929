"""The histories in tests/cases/history that need no scheduler, judged by the rows that they leave."""

import shutil
from datetime import UTC, datetime

import pytest

from airflow_sqlx.cli.main import main
from tests.support.airflow_home import IMPORTS, IS_AIRFLOW_2
from tests.support.projects import CASES
from tests.support.proxy import Proxy
from tests.support.warehouse import rows


@pytest.fixture
def copy_in(airflow, dataset):
    """Copies a case into the dags folder, under the test's own DAG id and dataset."""

    def copy(case):
        folder = shutil.copytree(CASES / "history" / case, airflow.path / dataset)
        for path in (*folder.glob("*.yaml"), *folder.glob("*.py"), *folder.rglob("*.sqlx")):
            text = path.read_text().replace("proj.raw.", f"proj.{dataset}.")
            for name in (case, case.replace("-", "_"), "two_groups", "regions"):
                text = text.replace(name, dataset)
            path.write_text(text.replace("from airflow.sdk import DAG", IMPORTS))
        return folder

    return copy


@pytest.fixture
def column(bigquery, dataset):
    return lambda name, field: sorted(str(row[0]) for row in rows(bigquery, f"select {field} from {dataset}.{name}"))


@pytest.mark.skipif(IS_AIRFLOW_2, reason="every run has a logical date")
def test_two_triggers(airflow, copy_in, column):
    copy_in("two-triggers")
    for hour in (9, 10):
        assert airflow.run(logical_date=None, run_after=datetime(2026, 1, 5, hour, tzinfo=UTC)).state == "success"
    assert column("t", "day") == ["2026-01-05"]


def test_two_groups_one_table(airflow, copy_in, column):
    copy_in("two-groups-one-table")
    # The case has a DAG file of its own, in the place of the loader.
    (airflow.path / "dags.py").touch()
    for _ in range(2):
        assert airflow.run({"full_refresh": True}).state == "success"
        assert column("t", "region") == ["eu", "us"]


def test_swap_window(airflow, copy_in, column, bigquery, dataset, warehouse_url, monkeypatch):
    def run(day, conf=None):
        return airflow.run(conf, logical_date=datetime(2026, 1, day, tzinfo=UTC)).state

    bigquery.create_dataset(dataset)
    source = "select day from unnest(generate_date_array('2026-01-01', '2026-01-03')) as day"
    rows(bigquery, f"create table {dataset}.src as {source}")
    file = copy_in("swap-window") / "definitions/t.sqlx"
    partitioned = file.read_text()
    file.write_text(partitioned.replace(', bigquery: { partitionBy: "day" }', ""))
    assert run(1) == "success"

    file.write_text(partitioned)
    with Proxy(warehouse_url) as proxy:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", proxy.url)
        proxy.fail_statement("ALTER TABLE .* RENAME", reason="stopped")
        assert (run(2, {"full_refresh": True}), proxy.unspent()) == ("failed", [])
        assert run(3) == "success"
    assert column("t", "day") == ["2026-01-02", "2026-01-03"]
    assert not [table for table in bigquery.list_tables(dataset) if "staging" in table.table_id]


def test_mend_ignored(copy_in, column, bigquery, dataset):
    folder = copy_in("mend-ignored")
    bigquery.create_dataset(dataset)
    for name in "tu":
        rows(bigquery, f"create table {dataset}.{name} as select 1 as id, 0 as amount")
    command = ["run", str(folder), "--run-id", dataset]
    assert main(command) == 1
    for file in folder.rglob("*.sqlx"):
        file.write_text(file.read_text().replace("-7", "7").replace(".typo", ".u"))
    assert main(command) == 0
    assert column("t", "amount") == column("u", "amount") == ["7"]
