"""Waiting for fresh sources, and selecting by declarations."""

import threading

import pytest

FILES = {
    "orders": 'config { type: "declaration", schema: "{ds}" }',
    "visits": 'config { type: "declaration", schema: "{ds}" }',
    "sales": 'config { type: "table" } SELECT id FROM ${ref("orders")}',
    "report": 'config { type: "table" } SELECT id FROM ${ref("sales")}',
    "traffic": 'config { type: "table" } SELECT id FROM ${ref("visits")}',
}
RULE = "fresh_within: PT6H, loaded_at: ts, wait: 0"


def ago(hours):
    return f"TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL {hours} HOUR)"


def arrange(shop, rule=RULE, newest=None, more=""):
    shop.write({"airflow.yaml": f"sources: {{orders: {{{rule}}}}}\n{more}"}, **FILES)
    shop.execute("CREATE TABLE {ds}.visits AS SELECT 1 AS id")
    if newest:
        shop.execute(f"CREATE TABLE {{ds}}.orders AS SELECT 1 AS id, {newest} AS ts")


def built(shop):
    return sorted({each.table_id for each in shop.bigquery.list_tables(shop.dataset)} & {"sales", "report", "traffic"})


@pytest.mark.parametrize(
    ("newest", "said"),
    [(ago(7), "7 h before"), (ago(50), "2 d 2 h before"), (None, "does not exist"), (ago(-9000), "has no rows")],
)
def test_a_stale_source_holds_back_only_what_reads_it(shop, newest, said):
    arrange(shop, newest=newest)
    assert said in shop.fail()
    assert built(shop) == ["traffic"]


@pytest.mark.parametrize(
    ("rule", "newest"),
    [
        (RULE, ago(5)),
        (RULE, f"DATETIME({ago(5)})"),
        ("fresh_within: PT1H", ago(99)),
        (RULE.replace("PT6H", "P2D"), "CURRENT_DATE()"),
    ],
)
def test_a_fresh_source_holds_back_nothing(shop, rule, newest):
    arrange(shop, rule, newest)
    shop.run()
    assert built(shop) == ["report", "sales", "traffic"]


def test_a_dry_run_does_not_wait_and_says_that_a_real_one_would(shop):
    arrange(shop, "fresh_within: PT6H, loaded_at: ts", ago(7))
    assert "so a real run would wait" in shop.run("--dry-run")
    assert built(shop) == []


def test_a_source_is_waited_for_while_the_other_branch_runs(shop, proxy, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SQLX__WAIT_INTERVAL", "5")
    arrange(shop, "fresh_within: PT6H, loaded_at: ts, wait: PT5M", ago(7))
    held = proxy.hold_job("traffic", polls=1)
    held.on_start = threading.Thread(target=shop.execute, args=[f"INSERT {{ds}}.orders VALUES (2, {ago(0)})"]).start
    shop.run("--jobs", 1)
    assert shop.ids("report") == [1, 2]


def test_a_backfill_is_judged_for_each_runs_date(shop):
    arrange(shop, newest="TIMESTAMP '2024-01-01 23:00:00'")
    shop.run("--from", "2024-01-01", "--to", "2024-01-02")
    assert "1 d 1 h before 2024-01-03" in shop.fail("--from", "2024-01-02", "--to", "2024-01-03")


def test_choosing_a_reader_waits_for_its_source_unless_that_is_excluded(shop):
    arrange(shop, newest=ago(7))
    shop.run("--actions", "traffic")
    shop.fail("--actions", "sales")
    shop.run("--actions", "sales", "--exclude", "orders")
    assert built(shop) == ["sales", "traffic"]


@pytest.mark.parametrize(("source", "tables"), [("orders", ["report", "sales"]), ("vis*", ["traffic"])])
def test_everything_downstream_of_a_declaration_can_be_chosen(shop, source, tables):
    arrange(shop, newest=ago(1))
    shop.run("--actions", source, "--include-dependents")
    assert built(shop) == tables


def test_a_sharded_source_is_as_fresh_as_its_newest_shard(shop):
    events = 'config { type: "declaration", schema: "{ds}", name: "events_*" }'
    shop.write({"airflow.yaml": 'sources: {"events_*": {fresh_within: PT1H, wait: 0}}'}, events=events)
    shop.write(sales='config { type: "table" } SELECT id FROM ${ref("events_*")}')
    assert "does not exist" in shop.fail()
    shop.execute("CREATE TABLE {ds}.events_20240101 AS SELECT 1 AS id")
    shop.run()
    assert shop.ids("sales") == [1]


def test_a_view_needs_loaded_at(shop):
    arrange(shop, "fresh_within: PT6H")
    shop.execute("CREATE VIEW {ds}.orders AS SELECT 1 AS id")
    assert "Set `loaded_at`" in shop.fail()


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("order: {fresh_within: 60}", "Did you mean"),
        ("sales: {fresh_within: 60}", "no declaration"),
        ("orders: {}", "fresh_within"),
    ],
)
def test_a_wrong_entry_is_refused_at_its_line(shop, rule, said):
    shop.write({"airflow.yaml": f"\nsources: {{{rule}}}"}, **FILES)
    assert shop.call("compile") == 1
    assert "airflow.yaml:2" in shop.output
    assert said in shop.output
