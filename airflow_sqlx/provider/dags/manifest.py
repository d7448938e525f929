"""What a `plan` task leaves in the serialized DAG for the API server, which has no project files."""

import msgspec

from airflow_sqlx.config.dag_options import VarPattern, VarType
from airflow_sqlx.graph.outline import Outline

PLAN_TASK_TYPE = "SqlxPlanOperator"
# Airflow shows the page's tabs only on DAGs with these tags. The second marks the DAG that holds a project's errors.
DAG_TAG = "sqlx"
ERRORS_TAG = "sqlx errors"


class Manifest(msgspec.Struct, frozen=True):
    """A project's outline and the options that the page needs. It is a stored format: add fields with defaults."""

    outline: Outline
    # An action's task id is this and its id in the outline.
    prefix: str = ""
    allow_overlapping_runs: bool = False
    descriptions: dict[str, str] = {}
    run_vars: dict[str, VarType | VarPattern] = {}

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()
