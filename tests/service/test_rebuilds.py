import pytest

from tests.support.proxy import ALWAYS

POLICY = "ROW ACCESS POLICY {name} ON {table} GRANT TO ('allUsers') FILTER USING ({condition})"
EVERYONE = "CREATE " + POLICY.format(name="everyone", table="{ds}.t", condition="TRUE")
ICEBERG = 'iceberg: {{ bucketName: "b", tableFolderRoot: "r", tableFolderSubpath: "{}", connection: "p.us.c" }}'


def table(query="SELECT 1 AS id", after="", config=""):
    return f'config {{ type: "table", {config} }}\n{query}\npost_operations {{ {after} }}'


def test_a_rebuild_keeps_row_policies_that_the_account_may_not_list(shop, proxy):
    proxy.refuse("rowAccessPolicies.list", 403, times=ALWAYS)
    shop.write(t=table(), open=table())
    shop.run()
    shop.execute(EVERYONE)
    shop.write(t=table("SELECT 2 AS id"), open=table("SELECT 2 AS id, 3 AS more"))
    shop.run()
    assert (shop.ids(), list(shop.policies()), shop.rows("open")) == ([2], ["everyone"], [(2, 3)])

    shop.write(t=table("SELECT 3 AS id, 4 AS more"))
    assert "bigquery.rowAccessPolicies.list" in shop.fail()
    assert (shop.ids(), list(shop.policies())) == ([2], ["everyone"])


def test_a_rebuild_stops_where_nothing_says_whether_there_are_row_policies(shop, proxy):
    shop.write(t=table())
    shop.run()
    shop.write(t=table("SELECT 2 AS id"))
    proxy.refuse("rowAccessPolicies.list", 403)
    proxy.fail_statement("SELECT COUNT", reason="accessDenied")
    shop.fail()
    assert shop.ids() == [1]


@pytest.mark.parametrize(
    "after",
    [
        "CREATE SEARCH INDEX words ON ${self()} (ALL COLUMNS)",
        "ALTER TABLE ${self()} ADD PRIMARY KEY (id) NOT ENFORCED",
        "CREATE " + POLICY.format(name="small", table="${self()}", condition="id < 5"),
    ],
    ids=["index", "key", "policy"],
)
def test_post_operations_for_a_new_table_work_on_one_that_is_refilled(shop, after):
    shop.write(t=table(after=after))
    shop.run()
    shop.execute(EVERYONE)
    shop.write(t=table("SELECT 2 AS id", after))
    shop.run(times=2)
    assert (shop.ids(), "everyone" in shop.policies()) == ([2], True)


def test_a_refilled_table_gets_the_new_filter_of_its_own_policy(shop):
    def creating(limit):
        return table(
            after="CREATE " + POLICY.format(name="IF NOT EXISTS small", table="${self()}", condition=f"id < {limit}")
        )

    shop.write(t=creating(9))
    shop.run()
    shop.execute(EVERYONE)
    shop.write(t=creating(5))
    shop.run()
    assert shop.policies()["small"] == "id < 5"


def test_a_data_policy_that_a_post_operation_sets_does_not_stop_a_new_column(shop, proxy):
    masking = """IF FALSE THEN ALTER TABLE ${self()} ALTER COLUMN id SET OPTIONS (data_policies = ["{}"]); END IF"""
    shop.write(t=table(after=masking))
    shop.run()
    proxy.service.resources[shop.name()] = {
        "schema": {"fields": [{"name": "id", "type": "INTEGER", "dataPolicies": [{"name": "p"}]}]}
    }
    shop.write(t=table("SELECT 2 AS id, 3 AS more", masking))
    shop.run()
    assert shop.rows() == [(2, 3)]


def test_an_iceberg_table_is_never_dropped_and_made_again_in_one_folder(shop):
    def iceberg(number, folder="a", layout=""):
        return table(f"SELECT {number} AS id", config=f"bigquery: {{ {layout} {ICEBERG.format(folder)} }}")

    for number in (1, 2):
        shop.write(t=iceberg(number))
        shop.run()
    shop.write(t=iceberg(3, layout='clusterBy: ["id"],'))
    assert "tableFolderSubpath" in shop.fail()
    assert shop.ids() == [2]
    shop.write(t=iceberg(3, "b", 'clusterBy: ["id"],'))
    shop.run()
    assert shop.ids() == [3]


def test_the_rows_of_an_iceberg_table_that_could_not_be_created_are_kept(shop, proxy):
    shop.write(t='config { type: "incremental" }\nSELECT 1 AS id')
    shop.run()
    shop.write(t=f'config {{ type: "incremental", bigquery: {{ {ICEBERG.format("a")} }} }}\nSELECT 2 AS id')
    proxy.fail_statement(r"CREATE TABLE `[\w.]+\.t`")
    shop.fail("--full-refresh")
    assert shop.ids("_sqlx_staging_t") == [2]
    shop.run()
    assert shop.ids() == [2, 2]


def test_a_materialized_view_with_column_descriptions_is_built(shop):
    shop.execute("CREATE TABLE {ds}.source AS SELECT 1 AS id")
    shop.write(t='config { type: "view", materialized: true, columns: { id: "The key" } }\nSELECT id FROM {ds}.source')
    assert "cannot change a materialized view's schema" in shop.run(times=2)
    assert shop.ids() == [1]


def test_a_policy_of_the_same_name_on_another_table_is_not_this_ones(shop):
    shop.execute("CREATE TABLE {ds}.copy (id INT64)")
    shop.write(t=table(after=EVERYONE.replace("CREATE", "CREATE OR REPLACE").replace(".t ", ".copy ")))
    shop.run()
    shop.execute(EVERYONE)
    shop.run()
    assert list(shop.policies()) == ["everyone"]
