"""Config keys and builder methods: what they set, what is refused, and what only earns a warning."""

import pytest
import sqlglot

from airflow_sqlx.compiler.options import Overrides
from airflow_sqlx.graph.model import Column, Target, Unsupported
from tests.compiler.graphs import by_name, needs, table, texts, warnings


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("incremental", "protcted: true", "Unknown config key 'protcted'. Did you mean 'protected'"),
        ("incremental", "protcted: false", "Unknown config key 'protcted'."),
        (
            "table",
            "bigquery: {partitonBy: 'd'}",
            "Unknown config key 'bigquery.partitonBy'. Did you mean 'partitionBy'",
        ),
        ("table", "assertions: {nonnull: ['a']}", "Did you mean 'nonNull'"),
        ("table", "nonNull: ['a']", "It belongs under assertions."),
        ("incremental", "bigquery: {uniqueKey: ['a']}", "It belongs in the config itself"),
        ("table", "columns: {a: {bigqueryPolicyTag: 'p'}}", "Did you mean 'bigqueryPolicyTags'"),
        ("table", "dependencies: [{name: 'b', includeDependentAssertion: true}]", "'includeDependentAssertions'"),
        ("table", "protected: true", "protected cannot be used with the type table."),
        ("view", "protected: true", "protected cannot be used with the type view."),
        ("operations", "assertions: {nonNull: ['a']}", "nonNull cannot be used with the type operations."),
        ("table", "dependencies: [[[]]]", "dependencies must be a name, or an object with a name"),
        ("table", "tags: [1]", "tags must be a list of strings, but item 1 is 1."),
        ("table", "partitionExpirationDays: 1.5", "partitionExpirationDays must be a whole number"),
        ("incremental", "onSchemaChange: 'grow'", "must be one of IGNORE, FAIL, EXTEND, SYNCHRONIZE"),
        ("incremental", "incrementalStrategy: 'insert_overwrite'", "needs partitionBy"),
        ("incremental", "incrementalStrategy: 'merge'", "needs a uniqueKey"),
        ("incremental", "uniqueKey: 'a', updatePartitionFilter: 'x', incrementalPredicates: ['y']", "not both"),
        ("view", "partitionBy: 'd'", "only with materialized: true"),
        ("table", "assertions: {uniqueKey: 'a', uniqueKeys: [['b']]}", "not both"),
        ("operations", "columns: {a: 'b'}", "only with hasOutput: true"),
        ("table", "iceberg: {}", "needs a bucketName"),
        ("table", "iceberg: {bucketName: 'b', connection: 'x`'}", "must be DEFAULT"),
    ],
)
def test_refused_at_the_line_of_the_key(refused, kind, config, message):
    [error] = refused({"a.sqlx": table(f"\n\n{config}\n", kind=kind)})
    assert error.startswith("a.sqlx:3: ")
    assert message in error


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (table(kind="tabel"), "Unknown type 'tabel'. Did you mean 'table'"),
        ("config { type: dataform.misspelt }", "Unknown type 'undefined'."),
        ("config { type: 'view', description: dataform.resolve('a') } q", "cannot be resolved this early"),
        (table("name: 'a`; drop'"), "cannot hold '`'"),
        (table("name: 'b.c'"), "cannot hold a dot"),
        (table("disabled: () => true"), "disabled is a function"),
        (table(sql="${ctx.config({schema: 'other'})}"), "SQL cannot change its name"),
    ],
)
def test_refused_actions(refused, source, message):
    [error] = refused({"a.sqlx": source})
    assert message in error


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("uniqueKey: ['a']", "uniqueKey has no effect on the type table."),
        ("protected: false", "protected has no effect on the type table."),
        ("redshift: {distKey: 'a'}", "redshift is for another warehouse"),
        ("columns: {a: {dimension: 'category'}}", "'dimension' has no effect."),
        ("disabled: 'false'", 'the string "false", which counts as true'),
        ("requirePartitionFilter: true", "no effect without partitionBy"),
    ],
)
def test_harmless_keys_are_warnings(compiled, config, message):
    [warning] = warnings(compiled({"a.sqlx": table(config)}))
    assert message in warning


def test_older_spellings(compiled):
    script = """
        publish("a", {type: "table", tags: "one", query: "q", descriptor: {id: "Key"}, bigquery: {partitionBy: ""}})
        operate("b").config({dependencies: "a"}).query(ctx => ["x", "y"])
        publish("c").type("inline").query(ctx => `select * from ${ctx.ref("a")}`)
        publish("d", ctx => `select * from ${ctx.ref("c")}`)
    """
    found = by_name(compiled({"old.js": script}))
    assert (found["a"].tags, found["a"].columns) == (("one",), (Column(path=("id",), description="Key"),))
    assert (texts(found["b"].statements), needs(found["b"])) == (("x", "y"), ["a"])
    assert (found["d"].script.query.text, needs(found["d"])) == ("select * from (select * from `proj.ds.a`)", ["a"])
    assert "c" not in found


