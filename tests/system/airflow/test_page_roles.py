"""The page as Cloud Composer serves it: under the FAB auth manager with roles for each DAG, and under a sub-path."""

import pytest
from playwright.sync_api import expect

from tests.support.airflow_home import IS_AIRFLOW_2
from tests.support.projects import write_project
from tests.system.airflow.browser import log_in
from tests.system.airflow.test_page import PROJECT, Tab
from tests.system.live_airflow import live_airflow

pytest_plugins = ["tests.system.airflow.browser"]

DAG_FILE = """
from pathlib import Path
from airflow_sqlx import SqlxDag

READ, WRITE = {"DAGs": {"can_read"}}, {"DAGs": {"can_read", "can_edit"}, "DAG Runs": {"can_create"}}
own, watched, hidden = (
    SqlxDag(name, project_dir=Path(__file__).parent / "project", access_control=access)
    for name, access in (("own", {"team": WRITE}), ("watched", {"team": READ}), ("hidden", None))
)
"""
READABLE = ("Website", "Plugins", "DAG Runs", "Task Instances", "XComs")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, warehouse_url):
    fab = {"AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"}
    with live_airflow(tmp_path_factory.mktemp("fab"), warehouse_url, scheduler=False, sub_path="/data", **fab) as live:
        live.cli("roles", "create", "team")
        live.cli("roles", "add-perms", "team", "-a", "can_read", "-r", *READABLE)
        live.add_users(member="team")
        write_project(live.dags / "project", PROJECT, "guarded")
        (live.dags / "dags.py").write_text(DAG_FILE)
        for dag_id in ("own", "watched", "hidden"):
            live.wait_until(lambda dag_id=dag_id: live.dag(dag_id), dag_id)
        yield live


def test_each_dag_s_roles_hold_under_a_sub_path(guarded, browser):
    window = log_in(browser, guarded.url, "member")
    tab = Tab(window, "own", framed=True, base=guarded.url)
    expect(tab.summary).to_contain_text("4 of 4 actions")
    tab.pick("Actions", "other")
    tab.trigger.click()
    tab.role("button", name="Run", exact=True).click()
    expect(tab.role("group", name="Run", exact=True)).to_contain_text("Queued")
    (run,) = guarded.runs("own")
    assert run.details["conf"]["actions"] == ["guarded.other"]
    tab.role("button", name="other").click()
    log_page = "grid" if IS_AIRFLOW_2 else "runs"
    assert (
        tab.role("link", name="Open the task's log")
        .get_attribute("href")
        .startswith(f"{guarded.url}/dags/own/{log_page}")
    )

    tab = Tab(window, "watched", base=guarded.url)
    expect(tab.summary).to_contain_text("4 of 4 actions")
    expect(tab.trigger).to_be_disabled()

    expect(Tab(window, "hidden", base=guarded.url).role("alert")).to_contain_text("you do not have the permission")
    hidden_run = guarded.trigger("hidden")
    for route in ("runs", f"report?run_id={hidden_run.run_id}", "details?task_id=plan", "catalogue?dag_id=own"):
        status = window.evaluate("path => fetch(path).then(reply => reply.status)", f"dags/hidden/{route}")
        assert status == 403
