"""Counts what a whole run asks of BigQuery: our DAG's tasks, and `dataform run`, each with a warehouse of its own."""

import json
from collections.abc import Callable, Iterator
from functools import partial

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.warehouse.local import local_warehouse
from airflow_sqlx.warehouse.shared_state import TABLE_NAME
from benchmarks import airflows
from benchmarks.bench import Bench
from benchmarks.peers import copy_for_dataform, dataform_cli
from benchmarks.processes import PROBES, run
from benchmarks.projects import GOOGLE_PROJECT, write_files
from benchmarks.table import Row, Target, judged
from tests.support.proxy import Call, Proxy

_RUNS = ("First run", "Second run")
_NO_MORE = Target("≤", 1)


class _CountingProxy(Proxy):
    """Leaves out the tests' checks of the SQL, which know only the layout of ours."""

    def start_job(self, call: Call, failure: None = None) -> object:
        status, job = self.upstream("POST", call.url, call.body)
        # The local warehouse has finished by now. BigQuery would not have, and waiting for it takes calls.
        return status, job | {"status": {"state": "RUNNING"}}


def traffic(bench: Bench) -> Iterator[Row]:
    actions = len(compile_project(bench.project(bench.sizes.traffic)).actions)
    our_runs, their_runs = _calls_of(partial(_run_dag, bench)), _calls_of(partial(_run_dataform, bench))
    for name, calls, theirs in zip(_RUNS, our_runs, their_runs, strict=True):
        for what, count in (("jobs", _jobs), ("calls", len)):
            against, ratio = f"`dataform run`: {count(theirs)}", count(calls) / count(theirs)
            yield judged(f"{name}: {what}", str(count(calls)), against, ratio, " times as many", _NO_MORE)
        locks = sum(TABLE_NAME in f"{call.path}{call.body}" for call in calls)
        yield Row(f"{name}: of those calls, for locks", f"{locks}, for {actions} actions")


def _jobs(calls: list[Call]) -> int:
    # A dry run has no id, and makes no job.
    return sum(bool(call.kind == "jobs.insert" and call.job_id) or call.kind == "jobs.query" for call in calls)


def _calls_of(run_project: Callable[[str], None]) -> list[list[Call]]:
    calls = []
    with local_warehouse() as url, _CountingProxy(url) as proxy:
        for _ in _RUNS:
            run_project(proxy.url)
            calls.append(proxy.calls)
            proxy.reset()
    return calls


def _run_dag(bench: Bench, url: str) -> None:
    airflow = airflows.ours(bench, bench.sizes.traffic).with_settings({"BIGQUERY_EMULATOR_HOST": url})
    airflow.cli("dags", "test", airflow.dag_id)


def _run_dataform(bench: Bench, url: str) -> None:
    copy = copy_for_dataform(bench.project(bench.sizes.traffic), bench.scratch / "dataform/traffic")
    write_files(copy, {".df-credentials.json": json.dumps({"projectId": GOOGLE_PROJECT, "location": "US"})})
    # Unlike the Python client, the Node client takes this variable for the whole of the base URL.
    settings = {"BIGQUERY_EMULATOR_HOST": f"{url}/bigquery/v2", "DATAFORM_CLI": str(dataform_cli())}
    run(["node", "--require", PROBES / "anonymous.js", dataform_cli(), "run", "--emit-lineage=false", copy], settings)
