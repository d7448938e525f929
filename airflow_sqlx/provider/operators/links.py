"""Links from a task to Google's console."""

from typing import Any
from urllib.parse import urlencode

from airflow_sqlx.provider.compat.dag_building import TaskLink

_CONSOLE = "https://console.cloud.google.com/bigquery?"


class JobLink(TaskLink):
    name = "BigQuery job"

    def url(self, operator: Any) -> str:
        if not (job := operator.report and operator.report.job):
            return ""
        return _CONSOLE + urlencode(
            {"project": job.project, "j": f"bq:{job.location}:{job.id}", "page": "queryresults"}
        )


class TableLink(TaskLink):
    name = "BigQuery table"

    def url(self, operator: Any) -> str:
        if not (table := operator.report and operator.has_relation and operator.report.target):
            return ""
        place = {"project": table.project, "p": table.project, "d": table.dataset, "t": table.name, "page": "table"}
        return _CONSOLE + urlencode(place)
