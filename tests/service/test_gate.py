"""`assertions: gate`, judged by the rows that a reader finds."""

import json
import re

import pytest

GATE = {"airflow.yaml": "assertions: gate"}
CHECKS = 'assertions: { uniqueKey: ["id"], rowConditions: ["amount >= 0"] }'
SOURCE = "SELECT id, amount, DATE '2024-01-01' + MOD(id, 2) AS day FROM {ds}.src"
KINDS = {
    "table": 'type: "table"',
    "append": 'type: "incremental"',
    "merge": 'type: "incremental", uniqueKey: ["id"]',
    "overwrite": 'type: "incremental", incrementalStrategy: "INSERT_OVERWRITE"',
}
READER = 'config { type: "table" } SELECT id FROM ${ref("t")}'


def table(kind="append", body=SOURCE, checks=CHECKS):
    return f'config {{ {KINDS[kind]}, {checks}, bigquery: {{ partitionBy: "day" }} }}\n{body}'


def deliver(shop, *rows):
    values = " UNION ALL ".join(f"SELECT {id} AS id, {amount} AS amount" for id, amount in rows)
    shop.execute(f"CREATE OR REPLACE TABLE {{ds}}.src AS {values}")


def rejected(shop):
    return [json.loads(row) for (row,) in shop.rows("_sqlx_rejected_t", "failing_row")]


