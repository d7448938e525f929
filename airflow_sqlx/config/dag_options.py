"""The keys of `airflow.yaml`, which are also the arguments of `SqlxDag` and `SqlxTaskGroup`."""

import re
from datetime import timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct

from airflow_sqlx.compiler.options import Overrides
from airflow_sqlx.graph.model import Action
from airflow_sqlx.graph.outline import AssertionPolicy, Outline, outline_of, restrict
from airflow_sqlx.graph.selection import Scope, select
from airflow_sqlx.warehouse.job_options import JobOptions

Positive = Annotated[int, Meta(ge=1)]
Duration = Annotated[timedelta, Meta(description="seconds, or an ISO 8601 duration such as PT5M")]
Date = Annotated[
    str, Meta(pattern=r"^\d{4}-\d\d-\d\d", description="a date such as 2026-01-31, with a time or without")
]
DagId = Annotated[str, Meta(pattern=r"^[\w.-]{1,200}$", description="letters, digits, dots, dashes and underscores")]
VarType = Literal["string", "integer", "number", "boolean", "date"]
AfterRebuild = Literal["leave_alone", "incremental"]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class VarPattern(Section, frozen=True, kw_only=True):
    """A regular expression that the whole value must match."""

    pattern: str

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from None


class TaskArguments(Section, frozen=True, kw_only=True):
    """Arguments of Airflow's BaseOperator."""

    owner: str | None = None
    pool: str | None = None
    pool_slots: Positive | None = None
    queue: str | None = None
    priority_weight: int | None = None
    retries: Annotated[int, Meta(ge=0)] | None = None
    retry_delay: Duration | None = None
    retry_exponential_backoff: bool | None = None
    max_retry_delay: Duration | None = None
    execution_timeout: Duration | None = None
    depends_on_past: bool | None = None
    max_active_tis_per_dag: Positive | None = None
    email: str | tuple[str, ...] | None = None
    email_on_failure: bool | None = None
    email_on_retry: bool | None = None

    def given(self) -> dict[str, object]:
        values = ((key, getattr(self, key)) for key in TaskArguments.__struct_fields__)
        return {key: value for key, value in values if value is not None}


class TaskRule(TaskArguments, frozen=True, kw_only=True):
    """Task arguments for the actions with these names or tags. A later rule overrides an earlier one."""

    actions: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


class ProjectOptions(Section, frozen=True, kw_only=True):
    """How a project is compiled and run, in a DAG of its own or in a task group."""

    vars: dict[str, str] = {}
    run_vars: dict[str, VarType | VarPattern] = {}
    default_project: str | None = None
    default_dataset: str | None = None
    assertion_dataset: str | None = None
    location: str | None = None
    project_suffix: str | None = None
    dataset_suffix: str | None = None
    name_prefix: str | None = None

    gcp_conn_id: str = "google_cloud_default"
    impersonation_chain: str | tuple[str, ...] | None = None
    billing_project: str = ""
    priority: Literal["interactive", "batch"] | None = None
    reservation: str = ""
    maximum_bytes_billed: Positive | None = None
    job_labels: dict[str, str] = {}
    deferrable: bool | None = None

    select: Scope | None = None
    assertions: AssertionPolicy = "fail"
    task_args: tuple[TaskRule, ...] = ()
    group_by_folder: bool = True
    assets: bool = True
    allow_overlapping_runs: bool = False
    after_rebuild: dict[str, AfterRebuild] = {}

    def overrides(self, variables: dict[str, str]) -> Overrides:
        return Overrides(
            default_project=self.default_project,
            default_dataset=self.default_dataset,
            assertion_dataset=self.assertion_dataset,
            location=self.location,
            project_suffix=self.project_suffix,
            dataset_suffix=self.dataset_suffix,
            name_prefix=self.name_prefix,
            reservation=self.reservation or None,
            vars=variables,
        )

    def job_options(self, location: str, reservation: str) -> JobOptions:
        """`location` and `reservation` are the compiled project's, which has these options' own applied."""
        return JobOptions(
            location=location,
            billing_project=self.billing_project,
            priority=self.priority or "interactive",
            reservation=reservation,
            maximum_bytes_billed=self.maximum_bytes_billed,
            labels=self.job_labels,
        )

    def outline(self, actions: dict[str, Action]) -> Outline:
        """The actions that these options run, in the order that they impose."""
        outline = outline_of(actions, self.assertions)
        return restrict(outline, select(outline, self.select)) if self.select else outline


class DagOptions(ProjectOptions, frozen=True, kw_only=True):
    """Adds the arguments of Airflow's DAG that can be written in YAML."""

    dag_id: DagId | None = None
    dag_display_name: str | None = None
    description: str | None = None
    doc_md: str | None = None
    tags: tuple[Annotated[str, Meta(max_length=100)], ...] | None = None
    # A cron expression or preset, or the URIs of assets that must all have been updated.
    schedule: str | tuple[str, ...] | None = None
    timezone: str | None = None
    start_date: Date | None = None
    end_date: Date | None = None
    catchup: bool | None = None
    is_paused_upon_creation: bool | None = None
    max_active_runs: Positive | None = None
    max_active_tasks: Positive | None = None
    max_consecutive_failed_dag_runs: Annotated[int, Meta(ge=0)] | None = None
    dagrun_timeout: Duration | None = None
    owner_links: dict[str, str] | None = None
    default_args: TaskArguments | None = None


class AirflowYaml(DagOptions, frozen=True, kw_only=True):
    """How airflow-sqlx runs the Dataform project in this folder."""

    # Each entry is a DAG, and overrides the keys beside this list.
    dags: tuple[DagOptions, ...] = ()
