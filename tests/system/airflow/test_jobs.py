"""What becomes of a BigQuery job when its task is deferred, killed, timed out or retried."""

import os
import signal

import pytest

from tests.system.servers import wait_until

BLIND = 'config { type: "incremental" } select 1 as n'


@pytest.fixture(scope="module")
def triggerer(airflow):
    airflow.serve_without_this_package("triggerer", "triggerer", "--skip-serve-logs")
    yield airflow.servers["triggerer"]
    airflow.servers.pop("triggerer").stop()


@pytest.fixture
def start_held(airflow, proxy, dataset):
    """Starts a run whose one job shows as running, and does nothing, until it is released."""

    def start(settings):
        airflow.deploy(dataset, {"definitions/t.sqlx": BLIND, "airflow.yaml": settings}, dataset)
        held = proxy.hold_job(match=f"CREATE TABLE .proj.{dataset}.t")
        run = airflow.trigger(dataset)
        assert held.started.wait(120)
        return run, held

    return start


def polls(proxy, held):
    return sum(call.job_id == held.call.job_id for call in proxy.calls)


def wait_for_polls(proxy, held):
    before = polls(proxy, held)
    wait_until(lambda: polls(proxy, held) > before + 1, "the job to be polled")


def test_a_deferred_job_outlives_a_restart_of_the_triggerer(start_held, triggerer, proxy, dataset, column):
    run, held = start_held("deferrable: true")
    run.wait_for(f"{dataset}.t", "deferred")
    wait_for_polls(proxy, held)
    triggerer.stop()
    triggerer.start()
    wait_for_polls(proxy, held)
    assert not held.cancelled
    held.release()
    assert (run.finish().state, column("t")) == ("success", ["1"])
    assert run.report(f"{dataset}.t")["mode"] == "create"


@pytest.mark.parametrize("deferrable", [False, True])
def test_a_task_marked_as_failed_cancels_its_job(start_held, triggerer, proxy, dataset, column, deferrable):
    run, held = start_held(f"deferrable: {deferrable}")
    run.wait_for(f"{dataset}.t", "deferred" if deferrable else "running")
    wait_for_polls(proxy, held)
    run.mark(f"{dataset}.t", "failed")
    wait_until(lambda: held.cancelled, "the job to be cancelled")

    assert run.finish().clear(f"{dataset}.t").finish().state == "success"
    assert column("t") == ["1"]


@pytest.mark.parametrize("deferrable", [False, True])
def test_a_task_that_times_out_cancels_its_job(start_held, triggerer, deferrable):
    run, held = start_held(f"deferrable: {deferrable}\ntask_args: [{{actions: [t], execution_timeout: 12}}]")
    assert run.finish().state == "failed"
    assert held.cancelled


def test_the_retry_of_a_killed_worker_takes_the_job_that_it_left(start_held, dataset, column):
    run, held = start_held("default_args: {retries: 1, retry_delay: 1}")
    os.kill(run.tasks[f"{dataset}.t"]["pid"], signal.SIGKILL)
    held.release()
    assert (run.finish().state, column("t")) == ("success", ["1"])
    assert run.tasks[f"{dataset}.t"]["try_number"] == 2
