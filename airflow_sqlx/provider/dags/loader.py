"""`load_dags`: one DAG file that loads every project below it."""

import logging
import sys
import time
import traceback
from os import PathLike
from pathlib import Path

from airflow.providers.common.compat.sdk import conf
from airflow.sdk import DAG

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.dags.broken_project import ERRORS_SUFFIX, errors_dag
from airflow_sqlx.provider.dags.drop_in import dags_asked_for
from airflow_sqlx.provider.dags.search import find_projects

log = logging.getLogger(__name__)

# The rest of Airflow's import timeout is for imports and for building tasks.
_SHARE_FOR_COMPILING = 0.8


def load_dags(location: str | PathLike[str]) -> dict[str, DAG]:
    """Return the DAGs of every project in or below `location`, by DAG id. For a file, search the file's folder.

    A project with errors becomes a placeholder DAG that shows them, because raising would remove all the file's DAGs.
    """
    path = Path(location).absolute()
    folder = path if path.is_dir() else path.parent
    requested_dags = dags_asked_for([file.parent for file in find_projects(folder, _bundle_root(folder))], folder)
    timeout = conf.getfloat("core", "dagbag_import_timeout")
    deadline = time.monotonic() + timeout * _SHARE_FOR_COMPILING if timeout > 0 else None

    dags: dict[str, DAG] = {}
    for position, requested in enumerate(requested_dags):
        # Half of the remaining time, so that a slow project leaves some for the rest.
        share = 1 if position == len(requested_dags) - 1 else 0.5
        seconds = deadline and max(1, int((deadline - time.monotonic()) * share))
        try:
            dags[requested.dag_id] = requested.build(seconds)
        except Exception as error:
            # Even a bug in this package must not take down the other projects.
            errors = str(error) if isinstance(error, SqlxError) else f"{error!r}\n{traceback.format_exc()}"
            log.error("The project in %s cannot be loaded:\n%s", requested.directory, errors)
            dags[requested.dag_id + ERRORS_SUFFIX] = errors_dag(requested.dag_id, errors)
    return dags


def _bundle_root(folder: Path) -> Path:
    """Return the top folder whose `.airflowignore` applies. Airflow puts a bundle's root on `sys.path`."""
    roots = {conf.get("core", "dags_folder"), *sys.path}
    return next((candidate for candidate in (folder, *folder.parents) if str(candidate) in roots), folder)
