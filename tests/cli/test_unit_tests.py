"""`test`, and `run --run-tests`."""

from datetime import date
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from google.api_core.exceptions import NotFound

from airflow_sqlx.cli.unit_tests import differences
from tests.cli.conftest import run_installed

pytestmark = pytest.mark.usefixtures("emulator")

SOURCE = 'config {type: "declaration"}'
DOUBLED = 'config {type: "incremental"} select n * 2 as n from ${ref("source")}'


def expecting(expected):
    return f"""config {{type: "test", dataset: "doubled"}}
input "source" {{ select 1 as n union all select 2 }}
{expected}"""


RIGHT = expecting("select 4 as n union all select 2")
WRONG = expecting("select 2 as n union all select 5")


def test_an_incremental_table_passes_whatever_the_order_of_rows(project):
    done = run_installed("test", project(source=SOURCE, doubled=DOUBLED, right=RIGHT))
    assert done.code == 0
    assert "1 unit test: 1 passed." in done.out


def test_a_failure_shows_the_rows_that_differ_also_in_junit(project, tmp_path):
    folder = project(
        source=SOURCE, doubled=DOUBLED, right=RIGHT, wrong=WRONG, broken=expecting("select '\x1b<' as n, x")
    )
    report = tmp_path / "reports/junit.xml"
    done = run_installed("test", folder, "--junit-xml", report)
    assert done.code == 1
    assert [line.strip() for line in done.out.splitlines() if "n=" in line] == ["- n=5", "+ n=4"]
    suite = ElementTree.parse(report).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    failures = {case.get("name"): case.findtext("failure") for case in suite}
    assert failures["right"] is None
    assert "- n=5" in failures["wrong"]
    assert "The query of the expected rows failed" in failures["broken"]


def test_json_has_the_shape_of_the_dataform_cli(cli, project):
    done = cli("test", project(source=SOURCE, doubled=DOUBLED, right=RIGHT, wrong=WRONG), "--json")
    assert [(entry["name"], entry["successful"]) for entry in done.json()] == [("right", True), ("wrong", False)]


def test_a_project_without_tests_fails_as_in_the_dataform_cli(cli, project):
    done = cli("test", project(source=SOURCE))
    assert done.code == 1
    assert "no unit tests" in done.err


def test_run_tests_stops_a_run_before_it_writes(cli, project, bigquery, dataset):
    folder = project(source='config {type: "view"} select 1 as n', doubled=DOUBLED, check=WRONG)
    assert cli("run", folder, "--run-tests").code == 1
    with pytest.raises(NotFound):
        bigquery.get_dataset(dataset)
    assert cli("run", project(check=RIGHT), "--run-tests").code == 0


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        (2, 2.0, True),
        (Decimal("29.10"), 29.1, True),
        (-0.0, 0, True),
        (float("nan"), float("nan"), True),
        ({"a": 1, "b": [2]}, {"b": [2.0], "a": 1}, True),
        (10, 100, False),
        (1, True, False),
        (1, "1", False),
        (None, "NULL", False),
        (None, "", False),
        (date(2026, 1, 1), "2026-01-01", False),
        (b"a", "a", False),
        ([1, 2], [2, 1], False),
        (2**62, 2**62 + 1, False),
        (Decimal("1" * 29 + ".1"), Decimal("1" * 29 + ".2"), False),
    ],
)
def test_which_values_are_equal(left, right, same):
    assert (not differences((["v"], [[left]]), (["v"], [[right]]))) is same


def test_columns_match_by_name_and_repeated_rows_count():
    assert differences((["a", "B"], [[1, 2]]), (["b", "A"], [[2, 1]])) == []
    assert differences((["a"], []), (["b"], [])) == ["Expected the columns b, but got a."]
    assert differences((["a"], [[1], [1]]), (["a"], [[1]])) == ["Not expected (1 row):\n+ a=1"]


