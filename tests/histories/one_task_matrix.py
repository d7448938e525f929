"""The whole fault matrix under `granularity: project`. The system tests run this file."""

from datetime import UTC, datetime
from random import Random

import pytest

from airflow_sqlx import SqlxDag
from airflow_sqlx.provider.operators.connection import Connection
from tests.histories import simulated_airflow
from tests.warehouse.conftest import project, proxy  # noqa: F401
from tests.warehouse.fault_matrix import FAULTS, TABLE, WRITES
from tests.warehouse.harness import Killed

# Neither gives the same rows if it runs twice.
_AROUND = {
    "before": "INSERT INTO {ds}.log VALUES (1)",
    "after": 'config { dependencies: ["t"] } INSERT INTO {ds}.log VALUES (2)',
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("write", WRITES)
def test_the_rows_are_those_of_one_clean_run(project, tmp_path, monkeypatch, write, fault):  # noqa: F811
    write = WRITES[write]
    project.execute("CREATE TABLE {ds}.audit (id INT64); CREATE TABLE {ds}.log (id INT64);" + TABLE * write.exists)
    project.define(t=write.source.replace("config {", 'config { dependencies: ["before"],', 1), **_AROUND)

    def open_warehouse(_):
        warehouse = project.warehouse()
        if fault.startswith("killed"):
            # A worker that is killed outright runs no handler.
            warehouse.cancel = lambda: None
        return warehouse

    monkeypatch.setattr(Connection, "open", open_warehouse)
    monkeypatch.setattr(simulated_airflow, "WorkerKilled", Killed)
    dag = SqlxDag(project.dataset, project_dir=tmp_path, granularity="project", default_args={"retries": 2})
    airflow = simulated_airflow.Airflow(dag, lambda: datetime.now(UTC), Random(0))
    run = airflow.create_run("manual", None, {"full_refresh": write.refresh})
    airflow.execute(airflow.next_task())
    FAULTS[fault](project, write)
    while ti := airflow.next_task():
        airflow.execute(ti)
    assert project.proxy.unspent() == [], "the fault did not strike"
    assert (run.state, project.ids(), project.ids("audit"), project.ids("log")) == ("success", write.ids, [1], [1, 2])
