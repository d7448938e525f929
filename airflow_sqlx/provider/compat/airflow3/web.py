"""Serves the page as a FastAPI app, behind Airflow's login and its permissions for each DAG."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, get_user, requires_access_dag
from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse

from airflow_sqlx.provider.ui import routes

_FILES = routes.FILES | {"airflow.js": Path(__file__).with_name("airflow.js")}

# Airflow gives a plugin's app no authentication of its own.
app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)


@app.get("/")
@app.get("/{name}")
def get_file(name: str = "index.html") -> Response:
    """Return one of the page's static files."""
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], headers=routes.FILE_HEADERS)


def _endpoint(route: routes.Route) -> Callable[..., Response]:
    def endpoint(
        dag_id: str, request: Request, user: GetUserDep, parameters: Annotated[dict[str, Any] | None, Body()] = None
    ) -> Response:
        asked = routes.Request(dag_id, request.query_params, parameters or {}, partial(_may_trigger, request, user))
        return Response(*route.answer(asked), headers=routes.JSON_HEADERS)

    return endpoint


def _may_trigger(request: Request, user: Any) -> bool:
    try:
        requires_access_dag("POST", DagAccessEntity.RUN)(request, user)
    except HTTPException:
        return False
    return True


for _name, _route in routes.ROUTES.items():
    _checks = [Depends(requires_access_dag("GET", DagAccessEntity[resource])) for resource in _route.needs]
    app.add_api_route(f"/dags/{{dag_id}}/{_name}", _endpoint(_route), methods=[_route.method], dependencies=_checks)
