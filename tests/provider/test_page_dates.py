"""What the page says of a dated run or a backfill before it starts. A browser tests starting them."""

import json
import shlex
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from airflow.models import DagRun
from airflow.utils.session import create_session
from sqlalchemy import update

from tests.provider.test_page import page  # noqa: F401
from tests.support.airflow_home import IS_AIRFLOW_2
from tests.support.warehouse import rows

TABLE = "config { type: 'incremental' } select date '${dataform.projectConfig.vars.day}' as day"
REFRESH = {"full_refresh": True}


@pytest.fixture
def column(bigquery, dataset):
    return lambda table: [str(day) for (day,) in rows(bigquery, f"select day from {dataset}.{table} order by 1")]


@pytest.fixture
def daily(page):  # noqa: F811
    """A page with two tables, and methods to change their schedule, run a day of January 2026, and preview."""

    def schedule(settings='schedule: "@daily"'):
        common = 'start_date: 2026-01-01\nvars: {day: "{{ local_ds }}"}\nrun_vars: {day: date}\n'
        page.store({"airflow.yaml": common + settings, "a.sqlx": TABLE, "b.sqlx": TABLE})

    def run(day, conf=None, hour=0):
        finished = page.folder.run(conf, logical_date=datetime(2026, 1, day, hour, tzinfo=UTC))
        assert finished.state == "success"
        return finished

    def backfill(first, last, parameters=None, **query):
        return page.read("POST backfill_preview", parameters, first=first, last=last, **query)

    page.schedule, page.run, page.backfill = schedule, run, backfill
    schedule()
    return page


def started_by(preview):
    """The range and the conf that Airflow would get."""
    if IS_AIRFLOW_2:
        words = shlex.split(preview["command"])
        first, last, conf = (words[words.index(flag) + 1] for flag in ("-s", "-e", "--conf"))
        conf = json.loads(conf)
    else:
        first, last, conf = (preview["request"][key] for key in ("from_date", "to_date", "dag_run_conf"))
    return *(datetime.fromisoformat(each).strftime("%m-%d %H:%M") for each in (first, last)), conf


@pytest.mark.parametrize(
    ("settings", "asked", "labels", "in_utc"),
    [
        (
            'schedule: "30 0 * * *"\ntimezone: Europe/Berlin',
            ("2026-03-28", "2026-03-30"),
            ["2026-03-28", "2026-03-29", "2026-03-30"],
            ("03-27 23:30", "03-29 22:30"),
        ),
        (
            'schedule: "0 22 * * 1-5"\ntimezone: America/New_York',
            ("2026-01-02", "2026-01-05"),
            ["2026-01-02", "2026-01-05"],
            ("01-03 03:00", "01-06 03:00"),
        ),
        (
            'schedule: "0 */8 * * *"',
            ("2026-01-02T08:00", "2026-01-02"),
            ["2026-01-02 08:00", "2026-01-02 16:00"],
            ("01-02 08:00", "01-02 16:00"),
        ),
    ],
    ids=["a change of the clocks", "weekdays", "times of day"],
)
def test_a_range_is_in_the_dag_s_time_zone_and_includes_its_last_day(daily, settings, asked, labels, in_utc):
    daily.schedule(settings)
    preview = daily.backfill(*asked, backwards="true")
    assert [label for label, _ in preview["dates"]] == labels[::-1]
    assert started_by(preview)[:2] == in_utc


def test_each_table_loses_the_dates_written_since_its_own_last_rebuild(daily):
    daily.run(1)
    daily.run(10, {"full_refresh_tables": ["a"]})
    daily.run(12, {"dry_run": True})
    daily.run(4, hour=15)
    daily.run(20, {"actions": ["b"], "vars": {"day": "2026-01-07"}})
    preview = daily.backfill("2026-01-03", "2026-01-05", REFRESH)
    lost = {task_id: loss["before"] + loss["after"] for loss in preview["losses"] for task_id in loss["task_ids"]}
    assert lost == {"a": ["2026-01-10"], "b": ["2026-01-01", "2026-01-07", "2026-01-10"]}
    assert not preview["warnings"]
    assert not daily.backfill("2026-01-03", "2026-01-05")["losses"]

    for first, last, beside in [("2026-01-02", "2026-01-05", "2026-01-01"), ("2026-01-03", "2026-01-06", "2026-01-07")]:
        [warning] = daily.backfill(first, last, REFRESH)["warnings"]
        assert warning.startswith(f"{beside} has run, and is next to the range")
        assert not daily.backfill(first, last, REFRESH | {"drop_other_dates": True})["warnings"]


