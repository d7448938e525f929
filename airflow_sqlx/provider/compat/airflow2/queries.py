"""Reads Airflow 2's database from a task."""

from typing import Any

from airflow import settings
from sqlalchemy.orm import Session


def rows(query: Any) -> list[Any]:
    """Return a query's rows. The thread's usual session may be in the middle of the task's own transaction."""
    with Session(settings.engine) as session:
        return list(session.execute(query))
