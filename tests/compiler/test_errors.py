"""Errors come all at once, each once, at the user's own line."""

import logging
import pickle

import pytest

from airflow_sqlx.compiler.diagnostics import CompileError
from airflow_sqlx.compiler.options import Overrides
from airflow_sqlx.compiler.project.settings import read_settings
from tests.compiler.graphs import table, warnings
from tests.support.projects import write_project

LONG_FILE = """config {
  type: "incremental",
  description: `%s`
}
select 'a',
  ${%s}
pre_operations {
  select 1
  ---
  ${when(true,
     %s)}
}
js {
  const unused = `two
  lines`;
  %s
}
from ${%s}
"""


@pytest.mark.parametrize(("slot", "line"), list(enumerate([3, 6, 11, 16, 18])))
@pytest.mark.parametrize(
    "mistake", ["missing", "dataform.none.x", "1 +* 2", "JSON.parse('\\n{')", "eval('\\n\\nnull.x')"]
)
def test_javascript_errors_point_at_their_line(refused, slot, line, mistake):
    slots = ["", "1", "1", "1", "1"]
    slots[slot] = f"${{{mistake}}}" if slot == 0 else mistake
    [error] = refused({"a.sqlx": LONG_FILE % tuple(slots), "includes/other.js": "\n" * 30})
    assert error.startswith(f"a.sqlx:{line}: ")


def test_all_errors_at_once_with_their_source_lines(compiled):
    files = {
        "a.sqlx": table("tagz: []", "${ref('custmers')}\n${ref('nope')}"),
        "b.js": "\nnull.x",
        "customers.sqlx": table(),
    }
    with pytest.raises(CompileError) as caught:
        compiled(files)
    assert str(pickle.loads(pickle.dumps(caught.value))).splitlines() == [
        "definitions/a.sqlx:1: Unknown config key 'tagz'. Did you mean 'tags'?",
        '    config { type: "table", tagz: [] }',
        "definitions/a.sqlx:2: Could not resolve 'custmers'. Did you mean 'customers'?",
        "    ${ref('custmers')}",
        "definitions/a.sqlx:3: Could not resolve 'nope'.",
        "    ${ref('nope')}",
        "definitions/b.js:2: TypeError: cannot read property 'x' of null",
        "    null.x",
    ]


def test_an_include_that_throws_is_reported_once_with_a_caller(refused):
    files = {name: table(sql="${h.f()}") for name in ("a.sqlx", "b.sqlx")}
    files["includes/h.js"] = "exports.f = () => {\n  throw new Error('No.');\n};"
    assert refused(files) == ["includes/h.js:2: No. (called from definitions/a.sqlx:2)"]


@pytest.mark.parametrize(
    ("broken", "place"),
    [
        ({"includes/h.js": "\nlet = = 1", "up.sqlx": table("description: h.x")}, "includes/h.js:2"),
        ({"includes/h.js": b"\n\xe9", "up.sqlx": table("description: h.x")}, "includes/h.js:2"),
        ({"up.sqlx": "config { type: }"}, "up.sqlx:1"),
        ({"other.sqlx": "config { name: 'up', "}, "other.sqlx:1"),
        ({"all.js": "null.x;\npublish('up')"}, "all.js:1"),
        ({"all.js": "publish('up', {\n"}, "all.js:1"),
        ({"up.sqlx": table(kind="tabel")}, "up.sqlx:1"),
        ({"up.sqlx": table(), "zz.js": "\npublish('up')"}, "zz.js:2"),
    ],
)
def test_one_fault_is_one_error(refused, broken, place):
    [error] = refused(broken | {"down.sqlx": table("dependencies: ['up']", "${ref('up')}")})
    assert error.startswith(f"{place}: ")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.sqlx": "${helper.x}", "includes/helpers.js": ""}, "Did you mean 'helpers'?"),
        ({"includes/a.js": "", "includes/b.js": "a.x"}, 'use require("includes/a")'),
        ({"a.js": "ref('b')"}, "take ctx as an argument"),
        ({"a.js": "import x from 'y'"}, "use require() and module.exports"),
        ({"a.js": "new Intl.NumberFormat()"}, "The JavaScript engine has no Intl."),
        ({"a.js": "throw 'text'"}, "a.js: The script threw text"),
        ({"a.js": "publish('a', async () => 'select 1')"}, "a.js:1: TypeError: SQL must be a string, not a promise."),
        ({"a.js": "JSON.stringify = Array.prototype.join = () => '{'; publish('a')"}, "has changed objects"),
        ({"a.js": "publish('a').type('operations')"}, "publish() makes tables and views"),
        ({"a.js": "publish()"}, "a.js:1: The action needs a name."),
        ({"a.sqlx": "${ref()}"}, "a.sqlx:1: TypeError: A reference is a name"),
        ({"a.sqlx": "${ref('b')}", "b.sqlx": ""}, "'b' is an operation without hasOutput: true."),
        ({"a.sqlx": "${self()}"}, "self() needs hasOutput: true"),
        ({"a.sqlx": "${ref('ds.b')}", "b.sqlx": table()}, 'as in ref("ds", "b")'),
        ({"a.sqlx": "${ref('x', 'b')}", "b.sqlx": table()}, "Did you mean proj.ds.b?"),
        (
            {"a.sqlx": table(sql="${ref('a')}")},
            "a.sqlx:2: These actions depend on each other in a cycle: ds.a -> ds.a.",
        ),
        ({"a.sqlx": table(), "definitions/x/a.sqlx": table()}, "The other is at definitions/a.sqlx:1."),
    ],
)
def test_messages(refused, files, message):
    [error] = refused(files)
    assert message in error


