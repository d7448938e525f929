# airflow dag
from airflow_sqlx import load_dags

globals().update(load_dags(__file__))
