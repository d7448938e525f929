from pathlib import Path

try:
    from airflow.sdk import DAG, task, task_group
except ImportError:
    from airflow import DAG
    from airflow.decorators import task, task_group

from airflow_sqlx import SqlxTaskGroup

with DAG("mapped") as mapped:

    @task_group
    def each(region):
        @task
        def pick(region):
            return region

        pick(region) >> SqlxTaskGroup(
            "shop",
            project_dir=Path(__file__).parent / "project",
            vars={"region": "{{ ['north', 'south'][ti.map_index] }}"},
        )

    each.expand(region=["north", "south"])