def test_rules_of_core_2_hold_where_it_is_declared(compiled):
    files = {
        "/package.json": '{"dependencies": {"@dataform/core": "^2.9.0"}}',
        "includes/a.js": "exports.n = 1",
        "includes/b.js": "exports.n = a.n + 1",
        "orders.daily.sqlx": table(sql="${b.n}"),
    }
    assert by_name(compiled(files))["orders"].script.query.text.strip() == "2"


def test_every_method_chains_and_keeps_what_came_before(compiled):
    script = """
        const config = {tags: ["a"], bigquery: {partitionBy: "day"}};
        publish("t", config).query("q").preOps("p").tags("b").type("incremental").uniqueKey(["id"]).hermetic(true)
          .bigquery({clusterBy: ["id"]}).protected(true).schema("other").where(ctx => ctx.self()).postOps(["x", "y"]);
        config.bigquery.partitionBy = "changed later";
    """
    [action] = compiled({"a.js": script}).actions
    assert (action.tags, action.protected, action.incremental.strategy) == (("a", "b"), True, "merge")
    assert (action.storage.partition_by, action.storage.cluster_by) == ("day", ("id",))
    assert (texts(action.script.pre_operations), texts(action.script.post_operations)) == (("p",), ("x", "y"))
    assert (action.incremental.where.text, action.canonical_target.dataset) == ("`proj.other.t`", "other")


def test_an_undefined_argument_turns_nothing_on_but_safeguards(compiled):
    script = "publish('a', 'q').materialized(undefined); publish('b', 'q').type('incremental').protected()"
    view, incremental = compiled({"a.js": script}).actions
    assert (view.materialized, incremental.protected) == (False, True)


def test_sql_may_configure_its_action(compiled):
    sql = "${ctx.tags('late')}${ctx.preOps('once')}select 1"
    action, check = compiled({"a.sqlx": table("assertions: {nonNull: 'id'}", sql, "incremental")}).actions
    assert (texts(action.script.pre_operations), texts(action.incremental.script.pre_operations)) == (
        ("once",),
        ("once",),
    )
    assert check.tags == ("late",)


def test_overrides_change_targets_but_never_canonical_targets(compiled):
    files = {
        "a.sqlx": table("assertions: {nonNull: 'id'}", "${ref('raw')} ${self()} ${dataform.projectConfig.vars.v}"),
        "raw.sqlx": table("schema: 'in'", "", "declaration"),
    }
    affixes = {"project_suffix": "p", "dataset_suffix": "d", "name_prefix": "n"}
    overrides = Overrides(default_dataset="other", disable_assertions=True, vars={"v": "7"}, **affixes)
    plain, changed = compiled(files).actions, compiled(files, overrides).actions
    assert [each.canonical_target for each in changed] == [each.canonical_target for each in plain]
    assert changed[0].script.query.text.strip() == "`proj.in.raw` `proj_p.other_d.n_a` 7"
    assert changed[1].target == Target("proj_p", "ds_checks_d", "n_other_a_assertions_rowConditions")
    assert (changed[1].parent, changed[1].disabled, changed[0].disabled) == (changed[0].target, True, False)


def test_dependencies_on_assertions(compiled):
    files = {
        "up.sqlx": table("assertions: {nonNull: 'id'}"),
        "check.sqlx": table(sql="${ref('ds', 'up')}", kind="assertion"),
        "all.sqlx": table("dependOnDependencyAssertions: true", "${ref('up')}"),
        "one.sqlx": table("dependencies: [{name: 'up', includeDependentAssertions: true}]", "${ref('up')}"),
        "none.sqlx": table(
            "dependOnDependencyAssertions: true", "${ref({name: 'up', includeDependentAssertions: false})}"
        ),
    }
    found = by_name(compiled(files))
    assert needs(found["all"]) == needs(found["one"]) == ["up", "check", "ds_up_assertions_rowConditions"]
    assert needs(found["none"]) == ["up"]


@pytest.mark.parametrize("partition", ["day", "DATE(day)", "timestamp_trunc(day, HOUR)", "RANGE_BUCKET(day, [1])"])
def test_built_in_assertions_filter_on_the_partition_column(compiled, partition):
    config = f"partitionBy: '{partition}', requirePartitionFilter: true, assertions: {{uniqueKey: 'a', nonNull: 'a'}}"
    _, unique, conditions = compiled({"a.sqlx": table(config)}).actions
    assert all("WHERE (day IS NULL OR day IS NOT NULL)" in check.query.text for check in (unique, conditions))


@pytest.mark.parametrize("condition", ["a != 'it\\'s'", "a > 0 -- why", "a > 0 # why", 'a != r"\\d"', "a or\r\nb"])
def test_any_row_condition_gives_valid_sql(compiled, condition):
    _, check = compiled({"a.sqlx": table(f"assertions: {{rowConditions: [{condition!r}, 'b']}}")}).actions
    assert sqlglot.parse_one(check.query.text, "bigquery").left.selects[0].this.this == condition