@pytest.mark.parametrize("flags", [(), ("--full-refresh",)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_row_is_kept_out_and_a_fixed_one_is_let_in(shop, kind, flags):
    shop.write(GATE, t=table(kind), reader=READER)
    deliver(shop, (1, 10), (2, 20))
    shop.run()
    deliver(shop, (3, 30), (4, -1))
    output = shop.fail("--run-id", "second", *flags)
    assert shop.ids() == shop.ids("reader") == [1, 2]
    assert "t_assertions_rowConditions returned 1 row" in output
    assert [(row["id"], row["amount"]) for row in rejected(shop)] == [(4, -1)]
    deliver(shop, (3, 30), (4, 40))
    shop.run("--run-id", "second", *flags)
    replaced = flags or kind in ("table", "overwrite")
    assert shop.ids() == shop.ids("reader") == ([3, 4] if replaced else [1, 2, 3, 4])
    assert shop.table().time_partitioning.field == "day"


def test_a_duplicate_of_an_old_key_is_kept_out_of_an_append(shop):
    shop.write(GATE, t=table())
    deliver(shop, (1, 10), (2, 20))
    shop.run()
    deliver(shop, (2, 21), (3, 30))
    assert shop.call("run", "--json") == 1
    assert shop.json()["actions"][0]["rejected"] == shop.name("_sqlx_rejected_t")
    assert shop.rows("t", "id, amount") == [(1, 10), (2, 20)]
    assert rejected(shop) == [{"id": 2, "index_row_count": 2}]
    assert shop.table("_sqlx_rejected_t").expires is not None


def test_a_first_build_that_fails_leaves_no_table(shop):
    shop.write(GATE, t=table())
    deliver(shop, (1, -1))
    shop.fail()
    assert "t" not in [each.table_id for each in shop.bigquery.list_tables(shop.dataset)]


@pytest.mark.parametrize("flags", [(), ("--full-refresh",)])
def test_a_closed_gate_takes_back_the_delete_of_a_pre_operation(shop, flags):
    create = "CREATE TABLE IF NOT EXISTS ${self()} (id INT64, amount INT64, day DATE) PARTITION BY day"
    body = f"pre_operations {{ {create}; DELETE FROM ${{self()}} WHERE id >= 2 }}\n{SOURCE}"
    shop.write(GATE, t=table(body=body))
    deliver(shop, (1, 10), (2, 20))
    shop.run()
    deliver(shop, (2, -1))
    shop.fail("--run-id", "second", *flags)
    assert shop.rows("t", "id, amount") == [(1, 10), (2, 20)]
    deliver(shop, (2, 21))
    shop.run("--run-id", "second", *flags)
    assert shop.rows("t", "id, amount") == ([(2, 21)] if flags else [(1, 10), (2, 21)])


@pytest.mark.parametrize("kind", ["table", "append"])
def test_the_rows_that_were_checked_are_the_rows_that_are_published(shop, proxy, kind):
    shop.write(GATE, t=table(kind))
    deliver(shop, (1, 10))
    shop.run()
    deliver(shop, (2, 20))
    proxy.reset()
    shop.run()
    assert "".join(proxy.jobs()).count(".src") == 1


@pytest.mark.parametrize(
    "check",
    [
        'SELECT t.id FROM ${ref("t")} WHERE t.amount > 99',
        'WITH t AS (SELECT 99 AS most) SELECT o.id FROM ${ref("t")} o CROSS JOIN t WHERE amount > most -- end',
        'config { dependencies: ["t"] } SELECT id FROM {ds}.t WHERE amount > 99;',
        "WITH RECURSIVE n AS (SELECT 98 AS v UNION ALL SELECT v + 1 FROM n WHERE v < 100)\n"
        'SELECT id FROM ${ref("t")} JOIN n ON v = amount',
        'SELECT id FROM ${ref("t")} WHERE amount > (SELECT most FROM ${ref("limits")})',
    ],
)
@pytest.mark.parametrize("kind", ["table", "append"])
def test_a_written_assertion_is_a_gate_too(shop, kind, check):
    source = (check if "config" in check else f"config {{ }} {check}").replace(
        "config {", 'config { type: "assertion",'
    )
    shop.write(GATE, t=table(kind), small=source, limits='config { type: "table" } SELECT 99 AS most')
    deliver(shop, (1, 10))
    shop.run()
    deliver(shop, (2, 100))
    assert "small returned 1 row" in shop.fail("--actions", "t")
    assert (shop.ids(), rejected(shop)) == ([1], [{"id": 2}])
    shop.run("--actions", "t", "--exclude", "small")
    assert 2 in shop.ids()


def test_an_assertion_that_compares_two_tables_is_the_gate_of_the_later(shop):
    same = 'config { type: "assertion" } SELECT id FROM ${ref("t")} EXCEPT DISTINCT SELECT id FROM ${ref("reader")}'
    shop.write(GATE, t=table(), reader=READER + " WHERE id < 3", same=same)
    deliver(shop, (1, 10))
    shop.run()
    deliver(shop, (2, 20), (3, 30))
    shop.fail()
    assert (shop.ids(), shop.ids("reader")) == ([1, 2, 3], [1])


def test_refreshing_what_a_gate_reads_does_not_refresh_the_gated_table(shop):
    known = 'config { type: "assertion" } SELECT id FROM ${ref("t")} WHERE id NOT IN (SELECT id FROM ${ref("ids")})'
    shop.write(GATE, t=table(), ids='config { type: "table" } SELECT id FROM UNNEST([1, 2]) AS id', known=known)
    deliver(shop, (1, 10))
    shop.run()
    deliver(shop, (2, 20))
    shop.run("--actions", "ids", "--include-dependents", "--full-refresh")
    assert shop.ids() == [1]


def test_row_policies_survive_and_their_rows_are_not_put_in_an_open_table(shop):
    shop.write(GATE, t=table("table"))
    deliver(shop, (1, 10))
    shop.run()
    shop.execute('CREATE ROW ACCESS POLICY everyone ON {ds}.t GRANT TO ("allUsers") FILTER USING (TRUE)')
    deliver(shop, (2, -1))
    assert "last SELECT" in shop.fail()
    assert "_sqlx_rejected_t" not in [each.table_id for each in shop.bigquery.list_tables(shop.dataset)]
    deliver(shop, (2, 20))
    shop.run()
    assert (shop.ids(), shop.policies()) == ([2], {"everyone": "TRUE"})


def test_a_query_that_no_transaction_can_hold_runs_ahead_of_it(shop, proxy):
    shop.write(GATE, t=table())
    deliver(shop, (1, 10))
    shop.run()
    proxy.service.change_views.add(".src")
    deliver(shop, (2, -1))
    assert "the gate kept" in shop.fail()
    deliver(shop, (2, 20))
    shop.run()
    assert shop.ids() == [1, 2]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (SOURCE + "\npost_operations { UPDATE ${self()} SET amount = -1 WHERE TRUE }", "a post-operation changes"),
        ("pre_operations { DROP TABLE IF EXISTS ${self()} }\n" + SOURCE, "a pre-operation changes"),
        ("pre_operations { BEGIN TRANSACTION }\n" + SOURCE + "\npost_operations { COMMIT }", "of their own"),
        (
            "pre_operations { ${when(incremental(), `DELETE FROM ${self()} WHERE TRUE; CALL {ds}.p()`)} }\n" + SOURCE,
            "a pre-operation changes",
        ),
        ("pre_operations { CALL {ds}.purge() }\n" + SOURCE, "may change it"),
        (SOURCE + "\npost_operations { CALL {ds}.adjust() }", "may change it"),
        (
            'pre_operations { DECLARE q DEFAULT "DELETE ${self()} WHERE TRUE"; EXECUTE IMMEDIATE q }\n' + SOURCE,
            "may change it",
        ),
    ],
)
def test_a_gate_that_cannot_hold_is_refused_when_the_project_is_loaded(shop, body, cause):
    both = 'config { type: "assertion" } SELECT id FROM ${ref("t")} JOIN ${ref("other")} USING (id)'
    shop.write(GATE, t=table(body=body), other='config { type: "table" } SELECT 0 AS id', both=both)
    assert shop.call("compile") == 1
    assert "definitions/t.sqlx: t cannot have a gate" in shop.output
    assert cause in shop.output
    rule = re.search(r"add `(.*)` to", shop.output)[1]
    shop.write({"airflow.yaml": f"assertions: gate\ntask_args: [{rule}]"})
    assert shop.call("compile") == 0


