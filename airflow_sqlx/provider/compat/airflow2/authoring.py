"""The parts of a DAG that differ between versions, made to behave on Airflow 2 as they do on 3."""

import sys
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from airflow.configuration import conf
from airflow.models.baseoperator import BaseOperator
from airflow.models.baseoperatorlink import BaseOperatorLink
from airflow.models.dag import DAG
from airflow.models.xcom import XCom
from airflow.ti_deps.deps.ready_to_reschedule import ReadyToRescheduleDep
from airflow.timetables.trigger import CronTriggerTimetable, DeltaTriggerTimetable
from airflow.utils.state import DagRunState

FORMS_DROP_VALUES = False
_NO_DATES = ("@once", "@continuous")


class ProjectDag(DAG):
    """A DAG with Airflow 3's defaults, so that one `airflow.yaml` loads the same dates on both."""

    def __init__(self, dag_id: str, **arguments: Any) -> None:
        defaults: dict[str, Any] = {"catchup": False}
        if not arguments.keys() & {"schedule", "schedule_interval", "timetable"}:
            defaults["schedule"] = None
        if not arguments.get("catchup") and "start_date" not in (arguments.get("default_args") or {}):
            defaults["start_date"] = datetime(2000, 1, 1)
        if arguments.get("tags"):
            arguments["tags"] = list(arguments["tags"])
        super().__init__(dag_id, **defaults | arguments)
        # By default a run would get the date of the interval that has just ended.
        schedule = arguments.get("schedule")
        if isinstance(schedule, timedelta):
            self.timetable: Any = DeltaTriggerTimetable(schedule)
        elif isinstance(schedule, str) and schedule not in _NO_DATES:
            self.timetable = CronTriggerTimetable(schedule, timezone=self.timezone)
        else:
            return
        self.schedule_interval = self.timetable.summary

    def clear(self, *arguments: Any, **options: Any) -> Any:
        """Clear tasks. Runs that a backfill resets are failed until it reaches them, and not queued.

        The scheduler would start queued ones out of turn, and those that a stopped backfill left would block it.
        """
        if sys.argv[1:3] == ["dags", "backfill"]:
            options["dag_run_state"] = DagRunState.FAILED
        return super().clear(*arguments, **options)


class WaitingOperator(BaseOperator):
    """An operator that may reschedule itself. The scheduler heeds the time only of those that look like a sensor."""

    deps = BaseOperator.deps | {ReadyToRescheduleDep()}
    reschedule = True

    @classmethod
    def get_serialized_fields(cls) -> frozenset[str]:
        return frozenset({*super().get_serialized_fields(), "reschedule"})


class TaskLink(BaseOperatorLink):
    """A link that a task works out in its worker. The web server reads it from an XCom."""

    def url(self, operator: Any) -> str:
        """Return the link of a task that has ended, or an empty string."""
        raise NotImplementedError

    def store(self, operator: Any, context: Any) -> None:
        """Store the link under the key that Airflow 3 uses."""
        context["ti"].xcom_push(f"_link_{type(self).__name__}", self.url(operator))

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return XCom.get_value(ti_key=ti_key, key=f"_link_{type(self).__name__}") or ""


class PageLink(BaseOperatorLink):
    """Leads from a `plan` task to the page, since a plugin cannot add a tab."""

    name = "SQLX"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return f"{conf.get('webserver', 'base_url')}/sqlx/?{urlencode({'dag': ti_key.dag_id})}"


class ReportLink(PageLink):
    """Leads from a `plan` task to its run's report."""

    name = "SQLX Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return f"{super().get_link(operator, ti_key=ti_key)}&{urlencode({'run': ti_key.run_id})}"


PLAN_LINKS = (PageLink(), ReportLink())


def add_tag(dag: DAG, tag: str) -> None:
    """Tag a DAG. Its list may be one that the author gave to other DAGs too."""
    dag.tags = list(dict.fromkeys([*dag.tags, tag]))


def empty_operator(**arguments: Any) -> BaseOperator:
    """Return a task that does nothing."""
    from airflow.operators.empty import EmptyOperator

    return EmptyOperator(**arguments)


def only_waits(task: Any) -> bool:
    """Return whether a task is of a kind that loads no data: empty, a branch or a sensor."""
    from airflow.models.skipmixin import SkipMixin

    # A sensor is a SkipMixin too.
    return task.inherits_from_empty_operator or isinstance(task, SkipMixin)


def group_label(label: str) -> dict[str, Any]:
    """Return the arguments that give a task group its label. Airflow shows the group's id, and this on hovering."""
    return {"tooltip": label}


def link_to_page(dag: DAG) -> None:
    """Put a link to the page into the DAG's documentation, which Airflow shows above the grid."""
    link = f"[SQLX: preview, trigger and run reports](../../sqlx/?{urlencode({'dag': dag.dag_id})})"
    dag.doc_md = f"{link}\n\n{dag.doc_md or ''}"


def mark_as_partial(dag: DAG) -> None:
    """Say that a worker's DAG lacks tasks. Otherwise the worker would mark those as removed."""
    dag.partial = True
