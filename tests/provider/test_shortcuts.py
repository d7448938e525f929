"""Where we spare Airflow a walk through the whole DAG, its answer stays the same."""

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
