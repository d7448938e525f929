"""The dates of a stored DAG's runs, from Airflow's own timetable, so that the page lists those that Airflow creates."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2

if TYPE_CHECKING or not IS_AIRFLOW_2:
    from airflow.serialization.serialized_objects import DagSerialization
else:
    from airflow.serialization.serialized_objects import SerializedDAG as DagSerialization

_FAR_FUTURE = datetime(2200, 1, 1, tzinfo=UTC)


class Interval(NamedTuple):
    """The data interval of one run of a schedule. It starts at the run's logical date."""

    start: datetime
    end: datetime


class Timetable:
    """When a DAG runs."""

    def __init__(self, serialized_dag: dict[str, Any]) -> None:
        self._dag: Any = DagSerialization.from_dict(serialized_dag)
        timetable = self._dag.timetable
        self.zone: tzinfo = getattr(timetable, "_timezone", self._dag.timezone)
        # A partitioned timetable's runs have no logical date.
        self.has_dates: bool = timetable.periodic and not getattr(timetable, "partitioned", False)
        self.start_date: datetime | None = self._dag.start_date
        self.end_date: datetime | None = self._dag.end_date

    def intervals_from(self, moment: datetime) -> Iterator[Interval]:
        """Yield the schedule's intervals that start at or after a moment, in UTC, as a backfill finds them."""
        if self.has_dates:
            for run in self._dag.iter_dagrun_infos_between(moment, _FAR_FUTURE):
                yield Interval(*(datetime.fromtimestamp(each.timestamp(), UTC) for each in run.data_interval))
