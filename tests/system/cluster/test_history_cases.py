"""The histories in tests/cases/history that need a scheduler, judged by the rows that they leave.

Their source, `raw.src`, has a row each for the 1st, 2nd and 3rd.
"""

from tests.support.projects import CASES, write_project
from tests.system.live_airflow import Backfill, days, midnight

HISTORY = CASES / "history"
REFRESH = {"full_refresh": True}


def backfill(cluster, dag_id, first, last, conf=None, **options):
    """Run a backfill that must succeed."""
    done = Backfill(cluster.airflow, dag_id, first, last, dag_run_conf=conf or {}, **options).finish()
    assert set(done.states) == {"success"}
    return done


def run(cluster, dag_id, day=None, conf=None):
    """Trigger a run that must succeed."""
    done = cluster.airflow.run(dag_id, conf, logical_date=day and midnight(day))
    assert done.state == "success"
    return done


def test_delete_op_then_append(cluster):
    name, table = "delete-op-then-append", "delete_op_then_append.t"
    cluster.fill(table, [])
    cluster.copy_in(HISTORY / name)
    backfill(cluster, name, 1, 2)
    again = backfill(cluster, name, 1, 2, reprocess_behavior="completed")
    assert cluster.column(table) == days(1, 2)
    assert again.runs[1].clear().finish().state == "success"
    assert cluster.column(table) == days(1, 2)


def test_late_source(cluster):
    for table in ("raw_late.src", "late_source.t"):
        cluster.fill(table, days(1))
    cluster.copy_in(HISTORY / "late-source")
    second = run(cluster, "late-source", 2)
    cluster.sql("insert into raw_late.src values (date '2026-01-02')")
    assert second.clear().finish().state == "success"
    assert cluster.column("late_source.t") == days(1, 2)


def test_empty_first_build(cluster):
    cluster.copy_in(HISTORY / "empty-first-build")
    backfill(cluster, "empty-first-build", 1, 2, REFRESH)
    assert cluster.column("empty_first_build.t") == cluster.column("empty_first_build.recent") == days(1, 2)


def test_first_day(cluster):
    cluster.copy_in(HISTORY / "first-day")
    today = cluster.airflow.wait_until(lambda: cluster.airflow.runs("first-day"), "today's run")[0]
    assert today.finish().state == "success"
    backfill(cluster, "first-day", 1, 1)
    assert cluster.column("first_day.t") == days(1, 2, 3)


def test_first_run_fails(cluster):
    cluster.copy_in(HISTORY / "first-run-fails")
    started = Backfill(cluster.airflow, "first-run-fails", 1, 3)
    started.runs[1].wait_for("first_run_fails.t", "failed")
    cluster.fill("raw_frf.src", days(1, 2, 3))
    # The second may have been quicker than the source.
    for each in started.finish().runs.values():
        if each.state == "failed":
            each.clear()
    assert started.finish().states == ["success"] * 3
    assert cluster.column("first_run_fails.t") == days(1, 2, 3)


def test_left_alone_reprocessed(cluster):
    name = "left-alone-reprocessed"
    cluster.copy_in(HISTORY / name)
    backfill(cluster, name, 1, 2, REFRESH)
    backfill(cluster, name, 2, 2, reprocess_behavior="completed")
    assert cluster.column("left_alone_reprocessed.t") == days(1, 2, 3)


def test_clear_after_refresh(cluster):
    name = "clear-after-refresh"
    cluster.fill("clear_after_refresh.t", days(1))
    cluster.copy_in(HISTORY / name)
    second = run(cluster, name, 2)
    run(cluster, name, conf=REFRESH)
    assert second.clear().finish().state == "success"
    assert cluster.column("clear_after_refresh.t") == days(1, 2, 3)


def test_clear_old_refresh(cluster):
    name = "clear-old-refresh"
    cluster.copy_in(HISTORY / name)
    first = run(cluster, name, 1, REFRESH)
    run(cluster, name, 2)
    assert first.clear().finish().state == "success"
    assert cluster.column("clear_old_refresh.t") == days(1, 2)


def test_passed_over(cluster):
    name = "passed-over"
    cluster.copy_in(HISTORY / name)
    backfill(cluster, name, 1, 2)
    third = Backfill(cluster.airflow, name, 1, 3, dag_run_conf=REFRESH).runs[3].finish()
    assert (third.state, cluster.column("passed_over.t")) == ("failed", days(1, 2))
    error = third.report("passed_over.t")["error"]
    assert all(part in error for part in ("2026-01-02", "reprocess", "drop_other_dates"))

    backfill(cluster, name, 1, 3, REFRESH | {"drop_other_dates": True}, reprocess_behavior="failed")
    assert cluster.column("passed_over.t") == days(3)


def test_deploy_yaml_missing(cluster):
    cluster.fill("deploy_yaml_missing.t", days(1))
    folder = cluster.copy_in(HISTORY / "deploy-yaml-missing")
    held = cluster.proxy.hold_job("VIEW `proj.deploy_yaml_missing.first`")
    second = cluster.airflow.trigger("deploy-yaml-missing", logical_date=midnight(2))
    cluster.wait_for_job(held)
    (folder / "airflow.yaml").unlink()
    held.release()
    assert (second.finish().state, cluster.column("deploy_yaml_missing.t")) == ("success", days(1, 2))


def test_dry_run_sticks(cluster):
    name = "dry-run-sticks"
    cluster.copy_in(HISTORY / name)
    backfill(cluster, name, 1, 1, {"dry_run": True})
    again = Backfill(cluster.airflow, name, 1, 1, reprocess_behavior="completed").runs[1].finish()
    if again.state == "failed":
        assert '{"dry_run": false}' in again.log("finish")
        backfill(cluster, name, 1, 1, {"dry_run": False}, reprocess_behavior="failed")
    assert cluster.column("dry_run_sticks.t") == days(1)