def test_built_in_assertions_find_bad_rows_in_every_partition(compiled, bigquery, dataset):
    config = f"""schema: '{dataset}', partitionBy: 'day', requirePartitionFilter: true,
        assertions: {{uniqueKey: 'id', rowConditions: ['id > 1 or id < 0 -- not one']}}"""
    _, unique, conditions = compiled({"t.sqlx": table(config)}).actions
    bigquery.create_dataset(dataset)
    bigquery.query_and_wait(
        f"create table {dataset}.t partition by day options (require_partition_filter = true) as "
        "select 1 as id, date '2026-01-01' as day union all select 1, null union all select 2, null"
    )
    assert [tuple(row) for row in bigquery.query_and_wait(unique.query.text)] == [(1, 2)]
    assert [row["id"] for row in bigquery.query_and_wait(conditions.query.text)] == [1, 1]


def test_what_cannot_run_keeps_its_edges(compiled):
    files = {
        "up.sqlx": table(),
        "actions.yaml": (
            "actions:\n- notebook: {filename: book.ipynb, dependencyTargets: [{name: up}]}\n"
            "- dataPreparation: {filename: prep.dp.yaml, dependencyTargets: [{name: up}]}"
        ),
        "book.ipynb": '{"cells": []}',
        "prep.dp.yaml": "nodes:\n- destination: {table: {dataset: out, table: prepared}}",
        "clean.dp.sqlx": table(sql="from ${ref('up')} |> ${EXPECT} true", kind="dataPreparation"),
        "graph.yaml": "name: net\nentities:\n- data_source_string: proj.ds.up\n- dataSourceString: far.away.t",
        "jit.js": "publish('late', {type: 'table', dependencies: ['up']}).jitCode(async () => 'select 1')",
        "down.sqlx": table(sql="${ref('prepared')} ${ref('late')}"),
    }
    graph = compiled(files)
    found = {action.target.name: action for action in graph.actions if isinstance(action, Unsupported)}
    assert {name: (action.feature, needs(action)) for name, action in found.items()} == {
        "book": ("notebook", ["up"]),
        "prepared": ("data preparation", ["up"]),
        "clean": ("data preparation", ["up"]),
        "net": ("property graph", ["up"]),
        "late": ("just-in-time action", ["up"]),
    }
    assert (needs(by_name(graph)["down"]), len(graph.warnings)) == (["prepared", "late"], 5)


def test_actions_yaml(compiled, refused):
    files = {"actions.yaml": "actions:\n- view:\n    filename: a.sql", "a.sql": "select '${x}\\n'", "spare.sql": ""}
    graph = compiled(files)
    assert (graph.actions[0].script.query.text, graph.actions[0].file) == ("select '${x}\\n'", "definitions/a.sql")
    assert warnings(graph)[0].startswith("spare.sql: Nothing uses this file.")
    files["actions.yaml"] += (
        "\n- table:\n    filename: spare.sql\n    tagz: []\n- table:\n    filename: no.sql\n- tabel: {}"
    )
    assert [error[:48] for error in refused(files)] == [
        "actions.yaml:6: Unknown config key 'tagz'. Did y",
        "actions.yaml:8: definitions/no.sql: There is no ",
        "actions.yaml:9: The action has the unknown key '",
    ]


def test_unit_tests_cover_incremental_tables(compiled, refused):
    files = {
        "raw.sqlx": table(),
        "t.sqlx": table(sql="from ${ref('ds', 'raw')}${when(incremental(), ' where new')}", kind="incremental"),
        "check.sqlx": table("dataset: 't'", 'input "raw" {select 1 -- one\n}select 2', "test"),
        "more.js": "test('t').dataset('t').input('raw', 'select 3 -- three').expect('select 4')",
    }
    assert [(test.name, test.query.strip(), test.expected_query.strip()) for test in compiled(files).tests] == [
        ("check", "from (select 1 -- one\n)", "select 2"),
        ("t", "from (select 3 -- three\n)", "select 4"),
    ]
    files["more.js"] = "\ntest('t').dataset('t').expect('select 4')"
    assert refused(files) == ["more.js:2: The test has no input for 'ds.raw', which the tested query reads."]


def test_actions_defined_while_rendering(compiled):
    sql = "${(assert('kept').dependencies('a').query('select 1'), publish('dropped', 'select 1'), '')}"
    graph = compiled(
        {"a.sqlx": table(sql=sql, kind="incremental"), "b.js": "Promise.resolve().then(() => operate('p'))"}
    )
    assert {name: needs(action) for name, action in by_name(graph).items()} == {"a": [], "kept": ["a"]}
    assert [warning.split(",")[0] for warning in warnings(graph) if "left out" in warning] == [
        "a.sqlx:2: dropped is left out",
        "b.js:1: p is left out",
    ]
