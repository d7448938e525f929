"""Where we spare Airflow a walk through the whole DAG, its answer stays the same."""

import gc

CHAIN = {
    "first.sqlx": 'config { type: "table" } select 1 as id',
    "second.sqlx": 'config { type: "view" } select * from ${ref("first")}',
}


def test_a_cycle_that_the_dag_s_author_makes_is_refused(folder):
    folder.project(CHAIN)
    source = """
        dag = SqlxDag(project_dir=PROJECT)
        dag.action_task("second") >> dag.action_task("first")
    """
    [error] = folder.parse(source).import_errors.values()
    assert "Cycle detected" in error


def test_garbage_is_collected_again_after_the_hook_s_import(airflow):
    airflow.project(CHAIN)
    assert airflow.run().state == "success"
    assert gc.isenabled()