def test_asset_consumer(cluster):
    airflow = cluster.airflow
    cluster.copy_in(HISTORY / "asset-consumer", "ac_load", "ac_reports")
    backfill(cluster, "ac_load", 1, 2)

    def accounted_for():
        """The dates that are loaded, and those that a red run names. Airflow may start one run for both writes."""
        runs = [each.finish() for each in airflow.runs("ac_reports")]
        errors = "".join(each.log("plan") for each in runs if each.state == "failed")
        loaded = cluster.column("asset_consumer.report") if any(each.state == "success" for each in runs) else []
        return sorted(loaded + [date for date in days(1, 2) if date in errors])

    airflow.wait_until(lambda: len(accounted_for()) > 1 or len(airflow.runs("ac_reports")) > 1, "the consumer")
    assert accounted_for() == days(1, 2)


TWO_WRITERS = """
from pathlib import Path
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset
from airflow_sqlx import SqlxDag

ours, theirs = Asset("bigquery://proj/two_writers/orders"), Asset("refunds")
options = {"project_dir": Path(__file__).parent, "vars": {"day": "{{ ds }}"}}
load = SqlxDag("tw_ours", select={"actions": ["orders"]}, **options)
report = SqlxDag("tw_report", select={"actions": ["report"]}, schedule=ours & theirs, **options)
with DAG("tw_theirs") as other:
    EmptyOperator(task_id="write", outlets=[theirs])
"""


def test_the_date_of_another_operator_s_write_counts_too(cluster):
    airflow = cluster.airflow
    table = "config { type: 'incremental' } select date '${dataform.projectConfig.vars.day}' as day"
    files = {"dag.py": TWO_WRITERS, "definitions/orders.sqlx": table, "definitions/report.sqlx": table}
    project = write_project(airflow.home / "source/two_writers", files, "two_writers")
    cluster.copy_in(project, "tw_ours", "tw_theirs", "tw_report")
    run(cluster, "tw_theirs", 1)
    run(cluster, "tw_ours", 2)
    (both,) = airflow.wait_until(lambda: airflow.runs("tw_report"), "the assets to start a run")
    assert both.finish().state == "failed"
    assert all(date in both.log("plan") for date in days(1, 2))

    for day in (1, 2):
        run(cluster, "tw_report", day)
    assert cluster.column("two_writers.report") == days(1, 2)


def test_paused_blocks(cluster):
    airflow = cluster.airflow
    cluster.copy_in(HISTORY / "paused-blocks", "pb_nightly", "pb_hourly")
    held = cluster.proxy.hold_job("TABLE `proj.paused_blocks.t`")
    nightly = airflow.trigger("pb_nightly")
    cluster.wait_for_job(held)
    airflow.call("PATCH", "/dags/pb_nightly", is_paused=True)
    # A task that is still at work keeps its tables, paused or not.
    hourly = airflow.trigger("pb_hourly")
    hourly.wait_for("plan", "up_for_reschedule")
    held.release()
    assert (hourly.finish().state, nightly.state) == ("success", "running")
    assert f"{nightly.run_id} of the DAG pb_nightly" in hourly.log("plan")

    airflow.unpause("pb_nightly")
    assert (nightly.finish().state, cluster.column("paused_blocks.u")) == ("success", ["1"])


def test_deadlocks(cluster):
    airflow = cluster.airflow
    cluster.copy_in(HISTORY / "deadlocks", "dl_child", "dl_parent", "dl_producer", "dl_consumer")
    parent, consumer = airflow.trigger("dl_parent"), airflow.trigger("dl_consumer", logical_date=midnight(1))
    consumer.wait_for("wait", "up_for_reschedule")
    run(cluster, "dl_producer", 1)
    assert (parent.finish().state, consumer.finish().state) == ("success", "success")
    assert [child.state for child in airflow.runs("dl_child")] == ["success"]
    assert cluster.column("deadlocks_one.u") == cluster.column("deadlocks_two.u") == ["1"]


WITH_CALLBACKS = """
from pathlib import Path
from airflow_sqlx import SqlxDag

HERE = Path(__file__).parent

def note(name):
    return lambda context: (HERE / f"{name}.called").touch()

# An Airflow DAG.
dag = SqlxDag(
    project_dir=HERE,
    on_failure_callback=note("dag_failure"),
    on_success_callback=note("dag_success"),
    default_args={"on_failure_callback": note("task_failure")},
)
"""


def test_a_vanished_task_fails_the_run_until_it_is_marked_as_succeeded(cluster):
    airflow = cluster.airflow
    files = {
        "dag.py": WITH_CALLBACKS,
        "definitions/a.sqlx": 'config { type: "table" } select 1 as n',
        "definitions/b.sqlx": 'config { type: "table" } select * from ${ref("a")}',
    }
    folder = cluster.copy_in(write_project(airflow.home / "source/vanished", files, "vanished"))

    def called():
        return {path.stem for path in folder.glob("*.called")}

    held = cluster.proxy.hold_job("TABLE `proj.vanished.a`")
    started = airflow.trigger("vanished")
    cluster.wait_for_job(held)
    (folder / "definitions/b.sqlx").unlink()
    airflow.reparse("vanished")
    started.wait_for("vanished.b", "removed")
    held.release()
    assert started.finish().state == "failed"
    assert "vanished.b" in started.log("finish")
    airflow.wait_until(lambda: len(called()) > 1, "the callbacks")
    assert called() == {"dag_failure", "task_failure"}

    assert started.mark("finish", "success").finish().state == "success"
