"""A project inside a larger DAG."""

import pytest

from tests.support.warehouse import rows

FILES = {
    "in/a.sqlx": 'config { type: "incremental" } select 1 as n',
    "out/b.sqlx": 'config { type: "table" } select count(*) as n from ${ref("a")}',
}
BRANCHING = """
    with DAG(NAME, params={"go": True}) as dag:
        @task.branch
        def choose(params=None):
            return "shop.plan" if params["go"] else []

        @task
        def afterwards():
            pass

        choose() >> SqlxTaskGroup("shop", project_dir=PROJECT) >> afterwards()
"""


def test_a_partial_run_does_not_skip_what_follows_the_group(airflow):
    airflow.dag(FILES, BRANCHING)
    run = airflow.run({"actions": ["a"], "the_author_s_own": 1})
    assert run.with_state("success") == {"choose", "plan", "a", "finish", "done", "afterwards"}
    assert run.with_state("skipped") == {"b"}


def test_a_branch_that_skips_the_group_skips_all_of_it(airflow, bigquery, dataset):
    airflow.dag(FILES, BRANCHING)
    run = airflow.run({"go": False})
    assert run.with_state("skipped") == {"plan", "a", "b", "finish", "done", "afterwards"}
    assert dataset not in [found.dataset_id for found in bigquery.list_datasets()]


def test_a_misspelt_parameter_is_still_caught(airflow):
    airflow.dag(FILES, BRANCHING)
    assert airflow.run({"exlude": ["a"]}).with_state("failed") == {"plan"}


def test_two_groups_share_a_dag_and_its_parameters(airflow, bigquery, dataset):
    airflow.project({"in/other.sqlx": 'config { type: "table" } select 7 as n'}, "second")
    source = """
        with DAG(NAME) as dag:
            first = SqlxTaskGroup(project_dir=PROJECT, group_id="first")
            first >> SqlxTaskGroup(project_dir=HERE / "second")
    """
    dag = airflow.dag(FILES, source)
    assert dag.params.get_param("actions").schema["examples"] == [f"{dataset}.{name}" for name in ("a", "b", "other")]
    run = airflow.run({"actions": ["other"]})
    assert (run.state, run.with_state("skipped")) == ("success", {"a", "b"})
    assert rows(bigquery, f"select n from {dataset}.other") == [(7,)]


@pytest.mark.parametrize("name", ["b", "ds.b"])
def test_an_action_s_task_can_be_wired_to(folder, name):
    source = f"""
        with DAG(NAME) as dag:
            shop = SqlxTaskGroup("shop", project_dir=PROJECT, default_args={{"retries": 3}})
            shop.action_task({name!r}) >> task(lambda: None, task_id="export")()
    """
    dag = folder.dag(FILES, source)
    assert dag.get_task("export").upstream_task_ids == {"shop.ds.b"}
    assert dag.get_task("shop.ds.b").retries == 3


def test_the_host_keeps_its_own_params(airflow, bigquery, dataset):
    source = """
        with DAG(NAME, params={"tags": "team-a", "dry_run": True}) as dag:
            @task
            def own(params=None):
                return [params["tags"], params["dry_run"]]

            SqlxTaskGroup("one", project_dir=PROJECT) >> own()
            SqlxTaskGroup("two", project_dir=PROJECT, name_prefix="two")
    """
    dag = airflow.dag(FILES, source)
    assert {name for name in dag.params if name.startswith("sqlx_")} == {"sqlx_tags", "sqlx_dry_run"}
    assert dag.params.get_param("tags").schema == {}

    run = airflow.run({"tags": "team-b"})
    assert (run.state, run.xcom("own", "return_value")) == ("success", ["team-b", True])
    assert airflow.run({"sqlx_dry_run": True, "dry_run": False}).state == "success"
    assert rows(bigquery, f"select n from {dataset}.a") == [(1,)]
