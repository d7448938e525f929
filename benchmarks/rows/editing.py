"""From saving one model to seeing its rows, with a warehouse running."""

import json
from collections.abc import Iterator
from shutil import copytree
from statistics import median

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.graph.model import Table
from benchmarks.bench import AIRFLOW_SQLX, Bench
from benchmarks.processes import Command, CommandFailed, run
from benchmarks.table import Row, Target, judged, seconds

_EDITS = 7


def editing(bench: Bench) -> Iterator[Row]:
    project = copytree(bench.project(bench.sizes.usual), bench.scratch / "edited")
    settings = {"BIGQUERY_EMULATOR_HOST": bench.warehouse_url, "AIRFLOW__SQLX__CACHE_DIR": str(bench.scratch / "cache")}
    tables = {action.target: action for action in compile_project(project).actions if isinstance(action, Table)}
    # One that reads the first model alone, so that only that has to be built.
    model = next(
        table
        for table in tables.values()
        if table.dependencies and not any(tables[target].dependencies for target in table.dependencies)
    )
    run([AIRFLOW_SQLX, "run", project, "--actions", *map(str, model.dependencies)], settings)
    file = project / model.file
    text = file.read_text()
    command: Command = [AIRFLOW_SQLX, "show", project, model.target.name]
    times = []
    for edit in range(1, _EDITS + 1):
        file.write_text(f"{text}HAVING id <= {edit}\n")
        times.append(bench.stopwatch.once(command, settings).seconds)
    if len(json.loads(run([*command, "--json"], settings))) != _EDITS:
        raise CommandFailed("`show` did not print the rows of the model as it was last saved.")
    work, took = f"From saving one model of {bench.sizes.usual:,} to seeing its rows", median(times)
    yield judged(work, seconds(took), "", took, " s", Target("<", 1))
