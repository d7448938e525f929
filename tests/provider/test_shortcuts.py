"""Where we spare Airflow a walk through the whole DAG, its answer stays the same."""

import gc

import pytest
from airflow.models import DagRun

from airflow_sqlx.provider.compat import listener, run_order

try:
    from airflow.serialization.serialized_objects import DagSerialization
except ImportError:  # Airflow 3.1
    from airflow.serialization.serialized_objects import SerializedDAG as DagSerialization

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


@pytest.mark.parametrize(("made", "setups"), [("before", []), ("before.as_setup()", ["before"])])
def test_the_scheduler_finds_the_same_setup_tasks(folder, monkeypatch, made, setups):
    source = f"""
        with DAG(NAME):
            before = task(task_id="before")(lambda: None)()
            {made} >> SqlxTaskGroup("project", project_dir=PROJECT)
    """
    run = DagRun()
    run.dag = DagSerialization.from_dict(DagSerialization.to_dict(folder.dag(CHAIN, source)))
    monkeypatch.setattr(run_order, "stamp_run", lambda run: None)
    listener.on_dag_run_running(run)
    last = run.dag.get_task("project.ds.second")
    assert [task.task_id for task in last.get_upstreams_only_setups()] == setups
    assert (last.get_upstreams_only_setups is tuple) == (not setups)


def test_garbage_is_collected_again_after_the_hook_s_import(airflow):
    airflow.project(CHAIN)
    assert airflow.run().state == "success"
    assert gc.isenabled()
