"""One Airflow as Cloud Composer has it: only its Celery workers and its DAG processor can import this package.

These tests mostly wait, so all that are selected run at the same time, each in a thread. They must keep to DAGs and
datasets of their own, and can take no fixture but `cluster`.
"""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.airflow_home import LOADER
from tests.support.proxy import Proxy
from tests.support.warehouse import rows
from tests.system.live_airflow import live_airflow
from tests.system.servers import redis


class Cluster:
    """The live Airflow, its warehouse, and the proxy between them."""

    def __init__(self, airflow, proxy, bigquery, warehouse_url):
        self.airflow, self.proxy, self.bigquery, self.warehouse_url = airflow, proxy, bigquery, warehouse_url
        self.lineage = airflow.home / "lineage.jsonl"
        self.outcomes = {}

    def start_schedulers(self):
        for name in ("scheduler", "second-scheduler", "triggerer"):
            self.airflow.serve_without_this_package(name, name.removeprefix("second-"), "--skip-serve-logs")

    def start_worker(self, name, *options, **settings):
        """Start a worker that shares nothing with the others but the dags folder."""
        home = self.airflow.home
        own = ("--celery-hostname", name, "--pid", str(home / f"{name}.pid"), "--without-mingle", "--without-gossip")
        settings["AIRFLOW__SQLX__CACHE_DIR"] = str(home / name)
        self.airflow.serve(name, "celery", "worker", "--skip-serve-logs", *own, *options, **settings)

    def start_lineage_worker(self, queue):
        """Only this worker pays for OpenLineage."""
        transport = json.dumps({"type": "file", "log_file_path": str(self.lineage), "append": True})
        settings = {"AIRFLOW__OPENLINEAGE__DISABLED": "false", "AIRFLOW__OPENLINEAGE__TRANSPORT": transport}
        self.start_worker(queue, "--queues", queue, "--concurrency", "1", **settings)

    def copy_in(self, source, *dag_ids):
        """Copy a project into the dags folder, with a loader unless it has a DAG file, and switch its DAGs on."""
        staging = self.airflow.home / "staging" / source.name
        shutil.copytree(source, staging / source.name)
        if not any(source.glob("*.py")):
            (staging / "loader.py").write_text(LOADER)
        shutil.move(staging, self.airflow.dags)
        for dag_id in dag_ids or [source.name]:
            self.airflow.unpause(dag_id)
        return self.airflow.dags / source.name / source.name

    def sql(self, text):
        return rows(self.bigquery, text)

    def fill(self, table, dates):
        """Create a table with a row for each of these dates."""
        self.bigquery.create_dataset(table.partition(".")[0], exists_ok=True)
        self.sql(f"create table {table} (day date)")
        if dates:
            self.sql(f"insert into {table} values " + ", ".join(f"(date '{date}')" for date in dates))

    def column(self, table):
        """The sorted values of a table's first column, as text."""
        return sorted(str(row[0]) for row in self.sql(f"select * from {table}"))

    def wait_for_job(self, held):
        self.airflow.wait_until(held.started.is_set, "a job to start")


@pytest.fixture(scope="package")
def cluster(request, tmp_path_factory, warehouse_url, bigquery):
    home = tmp_path_factory.mktemp("cluster")
    tests = [item for item in request.session.items if "cluster" in item.fixturenames]
    with ThreadPoolExecutor(len(tests)) as threads, redis(home) as broker, Proxy(warehouse_url) as proxy:
        settings = {
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__CORE__PARALLELISM": "32",
            "AIRFLOW__CELERY__BROKER_URL": broker,
            "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
            "AIRFLOW__CELERY__OPERATION_TIMEOUT": "30",
            "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "2",
            "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "5",
        }
        with live_airflow(home, proxy.url, scheduler=False, page=False, **settings) as airflow:
            airflow.patience, airflow.pause = 1200, 4
            running = Cluster(airflow, proxy, bigquery, warehouse_url)
            running.start_schedulers()
            for name in ("one", "two"):
                running.start_worker(name, "--concurrency", "3")
            running.fill("raw.src", ["2026-01-01", "2026-01-02", "2026-01-03"])
            for test in tests:
                parameters = test.callspec.params if hasattr(test, "callspec") else {}
                running.outcomes[test] = threads.submit(test.function, running, **parameters)
            yield running


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Take the test's outcome from its thread."""
    pyfuncitem.funcargs["cluster"].outcomes[pyfuncitem].result()
    return True
