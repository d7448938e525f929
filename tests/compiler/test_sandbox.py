"""What a project's JavaScript can reach, its limits, and that it gives the same result everywhere."""

import os
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.compiler.diagnostics import CompileError
from airflow_sqlx.compiler.options import Limits
from tests.compiler.graphs import by_name, table
from tests.support.projects import CASES, write_project

CLOCK = datetime(2026, 3, 4, 23, 6, 7, tzinfo=UTC)


@pytest.fixture
def outside(tmp_path):
    return write_project(tmp_path / "outside", {"secret.js": "exports.x = 1", "secret.md": "x", "t.sqlx": table()})


def test_there_is_no_environment_or_network(evaluated):
    assert evaluated("JSON.stringify(process.env)") == "{}"
    assert evaluated("[typeof fetch, typeof std, typeof os, typeof XMLHttpRequest]") == ",".join(["undefined"] * 4)


@pytest.mark.parametrize(
    "call",
    ["require('../../outside/secret')", "require('{outside}/secret.js')", "getContents('../../outside/secret.md')"],
)
def test_paths_cannot_leave_the_project(refused, outside, call):
    [error] = refused({"a.js": call.format(outside=outside)})
    assert "outside the project's folder" in error


@pytest.mark.parametrize("filename", ["../../outside/secret.md", "../../outside/absent.md"])
def test_actions_yaml_cannot_leave_the_project(refused, outside, filename):
    [error] = refused({"actions.yaml": f"actions:\n- view: {{filename: {filename}}}"})
    assert "outside the project's folder" in error


@pytest.mark.parametrize(
    ("link", "target", "script"),
    [
        ("definitions/t.sqlx", "t.sqlx", ""),
        ("definitions/more", "", ""),
        ("includes", "", ""),
        ("lib.js", "secret.js", "require('lib')"),
        ("node_modules/pkg", "", "require('pkg/secret')"),
    ],
)
def test_links_cannot_leave_the_project(tmp_path, outside, link, target, script):
    project = write_project(tmp_path / "project", {"definitions/a.js": script})
    (project / link).parent.mkdir(exist_ok=True)
    (project / link).symlink_to(outside / target)
    with pytest.raises(CompileError, match="outside the project's folder") as caught:
        compile_project(project)
    assert link in str(caught.value)


def test_links_inside_the_project_work_as_volumes_mount_them(tmp_path):
    files = {
        "definitions/a.sqlx": table(sql="${h}"),
        "includes/h.js": "module.exports = require('lib/x')",
        "lib/x.js": "module.exports = 7",
    }
    volume = tmp_path / "volume"
    data = write_project(volume / "..2026_01_01", files)
    (volume / "..data").symlink_to(data.name)
    for path in data.iterdir():
        (volume / path.name).symlink_to(f"..data/{path.name}")
    (data / "definitions/loop").symlink_to(".")
    (tmp_path / "current").symlink_to(volume)
    [action] = compile_project(tmp_path / "current").actions
    assert (action.file, action.script.query.text.strip()) == ("definitions/a.sqlx", "7")


def test_two_links_to_one_folder_are_both_followed(tmp_path):
    project = write_project(tmp_path, {"lib/t.js": "operate(__dirname.split('/').pop())", "definitions/x.js": ""})
    for name in ("a", "b"):
        (project / "definitions" / name).symlink_to("../lib")
    (project / "lib/back").symlink_to("../definitions/a")
    assert list(by_name(compile_project(project))) == ["a", "b"]


def test_hidden_files_are_skipped_and_pipes_do_not_hang(tmp_path):
    project = write_project(tmp_path, {"definitions/._a.sqlx": b"\xff", "definitions/.old/b.sqlx": "${x}"})
    assert compile_project(project).actions == ()
    os.mkfifo(project / "definitions/pipe.sqlx")
    with pytest.raises(CompileError, match=r"pipe\.sqlx: There is no such file"):
        compile_project(project)


@pytest.mark.parametrize(
    "code",
    [
        "for (;;) {}",
        "for (;;) try { for (;;) {} } catch {}",
        "/(a+)+$/.test('a'.repeat(99) + 'b')",
        "(async () => { for (;;) await 0 })()",
    ],
)
@pytest.mark.parametrize("file", ["a.sqlx", "a.js"])
def test_time_limit(refused, file, code):
    [error] = refused(
        {file: f"\njs {{ {code} }}" if file == "a.sqlx" else f"\n{code}"}, limits=Limits(timeout_seconds=0.3)
    )
    assert error.startswith(file)
    assert "limit of 0.3 s (compile_timeout)" in error


