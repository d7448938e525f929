"""The ways in which users write an incremental table, each as SQL and as the rows that the SQL means.

Dates are numbered from 0: they are days, or hours in an hourly project. The table under test is always `t`.
"""

import json
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

WINDOW = 2


class Row(NamedTuple):
    """A row of the source or of a table. A total has its count as `id`."""

    date: int
    id: int
    amount: int
    minute: int = 0


@dataclass(frozen=True, repr=False)
class Idiom:
    # append, watermark, delete_insert, merge or overwrite.
    write: str = "append"
    # The dates that a build loads: own, all, none, window, all `until` its own, or all `before` it.
    build: str = "own"
    # rows, twins or totals.
    shape: str = "rows"
    staging: bool = False
    load_time: bool = False
    replace_by: bool = False
    hourly: bool = False
    partitioned: bool = False
    # Whether the rows have a second date, which says nothing about the run.
    other_date: bool = False
    # How many periods before its logical date lies the date that a run loads.
    lag: int = 0
    # Whether the SQL subtracts the lag, and not the var's template.
    lag_in_sql: bool = False
    # Whether a gate keeps out rows whose amount is negative.
    gated: bool = False
    # `granularity: project`
    one_task: bool = False

    def __repr__(self):
        given = (f"{key}={value!r}" for key, value in vars(self).items() if value != getattr(Idiom, key))
        return f"Idiom({', '.join(given)})"

    @property
    def period(self):
        return timedelta(hours=1) if self.hourly else timedelta(days=1)

    @property
    def tables(self):
        return ["staging", "t"] if self.staging else ["t"]

    def moment(self, date):
        """Return the start of a date. An hourly history crosses midnight."""
        return datetime(2026, 3, 1, 19 if self.hourly else 0, tzinfo=UTC) + date * self.period

    def date_at(self, moment):
        return (moment - self.moment(0)) // self.period

    def select(self, source, dates):
        """Return what the table's query makes of the source's rows of these dates."""
        rows = [row for row in source if row.date in dates]
        if self.shape != "totals":
            return Counter(rows)
        amounts = {date: [row.amount for row in rows if row.date == date] for date in dates}
        return Counter(Row(date, len(each), sum(each)) for date, each in amounts.items() if each)

    def built_dates(self, source, date):
        """Return the dates that a build for this date loads."""
        return {
            "own": {date},
            "all": {row.date for row in source},
            "none": set(),
            "window": set(range(date - WINDOW, date + 1)),
            "until": set(range(date + 1)),
            "before": set(range(date)),
        }[self.build]

    def files(self, dataset):
        """Return the project's files."""
        date = "{{ macros.ds_add(ds, -1) }}" if self.lag and not self.lag_in_sql else "{{ ds }}"
        options = {"schedule": "@hourly" if self.hourly else "@daily", "default_args": {"retries": 1}}
        if (self.write, self.build) != ("watermark", "all"):
            options["vars"] = {"date": "{{ ts }}" if self.hourly else date}
        if self.one_task:
            options["granularity"] = "project"
        if self.gated:
            options["assertions"] = "gate"
        if self.replace_by:
            options["reloads"] = {"t": {"replace_by": self._column}}
        files = {"airflow.yaml": json.dumps(options), "definitions/t.sqlx": self._table(f"`proj.{dataset}.source`")}
        if self.staging:
            query = f"SELECT * FROM `proj.{dataset}.source` WHERE {self._of_date}"
            files["definitions/staging.sqlx"] = f'config {{ type: "table" }}\n{query}'
        return files

    @property
    def _column(self):
        return "hour" if self.hourly else "day"

    @property
    def _date(self):
        value = "'${dataform.projectConfig.vars.date}'"
        kind, unit = ("TIMESTAMP", "HOUR") if self.hourly else ("DATE", "DAY")
        date = f"TIMESTAMP_TRUNC(TIMESTAMP({value}), HOUR)" if self.hourly else f"DATE {value}"
        return f"{kind}_SUB({date}, INTERVAL {self.lag} {unit})" if self.lag_in_sql else date

    @property
    def _of_date(self):
        return f"{self._column} = {self._date}"

    def _table(self, source):
        column, config = self._column, {"type": "incremental"}
        if self.gated:
            config["assertions"] = {"rowConditions": ["amount >= 0"]}
        if self.write == "merge":
            config["uniqueKey"] = [column if self.shape == "totals" else "id"]
        if self.write == "overwrite":
            config["incrementalStrategy"] = "INSERT_OVERWRITE"
        if self.partitioned or self.write == "overwrite":
            config["bigquery"] = {"partitionBy": "TIMESTAMP_TRUNC(hour, HOUR)" if self.hourly else "day"}
        columns = [column, "COUNT(*) AS id, SUM(amount) AS amount" if self.shape == "totals" else "id, amount, minute"]
        columns += ["ts"] * (self.write == "watermark") + ["signed_up"] * self.other_date
        columns += ["CURRENT_TIMESTAMP() AS loaded_at"] * self.load_time
        lines = [f"config {json.dumps(config)}"]
        if self.write == "delete_insert":
            lines.append(
                f"pre_operations {{ ${{when(incremental(), `DELETE FROM ${{self()}} WHERE {self._of_date}`)}} }}"
            )
        lines.append(f"SELECT {', '.join(columns)} FROM " + ('${ref("staging")}' if self.staging else source))
        lines += [] if self.staging else [f"WHERE {self._condition()}"]
        lines += [f"GROUP BY {column}"] * (self.shape == "totals")
        return "\n".join(lines)

    def _condition(self):
        earlier = f"TIMESTAMP_SUB({self._date}, INTERVAL {WINDOW} HOUR)" if self.hourly else f"{self._date} - {WINDOW}"
        build = {
            "own": self._of_date,
            "all": "TRUE",
            "none": "FALSE",
            "window": f"{self._column} BETWEEN {earlier} AND {self._date}",
            "until": f"{self._column} <= {self._date}",
            "before": f"{self._column} < {self._date}",
        }[self.build]
        write = self._of_date
        if self.write == "watermark":
            write = f"{build} AND ts > (SELECT IFNULL(MAX(ts), TIMESTAMP '2000-01-01') FROM ${{self()}})"
        return write if write == build else f"${{when(incremental(), `{write}`, `{build}`)}}"


