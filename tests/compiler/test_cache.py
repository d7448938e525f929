"""The cache gives what compiling would, and whatever goes wrong with it is only a miss."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import airflow_sqlx
from airflow_sqlx.compiler import pipeline
from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.compiler.cache import compiler_files
from airflow_sqlx.compiler.engine.sandbox import RUNTIME
from airflow_sqlx.compiler.options import CacheOptions, Overrides
from tests.compiler.graphs import table
from tests.support.projects import write_project

FILES = {
    "definitions/a.sqlx": table("metadata: {overview: 'x'}", "${h} ${dataform.projectConfig.vars.v}", "incremental"),
    "definitions/actions.yaml": "actions:\n- view: {filename: ../sql/b.sql}",
    "sql/b.sql": "select 1",
    "includes/h.js": "let x = ''; try { x = require('custom/extra') } catch {}; module.exports = require('pkg') + x",
    "node_modules/pkg/index.js": "module.exports = 1",
    "node_modules/unused/index.js": "",
    "airflow.yaml": "",
}
MONDAY, TUESDAY = datetime(2026, 1, 5, tzinfo=UTC), datetime(2026, 1, 6, tzinfo=UTC)


class Cached:
    """A project and its cache. Every result is checked against compiling without one."""

    def __init__(self, folder, monkeypatch):
        self.project = write_project(folder / "project", FILES)
        self.options = CacheOptions(folder / "cache", 1)
        self.compilations = 0
        self._compile_files = pipeline.compile_files
        monkeypatch.setattr(pipeline, "compile_files", self._count)

    def _count(self, *arguments):
        self.compilations += 1
        return self._compile_files(*arguments)

    def hits(self, *arguments, clock=MONDAY):
        expected = compile_project(self.project, *arguments, clock=clock)
        before = self.compilations
        assert compile_project(self.project, *arguments, clock=clock, cache=self.options) == expected
        return self.compilations == before

    def entries(self):
        return list(self.options.directory.iterdir())


@pytest.fixture
def cached(tmp_path, monkeypatch):
    cached = Cached(tmp_path, monkeypatch)
    assert (cached.hits(), cached.hits()) == (False, True)
    return cached


@pytest.mark.parametrize(
    "change",
    [
        {"definitions/a.sqlx": table()},
        {"definitions/new/c.js": "publish('c', 'q')"},
        {"definitions/spare.sql": ""},
        {"includes/new.js": ""},
        {"sql/b.sql": "select 2"},
        {"node_modules/pkg/index.js": "module.exports = 2"},
        {"includes/node_modules/pkg/index.js": "module.exports = 3"},
        {"custom/extra.js": "module.exports = 4"},
        {"custom/extra/index.js": "module.exports = 5"},
        {"workflow_settings.yaml": "defaultDataset: other"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_notices_every_file_that_was_read_or_looked_for(cached, change):
    write_project(cached.project, change)
    for path in cached.project.rglob("*"):
        os.utime(path, (0, 0))
    assert (cached.hits(), cached.hits()) == (False, True)


def test_notices_a_file_renamed(cached):
    (cached.project / "definitions/a.sqlx").rename(cached.project / "definitions/a2.sqlx")
    assert not cached.hits()


def test_ignores_times_place_and_files_that_were_not_read(cached):
    write_project(cached.project, FILES | {"airflow.yaml": "x", "node_modules/unused/index.js": "x", ".git/HEAD": ""})
    cached.project = shutil.copytree(cached.project, cached.project.with_name("copy"))
    assert cached.hits(clock=TUESDAY)
    assert cached.hits(clock=None)


def test_is_keyed_by_overrides_and_version(cached, monkeypatch):
    assert not cached.hits(Overrides(vars={"v": "1"}))
    assert not cached.hits(Overrides(dataset_suffix="x"))
    assert cached.hits(Overrides(vars={"v": "1"}))
    monkeypatch.setattr(airflow_sqlx, "__version__", "next")
    assert not cached.hits()


def test_is_keyed_by_all_the_code_that_compiles(cached):
    script = (
        "import sys, pathlib; from airflow_sqlx.compiler import api; api.compile_project(pathlib.Path(sys.argv[1]));"
        "print(*(module.__file__ for name, module in sys.modules.items() if 'airflow_sqlx.' in name), sep='\\n')"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, cached.project], text=True).splitlines()
    assert {*modules, *map(str, RUNTIME.glob("*.js"))} <= set(compiler_files())


def test_is_keyed_by_the_clock_if_it_was_read(cached):
    write_project(cached.project, {"definitions/c.sqlx": "${new Date().getFullYear() > 0 && Date.now()}"})
    assert [cached.hits(clock=clock) for clock in (MONDAY, TUESDAY, MONDAY)] == [False, False, True]
    entries = cached.entries()
    compile_project(cached.project, cache=cached.options)
    assert cached.entries() == entries


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"select 1", b"select 2")),
        lambda path: path.chmod(0o666),
        lambda path: shutil.rmtree(path.parent),
    ],
    ids=["empty", "cut", "changed", "writable by others", "deleted"],
)
def test_damage_is_a_miss_and_heals(cached, damage):
    damage(*cached.entries())
    assert (cached.hits(), cached.hits()) == (False, True)


def test_works_without_a_usable_folder(cached):
    cached.options = CacheOptions(cached.project / "airflow.yaml" / "cache", 1)
    assert (cached.hits(), cached.hits()) == (False, False)


def test_is_private(cached):
    assert [path.stat().st_mode & 0o777 for path in (cached.options.directory, *cached.entries())] == [0o700, 0o600]


def test_is_bounded_and_deletes_only_its_own_files(cached):
    foreign = cached.options.directory / "notes.txt"
    foreign.write_text("mine")
    for letter in "abcdef":
        cached.hits(Overrides(vars={"v": letter * 100_000}))
    assert sum(path.stat().st_size for path in cached.entries()) <= 1 << 20
    assert cached.hits(Overrides(vars={"v": "f" * 100_000}))
    assert foreign.exists()


def test_processes_share_it_and_a_hit_loads_no_compiler(cached):
    script = (
        "import sys, pathlib; from airflow_sqlx.compiler import api, options;"
        "folder, cache = map(pathlib.Path, sys.argv[1:]);"
        "graph = api.compile_project(folder, cache=options.CacheOptions(cache, 1));"
        "print(len(graph.actions), *{'_quickjs', 'yaml', 'airflow_sqlx.compiler.pipeline'} & sys.modules.keys())"
    )

    def run(_=None):
        return subprocess.check_output([sys.executable, "-c", script, cached.project, cached.options.directory])

    shutil.rmtree(cached.options.directory)
    with ThreadPoolExecutor() as pool:
        assert {output.split()[0] for output in pool.map(run, range(4))} == {b"2"}
    assert (run(), len(cached.entries())) == (b"2\n", 1)
