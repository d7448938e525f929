"""SQL outside `${}` survives exactly, whatever it holds. Projects are generated from seeds, with their right result."""

import random

import pytest

from tests.compiler.fuzz_lexer import check_one, random_text
from tests.compiler.graphs import by_name, needs, table, texts, warnings

TROUBLE = [
    "'",
    '"',
    "`",
    "\\n",
    "\\u",
    "\\\\",
    "{",
    "}",
    "--",
    "#",
    "/*",
    "$",
    "{{ x }}",
    "js {",
    "config {",
    "é🧦",
    "a",
]
PLACEHOLDERS = {
    '${"}"}': "}",
    "${'{'}": "{",
    "${`a${1 + 1}}`}": "a2}",
    "${ {k: 7}.k }": "7",
    "${/[}'\"`]/.test('}')}": "true",
    "${8 / 2 /* } ' */ / 2}": "2",
    "${1 // }\n}": "1",
    '${"$"}{': "${",
    '${"\\""}': '"',
    '${ref("base")}': "`proj.ds.base`",
}


def same(text):
    return text, text


def joined(pairs):
    sources, results = zip(same(""), *pairs, strict=True)
    return "".join(sources), "".join(results)


def inner_text(rng, without, placeholders):
    """(source, result) of what stands inside quotes or a comment."""
    allowed = [same(token + " ") for token in TROUBLE if token not in without]
    return joined(rng.choices(allowed + placeholders, k=rng.randint(0, 6)))


def sql_token(rng):
    live = [(source, result) for source, result in PLACEHOLDERS.items() if source != '${"$"}{' or rng.random() < 0.5]
    inert = [same("${ref('gone')} "), same("${ ")]
    quote = rng.choice(["'", '"', "`"])
    triple = rng.choice(["'''", '"""'])
    opening, inner, closing = rng.choice(
        [
            (quote, inner_text(rng, [quote], [*live, same(f"\\{quote}")]), quote),
            (triple, inner_text(rng, [], [*live, same("\n---\n")]), triple),
            ("-- ", inner_text(rng, [], inert), "\n"),
            ("/* ", inner_text(rng, [], [*inert, same("\n---\n")]), "*/"),
            ("\n# ", inner_text(rng, ["--", "/*"], live), "\n"),
            ("", rng.choice(live[:7]), ""),
            ("", same(rng.choice(["select", "a - b / c", "\\d", "$1", "x{1,3}", "\t", "\n", "----\n", "myjs {}"])), ""),
        ]
    )
    return joined([same(opening), inner, same(closing + " ")])


def sql(rng):
    return joined([same("x "), *(sql_token(rng) for _ in range(rng.randint(0, 8)))])


def generated_table(rng):
    """The file, and its query, pre-operations and post-operations."""
    space = rng.choice(["", " ", "\n", "\t "])
    parts, blocks = [(f'config{space}{{ type: "table", description: "}}" /* }} */ }}', "")], {}
    for _ in range(rng.randint(1, 5)):
        parts.append(sql(rng))
        keyword = rng.choice(["pre_operations", "post_operations", "js", None])
        if keyword == "js":
            parts.append((f"js{space}{{ var v = `}}${{'}}'}}` // }}\n}}", ""))
        elif keyword:
            statements = [sql(rng) for _ in range(rng.randint(1, 3))]
            blocks.setdefault(keyword, []).extend(f"\n{result}" for _, result in statements)
            parts.append((f"{keyword}{space}{{\n" + "---\n".join(source for source, _ in statements) + "}", ""))
    source, query = joined(parts)
    return source, (query, tuple(blocks.get("pre_operations", ())), tuple(blocks.get("post_operations", ())))


@pytest.mark.parametrize("seed", range(20))
def test_sql_outside_placeholders_survives(compiled, seed):
    rng = random.Random(seed)
    tables = {f"t{number}": generated_table(rng) for number in range(50)}
    found = by_name(compiled({"base.sqlx": table()} | {f"{name}.sqlx": text for name, (text, _) in tables.items()}))
    for name, (text, expected) in tables.items():
        script = found[name].script
        assert (script.query.text, texts(script.pre_operations), texts(script.post_operations)) == expected, text
        assert needs(found[name]) == (["base"] if 'ref("base")' in text else [])


def test_random_text_is_lexed_or_refused():
    rng = random.Random(0)
    outcomes = {check_one(random_text(rng)) for _ in range(5000)}
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("source", "statements"),
    [
        ("select 1", ["select 1"]),
        ("", [""]),
        ("a\n  ---  \nb ---", ["a\n  ", "  \nb ", ""]),
        ("-- config\n{ a }", ["-- config\n{ a }"]),
        ("# js { a }", ["# js { a }"]),
        ("# -- ${gone}\n# /* ${gone} */ ${1}", ["# -- ${gone}\n# /* ${gone} */ 1"]),
        ("it's\n${1} -- ${gone}", ["it's\n1 -- ${gone}"]),
        ("js { const name = 'mine', schema = 2 }${name}${schema}", ["mine2"]),
        ("${late}js { const late = 1 }", ["1"]),
        ("js { let i = 4; const n = i++ / 2 }${n} / 2", ["2 / 2"]),
    ],
)
def test_statements(compiled, source, statements):
    assert list(texts(compiled({"a.sqlx": source}).actions[0].statements)) == statements


def test_hash_comment_closes_only_a_block_of_one_line(compiled):
    [action] = compiled({"a.sqlx": table(sql="pre_operations { a # why }\nb post_operations {\nc # :}\n}")}).actions
    assert (texts(action.script.pre_operations), texts(action.script.post_operations)) == (
        (" a # why ",),
        ("\nc # :}\n",),
    )


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("\nconfig { a: {", "a.sqlx:2: This config block is never closed."),
        ("\n\npre_operations { a -- }", "a.sqlx:3: This pre_operations block is never closed."),
        ("\nselect '${a'", "a.sqlx:2: This ${ is never closed."),
        ("${" + "`${" * 5000, "a.sqlx:1: The JavaScript nests deeper than the limit of 100"),
        ("js {" + "{" * 5000, "a.sqlx:1: The JavaScript nests deeper than the limit of 100"),
        ("\npre_operations { a }", "a.sqlx:2: pre_operations needs the type incremental or table or view"),
        (table(sql="incremental_where { a }"), "a.sqlx:2: incremental_where needs the type incremental"),
        (table(sql="incremental_where {a}\nincremental_where {b}", kind="incremental"), "a.sqlx:3: A file can have"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_files(refused, source, error):
    [found] = refused({"a.sqlx": source})
    assert found.startswith(error)


def test_slips_are_warned_of(compiled):
    files = {
        "a.sqlx": "select 1\n/* open",
        "b.sqlx": "config { disabled: true }\nconfig { tags: ['x'] }",
        "c.sqlx": r"${String.raw`\d`} ${'\\d\n'} ${/\d/.source} \d",
        "includes/patterns.js": "// \\d\nmodule.exports = '\\w+';",
    }
    assert [warning[:47] for warning in warnings(compiled(files))] == [
        "a.sqlx:2: This /* comment is never closed.",
        "b.sqlx:1: This config block has no effect, beca",
        "includes/patterns.js:2: JavaScript does not kee",
    ]