@pytest.mark.parametrize(
    ("settings", "moment", "backfill", "lost"),
    [
        ('schedule: "0 6 * * 1-5"', (10, 0), ("2026-01-09", "2026-01-12"), "2026-01-10"),
        ('schedule: "@weekly"', (7, 0), ("2026-01-04", "2026-01-04"), "2026-01-07"),
        ('schedule: "0 6 * * *"\ntimezone: Asia/Tokyo', (10, 6), ("2026-01-10", "2026-01-10"), "2026-01-10 15:00"),
    ],
    ids=["a Saturday", "within a week", "another day in UTC"],
)
def test_a_run_between_the_schedule_s_dates_is_lost(daily, settings, moment, backfill, lost):
    daily.schedule(settings)
    daily.run(moment[0], hour=moment[1])
    preview = daily.backfill(*backfill, REFRESH)
    assert ([loss["after"] for loss in preview["losses"]], preview["warnings"]) == ([[lost]], [])


def test_a_date_is_lost_although_its_task_failed_after_the_write(daily, column):
    daily.store({"a.sqlx": TABLE + "\npost_operations { select error('late') }"})
    assert daily.folder.run(logical_date=datetime(2026, 1, 2, tzinfo=UTC)).state == "failed"
    [loss] = daily.backfill("2026-01-10", "2026-01-10", REFRESH)["losses"]
    assert (column("a"), loss["task_ids"], loss["before"]) == (["2026-01-02"], ["a", "b"], ["2026-01-02"])


def test_the_hour_that_comes_twice_has_two_names(daily):
    daily.schedule('schedule: "@hourly"\ntimezone: Europe/Paris')
    labels = [label[11:] for label, _ in daily.backfill("2026-10-25T01:00", "2026-10-25T03:00")["dates"]]
    assert labels == ["01:00", "02:00 CEST", "02:00 CET", "03:00"]


@pytest.mark.parametrize(
    "timetable",
    [
        "trigger.CronTriggerTimetable('0 6 * * *', timezone='UTC')",
        "interval.CronDataIntervalTimetable('0 6 * * *', 'UTC')",
        "interval.DeltaDataIntervalTimetable(timedelta(days=1))",
    ],
)
def test_a_dag_runs_on_a_timetable_from_airflow_s_core(airflow, column, timetable):
    source = f"""
        from datetime import timedelta
        from airflow.timetables import interval, trigger
        dag = SqlxDag(NAME, project_dir=PROJECT, schedule={timetable}, vars={{"day": "{{{{ ds }}}}"}})
    """
    airflow.dag({"a.sqlx": TABLE}, source)
    airflow.run(logical_date=datetime(2026, 1, 2, 6, tzinfo=UTC))
    assert column("a") == ["2026-01-02"]


@pytest.mark.parametrize(
    ("var", "given", "lost"), [("start", {}, "2026-01-09"), ("end", {"day": "2026-01-21"}, "2026-01-20")]
)
def test_under_data_intervals_a_manual_run_counts_as_the_run_that_has_its_vars(page, var, given, lost):  # noqa: F811
    source = f"""
        from airflow.timetables.interval import CronDataIntervalTimetable
        schedule, day = CronDataIntervalTimetable("0 0 * * *", "UTC"), "{{{{ data_interval_{var} | ds }}}}"
        dag = SqlxDag(NAME, project_dir=PROJECT, schedule=schedule, vars={{"day": day}}, run_vars={{"day": "date"}})
    """
    page.store({"a.sqlx": TABLE}, source)
    assert page.folder.run({"vars": given}, logical_date=datetime(2026, 1, 10, tzinfo=UTC)).state == "success"
    [loss] = page.read("POST backfill_preview", REFRESH, first="2026-01-10", last="2026-01-11")["losses"]
    assert loss["before"] + loss["after"] == [lost]


