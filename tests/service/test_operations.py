import json

import pytest

ADD = "INSERT INTO {ds}.t"


@pytest.fixture
def operate(shop):
    shop.execute("CREATE TABLE {ds}.t (id INT64)")
    return lambda *parts: shop.write({"definitions/load.js": f"operate('load', {json.dumps(parts)})"})


@pytest.mark.parametrize(
    "parts",
    [
        [f"DECLARE n INT64 DEFAULT {n}; {ADD} VALUES (n)" for n in (1, 2)],
        [f"CREATE TEMP TABLE batch AS SELECT {n} AS id; {ADD} SELECT * FROM batch" for n in (1, 2)],
        [f"{ADD} VALUES (1); IF TRUE THEN RETURN; END IF; {ADD} VALUES (9)", f"{ADD} VALUES (2)"],
        [f"DECLARE id INT64; {ADD} VALUES (1); RETURN", f"{ADD} (id) SELECT id + 1 FROM {{ds}}.t"],
        [
            f"DECLARE day DATE; {ADD} VALUES (1); RETURN",
            f"{ADD} SELECT EXTRACT(DAY FROM day) FROM UNNEST([DATE '2026-01-02']) AS day",
        ],
        [f"SET @@time_zone = 'Asia/Tokyo'; {ADD} VALUES (1)", f"{ADD} SELECT IF(@@time_zone = 'UTC', 2, 9)"],
    ],
    ids=[
        "variables",
        "temporary tables",
        "return",
        "a column named as a variable",
        "the same after FROM",
        "system variables",
    ],
)
def test_what_a_part_defines_ends_with_it(shop, operate, parts):
    operate(*parts)
    shop.run()
    assert shop.ids() == [1, 2]


@pytest.mark.parametrize(
    "parts",
    [
        ["DECLARE n INT64 DEFAULT (SELECT 2)", f"{ADD} VALUES (1)", f"{ADD} VALUES (n)"],
        ["CREATE TEMP TABLE batch AS SELECT 2 AS id", f"{ADD} VALUES (1)", f"{ADD} SELECT * FROM batch"],
        ["CREATE TEMP FUNCTION twice(n INT64) AS (n * 2)", f"{ADD} VALUES (1), (twice(1))"],
        [
            "CREATE TEMP TABLE batch AS SELECT 2 AS id",
            f"EXECUTE IMMEDIATE '{ADD} SELECT 1 UNION ALL SELECT id FROM batch'",
        ],
        ["DECLARE n INT64 DEFAULT 2; IF n = 0 THEN RETURN; END IF", f"{ADD} VALUES (1), (n)"],
        ["BEGIN TRANSACTION", f"{ADD} VALUES (9)", "ROLLBACK TRANSACTION", f"{ADD} VALUES (1), (2)"],
        [f"IF FALSE THEN {ADD} VALUES (9)", f"{ADD} VALUES (8); END IF", f"{ADD} VALUES (1), (2)"],
    ],
    ids=["variable", "table", "function", "dynamic SQL", "a guard", "transaction", "block"],
)
def test_parts_that_share_something_still_work(shop, operate, parts):
    operate(*parts)
    shop.run()
    assert shop.ids() == [1, 2]


@pytest.mark.parametrize("first", ["SELECT 1", "DELETE {ds}.t WHERE TRUE"])
def test_going_on_repeats_no_part_and_misses_none(shop, operate, first):
    def parts(third):
        return first, f"{ADD} VALUES (1)", "SELECT 2", f"{ADD} VALUES (1); {third}", "SELECT 3", f"{ADD} VALUES (4)"

    operate(*parts(f"{ADD} SELECT missing"))
    assert "VALUES (1)" in shop.fail("--run-id", shop.dataset)
    operate(*parts(f"{ADD} VALUES (3)"))
    shop.run("--run-id", shop.dataset, times=2)
    assert shop.ids() == [1, 1, 3, 4]


def test_a_worker_that_is_lost_between_two_parts_leaves_the_rest_to_the_next(shop, operate, proxy):
    operate(f"{ADD} VALUES (1)", f"{ADD} VALUES (2)")
    proxy.refuse("jobs.insert", 403, match=r"VALUES \(2\)")
    shop.fail("--run-id", shop.dataset)
    shop.run("--run-id", shop.dataset, "--json")
    assert (shop.ids(), shop.json()["actions"][0]["rows_written"]) == ([1, 2], 2)


def test_a_part_that_keeps_failing_is_not_sent_for_ever(shop, operate, proxy):
    operate("DELETE {ds}.t WHERE TRUE", f"{ADD} VALUES (1)")
    proxy.fail_statement("INSERT", reason="backendError", times=100)
    shop.fail()
    assert len(proxy.jobs("INSERT")) == 3


def test_an_edit_does_not_pass_over_the_check_that_failed(shop, operate):
    operate(f"{ADD} VALUES (1)", "SELECT 1", "ASSERT FALSE", f"{ADD} VALUES (2)")
    shop.fail("--run-id", shop.dataset)
    operate(f"{ADD} VALUES (1)", "ASSERT FALSE", f"{ADD} VALUES (2)")
    shop.fail("--run-id", shop.dataset)
    assert shop.ids() == [1]


def test_a_statement_after_a_return_is_not_said_to_have_committed(shop, operate):
    operate(f"IF TRUE THEN RETURN; END IF; {ADD} VALUES (1)", "ASSERT FALSE")
    assert "VALUES (1) (unless a RETURN came first)" in shop.fail()