def test_each_cycle_prints_its_chain(refused):
    edges = {"a": "b", "b": "c", "c": "a", "x": "y", "y": "x"}
    errors = refused({f"{name}.sqlx": table(sql=f"${{ref('{other}')}}") for name, other in edges.items()})
    assert [error.split("cycle: ")[1] for error in errors] == ["ds.a -> ds.b -> ds.c -> ds.a.", "ds.x -> ds.y -> ds.x."]


def test_a_long_chain_needs_no_recursion(compiled):
    script = "for (let n = 0; n < 3000; n++) publish(`t${n}`, ctx => n ? ctx.ref(`t${n - 1}`) : 'select 1')"
    assert compiled({"a.js": script}).actions[-1].script.query.text == "`proj.ds.t2998`"


def test_console_goes_to_the_log(compiled, caplog, capfd):
    with caplog.at_level(logging.INFO):
        compiled({"a.js": "console.log('n', {a: 1}); console.error('bad'); require('../lib/x')", "lib/x.js": ""})
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("INFO", 'definitions/a.js: n {"a":1}'),
        ("ERROR", "definitions/a.js: bad"),
    ]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("file", "text", "error"),
    [
        (
            "workflow_settings.yaml",
            "\ndatasetSufix: a",
            ":2: Unknown setting 'datasetSufix'. Did you mean 'datasetSuffix'",
        ),
        (
            "workflow_settings.yaml",
            "defaultSchema: a",
            ":1: Unknown setting 'defaultSchema'. In this file it is called",
        ),
        ("workflow_settings.yaml", "vars:\n  n: 1", ":2: vars may hold only strings. Put the value of 'n' in quotes."),
        ("workflow_settings.yaml", "vars: {}\nvars: {}", ":2: The key 'vars' is given twice."),
        ("workflow_settings.yaml", "a: b\n c: d", ":2: This is not valid YAML"),
        ("workflow_settings.yaml", "- a", ":1: The settings must be a mapping"),
        ("workflow_settings.yaml", "extension: {compilationMode: PROLOGUE}", ":1: Compiler extensions are not"),
        ("dataform.json", '{\n"schemaSufix": "a"}', ":2: Unknown setting 'schemaSufix'."),
        ("dataform.json", '{\n"a": 1\n"b": 2}', ":3: This is not valid JSON"),
    ],
)
def test_bad_settings(tmp_path, file, text, error):
    with pytest.raises(CompileError) as caught:
        read_settings(write_project(tmp_path, {file: text}))
    assert str(caught.value).startswith(file + error)


def test_a_project_has_exactly_one_settings_file(tmp_path):
    with pytest.raises(CompileError, match="not a Dataform project"):
        read_settings(tmp_path / "absent")
    with pytest.raises(CompileError, match="Keep one of the two"):
        read_settings(write_project(tmp_path, {"dataform.json": "{}", "workflow_settings.yaml": ""}))


def test_old_settings(compiled):
    files = {
        "/dataform.json": '{"gcloudProjectId": "old", "useRunCache": false, "warehouse": "bigquery"}',
        "a.sqlx": table(),
    }
    graph = compiled(files, Overrides(default_dataset="given"))
    assert str(graph.actions[0].target) == "old.given.a"
    assert warnings(graph) == ["dataform.json:1: The setting 'useRunCache' is obsolete or unknown, and has no effect."]
