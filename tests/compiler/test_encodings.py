"""Files as people really save them compile to the same graph as clean ones."""

import re

import pytest

from tests.compiler.graphs import by_name, table

PROJECT = {
    "/workflow_settings.yaml": "defaultProject: p\ndefaultDataset: d\nvars:\n    city: Zürich\n",
    "includes/words.js": "module.exports = {\n    text: `a\nb`,\n    data: require('./données.json'),\n};\n",
    "includes/données.json": '{\n    "名前": "é"\n}\n',
    "actions.yaml": "actions:\n  - view:\n        filename: 売上.sql\n        description: |\n            Ligne\n",
    "売上.sql": "select\n1\n",
    "about.md": "One\nTwo\n",
    "café.sqlx": (
        'config {\n    type: "table",\n    description: getContents("about.md")\n}\n'
        "pre_operations {\na\n---\nb\n}\n"
        "-- ü\nselect '${words.text}${words.data.名前}${dataform.projectConfig.vars.city}' from ${ref('売上')}\n"
    ),
}
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: re.sub(r"(?m)^(    )+", lambda indent: "\t" * (len(indent[0]) // 4), text),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_same_graph(compiled, form):
    clean = compiled(PROJECT)
    assert by_name(clean)["café"].script.query.text.endswith("select 'a\nbéZürich' from `p.d.売上`\n")
    assert compiled({name: SAVED_AS[form](text) for name, text in PROJECT.items()}) == clean


def test_dataform_json_with_a_byte_order_mark(compiled):
    assert compiled({"/dataform.json": '\ufeff{\r\n\t"defaultSchema": "é"\r\n}'}).settings.default_dataset == "é"


def test_a_file_name_with_a_separate_accent(compiled):
    assert "café" in by_name(compiled({"cafe\u0301.sqlx": table(), "b.sqlx": "${ref('café')}"}))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("file", PROJECT)
def test_other_encodings_name_the_file(refused, file, encoding):
    [error] = refused(PROJECT | {file: (PROJECT[file] + "é").encode(encoding, "replace")})
    assert file.lstrip("/") in error
    assert "not UTF-8" in error


def test_a_file_name_that_is_not_utf_8(refused):
    [error] = refused({"caf\udce9.sqlx": table()})
    assert error.startswith("caf\ufffd.sqlx: The name is not UTF-8.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("defaultProject:\xa0p\ndefaultDataset: d", "no-break space"), ("vars:\n   a: b\n\tc: d", "Indent with spaces")],
)
def test_unclear_white_space_in_yaml_is_named(refused, text, cause):
    [error] = refused({"/workflow_settings.yaml": text})
    assert cause in error
