"""The compile cases of tests/cases, each with its right result."""

import pytest
import sqlglot

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.compiler.diagnostics import CompileError
from tests.compiler.graphs import by_name, needs, texts, warnings
from tests.support.projects import CASES


def actions(case):
    return by_name(compile_project(CASES / case))


def errors(case):
    with pytest.raises(CompileError) as caught:
        compile_project(CASES / case)
    return [(error.file.removeprefix("definitions/"), error.line, error.message) for error in caught.value.errors]


@pytest.mark.parametrize(
    "case",
    ["backslash-in-comment", "backtick-in-comment", "backtick-in-string", "ref-in-dash-comment", "trailing-semicolon"],
)
def test_sql_is_kept_exactly(case):
    for action in actions(case).values():
        _, sql = (CASES / case / action.file).read_text().split("}", 1)
        assert (action.script.query.text, action.dependencies) == (sql, ())


def test_dashes_in_a_quoted_identifier_start_no_comment():
    action = actions("dashes-in-quoted-identifier")["a"]
    assert (action.script.query.text.strip(), needs(action)) == (
        "select 1 as `low--high` from `proj.ds.base`",
        ["base"],
    )


def test_hash_comment_hides_quotes_but_not_placeholders():
    found = actions("hash-comment")
    assert found["a"].script.query.text.strip() == "# the customer's id\nselect id from `proj.ds.base`"
    assert texts(found["a"].script.post_operations) == (" select 2 ",)
    assert needs(found["b"]) == ["base"]


def test_config_needs_no_space():
    assert [action.type for action in actions("config-no-space").values()] == ["table", "table"]


def test_two_pre_operations_blocks_both_run_in_order():
    script = actions("two-preop-blocks")["a"].script
    assert texts(script.pre_operations) == (" declare lo int64 default 1 ", " declare hi int64 default 2 ")


@pytest.mark.parametrize(("case", "value"), [("two-js-blocks", 3), ("js-implicit-global", 5)])
def test_js_blocks(case, value):
    assert {action.script.query.text.strip() for action in actions(case).values()} == {f"select {value} as n"}


def test_type_chains():
    found = {name: (action.type, action.script.query.text) for name, action in actions("js-type-chain").items()}
    assert found == {"chained": ("incremental", "select 1 as id"), "chained_view": ("view", "select 1 as id")}


def test_shared_config_is_not_changed():
    storages = [action.storage for action in actions("shared-config-mutated").values()]
    assert [(each.partition_by, each.cluster_by) for each in storages] == [("sold_on", ("shop",))] * 2


def test_multiline_row_condition_is_valid_sql():
    query = actions("multiline-row-condition")["ds_a_assertions_rowConditions"].query.text
    assert r"'qty > 0\n  and qty < 100'" in query
    assert sqlglot.parse_one(query, "bigquery").selects[0].this.this == "qty > 0\n  and qty < 100"


def test_separator(compiled):
    [(file, line, message)] = errors("separator")
    assert (file, line) == ("a.sqlx", 3)
    assert "--- at the end of a line" in message
    [operation] = compiled({"ops.sqlx": (CASES / "separator/definitions/ops.sqlx").read_text()}).actions
    assert [statement.text.strip() for statement in operation.statements] == [
        "select 1",
        "select 2\n----\n--- heading\n, 3",
    ]


def test_literal_dollar_brace(compiled):
    [(file, line, message)] = errors("literal-dollar-brace")
    assert (file, line) == ("a.sqlx", 2)
    assert "customer is not defined" in message
    assert '${"$"}{' in message
    [action] = compiled({"b.sqlx": (CASES / "literal-dollar-brace/definitions/b.sqlx").read_text()}).actions
    assert action.script.query.text.strip() == "select 'Dear ${customer}' as tpl"


def test_backslash_in_when_is_dropped_with_a_warning():
    graph = compile_project(CASES / "backslash-in-when")
    assert graph.actions[0].incremental.script.query.text.strip().endswith("r'\\d')\nand regexp_contains(sku, r'd')")
    assert warnings(graph) == [
        r"a.sqlx:3: JavaScript does not keep the backslash of \d in a string. Write \\d to keep it."
    ]


def test_ambiguous_ref():
    message = "The name 'shop' is ambiguous. It may mean proj.north.shop or proj.south.shop."
    assert errors("ambiguous-ref") == [("bad.sqlx", 2, message)]


def test_resolve_unknown():
    assert errors("resolve-unknown") == [("a.sqlx", 2, "Could not resolve 'nowhere'.")]


def test_documented_assertion_names_get_the_real_ones():
    found = errors("documented-assertion-names")
    assert [error[:2] for error in found] == [("a.sqlx", 1), ("b.sqlx", 1)]
    assert all("'ds_up_assertions_uniqueKey_0' and 'ds_up_assertions_rowConditions'" in error[2] for error in found)


def test_assertion_dependency_cycle():
    [(_, _, message)] = errors("assertion-dependency-cycle")
    assert "ds.down -> checks.totals_match -> ds.down" in message
    assert "dependOnDependencyAssertions" in message


def test_dependency_by_qualified_name():
    assert [str(target) for target in actions("dependency-qualified-name")["a"].dependencies] == ["proj.stage.base"]


def test_empty_assertions():
    assert list(actions("empty-assertions")) == ["a"]


def test_materialized_view():
    view = actions("materialized-view")["a"]
    assert (view.materialized, view.storage.partition_by, view.storage.cluster_by) == (True, "sold_on", ("shop",))


def test_protected_is_false_unless_set():
    found = {name: action.protected for name, action in actions("protected-default").items()}
    assert found == {"from_yaml": False, "from_sqlx": False, "from_sqlx_true": True, "from_js_config": False}


def test_empty_operations_are_dropped():
    action = actions("empty-preop")["a"]
    assert (texts(action.script.pre_operations), texts(action.script.post_operations)) == ((), ())
    assert texts(action.incremental.script.pre_operations) == (" delete from `proj.ds.a` where id < 0 ",)
