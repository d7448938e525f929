from pathlib import Path

from airflow.sdk import DAG

from airflow_sqlx import SqlxTaskGroup, load_dags

HERE = Path(__file__).parent

globals().update(load_dags(HERE / "shop"))

with DAG("website"):
    SqlxTaskGroup("tracking", project_dir=HERE / "visits")
