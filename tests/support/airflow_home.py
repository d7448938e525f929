"""The environment of an Airflow that keeps to one folder and to the loopback address."""

import json
import secrets
from importlib.metadata import version

AIRFLOW_VERSION = tuple(map(int, version("apache-airflow").split(".")[:2]))
IS_AIRFLOW_2 = AIRFLOW_VERSION < (3,)
# What a DAG file imports from Airflow.
IMPORTS = (
    "from airflow import DAG\nfrom airflow.decorators import task"
    if IS_AIRFLOW_2
    else "from airflow.sdk import DAG, task"
)
LOADER = "# airflow dag\nfrom airflow_sqlx import load_dags\n\nglobals().update(load_dags(__file__))\n"


def airflow_environment(home, warehouse_url):
    connection = {"conn_type": "google_cloud_platform", "extra": {"is_anonymous": True, "project": "proj"}}
    return {
        "AIRFLOW_HOME": str(home),
        # Without one, `dag.test()` on Airflow 3.2 fails every task.
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
        "AIRFLOW__CORE__DAGS_FOLDER": str(home / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__SQLX__POLL_INTERVAL": "1",
        "AIRFLOW__SQLX__WAIT_INTERVAL": "8",
        "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": json.dumps(connection),
        "BIGQUERY_EMULATOR_HOST": warehouse_url,
        "NO_GCE_CHECK": "true",
    }