def test_a_view_is_said_to_have_no_gate_and_still_blocks_its_readers(shop):
    shop.write(GATE, t=f'config {{ type: "view", {CHECKS} }} {SOURCE}', reader=READER)
    deliver(shop, (1, 10))
    assert "cannot be a gate, because t is a view" in shop.run()
    deliver(shop, (2, -1))
    shop.fail()
    assert shop.ids("reader") == [1]


@pytest.mark.parametrize(
    ("rule", "code", "ids", "read"),
    [
        ("{actions: [noisy], assertions: warn}", 0, [1, 2], [1, 2]),
        ("{tags: [soft], assertions: skip}", 0, [1, 2], [1, 2]),
        ("{tags: [soft], assertions: fail}", 1, [1, 2], [1, 2]),
        ("{actions: [t], assertions: block}", 1, [1, 2], [1]),
        ("{actions: [reader], assertions: warn}", 1, [1], [1]),
    ],
)
def test_each_assertion_has_its_own_severity(shop, rule, code, ids, read):
    noisy = 'config { type: "assertion", tags: ["soft"] } SELECT * FROM ${ref("t")} WHERE amount > 99'
    shop.write({"airflow.yaml": f"assertions: gate\ntask_args: [{rule}]"}, t=table(), noisy=noisy, reader=READER)
    deliver(shop, (1, 10))
    shop.run()
    deliver(shop, (2, 100))
    assert (shop.call("run"), shop.ids(), shop.ids("reader")) == (code, ids, read)


def test_a_mistake_in_a_gates_assertion_is_shown_in_its_own_file(shop):
    shop.write(GATE, t=table(), check='config { type: "assertion" }\n\nSELECT amuont FROM ${ref("t")}')
    deliver(shop, (1, 10))
    assert "definitions/check.sqlx:3" in shop.fail()


def test_rows_of_another_dataset_are_not_put_beside_the_table(shop):
    shop.execute("CREATE SCHEMA {ds}_hr; CREATE TABLE {ds}_hr.people AS SELECT 1 AS id, 'secret' AS ssn")
    shop.write(
        GATE, t=table(), check='config { type: "assertion" } SELECT * FROM ${ref("t")} JOIN {ds}_hr.people USING (id)'
    )
    deliver(shop, (1, 10))
    assert "secret" not in shop.fail()
    assert rejected(shop) == []


def test_a_disabled_table_does_not_open_a_gate(shop):
    check = 'config { type: "assertion" } SELECT id FROM ${ref("t")} WHERE id NOT IN (SELECT id FROM ${ref("reader")})'
    shop.write(GATE, t=table(), reader=READER.replace('"table"', '"table", disabled: true'), check=check)
    shop.execute("CREATE TABLE {ds}.reader AS SELECT 1 AS id")
    deliver(shop, (1, 10))
    shop.run()
    deliver(shop, (2, 20))
    shop.fail()
    assert shop.ids() == [1]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ('SELECT id FROM ${resolve("t")}', "gate of t, or block its readers"),
        ('SELECT id FROM ${ref("z")} UNION ALL SELECT id FROM ${ref("t")}', "t must be published first"),
    ],
)
def test_an_assertion_that_cannot_hold_a_table_back_is_named(shop, query, said):
    shop.write(
        GATE, t=table(), z='config { type: "table" } SELECT 1 AS id', check=f'config {{ type: "assertion" }} {query}'
    )
    assert shop.call("compile") == 0
    assert said in shop.output