@pytest.mark.parametrize("growth", ["all.push('x'.repeat(1e5) + all.length)", "all = {all, more: [1]}"])
def test_memory_limit(refused, growth):
    [error] = refused({"a.js": f"let all = []; for (;;) {growth}"}, limits=Limits(memory_mb=20))
    assert error.startswith("a.js")
    assert "limit of 20 MB (compile_memory_mb)" in error


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"a.sqlx": "x" * 2_000_000}, "a.sqlx: The file is larger than the limit of 1 MB"),
        ({"a.js": "require('./b.json')", "b.json": " " * 2_000_000}, "b.json: The file is larger than the limit"),
        ({"a.js": "const f = () => f() + 1; f()"}, "a.js:1: RangeError: Maximum call stack size exceeded"),
        ({"a.js": "(" * 100_000}, "a.js"),
        ({"actions.yaml": "[" * 200}, "actions.yaml:1: Values nest deeper than the limit of 100"),
        (
            {"a.js": "let c = {}; for (let i = 0; i < 99; i++) c = {a: {columns: c}}; publish('a', {columns: c})"},
            "a.js:1",
        ),
        (
            {"a.js": "let c = {}; for (i = 0; i < 900; i++) c = {c}; publish('a', {metadata: {extraProperties: c}})"},
            "a.js",
        ),
        ({"a.js": "const c = {}; c.c = c; publish('a', {columns: c})"}, "a.js:1: TypeError: circular"),
        (
            {"actions.yaml": "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))},
            "actions.yaml:19: Aliases expand",
        ),
    ],
)
def test_size_and_nesting_limits(refused, files, error):
    [found] = refused(files, limits=Limits(max_file_mb=1))
    assert found.startswith(error)


@pytest.fixture
def _far_from_utc(monkeypatch):
    monkeypatch.setenv("TZ", "NZST-12")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.usefixtures("_far_from_utc")
@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("new Date().toISOString()", "2026-03-04T23:06:07.000Z"),
        ("[new Date().getDate(), new Date().getHours(), new Date().getDay(), Date.now()]", "4,23,3,1772665567000"),
        ("Date()", "Wed Mar 04 2026 23:06:07 GMT+0000 (Coordinated Universal Time)"),
        ("new Date(2026, 0, 2).toISOString()", "2026-01-02T00:00:00.000Z"),
        *(
            (f"new Date('{text}').toISOString()", "2026-01-02T00:00:00.000Z")
            for text in ("2026-01-02", "2026-01-02T00:00", "2026-01-02 00:00:00", "2026/01/02", "January 2, 2026",
                         "2026-01-02T01:00:00+01:00", "1/2/2026", "2026-1-2", "2026-01-02 00:00:00.000")
        ),
        ("new (class extends Date {})(0) instanceof Date", "true"),
        ("new Date().toLocaleString() + new Date().toLocaleDateString('en-CA')", "3/4/2026, 11:06:07 PM2026-03-04"),
        ("(1234567.5).toLocaleString()", "1,234,567.5"),
        ("['b', 'A', 'a_b', 'a', 'a1', 'B'].sort((x, y) => x.localeCompare(y))", "a,A,a_b,a1,b,B"),
        ("'🧦'.slice(0, 1)", "\ufffd"),
    ],
)  # fmt: skip
def test_results_are_those_of_node_in_utc(evaluated, expression, value):
    assert evaluated(expression, clock=CLOCK) == value


@pytest.mark.parametrize(
    "call", ["'é'.localeCompare('f')", "(1).toLocaleString('de')", "new Date().toLocaleDateString('fr')"]
)
def test_what_needs_intl_is_refused(refused, call):
    [error] = refused({"a.js": call})
    assert error.startswith("a.js:1: ")
    assert "needs Intl" in error


def test_only_asking_for_the_time_reads_the_clock(compiled):
    assert compiled({"a.js": "Date.now()"}).reads_clock
    assert not compiled({"a.js": "new Date(2026, 1, 1); new Date('2026-01-01')"}).reads_clock


def test_random_numbers_depend_on_the_file_alone(compiled):
    files = {"b.sqlx": "${[Math.random(), Math.random()]}"}
    alone, together = by_name(compiled(files)), by_name(compiled(files | {"a.sqlx": files["b.sqlx"]}))
    assert alone["b"] == together["b"]
    assert len({*together["a"].statements[0].text.split(","), *together["b"].statements[0].text.split(",")}) == 4


def test_nothing_is_left_behind(evaluated):
    assert [evaluated("global.n = (global.n ?? 0) + 1") for _ in range(2)] == ["1", "1"]
    script = (
        "import sys, threading, pathlib; from airflow_sqlx.compiler.api import compile_project;"
        "compile_project(pathlib.Path(sys.argv[1])); print(threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, CASES / "hash-comment"]) == b"1\n"
