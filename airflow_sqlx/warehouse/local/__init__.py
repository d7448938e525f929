"""The local warehouse: a BigQuery emulator on 127.0.0.1, and our patches to it."""

from airflow_sqlx.warehouse.local.launcher import local_warehouse

__all__ = ["local_warehouse"]
