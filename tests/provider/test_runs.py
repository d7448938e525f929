"""Whole runs through Airflow, judged by the rows that they leave."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from airflow.utils.session import create_session
from sqlalchemy import select

from tests.cli.conftest import run_installed
from tests.support.airflow_home import IS_AIRFLOW_2
from tests.support.projects import write_project
from tests.support.warehouse import rows

if IS_AIRFLOW_2:
    from airflow.models.dataset import DatasetEvent as AssetEvent
else:
    from airflow.models.asset import AssetEvent


def table(name, query, config='type: "table"'):
    return {f"{name}.sqlx": f"config {{ {config} }}\n{query}"}


APPEND = 'type: "incremental"'
CHAIN = (
    table("a", "select 1 as n", APPEND)
    | table("b", "select count(*) as n from ${ref('a')}", APPEND + ', tags: ["middle"]')
    | table("c", "select count(*) as n from ${ref('b')}", APPEND + ", protected: true")
)


@pytest.fixture
def values(bigquery, dataset):
    return lambda name: [row[0] for row in rows(bigquery, f"select * from {dataset}.{name} order by 1")]


@pytest.fixture
def nothing_written(bigquery, dataset):
    return lambda: dataset not in [found.dataset_id for found in bigquery.list_datasets()]


def emitted(run):
    with create_session() as session:
        events = session.scalars(select(AssetEvent).filter_by(source_dag_id=run.dag_id, source_run_id=run.run_id))
        return {event.uri.rpartition("/")[2] for event in events}


def test_first_build_then_incremental_then_full_refresh(airflow, values, dataset):
    airflow.project(CHAIN)
    modes = []
    for conf in ({}, {}, {"full_refresh": True}):
        run = airflow.run(conf)
        modes.append([run.xcom(f"{dataset}.{name}")["mode"] for name in "ac"])
    assert modes == [["create", "create"], ["incremental", "incremental"], ["rebuild", "incremental"]]
    assert (values("a"), values("b"), values("c")) == ([1], [1], [1, 1, 2])


def test_a_partial_run_refreshes_what_it_names_and_starts_no_other_task(airflow, values, dataset):
    airflow.project(CHAIN | table("apart", "select 1 as n", APPEND))
    airflow.run()
    run = airflow.run({"actions": ["a"], "tags": ["middle"], "full_refresh_tables": ["b"], "exclude": None})
    assert (values("a"), values("b"), values("c"), values("apart")) == ([1, 1], [2], [1], [1])
    assert run.with_state("skipped") == {"c", "apart"}
    assert run.started == {"plan", f"{dataset}.a", f"{dataset}.b", "finish", "done"}
    assert emitted(run) == {"a", "b"}


def test_chosen_actions_keep_their_order_through_one_that_is_not(airflow, values, dataset):
    airflow.project(
        table("z_first", "select 1 as n", APPEND)
        | table("between", "select * from ${ref('z_first')}", 'type: "view"')
        | table("a_last", "select count(*) as n from ${ref('between')}")
    )
    airflow.run()
    run = airflow.run({"actions": ["z_first", "a_last"]})
    assert values("a_last") == [2]
    assert f"{dataset}.between" not in run.started


def test_a_failure_above_an_unchosen_action_fails_the_run(airflow):
    airflow.project(CHAIN | table("a", "select error('no') as n"))
    assert airflow.run({"actions": ["a"]}).state == "failed"


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"actions": ["aa"]}, "Did you mean 'a'"),
        ({"full_refersh": True}, "Did you mean 'full_refresh'"),
        ({"vars": {"secret": "x"}}, "may not set 'secret'"),
        ({"vars": {"region": "eu' --"}}, "'region' must be letters"),
        ({"vars": {"region": "moved"}}, "would write to"),
    ],
)
def test_wrong_parameters_fail_the_plan_before_any_write(airflow, nothing_written, capfd, conf, message):
    moving = table("d", "select 1 as n", 'type: "table", database: dataform.projectConfig.vars.region')
    airflow.project(CHAIN | moving | {"airflow.yaml": "vars: {region: proj, secret: s}\nrun_vars: {region: string}"})
    run = airflow.run(conf)
    assert run.with_state("failed") == {"plan"}
    assert message in "".join(capfd.readouterr())
    assert nothing_written()


def test_a_dry_run_writes_nothing_but_finds_bad_sql(airflow, nothing_written):
    airflow.project(CHAIN | table("bad", "select no_such_column"))
    run = airflow.run({"dry_run": True})
    assert (run.with_state("failed"), emitted(run)) == ({"bad"}, set())
    assert nothing_written()


def test_each_task_of_a_dry_run_sees_the_new_columns_upstream(airflow, nothing_written, dataset):
    function = "create function ${self()}(x int64) as (x * 2)"
    airflow.project(
        table("a", "select 1 as renamed")
        | table("twice", function, "hasOutput: true")
        | table("b", "select *, ${ref('twice')}(renamed) as more from ${ref('a')}", 'type: "view"')
        | table("old", "select more,\nn\nfrom ${ref('b')}")
        | table("dynamic", "execute immediate 'select 1'", 'dependencies: ["b"]')
        | table("new", "select renamed, more from ${ref('b')}", 'type: "table", dependencies: ["dynamic"]')
    )
    run = airflow.run({"dry_run": True})
    assert (run.with_state("failed"), run.with_state("skipped")) == ({"old"}, {"dynamic"})
    assert run.xcom(f"{dataset}.old")["error"].startswith("definitions/old.sqlx:3: ")
    assert run.xcom(f"{dataset}.dynamic")["mode"] == "unchecked"
    assert run.states[f"{dataset}.new"] == "success"
    assert nothing_written()


@pytest.mark.parametrize("options", ["", "log_failing_rows: 2"])
def test_failing_rows_reach_the_log_only_if_the_dag_asks(airflow, dataset, capfd, options):
    check = table("check", "select concat('ann', '@example.com') as email", 'type: "assertion"')
    airflow.project(check | {"airflow.yaml": options})
    run = airflow.run()
    assert run.state == "failed"
    assert ("ann@example.com" in "".join(capfd.readouterr())) == bool(options)
    assert "ann@example.com" not in str(run.xcom(f"{dataset}_checks.check"))


@pytest.mark.parametrize(
    ("policy", "run_state", "dependent"),
    [("fail", "failed", "success"), ("block", "failed", "upstream_failed"), ("warn", "success", "success")],
)
def test_a_failed_assertion(airflow, dataset, policy, run_state, dependent):
    airflow.project(
        table("a", "select cast(null as int64) as n", 'type: "table", assertions: { nonNull: ["n"] }')
        | table("b", "select * from ${ref('a')}")
        | {"airflow.yaml": f"assertions: {policy}"}
    )
    run = airflow.run()
    assert (run.state, run.states[f"{dataset}.b"]) == (run_state, dependent)
    assert run.xcom(f"{dataset}_checks.{dataset}_a_assertions_rowConditions")["failing_rows"] == 1


def test_a_disabled_action_sends_nothing_and_holds_up_nothing(airflow, values):
    airflow.project(
        table("off", "select error('sent')", 'type: "table", disabled: true')
        | table("after", "select 1 as n", 'type: "table", dependencies: ["off"]')
    )
    run = airflow.run()
    assert (run.state, values("after"), emitted(run)) == ("success", [1], {"after"})


def test_vars_and_the_clock_are_the_run_s_and_sql_is_never_rendered(airflow, bigquery, dataset):
    query = """select '${dataform.projectConfig.vars.day}' as day, '${dataform.projectConfig.vars.note}' as note,
                      '${new Date().toISOString()}' as clock, '{{ ds }} {% x' as text"""
    settings = 'vars: {day: "{{ macros.ds_add(ds, -1) }}", note: none}\nrun_vars: {note: {pattern: ".*"}}'
    airflow.project(table("t", query) | {"airflow.yaml": settings})
    due = datetime(2026, 3, 9, 8, tzinfo=UTC)
    airflow.run({"vars": {"note": "{{ ds }}"}}, logical_date=datetime(2026, 3, 1, tzinfo=UTC), run_after=due)
    select_all = f"select * from {dataset}.t"
    # Airflow 2 keeps no time at which a triggered run was due, and has no run without a logical date.
    clock = "2026-03-01T00:00:00.000Z" if IS_AIRFLOW_2 else "2026-03-09T08:00:00.000Z"
    assert rows(bigquery, select_all) == [("2026-02-28", "{{ ds }}", clock, "{{ ds }} {% x")]
    airflow.run(logical_date=due if IS_AIRFLOW_2 else None, run_after=due)
    assert rows(bigquery, select_all)[0][:2] == ("2026-03-08", "none")


def test_a_failed_task_tells_its_sql_and_its_file(airflow, dataset):
    airflow.project(table("bad", "select 1 as n,\n  no_such_column") | {"airflow.yaml": "default_args: {retries: 3}"})
    run = airflow.run()
    report = run.xcom(f"{dataset}.bad")
    assert run.states[f"{dataset}.bad"] == "failed"
    assert "definitions/bad.sqlx" in report["error"]
    assert "no_such_column" in report["sql"]
    assert "no_such_column" in run.rendered(f"{dataset}.bad")["sql"]


def test_a_project_with_no_default_project_uses_the_connection_s(airflow, values, dataset):
    airflow.project(table("a", "select 1 as n", APPEND) | {"workflow_settings.yaml": f"defaultDataset: {dataset}"})
    airflow.run()
    run = airflow.run()
    assert values("a") == [1, 1]
    assert f"p=proj&d={dataset}&t=a" in run.xcom(f"{dataset}.a", "_link_TableLink")
    assert run.xcom(f"{dataset}.a")["job"]["id"] in run.xcom(f"{dataset}.a", "_link_JobLink")


def test_job_options_and_the_connection_reach_bigquery(airflow, bigquery, dataset, monkeypatch):
    from airflow.providers.google.common.hooks import base_google

    asked = {}
    real = base_google.get_credentials_and_project_id

    def without_impersonating(**arguments):
        # Impersonation would call Google.
        asked.update(arguments)
        return real(is_anonymous=True)

    monkeypatch.setattr(base_google, "get_credentials_and_project_id", without_impersonating)
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", 'google-cloud-platform://?project=proj&labels={"team":"data"}')
    settings = """
        gcp_conn_id: other
        impersonation_chain: runner@proj.iam.gserviceaccount.com
        priority: batch
        maximum_bytes_billed: 1000000000
        job_labels: {cost: shop}
    """
    airflow.project(table("a", "select 1 as n") | {"airflow.yaml": settings})
    job = bigquery.get_job(airflow.run().xcom(f"{dataset}.a")["job"]["id"])
    assert asked["target_principal"] == "runner@proj.iam.gserviceaccount.com"
    assert "https://www.googleapis.com/auth/drive" in asked["scopes"]
    assert (job.priority, job.maximum_bytes_billed) == ("BATCH", 10**9)
    assert {"team": "data", "cost": "shop"}.items() <= job.labels.items()


def test_a_task_works_alone(airflow, values, dataset):
    airflow.project(table("a", "select 1 as n", APPEND))
    airflow.run()
    for parameters, expected in (("{}", [1, 1]), ('{"full_refresh": true}', [1])):
        command = [
            sys.executable,
            "-m",
            "airflow",
            "tasks",
            "test",
            dataset,
            f"{dataset}.a",
            "--task-params",
            parameters,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        assert values("a") == expected


def test_lineage_names_inputs_and_outputs(airflow, dataset):
    from airflow.providers.openlineage.extractors import ExtractorManager

    task = airflow.dag(CHAIN | {"airflow.yaml": "assets: false"}).get_task(f"{dataset}.b")
    found = ExtractorManager().get_extractor_class(task)(task).extract()
    assert [(one.namespace, one.name) for one in found.inputs] == [("bigquery", f"proj.{dataset}.a")]
    assert [one.name for one in found.outputs] == [f"proj.{dataset}.b"]


def test_the_doctor_uses_a_connection_from_airflows_database(airflow, dataset, tmp_path):
    connection = ("--conn-type", "google_cloud_platform", "--conn-extra", '{"project": "payer", "is_anonymous": true}')
    subprocess.run([sys.executable, "-m", "airflow", "connections", "add", dataset, *connection], check=True)
    write_project(tmp_path, table("a", "select 1 as n") | {"airflow.yaml": f"gcp_conn_id: {dataset}"}, dataset)
    done = run_installed("doctor", tmp_path, "--airflow")
    assert (done.code, "may run jobs in payer" in done.out) == (0, True), done
    done = run_installed("doctor", tmp_path, "--gcp-conn-id", "absent")
    assert (done.code, "Cannot use the Airflow connection absent" in done.err) == (1, True), done
