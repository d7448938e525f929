"""The environment of an Airflow that keeps to one folder and to the loopback address."""

import json
import secrets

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
