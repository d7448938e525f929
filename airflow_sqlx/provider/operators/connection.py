"""Opens the warehouse through Google's hook, so connections and impersonation work as they do for its operators."""

import gc
import os
from functools import cache
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from airflow_sqlx.config.dag_options import ProjectOptions
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import ProjectSettings
from airflow_sqlx.warehouse.job_options import JobOptions

if TYPE_CHECKING:
    from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook

    from airflow_sqlx.warehouse.session import Warehouse


class Connection(msgspec.Struct, frozen=True):
    """How a task reaches BigQuery. The triggers of release 0.1.0 hold it as JSON."""

    gcp_conn_id: str
    impersonation_chain: str | tuple[str, ...] | None
    # For a connection that names no project.
    default_project: str
    job_options: JobOptions
    priority_is_set: bool

    @classmethod
    def of(cls, options: ProjectOptions, settings: ProjectSettings) -> "Connection":
        return cls(
            options.gcp_conn_id,
            options.impersonation_chain,
            settings.default_project,
            options.job_options(settings),
            options.priority is not None,
        )

    def open_outside_a_task(self) -> "Warehouse":
        """Return a session for the command line, which may read the connection from Airflow's database."""
        # Airflow 3 reads its database only in a process that says it is a server. A task's says otherwise.
        os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")
        return self.open()

    def open(self) -> "Warehouse":
        """Return a session with the connection's credentials, location, labels and priority."""
        hook_class = _import_hook()
        # After the hook, which brings in all that is slow to import.
        from airflow_sqlx.warehouse.account import CLOUD_SCOPE, DRIVE_SCOPE, Account, default_endpoint
        from airflow_sqlx.warehouse.session import Warehouse

        hook = hook_class(
            gcp_conn_id=self.gcp_conn_id, impersonation_chain=self.impersonation_chain, use_legacy_sql=False
        )
        if set(hook.scopes) == {CLOUD_SCOPE}:
            # The hook's default, which cannot read a table over Google Sheets. It has no argument for scopes.
            hook.extras = hook.extras | {"scope": f"{CLOUD_SCOPE},{DRIVE_SCOPE}"}
        jobs = self.job_options
        jobs = replace(jobs, location=jobs.location or hook.location or "", labels=_labels(hook.labels) | jobs.labels)
        if not self.priority_is_set and hook.priority == "BATCH":
            jobs = replace(jobs, priority="batch")
        if not (project := hook.project_id or self.default_project):
            raise SqlxError(f"Neither the connection {self.gcp_conn_id} nor the project names a Google Cloud project.")
        return Warehouse(Account(hook.get_credentials(), project, default_endpoint()), jobs)


@cache
def _import_hook() -> "type[BigQueryHook]":
    """Import Google's hook. That is most of a task's time, and parsing a DAG must not pay for it."""
    # Modules never become garbage, and searching these for it would add a sixth to the import.
    gc.disable()
    try:
        from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook
    finally:
        gc.freeze()
        gc.enable()
    return BigQueryHook


def _labels(field: object) -> dict[str, str]:
    # The connection form stores them as JSON text.
    return msgspec.convert(msgspec.json.decode(field) if isinstance(field, str) else field, dict[str, str])
