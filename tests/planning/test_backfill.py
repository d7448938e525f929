"""What a backfill's later runs do with the table `t`."""

import pytest

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.compiler.options import Overrides
from airflow_sqlx.graph.outline import actions_by_id, outline_of
from airflow_sqlx.graph.selection import Selection, select
from airflow_sqlx.planning.backfill import later_runs
from tests.support.projects import write_project

DAY = "'${dataform.projectConfig.vars.day}'"
APPEND, MERGE = 'config { type: "incremental" } ', 'config { type: "incremental", uniqueKey: ["d"] } '
PROTECTED = 'config { type: "incremental", protected: true } '
ONE_DAY = f"select {DAY} as d"
ALL_DAYS = f"select d from source ${{when(incremental(), `where d = {DAY}`)}}"
FROM_UP = "select d from ${ref('up')}"
FILTERED = f"{FROM_UP} ${{when(incremental(), `where d = {DAY}`)}}"
STAGING = 'config { type: "table" } ' + ONE_DAY


def verdict(folder, files, selection=None, decided=None, sources_may_change=False):
    write_project(folder, {f"definitions/{name}.sqlx": text for name, text in files.items()})
    this, other = (actions_by_id(compile_project(folder, Overrides(vars={"day": day}))) for day in "12")
    steps = select(outline_of(this), Selection(**(selection or {"full_refresh": True})))
    return later_runs(this, [other], steps, decided=decided or {}, sources_may_change=sources_may_change)["ds.t"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"t": APPEND + ALL_DAYS}, "leave_alone"),
        ({"t": MERGE + ALL_DAYS}, "leave_alone"),
        ({"t": APPEND + ONE_DAY}, "incremental"),
        ({"t": APPEND + FROM_UP, "up": STAGING}, "incremental"),
        ({"t": APPEND + FROM_UP, "up": f"config {{ hasOutput: true }} {ONE_DAY}"}, "incremental"),
        ({"t": APPEND + FILTERED, "up": STAGING}, "unknown"),
        ({"t": MERGE + FILTERED, "up": STAGING}, "incremental"),
        (
            {"t": APPEND + FILTERED + " pre_operations { delete from ${self()} where true }", "up": STAGING},
            "incremental",
        ),
        ({"t": APPEND + FILTERED, "up": APPEND + ALL_DAYS}, "leave_alone"),
        ({"t": APPEND + FILTERED, "up": PROTECTED + ALL_DAYS}, "unknown"),
        ({"t": PROTECTED + ONE_DAY}, "incremental"),
        # This verdict counts only where the first run had to create the table.
        ({"t": PROTECTED + ALL_DAYS}, "leave_alone"),
        (
            {
                "t": 'config { type: "incremental", dependencies: ["check"] } ' + ALL_DAYS,
                "check": 'config { type: "assertion" } ' + ONE_DAY,
            },
            "leave_alone",
        ),
    ],
)
def test_after_a_rebuild(tmp_path, files, expected):
    assert verdict(tmp_path, files) == expected


def test_an_upstream_table_that_the_run_leaves_out_does_not_change(tmp_path):
    files = {"t": APPEND + FROM_UP, "up": STAGING}
    assert verdict(tmp_path, files, {"actions": ("t",), "full_refresh": True}) == "leave_alone"


def test_change_passes_through_a_view_that_the_run_leaves_out(tmp_path):
    files = {"t": APPEND + FROM_UP, "up": "config { type: 'view' } select d from ${ref('top')}", "top": STAGING}
    assert verdict(tmp_path, files, {"exclude": ("up",), "full_refresh": True}) == "incremental"


@pytest.mark.parametrize(("config", "expected"), [(APPEND, "unknown"), (MERGE, "incremental")])
def test_nothing_is_left_alone_where_another_task_may_load_each_date(tmp_path, config, expected):
    assert verdict(tmp_path, {"t": config + "select d from source"}, sources_may_change=True) == expected


def test_the_user_s_verdict_stands(tmp_path):
    files = {"t": APPEND + FILTERED, "up": STAGING}
    assert verdict(tmp_path, files, decided={"ds.t": "leave_alone"}) == "leave_alone"
