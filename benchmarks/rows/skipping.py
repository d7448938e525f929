"""Counts what `skip_unchanged` builds when nothing has changed, and when one source of ten has."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.graph.model import Declaration
from airflow_sqlx.warehouse.client import make_client
from airflow_sqlx.warehouse.local import local_warehouse
from benchmarks.bench import AIRFLOW_SQLX, Bench
from benchmarks.models import Model, draw_models, model_name
from benchmarks.processes import run
from benchmarks.projects import GOOGLE_PROJECT, write_dataform_project, write_files
from benchmarks.table import Row

_SOURCES = 10
_MODELS_FOR_EACH = 10
_ROW = "SELECT 1 AS id, DATE '2026-01-01' AS day, 7 AS amount"


def skipping(bench: Bench) -> Iterator[Row]:
    drawn = _models(bench.seed)
    plain = [replace(each, kind="table") if each.kind == "incremental" else each for each in drawn]
    for name, models in (("Tables and views", plain), ("With merges that read their own table", drawn)):
        project = _write_project(bench.scratch / "skipping" / name, models)
        with local_warehouse() as url, closing(make_client(GOOGLE_PROJECT, emulator_host=url)) as client:
            creating = (f"CREATE TABLE raw.{source} AS {_ROW}" for source in _source_names())
            client.query_and_wait(";".join(["CREATE SCHEMA raw", *creating]))
            actions = len(_built(project, url))
            for which in ("second", "third"):
                yield _row(f"{name}: a {which} run with nothing changed", _built(project, url), set(), actions)
            changed = _source_names()[0]
            client.query_and_wait(f"INSERT raw.{changed} SELECT id + 1, day, amount FROM raw.{changed}")
            work = f"{name}: one source of {_SOURCES} changed"
            yield _row(work, _built(project, url), _downstream(project, changed), actions)


def _models(seed: int) -> list[Model]:
    """A graph for each source, which stands in its model 0."""
    models = []
    for first in range(0, _SOURCES * (_MODELS_FOR_EACH + 1), _MODELS_FOR_EACH + 1):
        for model in draw_models(_MODELS_FOR_EACH + 1, seed + first, "layered"):
            models.append(replace(model, index=first + model.index, parents=[first + each for each in model.parents]))
    return models


def _source_names() -> list[str]:
    return [model_name(number * (_MODELS_FOR_EACH + 1)) for number in range(_SOURCES)]


def _write_project(folder: Path, models: list[Model]) -> Path:
    declarations = {
        f"definitions/area_0/{name}.sqlx": 'config { type: "declaration", schema: "raw" }' for name in _source_names()
    }
    return write_files(write_dataform_project(folder, models), declarations | {"airflow.yaml": "skip_unchanged: true"})


def _built(project: Path, url: str) -> set[str]:
    """Run the project, and return the names of the actions that were not left alone."""
    result = json.loads(run([AIRFLOW_SQLX, "run", project, "--json"], {"BIGQUERY_EMULATOR_HOST": url}))
    return {each["id"].rpartition(".")[2] for each in result["actions"] if each["mode"] != "unchanged"}


def _downstream(project: Path, source: str) -> set[str]:
    actions = [each for each in compile_project(project).actions if not isinstance(each, Declaration)]
    reached = {source}
    while more := {each.target.name for each in actions if reached & {t.name for t in each.dependencies}} - reached:
        reached |= more
    return reached - {source}


def _row(work: str, built: set[str], downstream: set[str], actions: int) -> Row:
    others = len(built - downstream)
    verdict = "**short**" if others else "met"
    return Row(
        work, f"{len(built)} of {actions} actions", f"Downstream: {len(downstream)}", f"{others} others", "0", verdict
    )
