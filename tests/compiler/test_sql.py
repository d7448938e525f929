"""Compiled SQL keeps its references and its source lines, through binding, splitting and the cache."""

import random
import re

import msgspec
import pytest

from airflow_sqlx.compiler.options import CacheOptions, Overrides
from airflow_sqlx.graph.model import Place, Sql, Target, encode_without_origins
from airflow_sqlx.sql.statements import Splitter, split
from airflow_sqlx.sql.tokens import lines
from tests.compiler.graphs import by_name, table

A, B, OWN = (Target("proj", "ds", name) for name in ("a", "b", "t"))
UPSTREAM = {"a.sqlx": table(), "b.sqlx": table()}
# Each `atN` is on line N, or is produced by the placeholder that starts there.
MARKED = """\
config {
  type: "incremental"
}
js {
  const rows = (word) => `${word}\\n${word}\\r\\n  ${word}\\r${word}`;
}
at7
pre_operations {
  at9 ${rows("at9")}
  ---
  at11; at11
  at12
}
  at14 ${rows(
    "at14"
  )} at16
${when(incremental(), rows("at17"))}
-- at18 🧦
${"🧦🧦🧦🧦🧦🧦🧦🧦 at19"}
at20 ${ref("a")} at20
post_operations { at21 }
pre_operations {
  at23
}
incremental_where {
  at26 ${self()}
}
at28"""


@pytest.fixture
def action(compiled):
    """Compile `source` as t.sqlx, beside the tables a and b."""
    return lambda source, *arguments, **options: by_name(
        compiled(UPSTREAM | {"t.sqlx": source}, *arguments, **options)
    )["t"]


def all_sql(action):
    scripts = action.script, action.incremental.script
    found = [sql for script in scripts for sql in (script.query, *script.pre_operations, *script.post_operations)]
    return [*found, action.incremental.where]


def places(sql):
    return [str(sql.place_of(number)).removeprefix("definitions/") for number in range(1, len(lines(sql.text)) + 1)]


def check_marks(sql):
    """Check the place of each line that has a mark, and return the marks."""
    marks = set()
    for number, line in enumerate(lines(sql.text), 1):
        if mark := re.search(r"at(\d+)", line):
            assert sql.place_of(number) == Place("definitions/t.sqlx", int(mark[1])), line
            marks.add(int(mark[1]))
    return marks


def check_offsets(sql):
    for mark in re.finditer(r"at(\d+)", sql.text):
        assert [sql.place_at(offset).line for offset in (mark.start(), mark.end() - 1)] == [int(mark[1])] * 2, sql


@pytest.mark.parametrize("saved", [MARKED, MARKED.replace("\n", "\r\n"), "\ufeff" + MARKED], ids=["lf", "crlf", "bom"])
def test_every_line_of_a_sqlx_file_is_exact(action, saved):
    found = all_sql(action(saved))
    assert set().union(*map(check_marks, found)) == {7, 9, 11, 12, 14, 17, 18, 19, 20, 21, 23, 26, 28}
    for sql in found:
        check_offsets(sql)


def test_lines_stay_exact_after_binding_and_splitting(action):
    for sql in all_sql(action(MARKED)):
        bound = sql.bind({A: "(\nat20\nat20 from `proj.ds.a`\n)", OWN: "at26\nat26"}).bind({A: ""})
        assert "`" not in bound.text
        check_offsets(bound)
        assert set().union(*map(check_marks, Splitter().split([bound]))) == check_marks(bound) == check_marks(sql)


@pytest.mark.parametrize("seed", range(5))
def test_random_files_keep_their_lines(action, seed):
    rng, source = random.Random(seed), ""
    pieces = [
        "@",
        "\n",
        "\n",
        "é🧦",
        "${'🧦@\\n@'}",
        "${''}",
        "${\n'@'\n}",
        "js {\n}",
        "---\n",
        "${ref('a')}",
        ";",
        "/*\n*/",
    ]
    for piece in rng.choices(pieces, k=300):
        source += piece.replace("@", "at" + str(source.count("\n") + 1)) + " "
    for sql in action(source).statements:
        for bound in (sql, sql.bind({A: "x\ny"})):
            check_offsets(bound)
            for statement in split(bound):
                assert bound.text.startswith(statement.text, statement.offset)


def test_the_cache_keeps_references_and_lines(action, tmp_path):
    stored, loaded = (action(MARKED, cache=CacheOptions(tmp_path / "cache", 1)) for _ in range(2))
    assert msgspec.msgpack.encode(loaded) == msgspec.msgpack.encode(stored)
    assert (loaded.script.query.references, max(check_marks(loaded.script.query))) == ((A,), 28)


def test_statements_with_the_same_text_keep_their_own_lines(action):
    script = action(table(sql="post_operations {x}\npre_operations {x}\npre_operations {x}")).script
    found = [places(sql) for sql in (*script.post_operations, *script.pre_operations)]
    assert found == [["t.sqlx:2"], ["t.sqlx:3"], ["t.sqlx:4"]]


def test_placeholders_may_split_a_character(action):
    assert action("${'🧦'[0]}${'🧦'[1]} ${'🧦'[0]}").statements[0].text == "🧦 \ufffd"


def test_a_statement_starts_at_its_own_line(action):
    first, second = split(action("select ${[1,\n2].length}; -- why\nselect 2").statements[0])
    assert (places(first), places(second)) == (["t.sqlx:1"], ["t.sqlx:2", "t.sqlx:3"])


def test_an_inline_table_takes_the_line_of_its_reference(compiled):
    files = {"i.sqlx": table(sql="select *\nfrom ${ref('a')}", kind="inline"), "t.sqlx": "\n\n${ref('i')}\nend"}
    [sql] = by_name(compiled(UPSTREAM | files))["t"].statements
    assert (places(sql)[2:], sql.references) == (["t.sqlx:3"] * 4 + ["t.sqlx:4"], (A,))


