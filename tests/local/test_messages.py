"""What a user reads when SQL fails on the local warehouse."""

import pytest

NOTE = "emulator may be the cause"
TABLE = 'config { type: "table", description: "d", bigquery: { clusterBy: ["a"] } }\n'


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("SELECT 1 AS a,\n  ST_GEOHASH(ST_GEOGPOINT(1, 2)) AS b", "Function not found"),
        ("SELECT 1 AS a\nFROM ML.PREDICT(MODEL d.m, TABLE d.t)", "ML.PREDICT is not implemented"),
        ("SELECT 1 AS a,\n  2 AS b c", "t.sqlx:3: "),
        ("WITH t AS (SELECT n AS a FROM UNNEST([1]) AS n)\nSELECT a,\n  n\nFROM t", "t.sqlx:4: "),
        ("SELECT 1 AS a,\n  s.y\nFROM (SELECT STRUCT(1 AS x) AS s)", "t.sqlx:3: "),
    ],
)
def test_a_failure_says_that_the_emulator_may_be_its_cause(cli, project, emulator, query, error, flags):
    done = cli("run", project(t=TABLE + query), *flags)
    assert (done.code, error in done.out, done.out.count(NOTE)) == (1, True, 1), done.out


@pytest.mark.parametrize(
    ("sql", "error"),
    [
        ("SELECT ERROR('mine')", "mine"),
        ("ASSERT FALSE AS 'mine'", "mine"),
        ("RAISE USING MESSAGE = 'mine'", "mine"),
        ("SELECT (SELECT n FROM UNNEST([1, 1]) AS n WHERE n = 1)", "more than one element"),
        ("SELECT * FROM raw.missing", "add samples/raw/missing.csv"),
    ],
)
def test_an_error_that_bigquery_would_give_too_does_not_blame_the_emulator(cli, project, emulator, sql, error):
    done = cli("run", project(t=f'config {{ type: "operations" }}\n{sql}'))
    assert (done.code, error in done.out, NOTE in done.out) == (1, True, False), done.out
