from pathlib import Path

from airflow.sdk import DAG

from airflow_sqlx import SqlxTaskGroup

P = Path(__file__).parent
with DAG("regions") as dag:
    SqlxTaskGroup("eu", project_dir=P, vars={"region": "eu"}) >> SqlxTaskGroup(
        "us", project_dir=P, vars={"region": "us"}
    )
