"""What a `plan` task leaves in the serialized DAG for the API server, which has no project files."""

import msgspec

from airflow_sqlx.config.dag_options import VarPattern, VarType
from airflow_sqlx.graph.outline import Outline
from airflow_sqlx.runs.project import Project
from airflow_sqlx.runs.run_date import date_vars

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
    files: dict[str, str] = {}
    # Each action's described columns, by their dotted paths.
    columns: dict[str, dict[str, str]] = {}
    # The vars whose templates read the run's date. Release 0.1.0 did not say.
    date_vars: list[str] | None = None
    as_one_task: bool = False
    skip_unchanged: bool = False

    @classmethod
    def of(cls, project: Project, prefix: str) -> "Manifest":
        """Return the manifest of a project whose task ids start with `prefix`."""
        outline, options = project.parsed.outline, project.options
        actions = {key: project.parsed.actions[key] for key in outline}
        return cls(
            outline,
            prefix,
            options.allow_overlapping_runs,
            descriptions={key: action.description for key, action in actions.items() if action.description},
            run_vars=options.run_vars,
            files={key: action.file for key, action in actions.items()},
            columns={
                key: {".".join(column.path): column.description for column in action.columns if column.description}
                for key, action in actions.items()
                if action.columns
            },
            date_vars=date_vars(options),
            as_one_task=options.granularity == "project",
            skip_unchanged=options.skip_unchanged,
        )

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()
