"""Airflow's configuration for both demos: a separate home, the example's DAGs, and the local warehouse."""

import json
import os
from pathlib import Path

_REPOSITORY = Path(__file__).resolve().parent.parent

STATE = _REPOSITORY / ".demo"
DAGS = _REPOSITORY / "dags_examples"
DAG_ID = "shop"
PROJECT = "demo-shop"


def configure_airflow(home: Path, warehouse_url: str) -> None:
    """Set this process's environment, which Airflow reads when it is imported or started."""
    # Whoever tries the demo may have a real Airflow or Google account set up, which it must not touch.
    for name in [name for name in os.environ if name.startswith(("AIRFLOW", "GOOGLE_"))]:
        del os.environ[name]
    connection = {"conn_type": "google_cloud_platform", "extra": {"is_anonymous": True, "project": PROJECT}}
    os.environ.update(
        AIRFLOW_HOME=str(home),
        AIRFLOW__CORE__DAGS_FOLDER=str(DAGS),
        AIRFLOW__CORE__LOAD_EXAMPLES="False",
        AIRFLOW__SQLX__CACHE_DIR=str(home / "compile-cache"),
        AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT=json.dumps(connection),
        BIGQUERY_EMULATOR_HOST=warehouse_url,
        NO_GCE_CHECK="true",
        no_proxy="127.0.0.1,localhost",
    )
    home.mkdir(parents=True, exist_ok=True)
