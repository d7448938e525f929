"""The SQLX tab's routes and their permissions. All are read-only: runs start through Airflow's own API."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.compat.web_auth import login_check, read_access_check, user_may_trigger
from airflow_sqlx.provider.ui import lineage, preview, run_report
from airflow_sqlx.provider.ui.stored_dag import NotFound, latest_version

_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
_FILE_HEADERS = {
    # Nothing loads from another host, and the browser refuses to turn any string into markup.
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'self'; require-trusted-types-for 'script'",
    "Cache-Control": "no-cache",
}
_READ_TASKS = [Depends(read_access_check("tasks"))]
_READ_REPORTS = [
    Depends(read_access_check("runs")),
    Depends(read_access_check("task instances")),
    Depends(read_access_check("xcoms")),
]
Parameters = Annotated[dict[str, Any], Body()]

# Airflow gives a plugin's app no authentication of its own.
app = FastAPI(dependencies=[Depends(login_check())], openapi_url=None)


@app.exception_handler(SqlxError)
def error_response(request: Request, error: SqlxError) -> Response:
    """Return the error's message as JSON, with status 404 or 400."""
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 400)


@app.get("/")
@app.get("/{name}")
def get_file(name: str = "index.html") -> Response:
    """Return one of the page's static files."""
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], headers=_FILE_HEADERS)


@app.get("/dags/{dag_id}/catalogue", dependencies=_READ_TASKS)
def get_catalogue(dag_id: str, may_trigger: Annotated[bool, Depends(user_may_trigger)]) -> Response:
    """Return the DAG's actions, vars and default parameters."""
    # `may_trigger` only disables the button. Airflow's API enforces the permission.
    return _json(preview.catalogue_of(latest_version(dag_id), may_trigger=may_trigger))


@app.post("/dags/{dag_id}/preview", dependencies=_READ_TASKS)
def get_preview(dag_id: str, parameters: Parameters) -> Response:
    """Return what a run with these parameters would do to each action."""
    return _json(preview.preview_of(latest_version(dag_id), parameters))


@app.post("/dags/{dag_id}/lineage", dependencies=_READ_TASKS)
def get_lineage(dag_id: str, parameters: Parameters, focus: str = "") -> Response:
    """Return the laid-out lineage graph for a run with these parameters."""
    dag = latest_version(dag_id)
    return _json(lineage.draw(dag, dag.select(parameters), focus))


@app.get("/dags/{dag_id}/runs", dependencies=_READ_REPORTS)
def get_runs(dag_id: str) -> Response:
    """Return the ids of the DAG's latest runs, newest first."""
    return _json(run_report.newest_runs(dag_id))


@app.get("/dags/{dag_id}/report", dependencies=_READ_REPORTS)
def get_report(dag_id: str, run_id: str) -> Response:
    """Return the state and results of each action in a run."""
    return _json(run_report.report_of(dag_id, run_id))


@app.get("/dags/{dag_id}/details", dependencies=_READ_REPORTS)
def get_details(dag_id: str, run_id: str, task_id: str) -> Response:
    """Return one task's full report, including its SQL."""
    return _json(run_report.details_of(dag_id, run_id, task_id))


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json", headers={"Cache-Control": "no-store"})
