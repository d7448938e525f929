"""`make demo`: runs the example through Airflow on the local warehouse, and shows what each run did."""

import argparse
import json
import os
import shlex
import shutil
import sys
import traceback
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec
from environment import DAG_ID, DAGS, PROJECT, STATE, configure_airflow

from airflow_sqlx.cli.main import main as airflow_sqlx
from airflow_sqlx.cli.terminal import INTERRUPTED, aligned, say
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.planning.plan import Mode
from airflow_sqlx.warehouse.client import make_client
from airflow_sqlx.warehouse.local import local_warehouse
from airflow_sqlx.warehouse.report import Report


class Run(NamedTuple):
    """One of the demo's DAG runs."""

    title: str
    day: datetime
    full_refresh: bool = False


RUNS = (
    Run("first build", datetime(2026, 1, 1, tzinfo=UTC)),
    Run("incremental", datetime(2026, 1, 2, tzinfo=UTC)),
    Run("full refresh", datetime(2026, 1, 3, tzinfo=UTC), full_refresh=True),
)

FAULTY_DAY = datetime(2026, 1, 4, tzinfo=UTC)
FAULTY_EXPORT = {"actions": ["paid_orders"], "include_dependencies": True, "vars": {"faulty_export": True}}

LEGEND = """
Each cell is the mode that the task chose, and the rows that the table then held.
The full refresh rebuilt shop.orders from its own day alone. shop.price_history is protected, and kept all three days.
"""


def demonstrate(folder: Path, terminal: TextIO) -> None:
    """Run the DAG for each of `RUNS`, and print a table of what each action did."""
    say("Starting the local warehouse and Airflow", terminal)
    with local_warehouse(data_dir=folder / "warehouse") as url:
        configure_airflow(folder / "airflow", url)
        from airflow_sqlx.provider.compat.airflow3.in_process import create_metadata_database

        create_metadata_database()
        columns = []
        for run in RUNS:
            say(f"Running the DAG '{DAG_ID}' for {run.day.date()} ({run.title})", terminal)
            reports = run_dag(run.day, {"full_refresh": run.full_refresh})
            columns.append({task_id: cell(report) for task_id, report in reports.items()})
        rows = [(task_id, *(cells[task_id] for cells in columns)) for task_id in columns[0]]
        say("\n".join(["", *aligned([("action", *(run.title for run in RUNS)), *rows]), LEGEND]), terminal)
        undo_refresh(reports["shop.orders"], terminal)
        stop_bad_row(terminal)
    say("\nTo open the same example in the Airflow UI:  make demo-ui", terminal)


def undo_refresh(report: Report, terminal: TextIO) -> None:
    """Give the command that the refresh has left in its report."""
    if airflow_sqlx([*shlex.split(report.restore)[1:], "--yes"]):
        raise SqlxError("The restore failed.")
    say(f"Undoing the refresh with `airflow-sqlx restore`: shop.orders has its {count(report)} rows back.", terminal)


def stop_bad_row(terminal: TextIO) -> None:
    """Run a day whose export has a negative quantity, and show what the gate makes of it."""
    say(f"Running the DAG '{DAG_ID}' for {FAULTY_DAY.date()} (a faulty export)", terminal)
    report = next(each for each in run_dag(FAULTY_DAY, FAULTY_EXPORT, succeeds=False).values() if each.rejected)
    row = json.loads(value_of(f"SELECT failing_row FROM `{report.rejected}`"))
    bad = f"order {row['order_id']}, whose amount of {row['amount']} fails `{row['failing_row_condition']}`"
    say(f"The gate stopped {bad}. {report.target.name} still has the {count(report)} rows of the day before.", terminal)


def run_dag(day: datetime, conf: dict[str, Any], *, succeeds: bool = True) -> dict[str, Report]:
    """Run the DAG, and return each task's report in the order in which the tasks ran."""
    from airflow_sqlx.provider.compat.airflow3.in_process import run_dag_in_process

    finished = run_dag_in_process(DAGS, DAG_ID, day, conf, xcom_key="report")
    if finished.succeeded != succeeds:
        raise SqlxError(f"The DAG's run {'failed' if succeeds else 'should have failed'}.")
    return {task_id: msgspec.convert(report, Report) for task_id, report in finished.xcoms.items() if report}


def cell(report: Report) -> str:
    """Return an action's cell in the table: its mode or result, and a row count."""
    if report.mode == Mode.ASSERTION:
        return f"{'passed':<12}{report.failing_rows:>3}"
    if report.mode == Mode.OPERATION:
        return report.mode
    return f"{report.mode:<12}{count(report):>3}"


def count(report: Report) -> int:
    """Return the number of rows that an action's table has now."""
    return int(value_of(f"SELECT COUNT(*) FROM `{report.target}`"))


def value_of(sql: str) -> Any:
    """Return the only value of a query."""
    with closing(make_client(PROJECT)) as client:
        [(value,)] = client.query_and_wait(sql)
    return value


def send_output_to(log: Path) -> TextIO:
    """Redirect all output to the log, because Airflow prints hundreds of lines. Return a stream to the terminal."""
    terminal = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    with log.open("wb") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    return terminal


def main() -> int:
    """Run the demo in an emptied folder, and return the exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, default=STATE, help="where to keep the log and the data")
    folder = parser.parse_args().state.resolve() / "run"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    log = folder / "airflow.log"
    terminal = send_output_to(log)
    try:
        demonstrate(folder, terminal)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        traceback.print_exc()
        say(f"{error}\nThe log is {log}", terminal)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