def test_sql_that_a_package_wraps_keeps_its_lines(compiled):
    wrapper = """
        const original = dataform.sqlxAction;
        dataform.sqlxAction = (options) =>
          original({...options, sqlContextable: (ctx) => [`-- 🧦\\n${options.sqlContextable(ctx)[0]}\\nlimit 1`]});
    """
    [action] = compiled({"_first.js": wrapper, "t.sqlx": "\nconfig {type: 'view'}\nat3 ${'x\\nat3'}\nat4"}).actions
    assert check_marks(action.script.query) == {3, 4}
    assert places(action.script.query)[-1] == "t.sqlx:2"


def test_a_sql_file_is_exact(compiled):
    actions = "actions:\n- view: {filename: v.sql, preOperations: [x]}\n- operation: {filename: ../sql/o.sql}"
    found = by_name(compiled({"actions.yaml": actions, "v.sql": "\ufeffa\r\n\r\nb", "sql/o.sql": "🧦\nb"}))
    assert places(found["v"].script.query) == ["v.sql:1", "v.sql:2", "v.sql:3"]
    assert places(found["v"].script.pre_operations[0]) == ["actions.yaml:2"]
    assert places(found["o"].statements[0]) == ["sql/o.sql:1", "sql/o.sql:2"]


def test_sql_from_javascript_takes_the_line_of_the_call(compiled):
    script = "\npublish('t', ctx => `select *\nfrom ${ctx.ref('a')}`);\noperate('o', ['x\\ny']);\nassert('c', 'z');"
    found = by_name(compiled(UPSTREAM | {"all.js": script}))
    assert places(found["t"].script.query.bind({A: "(\n)"})) == ["all.js:2"] * 3
    assert (places(found["o"].statements[0]), places(found["c"].query)) == (["all.js:4"] * 2, ["all.js:5"])


def test_a_built_in_assertion_refers_to_its_table_at_the_line_of_the_config(compiled):
    _, check = compiled({"t.sqlx": "\n\n" + table("assertions: {uniqueKey: 'id'}")}).actions
    assert (set(places(check.query)), check.query.references) == ({"t.sqlx:3"}, (OWN,))
    assert "FROM staging\n" in check.query.bind({OWN: "staging"}).text


def test_a_row_condition_may_name_its_table_without_the_project(compiled):
    _, check = compiled({"t.sqlx": table("assertions: {rowConditions: 'id in (select id from `ds.t`)'}")}).actions
    bound = check.query.bind(dict.fromkeys(check.query.references, "x"))
    assert bound.text.endswith(
        "from `ds.t`)' AS failing_row_condition, *\nFROM x\nWHERE NOT (id in (select id from x))"
    )


def test_plain_text_has_no_lines_or_references():
    sql = Sql("select * from `proj.ds.a`")
    assert (sql.place_of(1), sql.references, sql.bind({A: "x"})) == (None, (), sql)
    assert split(sql.text)[0].place_of(1) is None


def test_a_line_outside_the_text_has_no_place(action):
    [sql] = action("a\nb").statements
    assert [sql.place_of(line) for line in (-1, 0, 3)] + [split(sql)[0].place_of(3)] == [None] * 4


@pytest.mark.parametrize(
    ("source", "references", "bound"),
    [
        ("${ref('a')} ${resolve('b')} ${self()} ${ref('a')}", (A, B, OWN), "`proj.ds.b` x y `proj.ds.b`"),
        ("${dataform.resolve('b')}", (B,), "x"),
        ("js {const b = ref('b')}${b}", (B,), "x"),
        ("js {ref('b')}1", (), "1"),
        ("`proj.ds.b`", (), "`proj.ds.b`"),
        ("# ${ref('b')}", (), "# `proj.ds.b`"),
        ("'${ref('b')}'", (B,), "'`proj.ds.b`'"),
        ("${ref('b').slice(1, -1)}", (B,), "proj.ds.b"),
        ("${ref('b').slice(0, -1) + '_copy`'} ${ref('b').length}", (), "`proj.ds.b_copy` 11"),
    ],
)
def test_bind_replaces_references_and_nothing_else(action, source, references, bound):
    [sql] = action("config {hasOutput: true}" + source).statements
    assert sql.references == references
    assert sql.bind({A: "`proj.ds.b`", B: "x", OWN: "y"}).text == bound


def test_each_part_has_its_own_references(action):
    found = action(
        table(sql="pre_operations {${ref('b')}}${when(incremental(), self(), ref('a'))}", kind="incremental")
    )
    assert [sql.references for sql in all_sql(found)] == [(A,), (B,), (OWN,), (B,), ()]


def test_references_follow_overrides(compiled):
    graph = compiled(UPSTREAM | {"t.sqlx": "${ref('a')}"}, Overrides(dataset_suffix="dev"))
    assert by_name(graph)["t"].statements[0].references == (Target("proj", "ds_dev", "a"),)


@pytest.mark.parametrize("kind", ["table", "incremental", "assertion", "operations"])
def test_sql_that_only_moved_is_unchanged(action, kind):
    before, moved, changed = (action(table(*parts, kind)) for parts in (("", "1"), ("\n\n", "1"), ("", "2")))
    assert (before == moved, before != moved, before == changed) == (True, False, False)
    assert encode_without_origins(before) == encode_without_origins(moved) != encode_without_origins(changed)


def test_equality_ignores_the_origin():
    one, other = Sql("x"), Sql.generated("x", Place("a.js", 1))
    assert (one == other, one != other, len({one, other})) == (True, False, 1)
