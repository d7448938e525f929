"""The parts of a DAG that differ between versions, as Airflow 3 has them."""

from typing import Any

from airflow.sdk import DAG, BaseOperator, BaseOperatorLink, Context

# The backfill form sends no parameters by default, and the trigger form drops typed text.
FORMS_DROP_VALUES = True
PLAN_LINKS: tuple[BaseOperatorLink, ...] = ()

ProjectDag = DAG
WaitingOperator = BaseOperator


class TaskLink(BaseOperatorLink):
    """A link that a task works out in its worker."""

    def url(self, operator: Any) -> str:
        """Return the link of a task that has ended, or an empty string."""
        raise NotImplementedError

    def store(self, operator: Any, context: Context) -> None:
        """Do nothing: Airflow asks for the link when the task has ended, and stores it."""

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return self.url(operator)


def add_tag(dag: DAG, tag: str) -> None:
    """Tag a DAG."""
    dag.tags.add(tag)


def empty_operator(**arguments: Any) -> BaseOperator:
    """Return a task that does nothing."""
    from airflow.providers.standard.operators.empty import EmptyOperator

    return EmptyOperator(**arguments)


def only_waits(task: Any) -> bool:
    """Return whether a task is of a kind that loads no data: empty, a branch or a sensor."""
    from airflow.sdk import BaseSensorOperator

    return task.inherits_from_empty_operator or task.inherits_from_skipmixin or isinstance(task, BaseSensorOperator)


def group_label(label: str) -> dict[str, Any]:
    """Return the arguments that give a task group its label."""
    return {"group_display_name": label}


def link_to_page(dag: DAG) -> None:
    """Do nothing: the page is a tab of the DAG."""


def mark_as_partial(dag: DAG) -> None:
    """Do nothing: a worker's DAG never reaches the database."""
