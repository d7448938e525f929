"""What `skip_unchanged` takes SQL to read. A name that it misses could leave a table stale."""

import pytest

from airflow_sqlx.sql.reads import reads_of


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("SELECT a.x FROM d.a JOIN `p.d.b` b ON a.x = b.x, `p`.`d`.c, p-1-x.d.e", "d.a p.d.b p.d.c p-1-x.d.e"),
        ("SELECT 1. FROM d.a", "d.a"),
        ("SELECT .5 FROM (SELECT .5, t.x FROM d . a t), ((d.b CROSS JOIN d.c), d.e)", "d.a d.b d.c d.e"),
        ("SELECT t.from, t.y, (t).select FROM d.a t, UNNEST([t.x, t.y]), d.b ORDER BY t.x, t.y", "d.a d.b"),
        ("SELECT EXTRACT(DAY FROM t.x), t.x IS NOT DISTINCT FROM t.y, t.z FROM d.a t", "d.a"),
        ("SELECT * FROM d.a a JOIN d.b b ON a.x IN (SELECT c.x FROM d.c c WHERE TRUE), d.e", "d.a d.b d.c d.e"),
        ("FROM d.a |> JOIN d.b USING (x) |> UNION ALL (FROM d.c)", "d.a d.b d.c"),
        ("SELECT * FROM d.f(TABLE d.a), `google.com:p.d.b` -- FROM d.c\nWHERE x = 'FROM d.e'", "d.a google.com:p.d.b"),
        (
            "DECLARE n DEFAULT (SELECT 1 FROM d.a); CREATE TEMP TABLE w LIKE d.b; MERGE w USING d.c ON TRUE",
            "d.a d.b d.c",
        ),
        ("WITH w AS (SELECT 1 FROM d.2024_a) SELECT * FROM w, _SESSION.t, `d.b_*`", "d.2024_a d.b_*"),
    ],
)
def test_every_table_is_found(sql, tables):
    assert reads_of(sql).tables == set(tables.split())


def test_every_routine_is_found():
    sql = "SELECT x-d.f(1), SAFE.d.g(1), `p.d.h`(1), `p`.d.i(1), (x).(d.j)(), NET.HOST(x), SAFE.LOG(x) FROM d.k(1)"
    assert reads_of(sql).routines == {"d.f", "d.g", "p.d.h", "p.d.i", "d.j", "d.k"}


@pytest.mark.parametrize(
    "sql",
    [
        *("current_timestamp", "CURRENT_TIME()", "CURRENT_DATETIME('UTC')", "CURRENT_DATE(zone)", "SAFE.RAND()"),
        *("`rand`()", "GENERATE_UUID ()", "SESSION_USER()", "@@script.job_id", "CURRENT_DATE('Europe/' || city)"),
        *("DATE(CURRENT_TIMESTAMP() - INTERVAL 1 HOUR)", "* FROM d.t TABLESAMPLE SYSTEM (1 PERCENT)"),
        *("* FROM d.t FOR SYSTEM TIME AS OF x", "* FROM APPENDS(TABLE d.t)", "* FROM EXTERNAL_QUERY('c', 'q')"),
        *("* FROM `region-us`.INFORMATION_SCHEMA.JOBS", "* FROM d.__TABLES__", "* FROM ML.PREDICT(MODEL d.m, TABLE t)"),
        "* FROM d.t |> EXTEND 1 AS one, due - CURRENT_DATE(zone) AS days",
        "1; CREATE TEMP FUNCTION f() RETURNS FLOAT64 NOT DETERMINISTIC LANGUAGE js AS 'return Math.random()'",
    ],
)
def test_what_varies_is_found(sql):
    assert reads_of(f"SELECT {sql}").varying


def test_todays_date_is_found_with_its_zone_and_a_mere_word_is_not():
    reads = reads_of(
        "SELECT CURRENT_DATE, current_date('Asia/Tokyo'), DATE(CURRENT_TIMESTAMP(), '-08:00'), "
        "changes, t.current_time, 'RAND()' -- RAND()"
    )
    assert not reads.varying
    assert {each.replace(" ", "") for each in reads.dates} == {
        "CURRENT_DATE",
        "current_date('Asia/Tokyo')",
        "DATE(CURRENT_TIMESTAMP(),'-08:00')",
    }
