"""A DAG run as one of its tasks sees it: its parameters, its place among other runs, its vars and its clock."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import cached_property
from logging import getLogger
from typing import Any

from airflow.exceptions import AirflowRescheduleException
from airflow.sdk import Context

from airflow_sqlx.config.variables import check_run_vars, date_context, is_template, render_vars
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.compat.run_conf import REFRESH_PARAMETERS, BackfillPlace, read_stamp
from airflow_sqlx.runs.parameters import RunParameters, read_parameters
from airflow_sqlx.runs.project import CompiledProject, Project
from airflow_sqlx.warehouse.job_options import RunIdentity

log = getLogger(__name__)

# What a template can read without its value depending on the run.
_SAME_IN_EVERY_RUN = {"var", "conn", "params", "macros", "dag"}


class Run:
    def __init__(self, context: Context) -> None:
        self._context: dict[str, Any] = dict(context)
        self.ti = context["ti"]
        self.dag = context["dag"]
        self._dag_run = context["dag_run"]
        self.conf = self._dag_run.conf or {}
        stamp = read_stamp(self.conf, self._dag_run.run_id)
        self._key = stamp.run_key if stamp else self._dag_run.run_after.isoformat()
        # The rest of a stamp holds only for the start at which it was made.
        self._stamp = stamp if stamp and stamp.started == self._dag_run.start_date else None

    @cached_property
    def backfill(self) -> BackfillPlace | None:
        if self._dag_run.run_type != "backfill":
            return None
        if self._stamp is None or self._stamp.backfill is None:
            raise SqlxError(
                "This run cannot tell its place in its backfill, so it writes nothing: it could rebuild a table twice, "
                "or write out of turn. The scheduler tells each run its place through the `sqlx` plugin. Check that "
                "airflow-sqlx is installed where the scheduler runs and that its log has no error from a listener, "
                "then clear this run."
            )
        return self._stamp.backfill

    @cached_property
    def parameters(self) -> RunParameters:
        # The conf counts even where Airflow is set not to copy it into `params`.
        values = {**self._context["params"], **self.conf}
        if self.backfill:
            values |= dict.fromkeys(REFRESH_PARAMETERS) | self.backfill.refresh
        return read_parameters(values)

    @property
    def identity(self) -> RunIdentity:
        return RunIdentity(
            dag_id=self.ti.dag_id,
            run_id=self.ti.run_id,
            run_key=self._key,
            task_id=self.ti.task_id,
            backfill_id=self.backfill.id if self.backfill else None,
        )

    def wait_for_turn(self, seconds: float) -> None:
        """Give the worker back, to be started again later, while a run ahead of this one is running."""
        run_ids = defaultdict(list)
        for dag_id, run_id in self._stamp.ahead if self._stamp and not self.parameters.dry_run else ():
            run_ids[dag_id].append(run_id)
        for dag_id, ahead in run_ids.items():
            if self.ti.get_dr_count(dag_id=dag_id, run_ids=ahead, states=["running"]):
                log.info("Waiting for a run that writes the same tables: %s of %s.", " or ".join(ahead), dag_id)
                raise AirflowRescheduleException(datetime.now(UTC) + timedelta(seconds=seconds))

    def task_states(self, task_ids: list[str] | None = None) -> dict[str, str | None]:
        states = self.ti.get_task_states(dag_id=self.ti.dag_id, task_ids=task_ids, run_ids=[self.ti.run_id])
        return dict(states.get(self.ti.run_id, {}))

    def compile(self, project: Project, shift: timedelta = timedelta()) -> CompiledProject:
        """Return the project compiled for this run, or for a run like it that is `shift` later."""
        allowed = project.options.run_vars
        given = check_run_vars({key: value for key, value in self.parameters.vars.items() if key in allowed}, allowed)
        variables = project.variables(given, lambda templates: self._render(templates, shift))
        return project.for_run(variables, self._dag_run.run_after + shift)

    def _render(self, templates: dict[str, str], shift: timedelta) -> dict[str, str]:
        if not any(map(is_template, templates.values())):
            return templates
        from jinja2.meta import find_undeclared_variables

        dates = date_context((self._dag_run.logical_date or self._dag_run.run_after) + shift)
        for key in ("data_interval_start", "data_interval_end"):
            if self._context.get(key):
                dates[key] = self._context[key] + shift
        environment = self.dag.get_template_env(force_sandboxed=True)
        rendered = render_vars(templates, self._context | dates, environment)
        if shift:
            predictable = _SAME_IN_EVERY_RUN | dates.keys() | environment.globals.keys()
            for name in (name for name, template in templates.items() if is_template(template)):
                # Another run's XCom or id cannot be known, only assumed to differ.
                if find_undeclared_variables(environment.parse(templates[name])) - predictable:
                    rendered[name] = _differing(rendered[name])
        return rendered


def _differing(value: str) -> str:
    """Another value of the same shape where that is easy: a date stays a date."""
    return value.replace("2", "1", 1) if "2" in value else f"{value}0"
