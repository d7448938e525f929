"""SQL that works in Dataform, and that the statements around it must not break."""

import pytest

STEPS = """WITH RECURSIVE steps AS (SELECT 1 AS id UNION ALL SELECT id + 1 FROM steps WHERE id < 2),
  days AS (SELECT DATE '2026-01-01' AS day)
SELECT id, day FROM steps CROSS JOIN days"""
OVERWRITE = 'incrementalStrategy: "INSERT_OVERWRITE", bigquery: { partitionBy: "day" }'
EXTEND = 'config { type: "incremental", onSchemaChange: "EXTEND" }\n'
NEWER = "${when(incremental(), `WHERE id > (SELECT MAX(id) FROM ${self()})`)}"
WORK = "DROP TABLE IF EXISTS {ds}.work; CREATE TABLE {ds}.work AS SELECT * FROM {ds}.source"


@pytest.mark.parametrize(
    ("config", "ids"),
    [
        ("", [1, 1, 2, 2]),
        ('uniqueKey: ["id"]', [1, 2]),
        (OVERWRITE, [1, 2]),
        (f'{OVERWRITE}, onSchemaChange: "EXTEND"', [1, 2]),
    ],
    ids=["append", "merge", "overwrite", "extend"],
)
@pytest.mark.parametrize("before", ["", "pre_operations { DECLARE n INT64 }"], ids=["alone", "after a variable"])
def test_a_recursive_query_is_written_incrementally(shop, config, ids, before):
    shop.write(t=f'config {{ type: "incremental", {config} }}\n{before}\n{STEPS}')
    shop.run(times=2)
    assert shop.ids() == ids


def test_a_recursive_query_loads_a_date_again(shop):
    dated = STEPS.replace("2026-01-01", "${dataform.projectConfig.vars.day}")
    shop.write({"airflow.yaml": 'vars: {day: "{{ ds }}"}'}, t=f'config {{ type: "incremental" }}\n{dated}')
    for day in (1, 2, 1):
        shop.run("--date", f"2026-01-0{day}")
    assert shop.ids() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "source",
    [
        f"pre_operations {{ {WORK} }}\nSELECT * FROM {{ds}}.work {NEWER}",
        f"pre_operations {{ {WORK} }}\nSELECT * FROM {{ds}}.work {NEWER}\npost_operations {{ DROP TABLE {{ds}}.work }}",
        f"pre_operations {{ CALL {{ds}}.make_work() }}\nSELECT * FROM {{ds}}.work {NEWER}",
        "pre_operations { DECLARE newest DEFAULT (SELECT MAX(id) FROM {ds}.source); DROP TABLE IF EXISTS {ds}.work;\n"
        "CREATE OR REPLACE TABLE {ds}.work AS SELECT * FROM {ds}.source }\nSELECT * FROM {ds}.work WHERE id = newest",
        f"pre_operations {{ IF FALSE THEN RETURN; END IF; {WORK} }}\nSELECT * FROM {{ds}}.work {NEWER}",
    ],
    ids=["kept", "dropped", "by a procedure", "beside a variable", "after a guard"],
)
def test_a_new_column_of_a_work_table_is_filled_at_once(shop, source):
    shop.execute("CREATE TABLE {ds}.source AS SELECT 1 AS id")
    shop.execute(f"CREATE PROCEDURE {{ds}}.make_work() BEGIN {WORK}; END")
    shop.write(t=EXTEND + source)
    shop.run()
    shop.execute("CREATE OR REPLACE TABLE {ds}.source AS SELECT 2 AS id, 'new' AS note")
    shop.run()
    assert shop.rows() == [(1, None), (2, "new")]


def test_pre_operations_that_ran_ahead_of_the_probe_are_not_repeated(shop, proxy):
    shop.execute("CREATE TABLE {ds}.source AS SELECT 1 AS id; CREATE TABLE {ds}.log (id INT64)")
    shop.write(t=f"{EXTEND}pre_operations {{ INSERT {{ds}}.log VALUES (1); {WORK} }}\nSELECT * FROM {{ds}}.work")
    shop.run()
    proxy.fail_statement("INSERT INTO")
    shop.fail("--run-id", shop.dataset)
    shop.run("--run-id", shop.dataset, times=2)
    assert (shop.ids(), shop.ids("log")) == ([1, 1], [1, 1])


@pytest.mark.parametrize("protected", ["true", "false"])
@pytest.mark.parametrize("fails_first", [False, True])
def test_a_pre_operation_may_create_the_table_that_its_query_reads(shop, proxy, protected, fails_first):
    shop.write(
        t=f'config {{ type: "incremental", protected: {protected} }}\n'
        "pre_operations { CREATE TABLE IF NOT EXISTS ${self()} (note STRING, id INT64) }\n"
        f"SELECT id, 'x' AS note FROM UNNEST([1, 2]) AS id {NEWER}"
    )
    if fails_first:
        proxy.fail_statement("INSERT INTO|CREATE TABLE `")
        shop.fail()
    shop.run(times=2)
    assert shop.ids() == [1, 2]
    assert protected == "false" or not proxy.jobs("DROP|REPLACE")


