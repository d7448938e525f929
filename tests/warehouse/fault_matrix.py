"""Every kind of write against every kind of fault. After the retries, the rows must be those of one clean run.

No write here gives the same rows when it is made twice, so a repeat cannot hide.
"""

from typing import NamedTuple

from tests.warehouse.harness import QUICK, new_run

TABLE = """CREATE TABLE {ds}.t PARTITION BY day AS
    SELECT 1 AS id, DATE '2024-01-01' AS day UNION ALL SELECT 2, DATE '2024-01-02'
    UNION ALL SELECT 3, DATE '2024-01-03'"""
_AUDIT = "INSERT INTO {ds}.audit VALUES (1)"
_NEXT = "SELECT MAX(id) + 1 AS id, DATE '2024-01-02' AS day FROM ${self()}"
_TEN = "SELECT 10 AS id, DATE '2024-01-02' AS day"
_DELETE = (
    "pre_operations { ${when(incremental(), `DELETE FROM ${self()} WHERE id = (SELECT MIN(id) FROM ${self()})`)} }"
)


class Write(NamedTuple):
    source: str
    # How the statement that writes the rows starts.
    statement: str
    ids: list[int]
    exists: bool = True
    refresh: bool = False


def table(query, config="", partition="day"):
    settings = f'type: "incremental", columns: {{ id: "key" }}, bigquery: {{ partitionBy: "{partition}" }}, {config}'
    return f"config {{ {settings} }}\n{query}\npost_operations {{ {_AUDIT} }}"


WRITES = {
    "blind append": Write(table(_TEN), "INSERT INTO `", [1, 2, 3, 10]),
    "append": Write(table(f"{_DELETE}\n{_NEXT}"), "INSERT INTO `", [2, 3, 4]),
    "merge": Write(table(f"{_DELETE}\n{_NEXT}", 'uniqueKey: ["id"]'), "MERGE", [2, 3, 4]),
    "insert-overwrite": Write(table(f"{_DELETE}\n{_NEXT}", 'incrementalStrategy: "INSERT_OVERWRITE"'), "MERGE", [3, 4]),
    "schema change": Write(table(_TEN + ", 1 AS more", 'onSchemaChange: "EXTEND"'), "INSERT INTO `", [1, 2, 3, 10]),
    "work table": Write(
        table(
            f"pre_operations {{ CREATE TABLE {{ds}}.work AS {_TEN} }}\nSELECT * FROM {{ds}}.work\n"
            "post_operations { DROP TABLE {ds}.work }",
            'onSchemaChange: "EXTEND"',
        ),
        "INSERT INTO `",
        [1, 2, 3, 10],
    ),
    "first build": Write(table(_TEN), "CREATE TABLE", [10], exists=False),
    "rebuild": Write(table(_NEXT), "CREATE OR REPLACE", [4], refresh=True),
    "repartition": Write(table(_NEXT, partition="DATE_TRUNC(day, MONTH)"), "CREATE TABLE", [4], refresh=True),
    "operation": Write(
        f"""config {{ hasOutput: true, columns: {{ id: "key" }} }}
        DELETE FROM ${{self()}} WHERE id = (SELECT MIN(id) FROM ${{self()}})
        ---
        INSERT INTO ${{self()}} {_NEXT}
        ---
        {_AUDIT}""",
        "INSERT INTO `",
        [2, 3, 4],
    ),
}


def _kill(when):
    def arrange(project, write):
        project.die(when)

    return arrange


def _kill_while_running(project, write):
    """The retry finds the job running, and it ends while the retry waits."""
    project.die("after", write.statement)
    project.proxy.hold_job(write.statement, polls=1)


def _cancel(cancel_loses_race):
    def arrange(project, write):
        project.die("cancelling", write.statement)
        project.proxy.hold_job(write.statement, cancel_loses_race=cancel_loses_race)

    return arrange


def _outage(kind, status):
    """Long enough to fail a try, whatever backoff it has."""

    def arrange(project, write):
        project.proxy.refuse(kind, status, times=QUICK.tries if status != 403 else 1)

    return arrange


def _polling_outage(status):
    def arrange(project, write):
        held = project.proxy.hold_job(write.statement, polls=2)
        project.proxy.refuse("jobs.getQueryResults", status)
        held.on_start = lambda: _outage("jobs.get", status)(project, write)

    return arrange


def _failure(reason, statement=None):
    return lambda project, write: project.proxy.fail_statement(statement or write.statement, reason=reason)


FAULTS = {
    "killed before submitting": _kill("before"),
    "killed while the job runs": _kill_while_running,
    "killed after the commit": _kill("after"),
    "cancelled": _cancel(False),
    "cancelled too late": _cancel(True),
    "lost reply": lambda project, write: project.proxy.lose_reply("jobs.insert", match=write.statement),
    "no reply at all": lambda project, write: project.proxy.lose_reply(
        "jobs.insert", match=write.statement, times=QUICK.tries
    ),
    **{f"{status} on lookup": _outage("tables.get", status) for status in (403, 429, 503)},
    **{f"{status} on polling": _polling_outage(status) for status in (403, 429, 503)},
    "the write fails": _failure("backendError"),
    "stopped before the write": _failure("stopped"),
    "a later statement fails": _failure("jobInternalError", r"INSERT INTO \S+\.audit"),
    "stopped after the write": _failure("stopped", r"INSERT INTO \S+\.audit"),
    "the metadata update fails": _outage("tables.patch", 503),
}


def check(project, write_name, fault_name):
    write, run = WRITES[write_name], new_run()
    project.execute("CREATE TABLE {ds}.audit (id INT64);" + TABLE * write.exists)
    project.define(t=write.source)
    FAULTS[fault_name](project, write)
    project.run(run, refresh=write.refresh, retries=2)
    assert project.proxy.unspent() == [], "the fault did not strike"
    assert (project.ids(), project.ids("audit"), project.tables()) == (write.ids, [1], ["audit", "t"])
    assert project.table().schema[0].description == "key"
