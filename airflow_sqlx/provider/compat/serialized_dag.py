"""Reads the JSON in which Airflow stores a DAG, which is much faster than building the tasks of a large DAG."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
from airflow.models.serialized_dag import SerializedDagModel
from airflow.serialization.serialized_objects import BaseSerialization
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2
from airflow_sqlx.provider.dags.manifest import PLAN_TASK_TYPE, Manifest

_TYPE_KEY = "_task_type" if IS_AIRFLOW_2 else "task_type"
_TASK_GROUP_KEYS = {"task_group", "_task_group"}


class DagContents(NamedTuple):
    """The parts of a serialized DAG that the SQLX tab uses."""

    # One for each project in the DAG.
    manifests: list[Manifest]
    # How many tasks are not of our operators.
    other_tasks: int
    param_defaults: dict[str, Any]
    tags: tuple[str, ...]
    doc_md: str
    # The serialized DAG without its tasks, from which a `Timetable` is quickly made.
    without_tasks: dict[str, Any]


def read_latest_hash(dag_id: str) -> str | None:
    """Return the hash of a DAG's latest version without loading its JSON, or None if there is no such DAG."""
    query = _latest(dag_id).with_only_columns(SerializedDagModel.dag_hash)
    with create_session() as session:
        dag_hash: str | None = session.scalar(query)
    return dag_hash


def read_latest_contents(dag_id: str, param_names: Collection[str]) -> DagContents:
    """Return the contents of a DAG's latest version, with the defaults of the named params. The DAG must exist."""
    with create_session() as session:
        data = session.scalars(_latest(dag_id)).one().data
    dag = data["dag"]
    params = {name: param for name, param in dag.get("params", ()) if name in param_names}
    return DagContents(
        manifests=manifests_in(data),
        other_tasks=sum(not task["__var"][_TYPE_KEY].startswith("Sqlx") for task in dag["tasks"]),
        param_defaults={name: BaseSerialization.deserialize(param["default"]) for name, param in params.items()},
        tags=tuple(dag.get("tags", ())),
        doc_md=dag.get("doc_md") or "",
        without_tasks=data | {"dag": {key: dag[key] for key in dag.keys() - _TASK_GROUP_KEYS} | {"tasks": []}},
    )


def _latest(dag_id: str) -> Any:
    # Airflow 2 keeps only one version.
    if IS_AIRFLOW_2:
        return select(SerializedDagModel).filter_by(dag_id=dag_id)
    return SerializedDagModel.latest_item_select_object(dag_id)


def manifests_in(serialized_dag: dict[str, Any]) -> list[Manifest]:
    """Return the manifest of each project in the DAG. Reading the JSON spares us building every task."""
    tasks = (task["__var"] for task in serialized_dag["dag"]["tasks"])
    # Airflow stores `doc_json` whole, where it would cut a template field short.
    return [msgspec.json.decode(task["doc_json"], type=Manifest) for task in tasks if task[_TYPE_KEY] == PLAN_TASK_TYPE]
