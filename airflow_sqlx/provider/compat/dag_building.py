"""Builds DAGs alike on every version, with shortcuts without which a large DAG takes quadratic time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow_sqlx.provider.compat.sdk import DAG, Asset, BaseOperator
from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2, private_names

if TYPE_CHECKING or not IS_AIRFLOW_2:
    from airflow_sqlx.provider.compat.airflow3.authoring import (
        FORMS_DROP_VALUES,
        PLAN_LINKS,
        ProjectDag,
        TaskLink,
        WaitingOperator,
        add_tag,
        empty_operator,
        group_label,
        link_to_page,
        mark_as_partial,
        only_waits,
    )
else:
    from airflow_sqlx.provider.compat.airflow2.authoring import (
        FORMS_DROP_VALUES,
        PLAN_LINKS,
        ProjectDag,
        TaskLink,
        WaitingOperator,
        add_tag,
        empty_operator,
        group_label,
        link_to_page,
        mark_as_partial,
        only_waits,
    )

__all__ = [
    "FORMS_DROP_VALUES",
    "PLAN_LINKS",
    "ProjectDag",
    "TaskLink",
    "WaitingOperator",
    "add_tag",
    "empty_operator",
    "group_label",
    "link_to_page",
    "mark_as_partial",
    "only_waits",
]


def link(upstream: BaseOperator, downstream: BaseOperator) -> None:
    """Add an edge. `>>` takes time in proportion to the size of the DAG."""
    upstream.downstream_task_ids.add(downstream.task_id)
    downstream.upstream_task_ids.add(upstream.task_id)


@contextmanager
def without_params(dag: DAG) -> Iterator[None]:
    """Hide the DAG's params while tasks are made. Each operator would copy them, and ours list every action."""
    params, dag.params = dag.params, type(dag.params)()
    try:
        yield
    finally:
        dag.params = params


def asset_with_uri(uri: str) -> Asset:
    """Return an asset that has `uri` as both its name and its URI. The URI must already be normalized."""
    # Given the URI, the constructor would import every provider's URI handlers, and then change nothing.
    asset = Asset(uri="unset") if IS_AIRFLOW_2 else Asset(name=uri, uri="unset")
    object.__setattr__(asset, "uri", uri)
    return asset


def callbacks(given: Any) -> list[Any]:
    """Return a task's callbacks of one kind as a list. Airflow 2 keeps None, or one function, as it was given."""
    return [given] if callable(given) else list(given or ())


@private_names()
def is_mapped(group: Any) -> bool:
    """Return whether a task group lies in one that is expanded at run time."""
    return any(True for _ in group.iter_mapped_task_groups())
