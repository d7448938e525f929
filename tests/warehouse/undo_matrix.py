"""The gate, keeping and restoring against every kind of fault, while a reader polls the table."""

import threading
from contextlib import contextmanager

import pytest
from google.api_core.exceptions import NotFound
from google.cloud.bigquery import SchemaField

from airflow_sqlx.graph.model import Target
from airflow_sqlx.warehouse.errors import ActionFailed
from tests.warehouse.fault_matrix import FAULTS, TABLE, Write, table
from tests.warehouse.harness import new_run

_BEFORE = [1, 2, 3]
_CHECK = 'assertions: { uniqueKey: ["id"], rowConditions: ["id > 0"] },'
_NEW = "SELECT id, DATE '2024-01-02' AS day FROM {ds}.delivery"
_DELETE = "pre_operations { ${when(incremental(), `DELETE FROM ${self()} WHERE id = 1`)} }\n"
_MONTHLY = "DATE_TRUNC(day, MONTH)"

GATED = {
    "append": Write(table(_NEW, _CHECK), "INSERT INTO `", [1, 2, 3, 10]),
    "delete and append": Write(table(_DELETE + _NEW, _CHECK), "INSERT INTO `", [2, 3, 10]),
    "merge": Write(table(_DELETE + _NEW, _CHECK + 'uniqueKey: ["id"]'), "MERGE", [2, 3, 10]),
    "overwrite": Write(table(_NEW, _CHECK + 'incrementalStrategy: "INSERT_OVERWRITE"'), "MERGE", [1, 3, 10]),
    "rebuild": Write(table(_NEW, _CHECK), r"CREATE TEMP TABLE sqlx_rebuilt", [10], refresh=True),
}
# The statement that the fault strikes, the new partitioning, and whether it is the restore's.
UNDONE = {
    "keep": ("CREATE TABLE IF NOT EXISTS", "day", False),
    "rebuild after keeping": ("CREATE OR REPLACE", "day", False),
    "keep before a restore": ("CREATE TABLE IF NOT EXISTS", "day", True),
    "restore": ("CREATE OR REPLACE", "day", True),
    "restore of another layout": ("ALTER TABLE", _MONTHLY, True),
}
# The others strike the post-operation, which a closed gate and a restore never reach.
FAULTS_BEFORE_THE_END = [name for name in FAULTS if name not in ("a later statement fails", "stopped after the write")]


@contextmanager
def polling(project):
    """Yield the set of all that a reader sees until the block ends. None stands for no table."""
    seen, ended = set(), threading.Event()
    table, column = f"proj.{project.dataset}.t", [SchemaField("id", "INTEGER")]

    def read():
        while not ended.wait(0.02):
            try:
                # Not by a query: the local warehouse slows down with each job that it has run.
                seen.add(tuple(sorted(row["id"] for row in project.bigquery.list_rows(table, selected_fields=column))))
            except NotFound:
                seen.add(None)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield seen
    finally:
        ended.set()
        reader.join()


def _arrange(project, source):
    project.execute(f"CREATE TABLE {{ds}}.audit (id INT64); {TABLE}; CREATE TABLE {{ds}}.delivery AS SELECT 10 AS id")
    project.define(t=source)


def check_gate(project, write_name, fault_name):
    write, run = GATED[write_name], new_run()
    _arrange(project, write.source)
    project.circumstances = {"gate": project.assertions()}
    project.execute("INSERT {ds}.delivery VALUES (-1)")
    with polling(project) as seen:
        if fault_name in FAULTS_BEFORE_THE_END:
            FAULTS[fault_name](project, write)
        with pytest.raises(ActionFailed, match="the gate kept"):
            project.run(run, refresh=write.refresh, retries=2)
        assert (project.ids(), project.ids("audit")) == (_BEFORE, [])
        project.calm()
        project.clear(run)
        project.execute("DELETE {ds}.delivery WHERE id < 0")
        FAULTS[fault_name](project, write)
        project.run(run, refresh=write.refresh, retries=2)
    assert project.proxy.unspent() == [], "the fault did not strike"
    assert (project.ids(), project.ids("audit")) == (write.ids, [1])
    assert {tuple(_BEFORE)} <= seen <= {tuple(_BEFORE), tuple(write.ids)}


def check_undo(project, case, fault_name):
    statement, partition, in_restore = UNDONE[case]
    _arrange(project, table(_NEW, partition=partition))
    project.circumstances = {"keep_seconds": 3600}
    write = Write("", statement, [])
    with polling(project) as seen:
        if not in_restore:
            FAULTS[fault_name](project, write)
        command = project.run(refresh=True, retries=2).restore
        assert project.ids() == [10]
        if in_restore:
            FAULTS[fault_name](project, write)
        project.restore(Target(*command.split()[-1].split(".")), retries=2)
        # The job of a killed try may run only now.
        project.proxy.release_all()
    assert project.proxy.unspent() == [], "the fault did not strike"
    restored = (project.ids(), project.table().time_partitioning.type_, project.table().expires)
    assert restored == (_BEFORE, "DAY", None), restored
    kept = {tuple(project.ids(name)) for name in project.tables() if name.startswith("_sqlx_")}
    assert kept == {tuple(_BEFORE), (10,)}
    # BigQuery cannot change a table's partitioning without dropping it for a moment.
    assert seen <= {tuple(_BEFORE), (10,), *([None] if partition == _MONTHLY else [])}
