"""What a `plan` task leaves in the serialized DAG for the scheduler and the API server, which have no project files."""

from typing import Any

import msgspec

from airflow_sqlx.config.dag_options import VarPattern, VarType
from airflow_sqlx.graph.outline import Outline

PLAN_TASK_TYPE = "SqlxPlanOperator"
ACTION_TASK_TYPE = "SqlxActionOperator"
# Airflow shows the page's tabs only on DAGs with these tags. The second marks the DAG that holds a project's errors.
DAG_TAG = "sqlx"
ERRORS_TAG = "sqlx errors"


class Manifest(msgspec.Struct, frozen=True):
    outline: Outline
    # An action's task id is this and its id in the outline.
    prefix: str = ""
    allow_overlapping_runs: bool = False
    descriptions: dict[str, str] = {}
    run_vars: dict[str, VarType | VarPattern] = {}

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def manifests_in(serialized_dag: dict[str, Any]) -> list[Manifest]:
    """One for each project in the DAG. Reading the JSON spares us building every task of a large DAG."""
    tasks = (task["__var"] for task in serialized_dag["dag"]["tasks"])
    # Airflow stores `doc_json` whole, where it would cut a template field short.
    return [
        msgspec.json.decode(task["doc_json"], type=Manifest) for task in tasks if task["task_type"] == PLAN_TASK_TYPE
    ]
