"""Serves the page as a Flask blueprint, behind Airflow's login and its permissions for each DAG."""

from functools import partial
from pathlib import Path
from typing import Any

from flask import Blueprint, redirect, request, send_file

blueprint = Blueprint("sqlx", __name__, url_prefix="/sqlx")


@blueprint.record_once
def _exempt_from_csrf(state: Any) -> None:
    # No route changes anything, and a form on another site can neither send JSON nor read the answer.
    if csrf := state.app.extensions.get("csrf"):  # The app of a command such as `airflow users` has none.
        csrf.exempt(blueprint)


@blueprint.get("/")
@blueprint.get("/<name>")
def get_file(name: str = "index.html") -> Any:
    """Return one of the page's static files."""
    # Every process loads the plugin, and only the web server needs the page.
    from airflow_sqlx.provider.ui import routes

    files = routes.FILES | {"airflow.js": Path(__file__).with_name("airflow.js")}
    if not _auth_manager().is_logged_in():
        return redirect(_auth_manager().get_url_login(next_url=request.url))
    return (send_file(files[name]), routes.FILE_HEADERS) if name in files else ("", 404)


@blueprint.route("/dags/<dag_id>/<name>", methods=["GET", "POST"])
def get_json(dag_id: str, name: str) -> Any:
    """Answer one of the page's routes."""
    from airflow_sqlx.provider.ui import routes

    if not _auth_manager().is_logged_in():
        return "", 401
    if (route := routes.ROUTES.get(name)) is None or route.method != request.method:
        return "", 404
    if not all(_may(dag_id, "GET", resource) for resource in route.needs):
        return "", 403
    if not isinstance(parameters := request.get_json(silent=True) if route.method == "POST" else {}, dict):
        return "", 400
    asked = routes.Request(dag_id, request.args, parameters, partial(_may, dag_id, "POST", "RUN"))
    return *route.answer(asked), routes.JSON_HEADERS


def _may(dag_id: str, method: str, resource: str) -> bool:
    from airflow.auth.managers.models.resource_details import DagAccessEntity, DagDetails

    entity, details = DagAccessEntity[resource], DagDetails(id=dag_id)
    return bool(_auth_manager().is_authorized_dag(method=method, access_entity=entity, details=details))


def _auth_manager() -> Any:
    from airflow.www.extensions.init_auth_manager import get_auth_manager

    return get_auth_manager()
