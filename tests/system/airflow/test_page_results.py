"""What the run report says of gates, sources, kept rows and dry runs, checked against the warehouse."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.airflow_home import IS_AIRFLOW_2
from tests.support.proxy import Proxy
from tests.support.warehouse import rows
from tests.system.airflow.test_page import Tab
from tests.system.live_airflow import AIRFLOW

pytest_plugins = ["tests.system.airflow.browser"]
pytestmark = pytest.mark.skipif(IS_AIRFLOW_2, reason="these reports are the same on every version, and take a minute")

GUARDED = {
    "airflow.yaml": """
        assertions: gate
        sources:
          stale: {fresh_within: PT1H, loaded_at: ts, wait: 0}
          late: {fresh_within: PT1H, loaded_at: ts}
    """,
    "definitions/sources.js": "declare({name: 'stale'}); declare({name: 'late'})",
    "definitions/reader.sqlx": 'config { type: "table" } select 1 as n from ${ref("stale")}, ${ref("late")}',
    "definitions/gated.sqlx": 'config { type: "table", assertions: {rowConditions: ["n > 0"]} } select -1 as n',
    "definitions/history.sqlx": 'config { type: "incremental" } select 2 as n',
}


def test_a_closed_gate_stale_and_late_sources_and_how_to_restore(airflow, admin, bigquery, dataset, column):
    bigquery.create_dataset(dataset)
    for source in ("stale", "late"):
        rows(bigquery, f"create table {dataset}.{source} as select timestamp '2026-01-01' as ts")
    rows(bigquery, f"create table {dataset}.history as select 1 as n")
    airflow.deploy(dataset, GUARDED, dataset)
    tab = Tab(admin, dataset)
    expect(tab.summary).to_contain_text("Source 2")
    tab.frame.get_by_label("Full refresh").check()
    tab.trigger.click()
    expect(tab.dialog).not_to_contain_text("other tasks")
    tab.role("button", name="Rebuild 1 table and run").click()

    def row(name):
        return tab.rows.filter(has=tab.role("button", name=name, exact=True))

    expect(tab.frame.get_by_text(f"waiting for the source proj.{dataset}.late")).to_be_visible(timeout=300_000)
    rows(bigquery, f"insert into {dataset}.late values (current_timestamp())")
    expect(row("late")).to_contain_text("Success")
    expect(row("stale")).to_contain_text(re.compile(r"Stale source.*2026-01-01 00:00 UTC, \d+ d"))
    expect(row("gated")).to_contain_text("Gate closed")
    tab.role("button", name="gated", exact=True).click()
    query = tab.dialog.get_by_label("Command").text_content()
    assert [json.loads(text)["n"] for (text,) in rows(bigquery, f"select failing_row from ({query})")] == [-1]
    tab.role("button", name="Close").click()

    row("history").get_by_role("button", name="How to restore").click()
    program, *arguments = shlex.split(tab.dialog.get_by_label("Command").text_content())
    expect(tab.role("group", name="Run", exact=True, include_hidden=True)).to_contain_text("Failed")
    assert column("history") == ["2"]
    command = [Path(AIRFLOW).with_name(program), *arguments, "--yes"]
    subprocess.run(command, env=airflow.environment, capture_output=True, check=True)
    assert column("history") == ["1"]


def test_a_dry_run_s_estimate_and_what_it_could_not_check(airflow, admin, bigquery, dataset, monkeypatch):
    def estimating(self, method, url, body=None, headers=None, forward=Proxy.upstream):
        """The local warehouse estimates nothing."""
        status, reply = forward(self, method, url, body, headers)
        configuration = (body or {}).get("configuration", {})
        if status == 200 and configuration.get("dryRun") and f"{dataset}.source" in configuration["query"]["query"]:
            reply["statistics"]["totalBytesProcessed"] = "2048"
        return status, reply

    monkeypatch.setattr(Proxy, "upstream", estimating)
    bigquery.create_dataset(dataset)
    rows(bigquery, f"create table {dataset}.source as select 1 as n")
    files = {
        "definitions/copy.sqlx": f'config {{ type: "table" }} select n from {dataset}.source',
        "definitions/dynamic.sqlx": "execute immediate 'select 1'",
    }
    airflow.deploy(dataset, files, dataset)
    run = airflow.run(dataset, {"dry_run": True})
    tab = Tab.of_run(admin, run)
    expect(tab.tile("Succeeded")).to_contain_text("1 of 2")
    expect(tab.tile("Unchecked")).to_have_text("Unchecked1")
    expect(tab.rows.first).to_contain_text(re.compile("dynamic.*Unchecked.*execute immediate"))
    expect(tab.tile("Would scan")).to_contain_text("2.0 KiB")
    expect(tab.rows.last).to_contain_text("2.0 KiB")