IDIOMS = {
    "append of one date": Idiom(),
    "first build of all dates": Idiom(build="all"),
    "first build of none": Idiom(build="none"),
    "first build of a window": Idiom(build="window"),
    "watermark": Idiom(write="watermark"),
    "delete then insert": Idiom(write="delete_insert"),
    "merge": Idiom(write="merge"),
    "overwrite": Idiom(write="overwrite"),
    "dated staging table": Idiom(staging=True),
    "load-time column": Idiom(load_time=True),
    "twin rows": Idiom(shape="twins"),
    "daily totals": Idiom(shape="totals"),
    "daily totals, replaced": Idiom(shape="totals", replace_by=True),
    "hourly runs": Idiom(hourly=True),
}


def vary(name, random):
    """Return the named idiom, mixed with some traits of the others."""
    idiom = IDIOMS[name]
    if idiom.write == "watermark":
        idiom = replace(idiom, build=random.choice(["all", "until"]))
    elif "build" not in name and not idiom.staging:
        idiom = replace(idiom, build=random.choice(["own", "own", "all", "before", "none", "window", "until"]))
    if idiom.shape == "rows" and random.random() < 0.25:
        shapes = {"watermark": ["twins"], "merge": ["totals"]}.get(idiom.write, ["twins", "totals"])
        idiom = replace(idiom, shape=random.choice(shapes))
    hourly = idiom.hourly or ("daily" not in name and random.random() < 0.12)
    lag = int(random.random() < 0.25)
    return replace(
        idiom,
        hourly=hourly,
        load_time=idiom.load_time or random.random() < 0.15,
        partitioned=random.random() < 0.3,
        other_date=idiom.shape != "totals" and random.random() < 0.25,
        lag=lag,
        lag_in_sql=bool(lag) and (hourly or random.random() < 0.5),
    )
