"""Which columns a query ties to the run's date, and how many days from that date they lie."""

from datetime import UTC, datetime

import pytest

from airflow_sqlx.graph.model import Script, Sql
from airflow_sqlx.planning.dates import DAY
from airflow_sqlx.planning.load import RunDate
from airflow_sqlx.planning.run_date_columns import run_date_columns
from airflow_sqlx.planning.script import parts_of

DATE = RunDate(moment=int(datetime(2026, 3, 5, tzinfo=UTC).timestamp()))


@pytest.mark.parametrize(
    ("sql", "days"),
    [
        ("SELECT * FROM s WHERE day = '2026-03-05' AND born > '2026-03-05'", {"day": 0}),
        ("SELECT * FROM s WHERE day = DATE_SUB(DATE '2026-03-05', INTERVAL 1 DAY)", {"day": -1}),
        ("SELECT * FROM s WHERE day BETWEEN DATE '2026-03-05' - 7 AND '2026-03-05'", {"day": 0}),
        ("SELECT * FROM s WHERE ts >= '2026-03-04' AND ts < TIMESTAMP('2026-03-05T00:00:00+00:00')", {"ts": -1}),
        ("SELECT DATE(ts) AS day FROM s WHERE DATE(ts) = '2026-03-05'", {"ts": 0, "day": 0}),
        ("SELECT DATE '2026-03-05' AS day, DATE '2099-12-31' AS valid_to FROM s", {"day": 0}),
        ("SELECT * FROM s WHERE ymd = 20260305", {"ymd": 0}),
        ("DECLARE d DATE DEFAULT '2026-03-05'; SELECT * FROM s WHERE day = d - 1", {"d": 0, "day": -1}),
        ("SELECT * FROM s WHERE day = '2026-03-05' OR updated = '2026-03-05'", {}),
        ("SELECT * FROM s WHERE day = DATE_TRUNC(DATE '2026-03-05', MONTH)", {}),
        ("SELECT * FROM s WHERE DATE_TRUNC(day, WEEK) = '2026-03-05'", {}),
        ("SELECT * FROM s WHERE day = LEAST(CURRENT_DATE(), '2026-03-05')", {}),
        ("SELECT shipped AS day FROM s WHERE day = '2026-03-05'", {}),
    ],
)
def test_tied_columns(sql, days):
    *before, query = map(Sql, sql.split(";"))
    columns = run_date_columns(parts_of(Script(query=query, pre_operations=tuple(before))), (), DATE)
    assert {name: (moment - DATE.moment) / DAY for name, moment in columns.items()} == days