def test_a_long_difference_is_cut_short():
    [message] = differences((["a"], [[n] for n in range(1000)]), (["a"], []))
    assert message.endswith("and 980 more")


NEW = 'select id, day, n from ${ref("source")}'
KEPT, OLD, CHANGED, ADDED = (
    f"select {key} as id, date '2026-01-0{day}' as day, {n} as n"
    for key, day, n in ((1, 1, 1), (2, 2, 1), (2, 2, 5), (3, 3, 7))
)
RUNS = {
    "append": ("", NEW, [KEPT, OLD, CHANGED, ADDED]),
    "watermark": (
        "",
        NEW + " ${when(incremental(), `where day > (select max(day) from ${self()})`)}",
        [KEPT, OLD, ADDED],
    ),
    "where": ("", NEW + "\nincremental_where { id > 2 }", [KEPT, OLD, ADDED]),
    "merge": ('uniqueKey: ["id"]', NEW, [KEPT, CHANGED, ADDED]),
    "overwrite": (
        'incrementalStrategy: "INSERT_OVERWRITE", bigquery: {partitionBy: "day"}',
        NEW,
        [KEPT, CHANGED, ADDED],
    ),
    "delete first": (
        "",
        "pre_operations { declare since default (select max(day) from ${self()});\n"
        "delete from ${self()} where day >= since }\n" + NEW + " where day >= since\n"
        "post_operations { insert into ${ref('audit')} select 1 }",
        [KEPT, CHANGED, ADDED],
    ),
    "replaced afterwards": (
        "",
        "pre_operations { create table if not exists ${self()} (id int64) }\n" + NEW + "\npost_operations { "
        "if true then create or replace table ${self()} cluster by id as "
        "select * from ${self()} where id != 2; end if }",
        [KEPT, ADDED],
    ),
    "new column": (
        'onSchemaChange: "EXTEND"',
        NEW.replace(" n ", " n, 'x' as more ") + " where id = 3",
        [KEPT + ", null as more", OLD + ", null", ADDED + ", 'x'"],
    ),
}


@pytest.mark.parametrize(("config", "sql", "expected"), RUNS.values(), ids=RUNS)
def test_an_incremental_run_is_judged_by_the_table_after_it(cli, project, bigquery, dataset, config, sql, expected):
    def check(rows):
        inputs = f'input "source" {{ {CHANGED} union all {ADDED} }}\ninput "t" {{ {KEPT} union all {OLD} }}\n'
        return f'config {{type: "test", dataset: "t"}}\n{inputs}{" union all ".join(rows)}'

    table = f'config {{type: "incremental", {config}}}\n{sql}'
    folder = project(source=SOURCE, audit=SOURCE, t=table, right=check(expected), wrong=check(expected[:-1]))
    right, wrong = cli("test", folder, "--json").json()
    assert (right["messages"], wrong["messages"][0].startswith("Not expected (1 row)")) == ([], True)
    with pytest.raises(NotFound):
        bigquery.get_dataset(dataset)


@pytest.mark.parametrize(
    "operation",
    [
        "delete from `${database()}.${schema()}.${name()}` where true",
        "delete from DATASET.t where true",
        "execute immediate 'truncate table DATASET.t'",
        "execute immediate 'select 9' into least",
        "begin set least = 9; insert into other.audit select 1; end",
    ],
)
def test_a_test_does_not_pass_by_leaving_out_what_changes_its_rows(cli, project, dataset, operation):
    table = f"""config {{type: "incremental"}}
        pre_operations {{ declare least default 0; {operation.replace("DATASET", dataset)} }}
        select id from ${{ref("source")}} where id > least"""
    check = """config {type: "test", dataset: "t"}
        input "source" { select 2 as id }
        input "t" { select 1 as id }
        select 1 as id union all select 2"""
    (result,) = cli("test", project(source=SOURCE, t=table, check=check), "--json").json()
    assert (result["successful"], "cannot" in result["messages"][0]) == (False, True)
