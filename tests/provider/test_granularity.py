"""`granularity: project`, through Airflow."""

import signal

import pytest

from tests.provider.test_checks import CHECKED, OTHERS, VARS
from tests.provider.test_runs import APPEND, CHAIN, emitted, table, values  # noqa: F401
from tests.support.airflow_home import IS_AIRFLOW_2
from tests.support.proxy import Proxy

ONE = "granularity: project\n"


def reports(run):
    """Each action's report, by its name."""
    found = {}
    for number in range(sum(run.xcom("run")["counts"].values()) * 3):
        found |= run.xcom("run", f"reports_{number}")["reports"]
        if len(found) == sum(run.xcom("run")["counts"].values()):
            return {key.rpartition(".")[2]: report for key, report in found.items()}
    raise AssertionError(found)


def test_one_task_runs_what_the_parameters_choose(airflow, values):  # noqa: F811
    airflow.project(CHAIN | {"airflow.yaml": ONE})
    run = airflow.run()
    assert (set(run.states), emitted(run)) == ({"plan", "run", "finish", "done"}, {"a", "b", "c"})
    run = airflow.run({"actions": ["a"], "tags": ["middle"], "full_refresh_tables": ["b"]})
    assert (values("a"), values("b"), values("c"), emitted(run)) == ([1, 1], [2], [1], {"a", "b"})
    assert {name: report["mode"] for name, report in reports(run).items()} == {"a": "incremental", "b": "rebuild"}
    run = airflow.run({"dry_run": True})
    assert (run.state, values("a"), emitted(run)) == ("success", [1, 1], set())


@pytest.mark.parametrize(
    ("policy", "state", "events"),
    [("block", "failed", {"apart"}), ("gate", "failed", {"apart"}), ("warn", "success", {"a", "apart", "reader"})],
)
def test_a_failure_costs_only_its_own_branch_its_asset_events(airflow, policy, state, events):
    airflow.project(CHECKED | OTHERS | {"airflow.yaml": f"{ONE}{VARS}assertions: {policy}"})
    run = airflow.run({"vars": {"n": -1}})
    assert (run.state, emitted(run)) == (state, events)


def test_a_retry_runs_only_what_did_not_succeed(airflow, values, proxy):  # noqa: F811
    log = {"log.sqlx": "create table if not exists ${schema()}.log (n int64); insert into ${schema()}.log values (1)"}
    log["log.sqlx"] = 'config { dependencies: ["first"] }\n' + log["log.sqlx"]
    files = table("first", "select 1 as n") | table(
        "last", "select * from ${ref('first')}", APPEND + ', dependencies: ["log"]'
    )
    airflow.project(files | log | {"airflow.yaml": ONE + "default_args: {retries: 1, retry_delay: 0}"})
    proxy.fail_statement(r"CREATE TABLE `\S+last`", reason="stopped")
    run = airflow.run()
    assert (run.state, values("log"), values("last")) == ("success", [1], [1])
    assert (len(proxy.jobs(r"TABLE `\S+first`")), emitted(run)) == (1, {"first", "last"})


def test_a_task_group_can_be_one_task(airflow, values):  # noqa: F811
    source = """
        with DAG(NAME, schedule=None) as dag:
            group = SqlxTaskGroup("shop", project_dir=PROJECT, granularity="project")
            assert group.action_task("b").task_id == "shop.run"
    """
    airflow.dag(CHAIN, source)
    assert (airflow.run().state, values("c")) == ("success", [1])


def test_in_a_large_run_no_action_reads_the_whole_plan(airflow, values, monkeypatch):  # noqa: F811
    from airflow_sqlx.provider.operators import project_run, stored_plan  # noqa: F401  It keeps its own `read_plan`, for `finish`.

    monkeypatch.setattr(stored_plan, "_MOST_STEPS_UNSPLIT", 1)
    monkeypatch.setattr(stored_plan, "read_plan", None)
    airflow.project(CHAIN)
    run = airflow.run({"exclude": ["c"], "dry_run": True})
    assert (run.state, run.with_state("skipped")) == ("success", {"c"})
    run = airflow.run({"exclude": ["c"]})
    assert (run.state, values("b"), run.with_state("skipped")) == ("success", [1], {"c"})


@pytest.fixture
def proxy(warehouse_url, monkeypatch):
    with Proxy(warehouse_url) as proxy:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", proxy.url)
        yield proxy


def test_a_retry_checks_and_reads_again_what_it_has_written_again(airflow, values, proxy, bigquery, dataset):  # noqa: F811
    # The source changes in the first try, after `a` was left alone and `check` and `reader` have run.
    files = table("a", f"select n from {dataset}.src") | {
        "check.sqlx": 'config { type: "assertion" } select n from ${ref("a")} where n > 1 + rand() / 2',
        "loaded.sqlx": f'config {{ type: "assertion" }} select 1 as n from {dataset}.src having count(*) < 2',
        "load.sqlx": f'config {{ dependencies: ["check", "reader", "loaded"] }} insert into {dataset}.src values (2)',
    }
    files |= table("reader", "select n from ${ref('a')}") | table(
        "last", "select 1 n", 'type: "table", dependencies: ["load"]'
    )
    settings = "skip_unchanged: true\nassertions: warn\ndefault_args: {retries: 1, retry_delay: 0}"
    airflow.project(files | {"airflow.yaml": ONE + settings})
    bigquery.query_and_wait(f"create schema {dataset}; create table {dataset}.src as select 1 as n")
    assert airflow.run({"actions": ["a"]}).state == "success"
    proxy.fail_statement(r"CREATE .*TABLE `\S+last`", reason="stopped")
    run = airflow.run()
    statuses = {name: report["status"] for name, report in reports(run).items()}
    assert (statuses["check"], statuses["loaded"], values("reader")) == ("warned", "succeeded", [1, 2])
    assert (values("src"), emitted(run)) == ([1, 2], {"a", "reader", "last"})


@pytest.mark.skipif(IS_AIRFLOW_2, reason="a timeout ends dag.test() itself")
def test_after_a_timeout_the_tables_that_were_written_and_checked_emit_their_events(airflow, proxy):
    check = {"check.sqlx": 'config { type: "assertion" } select n as slow from ${ref("b")} where false'}
    files = table("a", "select 1 as n") | table("b", "select n from ${ref('a')}") | check
    airflow.project(files | {"airflow.yaml": ONE + "assertions: block\ndefault_args: {execution_timeout: 600}"})
    answer = proxy.answer

    def answering(call):
        if call.kind == "jobs.insert" and "as slow" in call.sql:
            # Airflow's timer runs out now.
            signal.setitimer(signal.ITIMER_REAL, 0.001)
        return answer(call)

    proxy.answer = answering
    proxy.hold_job("as slow")
    run = airflow.run()
    assert (run.state, emitted(run)) == ("failed", {"a"})
