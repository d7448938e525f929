"""The page's routes and their permissions, for either web framework. All only read: Airflow's API starts runs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.ui import backfill_preview, backfill_report, lineage, preview, run_report
from airflow_sqlx.provider.ui.stored_dag import NotFound, latest_version

FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
FILE_HEADERS = {
    # Nothing loads from another host, and the browser refuses to turn any string into markup.
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'self'; require-trusted-types-for 'script'",
    "Cache-Control": "no-cache",
}
JSON_HEADERS = {"Content-Type": "application/json", "Cache-Control": "no-store"}

# The names of Airflow's DagAccessEntity.
Resource = Literal["TASK", "RUN", "TASK_INSTANCE", "XCOM"]
_REPORTS: tuple[Resource, ...] = ("RUN", "TASK_INSTANCE", "XCOM")


class Request(NamedTuple):
    """A request about one DAG, from a user who may read what its route needs."""

    dag_id: str
    query: Mapping[str, str]
    parameters: dict[str, Any]
    # It only disables the button. Airflow's API enforces the permission.
    may_trigger: Callable[[], bool]


class Route(NamedTuple):
    """A route under `dags/<dag_id>/`, and the resources of that DAG which its user must be allowed to read."""

    method: str
    needs: tuple[Resource, ...]
    handler: Callable[[Request], object]

    def answer(self, request: Request) -> tuple[bytes, int]:
        """Return the JSON and the status of the response."""
        try:
            return msgspec.json.encode(self.handler(request)), 200
        except SqlxError as error:
            return msgspec.json.encode({"detail": str(error)}), 404 if isinstance(error, NotFound) else 400


def _catalogue(request: Request) -> object:
    return preview.catalogue_of(latest_version(request.dag_id), may_trigger=request.may_trigger())


def _preview(request: Request) -> object:
    return preview.preview_of(latest_version(request.dag_id), request.parameters)


def _dated_preview(request: Request) -> object:
    return preview.preview_of(latest_version(request.dag_id), request.parameters, request.query.get("date", ""))


def _backfill_preview(request: Request) -> object:
    first, last, backwards = request.query.get("first", ""), request.query.get("last", ""), "backwards" in request.query
    dag = latest_version(request.dag_id)
    return backfill_preview.preview_of(dag, request.parameters, first, last, backwards=backwards)


def _action(request: Request) -> object:
    return lineage.surroundings_of(latest_version(request.dag_id), request.query.get("task_id", ""))


def _lineage(request: Request) -> object:
    dag = latest_version(request.dag_id)
    return lineage.draw(dag, dag.select(request.parameters), request.query.get("focus", ""))


def _runs(request: Request) -> object:
    return run_report.newest_runs(request.dag_id)


def _report(request: Request) -> object:
    return run_report.report_of(request.dag_id, request.query.get("run_id", ""))


def _details(request: Request) -> object:
    return run_report.details_of(request.dag_id, request.query.get("run_id", ""), request.query.get("task_id", "?"))


def _backfills(request: Request) -> object:
    return backfill_report.newest_backfills(latest_version(request.dag_id))


def _backfill_report(request: Request) -> object:
    dag = latest_version(request.dag_id)
    return backfill_report.report_of(dag, request.query.get("id", ""), request.query.get("around", ""))


ROUTES = {
    "catalogue": Route("GET", ("TASK",), _catalogue),
    "preview": Route("POST", ("TASK",), _preview),
    "lineage": Route("POST", ("TASK",), _lineage),
    "action": Route("GET", ("TASK",), _action),
    "dated_preview": Route("POST", ("TASK", "RUN"), _dated_preview),
    "backfill_preview": Route("POST", ("TASK", *_REPORTS), _backfill_preview),
    "runs": Route("GET", _REPORTS, _runs),
    "report": Route("GET", _REPORTS, _report),
    "details": Route("GET", _REPORTS, _details),
    "backfills": Route("GET", _REPORTS, _backfills),
    "backfill_report": Route("GET", _REPORTS, _backfill_report),
}
