"""`show`, `query`, and the rows of a failed assertion."""

import io

import pytest

from tests.support.warehouse import rows

TABLE = 'config { type: "table" }\n'
NUMBERS = TABLE + "select n from unnest(generate_array(1, 30)) as n"
LOG = """config { type: "incremental" }
pre_operations {
  declare least default 28;
  delete from ${ref("numbers")} where n = 30
}
select n from ${ref("numbers")} where n > least ${when(incremental(), "and n < 30")} order by n desc -- last first
post_operations { drop table ${ref("numbers")} }"""


def test_show_runs_the_query_as_it_is_saved_and_writes_nothing(cli, project, emulator, bigquery, dataset):
    folder = project(numbers=NUMBERS)
    cli("run", folder)
    project(log=LOG)
    done = cli("show", folder, "log")
    assert done.out.split() == ["n", "--", "30", "29"]
    assert "definitions/log.sqlx:4" in done.err
    assert cli("show", folder, "definitions/log.sqlx", "--incremental", "--json").json() == [{"n": 29}]
    project(numbers=TABLE + "select 1 as n,\ntypo")
    assert cli("show", folder, "numbers").err.startswith("definitions/numbers.sqlx:3")
    done = cli("show", folder, "numbers", "--built", "--limit", "3", "--json")
    assert (len(done.json()), "The first 3 rows" in done.err) == (3, True)
    project(numbers='config { type: "declaration" }')
    assert len(cli("show", folder, "numbers", "--limit", "99", "--json").json()) == 30
    project(numbers=TABLE + f"delete from {dataset}.numbers where true")
    assert cli("show", folder, "numbers").code == 1
    assert rows(bigquery, f"select count(*) from {dataset}.numbers") == [(30,)]


def test_compiled_sql_needs_no_warehouse(cli, project, dataset, monkeypatch):
    monkeypatch.chdir(project(numbers=NUMBERS, log=LOG))
    assert cli("show", "numbers", "--sql").out == NUMBERS.removeprefix(TABLE) + "\n"
    sql = cli("show", "--sql", "--incremental", "log").out
    assert f"from `proj.{dataset}.numbers` where n > least and n < 30" in sql
    assert sql.startswith("declare least default 28;")
    done = cli("show", "nubmers", "--sql")
    assert (done.code, "Did you mean 'numbers'" in done.err) == (2, True)


def test_query_takes_refs_and_vars_and_prints_every_type(cli, project, emulator, monkeypatch):
    folder = project(numbers=NUMBERS)
    cli("run", folder)
    sql = 'select max(n) as n from ${ref("numbers")} where n < ${dataform.projectConfig.vars.most}'
    assert cli("query", folder, "--vars", "most=5", sql, "--json").json() == [{"n": 4}]
    assert cli("query", folder, 'select 1\nfrom ${ref("nubmers")}').err.startswith("<query>.sqlx:2")
    sql = """\ufeffselect 'é\\n\\x1b[2J' as text, numeric '1.1' as p, timestamp '2026-01-02 03:04:05.000006' as ts,\r
        b'a' as raw, [struct(date '2026-01-01' as day, true as ok)] as items, cast(null as int64) as nothing"""
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(sql.encode())))
    assert cli("query", folder, "-").out.splitlines()[2].split("  ") == [
        "é\\n\\x1b[2J",
        "1.1",
        "2026-01-02 03:04:05.000006+00:00",
        "YQ==",
        '[{"day": "2026-01-01", "ok": true}]',
        "NULL",
    ]


@pytest.mark.parametrize(("flags", "shown"), [((), 5), (("--failing-rows", "0"), 0)])
def test_a_failed_assertion_prints_a_few_rows_but_not_in_json(cli, project, emulator, flags, shown):
    check = """config { type: "assertion" } select concat('row', '-', cast(n as string)) as r from ${ref("numbers")}"""
    done = cli("run", project(numbers=NUMBERS, check=check), "--json", *flags)
    assert (done.code, done.err.count("row-"), done.out.count("row-")) == (1, shown, 0)


def test_a_closed_gate_prints_the_rows_that_it_kept_out(cli, project, emulator):
    table = 'config { type: "table", assertions: { nonNull: ["id"] } } select null + 1 as id, upper("ann") as name'
    done = cli("run", project(t=table, airflow_yaml="assertions: gate"))
    assert (done.code, '"name":"ANN"' in done.out) == (1, True)


def test_json_keeps_the_numbers_that_it_has_no_form_for(cli, project, emulator):
    sql = "select cast('nan' as float64) as a, [struct(cast('-inf' as float64) as x)] as b, numeric '0.000000001' as c"
    folder = project(numbers=NUMBERS)
    assert cli("query", folder, sql, "--json").json() == [{"a": "NaN", "b": [{"x": "-Infinity"}], "c": "0.000000001"}]
    assert "0.000000001" in cli("query", folder, sql).out


@pytest.mark.parametrize(
    "setting",
    ["execute immediate 'select 2' into v", "if true then set v = 2; drop table if exists a.b; end if", "call a.p(v)"],
)
def test_show_prints_no_rows_that_depend_on_what_it_leaves_out(cli, project, emulator, setting):
    operations = f"{TABLE}pre_operations {{ declare v default 1;\n{setting} }}\n"
    folder = project(uses=operations + "select v as n", other=operations + "select 2 as n")
    done = cli("show", folder, "uses")
    assert (done.code, done.out, done.err.startswith("definitions/uses.sqlx:3")) == (1, "", True)
    assert cli("show", folder, "other", "--json").json() == [{"n": 2}]


def test_a_dataset_called_temp_is_not_temporary(cli, project, emulator):
    table = TABLE + "pre_operations { create materialized view temp.v as select 1 as n }\nselect 1 as n"
    done = cli("show", project(t=table), "t")
    assert (done.code, "is left out" in done.err) == (0, True)
