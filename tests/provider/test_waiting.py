"""How long a backfill's run waits for those ahead of it. Hours pass here, so Airflow's answers are made up."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from airflow.exceptions import AirflowRescheduleException

from airflow_sqlx.config.provider_settings import Settings
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.compat.task_view import OtherRun
from airflow_sqlx.provider.operators import waiting


def hours_ago(hours):
    return datetime.now(UTC) - timedelta(hours=hours)


@pytest.mark.parametrize(
    ("plan_ahead", "hours_at_work", "outcome"),
    [
        ("success", 2, AirflowRescheduleException),
        ("up_for_reschedule", 0, AirflowRescheduleException),
        ("success", 13, SqlxError),
        (None, 0, SqlxError),
    ],
)
def test_the_limit_is_for_one_run_however_long_the_queue_was(plan_ahead, hours_at_work, outcome):
    airflow = SimpleNamespace(
        base_url=lambda: "",
        backfill_command=lambda: None,
        list_runs=lambda _: [OtherRun("ahead", "backfill", hours_ago(200), hours_ago(19), 0, {})],
        task_end_date=lambda *_: hours_ago(hours_at_work),
        count_runs=lambda *_, **__: 2,
        task_states=lambda *_: {"ahead": {"plan": plan_ahead, "finish": None}},
        first_reschedule_date=lambda: hours_ago(18),
    )
    ti = SimpleNamespace(dag_id="dag", run_id="own", xcom_push=lambda *_: None)
    dag_run = SimpleNamespace(start_date=hours_ago(18), logical_date=hours_ago(100))
    run = SimpleNamespace(airflow=airflow, ti=ti, dag_run=dag_run, run_type="backfill")
    with pytest.raises(outcome, match="wait_timeout" if outcome is SqlxError else None):
        waiting.Turns(run, Settings(), plan_id="plan", finish_id="finish").wait_for_earlier_runs()
