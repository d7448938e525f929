"""Gives a command-line run its id, and keeps its date fixed when it is run again under that id."""

import re
import uuid
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from airflow_sqlx.cli.parsing import UsageError

if TYPE_CHECKING:
    from airflow_sqlx.warehouse.session import Warehouse

_DATE_FORMAT = "%Y%m%dt%H%M%S"
_OUR_ID = re.compile(r"(\d{8}t\d{6})-[0-9a-f]{8}")
_ID_WITHOUT_DATE = re.compile(r"[0-9a-f]{16}")


def new_run_id(moment: datetime) -> str:
    """Return a unique id that holds the run's date."""
    return f"{moment:{_DATE_FORMAT}}-{uuid.uuid4().hex[:8]}"


def date_of_run(warehouse: "Warehouse", run_id: str, asked: datetime | None, now: datetime) -> datetime:
    """Return the date of the first call with this id. Raise UsageError if `--date` has asked for another."""
    if match := _OUR_ID.fullmatch(run_id):
        text = match[1]
    elif asked is None and _ID_WITHOUT_DATE.fullmatch(run_id):
        raise UsageError(f"The run {run_id} has not recorded its date, as release 0.1.0 did not. Give it with --date.")
    else:
        text = warehouse.remember(f"date of run {run_id}", f"{asked or now:{_DATE_FORMAT}}")
    first = datetime.strptime(text, _DATE_FORMAT).replace(tzinfo=UTC)
    if asked and asked.replace(microsecond=0) != first:
        raise UsageError(f"The run {run_id} is for {first.isoformat()}. Leave out --date, or start a new run.")
    return asked or first
