"""`load_dags`: one DAG file that serves every project below it."""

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
    """The DAGs of every project in or below the folder `location`, or the folder of that file, by DAG id.

    A project with errors gives a DAG that shows them. Raising would cost Airflow every DAG of the file.
    """
    path = Path(location).absolute()
    folder = path if path.is_dir() else path.parent
    wanted = dags_asked_for([file.parent for file in find_projects(folder, _bundle_root(folder))], folder)
    timeout = conf.getfloat("core", "dagbag_import_timeout")
    deadline = time.monotonic() + timeout * _SHARE_FOR_COMPILING if timeout > 0 else None

    dags: dict[str, DAG] = {}
    for position, asked in enumerate(wanted):
        # Half of what is left, so that no slow project starves those after it.
        share = 1 if position == len(wanted) - 1 else 0.5
        seconds = deadline and max(1, int((deadline - time.monotonic()) * share))
        try:
            dags[asked.dag_id] = asked.build(seconds)
        except Exception as error:
            # Even a fault of ours must cost only the one project.
            errors = str(error) if isinstance(error, SqlxError) else f"{error!r}\n{traceback.format_exc()}"
            log.error("The project in %s cannot be loaded:\n%s", asked.directory, errors)
            dags[asked.dag_id + ERRORS_SUFFIX] = errors_dag(asked.dag_id, errors)
    return dags


def _bundle_root(folder: Path) -> Path:
    """Where `.airflowignore` files start to count. Airflow puts a bundle's root on the module path."""
    roots = {conf.get("core", "dags_folder"), *sys.path}
    return next((candidate for candidate in (folder, *folder.parents) if str(candidate) in roots), folder)
