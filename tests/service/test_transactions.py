import pytest

DELETE = "${when(incremental(), `DELETE FROM ${self()} WHERE id = 1`)}"


def reloading(before=DELETE, query="SELECT 1 AS id", config=""):
    return f'config {{ type: "incremental", {config} }}\npre_operations {{ {before} }}\n{query}'


def test_tables_that_update_one_log_do_not_abort_each_other(shop, proxy):
    shop.execute("CREATE TABLE {ds}.log AS SELECT 0 AS starts")
    shop.write(t=reloading(f"UPDATE {{ds}}.log SET starts = starts + 1 WHERE TRUE; {DELETE}"))
    proxy.service.contended.add(shop.name("log"))
    shop.run(times=2)
    assert (shop.ids(), shop.rows("log")) == ([1], [(2,)])


def test_a_failed_insert_takes_back_its_own_delete_and_nothing_else(shop, proxy):
    shop.execute("CREATE TABLE {ds}.log AS SELECT 0 AS starts")
    shop.write(t=reloading(f"UPDATE {{ds}}.log SET starts = starts + 1 WHERE TRUE; {DELETE}"))
    shop.run()
    proxy.fail_statement("INSERT INTO")
    shop.fail()
    assert (shop.ids(), shop.rows("log")) == ([1], [(2,)])


def test_an_assert_may_follow_a_delete(shop):
    shop.write(t=reloading(f"{DELETE}; ASSERT 1 = 1"))
    shop.run(times=2)
    assert shop.ids() == [1]


def test_a_table_with_streamed_rows_is_written(shop, proxy):
    shop.write(t=reloading())
    shop.run()
    proxy.service.resources[shop.name()] = {"streamingBuffer": {"estimatedRows": "1"}}
    shop.run()
    assert (shop.ids(), len(proxy.jobs("DELETE FROM"))) == ([1], 1)


def test_a_view_may_hide_a_function_that_no_transaction_allows(shop, proxy):
    shop.execute("CREATE VIEW {ds}.appended AS SELECT 1 AS id")
    proxy.service.change_views.add(f"{shop.dataset}.appended")
    shop.write(t=reloading(query="SELECT id FROM {ds}.appended"))
    shop.run(times=2)
    assert shop.ids() == [1]


@pytest.mark.parametrize(
    "files",
    [
        {"airflow.yaml": "transactions: false", "definitions/t.sqlx": reloading()},
        {"definitions/t.sqlx": reloading(config='bigquery: {additionalOptions: {enable_change_history: "true"}}')},
        {
            "definitions/t.sqlx": reloading(),
            "definitions/next.sqlx": 'config { type: "view", disabled: true }\n'
            "SELECT * FROM CHANGES(TABLE ${ref('t')}, NULL, NULL)",
        },
        {
            "definitions/t.sqlx": reloading(query="SELECT id FROM ${ref('totals')}"),
            "definitions/totals.sqlx": 'config { type: "view", materialized: true }\nSELECT id FROM ${ref("source")}',
            "definitions/source.sqlx": 'config { type: "table" }\nSELECT 1 AS id',
        },
    ],
    ids=["turned off", "change history", "a reader of its changes", "a materialized input"],
)
def test_no_transaction_is_opened_where_it_would_cost(shop, proxy, files):
    shop.write(files)
    shop.run(times=2)
    assert (shop.ids(), len(proxy.jobs("DELETE FROM")), proxy.jobs("TRANSACTION")) == ([1], 1, [])
