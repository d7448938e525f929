"""The mode table, by the rows that are left."""

import logging
import re

import pytest
from msgspec.structs import replace

from airflow_sqlx.graph.model import Unsupported
from airflow_sqlx.planning.plan import Mode
from airflow_sqlx.warehouse.errors import ActionFailed, AssertionFailed
from tests.support.proxy import ALWAYS
from tests.warehouse.harness import new_run, undated

BUILT, APPENDED, OLD = 1, 2, 9
EXISTING = {
    "absent": "SELECT 1",
    "view": "CREATE VIEW {ds}.t AS SELECT 9 AS id",
    "materialized view": "CREATE MATERIALIZED VIEW {ds}.t AS SELECT 9 AS id",
    "table": "CREATE TABLE {ds}.t AS SELECT 9 AS id",
}


def incremental(config=""):
    return f'config {{ type: "incremental", {config} }}\nSELECT ${{when(incremental(), 2, 1)}} AS id'


@pytest.mark.parametrize(
    ("existing", "protected", "refresh", "mode", "ids"),
    [
        ("absent", False, False, Mode.CREATE, [BUILT]),
        ("absent", False, True, Mode.CREATE, [BUILT]),
        ("absent", True, True, Mode.CREATE, [BUILT]),
        ("view", False, False, Mode.REBUILD, [BUILT]),
        ("view", False, True, Mode.REBUILD, [BUILT]),
        ("view", True, True, Mode.REBUILD, [BUILT]),
        ("materialized view", False, False, Mode.REBUILD, [BUILT]),
        ("table", False, False, Mode.INCREMENTAL, [APPENDED, OLD]),
        ("table", False, True, Mode.REBUILD, [BUILT]),
        ("table", True, False, Mode.INCREMENTAL, [APPENDED, OLD]),
        ("table", True, True, Mode.INCREMENTAL, [APPENDED, OLD]),
    ],
)
def test_mode_table(project, existing, protected, refresh, mode, ids):
    project.execute(EXISTING[existing])
    project.define(t=incremental(f"protected: {str(protected).lower()}"))
    plan = project.warehouse().plan(project.action(), undated(refresh=refresh))
    report = project.run(refresh=refresh)
    assert (project.ids(), project.table().table_type, project.tables()) == (ids, "TABLE", ["t"])
    assert (report.mode, report.rows_written, report.wrote) == (mode, 1, True)
    assert (plan.mode, plan.sql) == (mode, re.sub(r'OPTIONS \(labels = \[\("sqlx_.*\n', "", report.sql))
    if existing == "absent" or protected:
        assert "OR REPLACE" not in report.sql


def test_the_log_says_why_a_protected_table_is_not_rebuilt(project, caplog):
    project.execute(EXISTING["table"])
    project.define(t=incremental("protected: true"))
    with caplog.at_level(logging.INFO, "airflow_sqlx"):
        project.run(refresh=True)
    assert "incremental (a full refresh was asked for, but the table is protected)" in caplog.text


@pytest.mark.parametrize(
    "guarded",
    [
        """SELECT 2 AS id ${when(!incremental(), `WHERE "break"=1`)}""",
        """js { function guard() { return when(!incremental(), `declare stop bool default "break"=1`); } }
        pre_operations { ${guard()} }
        SELECT 2 AS id""",
    ],
    ids=["query", "pre-operation"],
)
def test_a_table_that_guards_itself_runs_incrementally_and_survives_a_refresh(project, guarded):
    project.execute(EXISTING["table"])
    project.define(t=f'config {{ type: "incremental" }}\n{guarded}')
    assert "break" not in project.run().sql
    with pytest.raises(ActionFailed) as failure:
        project.run(refresh=True, retries=2)
    assert not failure.value.retryable
    assert "break" in failure.value.report.sql
    project.run()
    assert project.ids() == [APPENDED, APPENDED, OLD]


@pytest.mark.parametrize(("status", "reason"), [(403, None), (429, None), (500, None), (404, "notThere")])
def test_only_a_definite_404_means_absent(project, proxy, status, reason):
    project.execute(EXISTING["table"])
    project.define(t=incremental())
    proxy.refuse("tables.get", status, reason=reason, times=ALWAYS)
    with pytest.raises(ActionFailed) as failure:
        project.run()
    assert failure.value.retryable
    assert (proxy.jobs(), project.ids()) == ([], [OLD])


