"""Airflow's login and per-DAG permissions, as FastAPI dependencies. A DAG is named by the route's `dag_id`."""

from collections.abc import Callable
from typing import Literal

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, get_user, requires_access_dag
from fastapi import HTTPException, Request

DagResource = Literal["tasks", "runs", "task instances", "xcoms"]

_ENTITIES: dict[DagResource, DagAccessEntity] = {
    "tasks": DagAccessEntity.TASK,
    "runs": DagAccessEntity.RUN,
    "task instances": DagAccessEntity.TASK_INSTANCE,
    "xcoms": DagAccessEntity.XCOM,
}


def login_check() -> Callable[..., object]:
    """Return a dependency that rejects a request unless its user is logged in."""
    return get_user


def read_access_check(resource: DagResource) -> Callable[..., object]:
    """Return a dependency that answers 403 unless the user may read this resource of the DAG."""
    return requires_access_dag("GET", _ENTITIES[resource])


def user_may_trigger(request: Request, user: GetUserDep) -> bool:
    """Return whether the user may create runs of the DAG. Use it as a dependency, so that FastAPI supplies `user`."""
    try:
        requires_access_dag("POST", DagAccessEntity.RUN)(request, user)
    except HTTPException:
        return False
    return True
