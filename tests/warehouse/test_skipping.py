"""`skip_unchanged` where one try sends the job and another sees it end."""

import pytest

from airflow_sqlx.warehouse.errors import JobRunning
from tests.warehouse.harness import new_run


@pytest.mark.parametrize("source_changes", [False, True])
def test_a_deferred_build_is_recorded_with_the_inputs_from_before_its_job(project, source_changes):
    project.circumstances = {"skip_unchanged": True}
    project.execute("CREATE TABLE {ds}.src AS SELECT 1 AS id; CREATE TABLE {ds}.t AS SELECT 0 AS id")
    project.define(t='config { type: "table" } SELECT id FROM {ds}.src')
    identity = new_run()
    project.proxy.hold_job("CREATE")
    with pytest.raises(JobRunning) as running:
        project.attempt(identity, wait=False)
    project.proxy.release_all()
    if source_changes:
        project.execute("INSERT INTO {ds}.src VALUES (2)")
    assert "nothing records" in project.attempt(identity, wait=False, waited_for=running.value.job).reason
    assert (project.run().mode, project.ids()) == (("rebuild", [1, 2]) if source_changes else ("unchanged", [1]))


def test_a_retry_that_takes_the_job_of_older_sql_does_not_record_the_newer(project):
    project.circumstances = {"skip_unchanged": True}
    project.define(t='config { type: "table" } SELECT n AS id pre_operations { DECLARE n DEFAULT 1 }')
    identity = new_run()
    project.proxy.hold_job("CREATE", polls=1)
    with pytest.raises(JobRunning):
        project.attempt(identity, wait=False)
    project.define(t='config { type: "table" } SELECT n AS id pre_operations { DECLARE n DEFAULT 2 }')
    project.run(identity)
    project.run()
    assert project.ids() == [2]
