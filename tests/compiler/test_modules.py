"""`require`, packages, and the internals on which packages rely."""

import pytest

from tests.compiler.graphs import by_name, needs, table, texts

MODULES = {
    "/index.js": "module.exports = 'root'",
    "includes/deep/near.js": "module.exports = require('../../lib/far') + '!'",
    "lib/far/index.js": "module.exports = 'far'",
    "lib/data.json": '{"n": 1}',
    "lib/data.yaml": "base: &base {place: NO, n: 010}\nmerged: {<<: *base, day: 2026-01-02, n: 1.5}",
    "lib/query.sql": "select '${x}'",
    "docs/about.md": "About `it`",
    "lib/a.js": "exports.early = 1; exports.other = require('./b').seen",
    "lib/b.js": "exports.seen = require('./a').early",
    "node_modules/plain/package.json": '{"main": "./lib/main"}',
    "node_modules/plain/lib/main.js": "module.exports = require('inner') + require('@scope/pkg')",
    "node_modules/plain/node_modules/inner/index.js": "module.exports = 'nested '",
    "node_modules/inner/index.js": "module.exports = 'top'",
    "node_modules/@scope/pkg/package.json": '{"exports": {".": {"import": "./no.mjs", "require": "./yes.cjs"}}}',
    "node_modules/@scope/pkg/yes.cjs": "#!/usr/bin/env node\nmodule.exports = 'scoped'",
    "node_modules/unused/index.js": b"\xff",
}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("require('index') + require('../') + require('..')", "rootrootroot"),
        ("require('includes/deep/near') + require('./includes/deep/near.js')", "far!far!"),
        ("require('lib/data').n", "1"),
        (
            "JSON.stringify(require('lib/data.yaml').asJson.merged)",
            '{"place":"NO","n":1.5,"day":"2026-01-02T00:00:00.000Z"}',
        ),
        ("require('../lib/query.sql').query", "select '${x}'"),
        ("getContents('../docs/about.md')", "About `it`"),
        ("require('lib/a').other", "1"),
        ("require('plain') + ' ' + require('inner')", "nested scoped top"),
        ("require(require('path').join(__dirname, '..', 'lib', 'far'))", "far"),
        ("require('@dataform/core').session === dataform", "true"),
        ("(() => { try { return require('lib/optional') } catch (e) { return e.code } })()", "MODULE_NOT_FOUND"),
        ("(() => { try { return require('inner') } catch { return 'swallowed' } })()", "top"),
    ],
)
def test_require(evaluated, expression, value):
    assert evaluated(expression, MODULES) == value


def test_names_computed_in_a_loop(evaluated):
    files = {f"tables/t{number}/spec.json": str(number) for number in range(200)}
    expression = "[...Array(200).keys()].map(n => require(`tables/t${n}/spec.json`)).reduce((a, b) => a + b)"
    assert evaluated(expression, files) == str(sum(range(200)))


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        (
            "@a/b/c",
            'a.js:2: Cannot find module "@a/b/c". If "@a/b" is a package, list it in package.json, run `npm install`',
        ),
        ("fs", 'a.js:2: Cannot find module "fs". Of Node\'s own modules only "path"'),
        ("lib/bad.json", "lib/bad.json:2: SyntaxError"),
        ("lib/bad.yaml", "lib/bad.yaml:2: This is not valid YAML"),
        ("throws", "a.js:2: No. (in node_modules/throws/index.js:2)"),
    ],
)
def test_failures(refused, request_, error):
    files = {
        "lib/bad.json": "{\n,}",
        "lib/bad.yaml": "a: b\n c: d",
        "node_modules/throws/index.js": "\nthrow Error('No.')",
    }
    [found] = refused(files | {"a.js": f"\nrequire('{request_}')"})
    assert found.startswith(error)


def test_a_definition_runs_once_and_owns_its_actions(compiled):
    files = {"a.js": "require('./z'); maker.make('by_a')", "z.js": "publish('by_z', 'q')"}
    graph = compiled(files | {"includes/maker.js": "exports.make = name => publish(name, 'q')"})
    assert [(each.target.name, each.file) for each in graph.actions] == [
        ("by_z", "definitions/z.js"),
        ("by_a", "definitions/a.js"),
    ]


def test_packages_can_reach_inside(compiled):
    patcher = """
        const patch = action => {
          action.contextablePreOps = [`-- ${action.proto.target.name}`, ...action.contextablePreOps];
          action.proto.actionDescriptor.reservation = "none";
          action.proto.tags.push("patched");
        };
        for (const [owner, name] of [[global, "publish"], [dataform, "sqlxAction"]]) {
          const original = owner[name];
          owner[name] = function (...values) {
            const result = original.apply(this, values);
            patch(dataform.actions.at(-1));
            return result;
          };
        }
    """
    files = {
        "_first.js": patcher,
        "a.sqlx": table("tags: ['own']", "pre_operations {mine}q"),
        "b.js": """
            const b = publish('b', 'q').schema('other');
            operate('c', ctx => ctx.ref(b.proto.target) + ctx.operation.proto.target.name);
        """,
    }
    found = by_name(compiled(files))
    assert (texts(found["a"].script.pre_operations), found["a"].tags) == (("-- a", "mine"), ("own", "patched"))
    assert (texts(found["b"].script.pre_operations), found["b"].reservation) == (("-- b",), "none")
    assert (texts(found["c"].statements), needs(found["c"])) == (("`proj.other.b`c",), ["b"])


def test_a_write_to_internals_is_never_lost(refused):
    [error] = refused({"a.js": "publish('a', 'q').proto.enumType = 2"})
    assert "proto.enumType is not supported" in error


def test_scripts_may_change_the_project_config(compiled):
    script = """
        publish('a', 'q');
        Object.assign(dataform.projectConfig, {defaultSchema: 'new', tablePrefix: 'x'});
        publish('b', 'q');
    """
    assert [str(action.target) for action in compiled({"a.js": script}).actions] == ["proj.ds.x_a", "proj.new.x_b"]
