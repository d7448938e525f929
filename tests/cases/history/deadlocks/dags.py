from pathlib import Path

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG

from airflow_sqlx import SqlxDag, SqlxTaskGroup

P = Path(__file__).parent
# 1. A parent triggers a child and waits for it.
child = SqlxDag(
    "dl_child", project_dir=P, dataset_suffix="one", select={"actions": ["u"], "include_dependencies": True}
)
with DAG("dl_parent") as parent:
    SqlxTaskGroup("core", project_dir=P, dataset_suffix="one", select={"tags": ["core"]}) >> TriggerDagRunOperator(
        task_id="child", trigger_dag_id="dl_child", wait_for_completion=True, poke_interval=20
    )
# 2. A consumer senses a producer, and happens to start first.
producer = SqlxDag("dl_producer", project_dir=P, dataset_suffix="two", select={"tags": ["core"]})
with DAG("dl_consumer") as consumer:
    ExternalTaskSensor(
        task_id="wait", external_dag_id="dl_producer", mode="reschedule", poke_interval=45
    ) >> SqlxTaskGroup(
        "marts", project_dir=P, dataset_suffix="two", select={"actions": ["u"], "include_dependencies": True}
    )