def test_a_day_loaded_by_hand_is_lost_as_the_date_whose_run_loads_it(daily):
    settings = 'schedule: "@daily"\nvars: {day: "{{ macros.ds_add(ds, -1) }}"}\nrun_vars: {day: date}'
    daily.store({"airflow.yaml": settings})
    daily.run(20, {"vars": {"day": "2026-01-05"}})
    [loss] = daily.backfill("2026-01-03", "2026-01-05", REFRESH)["losses"]
    assert loss["after"] == ["2026-01-06"]


def test_a_backfill_that_would_not_do_what_it_shows_cannot_start(daily, dataset):
    def obstacle(parameters=None):
        return daily.backfill("2026-01-01", "2026-01-02", parameters)["obstacle"]

    daily.run(2)
    assert "every run would load that one date" in obstacle({"vars": {"day": "2026-01-01"}})
    dry = daily.backfill("2026-01-01", "2026-01-02", {"dry_run": True})
    assert dry["dates"] == [["2026-01-01", "new"], ["2026-01-02", "passed_over"]]
    assert dry["obstacle"] if IS_AIRFLOW_2 else dry["request"]["reprocess_behavior"] == "none"
    with create_session() as session:
        session.execute(update(DagRun).filter_by(dag_id=dataset).values(state="running"))
    assert "2026-01-02 is in progress" in obstacle()
    daily.schedule("")
    assert "no schedule" in obstacle()


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ("2026-01-05", "2026-01-01", "ends before it starts"),
        ("2199-01-01", "2199-01-05", "no date in this range"),
        ("0002-01-01", "2026-01-01", "year"),
        ("1990-01-01", "2026-01-01", "Backfill it in parts"),
        ("2026-02-30", "2026-03-01", "not a date"),
    ],
)
def test_a_wrong_range_is_refused(daily, first, last, message):
    assert message in daily.request("POST backfill_preview", first=first, last=last).json()["detail"]


def test_a_date_that_the_schedule_has_yet_to_run_is_not_taken_unawares(daily):
    daily.schedule('schedule: "@daily"\ncatchup: true')
    dated = lambda parameters: daily.read("POST dated_preview", parameters, date="2026-01-03")  # noqa: E731
    for preview in (dated, partial(daily.backfill, "2026-01-03", "2026-01-04")):
        assert "would never be loaded" in preview({"dry_run": True})["obstacle"]
        assert "leave out will miss it" in preview({"actions": ["a"]})["warnings"][0]
        assert (preview({})["obstacle"], preview({})["warnings"]) == ("", [])


def test_a_var_stays_text_in_the_request(page):  # noqa: F811
    page.store({"airflow.yaml": 'schedule: "@daily"\nrun_vars: {note: {pattern: ".*"}}', "a.sqlx": "select 1"})
    given = {"vars": {"note": 'it\'s $(here) `é` "too"'}}
    preview = page.read("POST backfill_preview", given, first="2026-01-01", last="2026-01-01")
    assert started_by(preview)[2]["vars"] == given["vars"]
    assert "No var of this project holds the run's date" in preview["warnings"][0]


def test_a_dated_run_is_the_schedule_s_own_for_that_day_unless_that_cannot_be(daily):
    def preview(date):
        return daily.read("POST dated_preview", date=date)

    daily.run(2)
    assert "has a run already" in preview("2026-01-02")["obstacle"]
    assert not preview("2026-01-02T00:01")["obstacle"]
    assert "before the DAG's start date" in preview("2025-12-31")["obstacle"]
    assert "in the future" in preview(f"{datetime.now(UTC) + timedelta(days=2):%F}")["obstacle"]

    daily.schedule('schedule: "0 6 * * *"\ntimezone: Europe/Berlin')
    request = preview("2026-01-03")["request"]
    assert request["logical_date"] == request["data_interval_start"] == "2026-01-03T05:00:00Z"
