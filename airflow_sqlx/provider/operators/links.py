"""Links from a task to Google's console. Airflow asks for them in the worker, when the task has ended."""

from typing import Any
from urllib.parse import urlencode

from airflow.sdk import BaseOperatorLink

_CONSOLE = "https://console.cloud.google.com/bigquery?"


class JobLink(BaseOperatorLink):
    name = "BigQuery job"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        if not (job := operator.report and operator.report.job):
            return ""
        return _CONSOLE + urlencode(
            {"project": job.project, "j": f"bq:{job.location}:{job.id}", "page": "queryresults"}
        )


class TableLink(BaseOperatorLink):
    name = "BigQuery table"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        if not (table := operator.report and operator.has_relation and operator.report.target):
            return ""
        place = {"project": table.project, "p": table.project, "d": table.dataset, "t": table.name, "page": "table"}
        return _CONSOLE + urlencode(place)
