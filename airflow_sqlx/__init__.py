"""Run Dataform projects as native Airflow DAGs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_sqlx.provider.dags.factory import SqlxDag, SqlxTaskGroup
    from airflow_sqlx.provider.dags.loader import load_dags

__version__ = "0.2.0"
__all__ = ["SqlxDag", "SqlxTaskGroup", "load_dags"]

_MODULES = {"SqlxDag": "factory", "SqlxTaskGroup": "factory", "load_dags": "loader"}


def __getattr__(name: str) -> object:
    # Resolved on first use, so that the command line never imports Airflow.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.provider.dags.{_MODULES[name]}"), name)
