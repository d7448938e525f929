import pytest

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.compiler.options import Overrides
from airflow_sqlx.graph.outline import actions_by_id, in_order, outline_of, restrict, with_assertion_policies
from airflow_sqlx.graph.selection import Selection, SelectionError, select, select_across
from airflow_sqlx.runs.listing import describe
from tests.support.projects import write_project

SHOP = """
declare({name: "source"});
publish("raw", {type: "incremental", tags: ["load"]}).query(ctx => `select * from ${ctx.ref("source")}`);
publish("orders", {type: "incremental", assertions: {nonNull: ["id"]}}).query(ctx => `from ${ctx.ref("raw")}`);
publish("history", {type: "incremental", protected: true}).query(ctx => `from ${ctx.ref("raw")}`);
publish("report", {type: "view", tags: ["daily"]}).query(ctx => `from ${ctx.ref("orders")}`);
"""
CHECK = "ds_orders_assertions_rowConditions"


def outline_from(folder, script, assertions="fail", **overrides):
    graph = compile_project(write_project(folder, {"definitions/all.js": script}), Overrides(**overrides))
    nodes = outline_of(actions_by_id(graph))
    return with_assertion_policies(nodes, {key: assertions for key, node in nodes.items() if node.kind == "assertion"})


def short(ids):
    return {node_id.partition(".")[2] for node_id in ids}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return outline_from(tmp_path_factory.mktemp("shop"), SHOP, dataset_suffix="dev")


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, {"raw", "orders", CHECK, "history", "report"}),
        ({"actions": ("orders",)}, {"orders", CHECK}),
        ({"actions": ("ds.raw",)}, {"raw"}),
        ({"actions": ("ds_dev.raw",)}, {"raw"}),
        ({"actions": ("proj.ds.raw",)}, {"raw"}),
        ({"actions": ("r*",)}, {"raw", "report"}),
        ({"actions": ("ds.*t*y",)}, {"history"}),
        ({"tags": ("load", "daily")}, {"raw", "report"}),
        ({"actions": ("history",), "tags": ("daily",)}, {"history", "report"}),
        ({"actions": ("report",), "include_dependencies": True}, {"raw", "orders", CHECK, "report"}),
        ({"actions": ("orders",), "include_dependents": True}, {"orders", CHECK, "report"}),
        (
            {"actions": ("orders",), "include_dependencies": True, "include_dependents": True},
            {"raw", "orders", CHECK, "report"},
        ),
        ({"actions": ("report",), "include_dependencies": True, "exclude": ("orders",)}, {"raw", "report"}),
        ({"actions": ("orders",), "exclude": ("*_assertions_*",)}, {"orders"}),
    ],
)
def test_what_a_selection_includes(shop, selection, expected):
    assert short(select(shop, Selection(**selection))) == expected


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, set()),
        ({"full_refresh": True}, {"raw", "orders", "history"}),
        ({"full_refresh": True, "actions": ("report",), "include_dependencies": True}, {"raw", "orders"}),
        ({"full_refresh_tables": ("orders",)}, {"orders"}),
        ({"full_refresh_tables": ("orders",), "full_refresh": True}, {"orders"}),
    ],
)
def test_what_a_selection_refreshes(shop, selection, expected):
    assert short(key for key, step in select(shop, Selection(**selection)).items() if step.refresh) == expected


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"actions": ("ordres",)}, "actions: no action matches 'ordres'. Did you mean 'orders'"),
        ({"exclude": ("ds.histroy",)}, "exclude: no action matches 'ds.histroy'. Did you mean 'ds.history'"),
        ({"actions": ("x*",)}, "no action matches"),
        ({"actions": ("source",)}, "is a declaration. To run what reads it, include dependents"),
        ({"tags": ("dayly",)}, "Did you mean 'daily'"),
        ({"actions": ("raw",), "full_refresh_tables": ("orders",)}, "not among the actions that this run includes"),
    ],
)
def test_a_wrong_name_is_refused(shop, selection, message):
    with pytest.raises(SelectionError, match=message):
        select(shop, Selection(**selection))


def test_a_name_in_two_datasets_must_be_qualified(tmp_path):
    outline = outline_from(tmp_path, '["a", "b"].forEach(schema => publish("t", {schema}).query("select 1"))')
    with pytest.raises(SelectionError, match=r"could be a\.t or b\.t"):
        select(outline, Selection(actions=("t",)))
    assert list(select(outline, Selection(actions=("b.t",)))) == ["b.t"]


def test_a_name_need_only_be_known_to_one_project(shop, tmp_path):
    other = outline_from(tmp_path, 'publish("other").query("select 1")')
    assert [short(steps) for steps in select_across([shop, other], Selection(actions=("other",)))] == [set(), {"other"}]


def test_the_listing_marks_what_a_refresh_reaches_only_as_a_dependency(shop):
    selection = Selection(actions=("orders", "history"), include_dependencies=True, full_refresh=True)
    lines = describe(shop, select(shop, selection))
    assert lines[:4] == [
        "This run includes 4 of 5 actions.",
        "WILL BE REBUILT, losing the rows that they hold now (2):",
        "  proj.ds_dev.raw  <- only as a dependency",
        "  proj.ds_dev.orders",
    ]
    assert lines[4].startswith("Protected")
    assert lines[5] == "  proj.ds_dev.history"


def test_order_is_kept_through_what_is_left_out(shop):
    assert restrict(shop, {"ds.raw", "ds.report"})["ds.report"].dependencies == ("ds.raw",)


def test_ids_are_legal_unique_and_free_of_suffixes(tmp_path):
    script = """
    ["a b", "a/b", "a_b", "été", "x".repeat(400)].forEach(name => operate(name).queries("select 1"));
    ["one", "two"].forEach(database => publish("same", {database}).query("select 1"));
    """
    ids = list(outline_from(tmp_path, script))
    assert len(ids) == 7
    assert {"ds.a_b", "ds.été"} < set(ids)
    assert all(len(key) <= 180 and not set(key) & set(" /") for key in ids)
    assert list(outline_from(tmp_path, script, project_suffix="p", dataset_suffix="d", name_prefix="n")) == ids


def test_blocking_assertions_go_ahead_of_readers_but_make_no_cycle(tmp_path):
    comparison = 'assert("same").query(ctx => `from ${ctx.ref("raw")}, ${ctx.ref("report")}`);'
    outline = outline_from(tmp_path, SHOP + comparison, "block")
    assert short(outline["ds.report"].dependencies) == {"orders", CHECK}
    assert short(outline["ds.history"].dependencies) == {"raw", "same"}
    assert short(outline["ds.orders"].dependencies) == {"raw"}
    assert len(list(in_order(outline))) == 6


def test_skipped_assertions_leave_their_order_behind(tmp_path):
    last = f'publish("last", {{dependencies: ["{CHECK}"]}}).query("select 1");'
    outline = outline_from(tmp_path, SHOP + last, "skip")
    assert CHECK not in short(outline)
    assert outline["ds.last"].dependencies == ("ds.orders",)