def test_a_table_made_by_another_run_after_the_lookup_is_not_replaced(project):
    project.define(t=incremental())
    with pytest.raises(ActionFailed, match="Already Exists"):
        project.attempt(new_run(), on_plan=lambda _: project.execute(EXISTING["table"]))
    assert project.ids() == [OLD]


def test_a_table_that_an_overlapping_run_builds_after_the_lookup_is_added_to(project):
    project.define(t='config { type: "incremental" } SELECT 1 AS id')
    others = [project.run]
    project.attempt(new_run(), on_plan=lambda _: others and others.pop()())
    assert project.ids() == [1, 1]


def test_a_snapshot_is_never_replaced(project):
    project.execute("CREATE TABLE {ds}.base AS SELECT 9 AS id; CREATE SNAPSHOT TABLE {ds}.t CLONE {ds}.base")
    project.define(t='config { type: "table" }\nSELECT 1 AS id')
    with pytest.raises(ActionFailed, match="type SNAPSHOT"):
        project.run()
    assert project.ids() == [OLD]


def test_pre_operations_may_create_the_table(project):
    creates = "\npre_operations { CREATE TABLE IF NOT EXISTS ${self()} (id INT64) }"
    project.define(t=incremental() + creates, kept=incremental("protected: true") + creates)
    for name in ("t", "t", "kept", "kept"):
        project.run(name=name)
    assert project.ids() == project.ids("kept") == [BUILT, APPENDED]
    assert project.tables() == ["kept", "t"]


def test_variables_and_temporary_functions_reach_the_query_and_what_follows(project):
    project.define(
        t="""config { type: "table" }
        pre_operations { CREATE TEMP FUNCTION twice(n INT64) AS (n * 2) }
        pre_operations { DECLARE base INT64 DEFAULT 2 }
        SELECT twice(base) AS id
        post_operations { DECLARE more INT64 DEFAULT 3; INSERT INTO ${self()} VALUES (base + more) }"""
    )
    project.run()
    assert project.ids() == [4, 5]


def test_an_operations_parts_run_in_order_and_share_their_variables(project):
    project.define(
        t="""config { hasOutput: true, description: "made by hand", columns: { id: "the key" } }
        DECLARE one INT64 DEFAULT 1;
        CREATE TABLE ${self()} AS SELECT one AS id
        ---
        DECLARE two INT64 DEFAULT one + 1;
        INSERT INTO ${self()} VALUES (two) -- the second
        """
    )
    report = project.run()
    assert (report.mode, report.rows_written, project.ids()) == (Mode.OPERATION, 1, [1, 2])
    assert (project.table().description, project.table().schema[0].description) == ("made by hand", "the key")


def test_an_assertion_is_a_view_and_fails_with_the_count_but_not_the_rows(project):
    project.execute("CREATE TABLE {ds}.people AS SELECT * FROM UNNEST(['se' || 'cret', 'other']) AS name")
    project.define(t='config { type: "assertion" }\nSELECT * FROM {ds}.people')
    identity = new_run()
    with pytest.raises(AssertionFailed, match=rf"proj.{project.dataset}_checks.t: .* 2 rows") as failure:
        project.run(identity)
    assert "secret" not in str(failure.value)
    assert (failure.value.retryable, failure.value.report.failing_rows) == (False, 2)
    assert project.bigquery.get_table(f"{project.dataset}_checks.t").table_type == "VIEW"
    project.execute("DELETE FROM {ds}.people WHERE TRUE")
    assert project.run(identity).failing_rows == 0


def test_a_disabled_action_sends_nothing(project, proxy):
    project.define(t=incremental("disabled: true"))
    report = project.run(refresh=True)
    assert (report.mode, report.wrote, proxy.calls) == (Mode.DISABLED, False, [])


def test_what_only_dataform_can_run_fails_for_good_unless_disabled(project, proxy):
    project.define(t=incremental())
    target = project.action().target
    notebook = Unsupported(target=target, canonical_target=target, file="definitions/n.ipynb", feature="notebook")
    with pytest.raises(ActionFailed, match=r"definitions/n\.ipynb: .* notebook.* `exclude`") as failure:
        project.warehouse().run(notebook, new_run(), undated())
    assert not failure.value.retryable
    assert project.warehouse().run(replace(notebook, disabled=True), new_run(), undated()).mode is Mode.DISABLED
    assert proxy.calls == []
