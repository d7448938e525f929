"""The command line against the Dataform CLI, and against its core without the CLI's sandbox."""

import sys
from collections.abc import Iterator
from statistics import geometric_mean

from airflow_sqlx.compiler.project.settings import SETTINGS_FILES
from benchmarks.bench import Bench
from benchmarks.peers import bare_core, copy_for_dataform, dataform_compile
from benchmarks.processes import CommandFailed
from benchmarks.table import Row, faster

_DATAFORM = "`dataform compile`"
_CORE = "Dataform's bare core"


def generated(bench: Bench) -> Iterator[Row]:
    project = bench.project(bench.sizes.usual)
    copy = copy_for_dataform(project, bench.scratch / "dataform/usual")
    work, ours = f"Compile {bench.sizes.usual:,} files, no cache", bench.compile_cost(project).seconds
    yield faster(work, ours, _DATAFORM, bench.stopwatch.typical(dataform_compile(copy)).seconds, at_least=50)
    yield faster(work, ours, _CORE, bench.stopwatch.typical(bare_core(copy)).seconds, at_least=4)


def public(bench: Bench) -> Iterator[Row]:
    folders = sorted(bench.public_projects.iterdir()) if bench.public_projects else []
    projects = [folder for folder in folders if any((folder / name).is_file() for name in SETTINGS_FILES)]
    ours, theirs = {}, {}
    for project in projects:
        copy = copy_for_dataform(project, bench.scratch / "dataform/public" / project.name)
        try:
            theirs[project] = bench.stopwatch.once(dataform_compile(copy)).seconds
        except CommandFailed:
            print(f"Left out, because Dataform cannot compile it: {project.name}", file=sys.stderr)
            continue
        ours[project] = bench.compile_cost(project).seconds
    if not ours:
        yield Row("Compile public projects", verdict="skipped: give `--public` a folder of projects")
        return
    work = f"Compile {len(ours)} public projects, geometric mean"
    yield faster(work, geometric_mean(ours.values()), _DATAFORM, geometric_mean(theirs.values()), at_least=10)
    worst = max(ours, key=lambda project: ours[project] / theirs[project])
    yield faster(f"The least gain among them (`{worst.name}`)", ours[worst], _DATAFORM, theirs[worst], at_least=1)
