"""`load_dags`: one DAG file that loads every project below it."""

import logging
import signal
import sys
import time
import traceback
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.compat.dag_checks import check_cluster_policies
from airflow_sqlx.provider.compat.sdk import DAG, conf
from airflow_sqlx.provider.dags.broken_project import ERRORS_SUFFIX, errors_dag
from airflow_sqlx.provider.dags.drop_in import dags_asked_for
from airflow_sqlx.provider.dags.search import find_projects

log = logging.getLogger(__name__)

# The rest of Airflow's import timeout is for building tasks.
_SHARE_FOR_COMPILING = 0.8


def load_dags(location: str | PathLike[str], *, strict: bool = False) -> dict[str, DAG]:
    """Return the DAGs of every project in or below `location`, by DAG id. For a file, search the file's folder.

    A project with errors becomes a placeholder DAG that shows them, because raising would remove all the file's DAGs.
    With `strict`, which is for tests, they are raised together, and so is finding no project.
    """
    path = Path(location).absolute()
    folder = path if path.is_dir() else path.parent
    requested_dags = dags_asked_for([file.parent for file in find_projects(folder, _bundle_root(folder))], folder)
    deadline = _deadline()

    dags: dict[str, DAG] = {}
    broken: dict[Path, str] = {}
    for position, requested in enumerate(requested_dags):
        # Half of the remaining time, so that a slow project leaves some for the rest.
        share = 1 if position == len(requested_dags) - 1 else 0.5
        seconds = deadline and max(1, int((deadline - time.monotonic()) * share))
        try:
            dags[requested.dag_id] = requested.build(path, seconds)
        except Exception as error:
            # Even a bug in this package must not take down the other projects.
            errors = str(error) if isinstance(error, SqlxError) else f"{error!r}\n{traceback.format_exc()}"
            broken[requested.directory] = f"The project in {requested.directory} cannot be loaded:\n{errors}"
            log.error("%s", broken[requested.directory])
            placeholder = partial(errors_dag, requested.dag_id, errors, requested.entry)
            with suppress(SqlxError):
                check_cluster_policies(placeholder, str(path))
                dags[requested.dag_id + ERRORS_SUFFIX] = placeholder()
    if strict and (broken or not requested_dags or not path.exists()):
        raise SqlxError("\n".join(broken.values()) or f"There is no Dataform project in {path}.")
    return dags


def _deadline() -> float | None:
    """Return when compiling must end. Airflow's alarm for the file has been running through its imports."""
    seconds = signal.getitimer(signal.ITIMER_REAL)[0] or conf.getfloat("core", "dagbag_import_timeout")
    return time.monotonic() + seconds * _SHARE_FOR_COMPILING if seconds > 0 else None


def _bundle_root(folder: Path) -> Path:
    """Return the top folder whose `.airflowignore` applies. Airflow puts a bundle's root on `sys.path`."""
    roots = {conf.get("core", "dags_folder"), *sys.path}
    return next((candidate for candidate in (folder, *folder.parents) if str(candidate) in roots), folder)
