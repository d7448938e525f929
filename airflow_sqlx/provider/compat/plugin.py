"""The Airflow plugin. Every Airflow process imports this module, including each task, so keep its imports light."""

from typing import TYPE_CHECKING

from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2

if TYPE_CHECKING or not IS_AIRFLOW_2:
    from airflow_sqlx.provider.compat.airflow3.plugin import SqlxPlugin
else:
    from airflow_sqlx.provider.compat.airflow2.plugin import SqlxPlugin

__all__ = ["SqlxPlugin"]