def test_an_overwrite_prunes_by_the_column_also_for_rows_without_a_time(shop):
    layout = 'partitionBy: "DATE(seen)", requirePartitionFilter: true'
    shop.write(
        t=f'config {{ type: "incremental", incrementalStrategy: "INSERT_OVERWRITE", bigquery: {{ {layout} }} }}\n'
        "SELECT 1 AS id, TIMESTAMP '2026-01-01' AS seen UNION ALL SELECT 2, NULL"
    )
    shop.run(times=2)
    assert shop.rows("t", "id", "seen IS NULL OR seen > '2000-01-01'") == [(1,), (2,)]


def test_a_doubled_comma_in_a_list_is_passed_over(shop):
    shop.write(t='config { type: "table", assertions: { nonNull: ["id", , "note"] } }\nSELECT 1 AS id, NULL AS note')
    assert "returned 1 row" in shop.fail()


@pytest.mark.parametrize(
    ("core", "kept"), [("3.0.0", ""), ("3.0.7", "script"), ("3.0.12", "script file"), ("3.0.62", "")]
)
@pytest.mark.parametrize("pinned_in", ["settings", "package.json"])
def test_a_table_that_the_pinned_core_protects_is_protected(shop, core, kept, pinned_in):
    settings = "defaultProject: proj\ndefaultDataset: {ds}\ndefaultLocation: US\n"
    pin = {"workflow_settings.yaml": f"{settings}dataformCoreVersion: {core}"}
    if pinned_in == "package.json":
        pin = {pinned_in: f'{{"dependencies": {{"@dataform/core": "{core}"}}}}'}
    script = """publish("script", {type: "incremental"}).query("SELECT 1 AS id");
        publish("open", {type: "incremental", protected: false}).query("SELECT 1 AS id");"""
    shop.write(pin | {"definitions/tables.js": script}, file='config { type: "incremental" }\nSELECT 1 AS id')
    shop.run()
    shop.run("--full-refresh")
    assert [name for name in ("script", "file", "open") if shop.ids(name) == [1, 1]] == kept.split()


DAYS_WORK = (
    "CREATE OR REPLACE TABLE {ds}.work AS SELECT EXTRACT(DAY FROM DATE '${dataform.projectConfig.vars.day}') AS id"
)


@pytest.mark.parametrize(
    ("source", "goes_on"),
    [
        (f"{EXTEND}pre_operations {{ {DAYS_WORK} }}\nSELECT * FROM {{ds}}.work", True),
        (f"{DAYS_WORK}\n---\nINSERT INTO {{ds}}.t SELECT * FROM {{ds}}.work", True),
        (f"{EXTEND}pre_operations {{ INSERT {{ds}}.log VALUES (1); {DAYS_WORK} }}\nSELECT * FROM {{ds}}.work", False),
        (f"INSERT {{ds}}.log VALUES (1);\n{DAYS_WORK}\n---\nINSERT INTO {{ds}}.t SELECT * FROM {{ds}}.work", False),
    ],
    ids=["table", "operation", "table with a log", "operation with a log"],
)
def test_going_on_never_reads_another_runs_work_table(shop, proxy, source, goes_on):
    shop.execute("CREATE TABLE {ds}.t (id INT64); CREATE TABLE {ds}.log (id INT64)")
    shop.write(
        {"airflow.yaml": 'vars: {day: "{{ ds }}"}\n' + ("reloads: {t: append}" if EXTEND in source else "")}, t=source
    )
    proxy.refuse("jobs.insert", 403, match="INSERT INTO")
    shop.fail("--date", "2026-01-02", "--run-id", shop.dataset)
    shop.run("--date", "2026-01-03")
    assert shop.call("run", "--run-id", shop.dataset) == (not goes_on), shop.output
    assert shop.ids() == ([2, 3] if goes_on else [3])
    assert goes_on or "work has changed since" in shop.output


def test_a_probe_does_not_make_a_table_ahead_of_the_delete_that_it_depends_on(shop):
    shop.execute("CREATE TABLE {ds}.source AS SELECT 1 AS id; CREATE TABLE {ds}.t AS SELECT 1 AS id")
    shop.write(
        t=EXTEND
        + """pre_operations { DECLARE n DEFAULT (SELECT MAX(id) FROM {ds}.source); DELETE ${self()} WHERE id = n;
          CREATE TABLE IF NOT EXISTS {ds}.work AS SELECT * FROM {ds}.source WHERE id NOT IN (SELECT id FROM ${self()}) }
        SELECT * FROM {ds}.work WHERE id <= n"""
    )
    assert "Use a temporary table" in shop.fail()
    assert shop.ids() == [1]


def test_the_stub_of_a_protected_table_gives_way_to_its_columns_and_layout(shop):
    shop.write(
        t='config { type: "incremental", protected: true, bigquery: { partitionBy: "day" } }\n'
        "pre_operations { CREATE TABLE IF NOT EXISTS ${self()} (id INT64) }\n"
        "SELECT id, DATE '2026-01-01' AS day FROM UNNEST([1, 2]) AS id WHERE id NOT IN (SELECT id FROM ${self()})"
    )
    shop.run("--full-refresh", times=2)
    assert (shop.ids(), shop.table().time_partitioning.field) == ([1, 2], "day")
