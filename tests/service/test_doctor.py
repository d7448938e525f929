import pytest

from tests.support.proxy import ALWAYS


@pytest.fixture
def doctor(shop, proxy):
    shop.execute("CREATE SCHEMA {ds}_raw; CREATE TABLE {ds}_raw.orders AS SELECT 1 AS id")
    shop.execute("CREATE TABLE {ds}.t AS SELECT 1 AS id")
    shop.write(
        orders='config { type: "declaration", schema: "{ds}_raw" }',
        t='config { type: "table", assertions: { nonNull: ["id"] } }\nSELECT id FROM ${ref("orders")}',
    )

    def problems():
        code = shop.call("doctor", "--json")
        found = {each["subject"]: each for each in shop.json()["findings"] if each["status"] == "problem"}
        assert code == bool(found)
        changes = [call for call in proxy.calls if call.method != "GET" and not call.configuration.get("dryRun")]
        assert all(call.path.endswith(":testIamPermissions") for call in changes)
        return found

    return problems


def test_a_sound_project_has_no_problems_and_then_runs(shop, doctor):
    assert doctor() == {}
    assert [table.table_id for table in shop.bigquery.list_tables(shop.dataset)] == ["t"]
    assert not any(each.dataset_id == f"{shop.dataset}_checks" for each in shop.bigquery.list_datasets())
    assert shop.call("doctor") == 0
    assert "0 problems found" in shop.output
    shop.run()


@pytest.mark.parametrize(
    ("call", "status", "match", "subject", "fix"),
    [
        ("jobs.insert", 401, "", "credentials", "gcloud auth"),
        ("jobs.insert", 403, "SELECT 1$", "jobs", "roles/bigquery.jobUser on proj"),
        ("jobs.insert", 403, "orders", "proj.{ds}_raw.orders", "roles/bigquery.dataViewer on proj.{ds}_raw"),
        ("jobs.insert", 403, "CREATE TABLE", "proj.{ds}", "roles/bigquery.dataEditor on proj.{ds}"),
        ("jobs.insert", 403, "CREATE SCHEMA", "proj.{ds}_checks", "roles/bigquery.user on proj"),
        ("datasets.get", 403, "_checks", "proj.{ds}_checks", "If it does not exist, create it"),
    ],
)
def test_each_refusal_has_its_fix(shop, proxy, doctor, call, status, match, subject, fix):
    proxy.refuse(call, status, reason="accessDenied", match=match, times=ALWAYS)
    [(found, finding)] = doctor().items()
    assert found == shop.placed(subject)
    assert shop.placed(fix) in finding["fix"]


def test_a_permission_that_a_table_lacks_is_named(shop, proxy, doctor):
    proxy.service.denied.add("bigquery.tables.updateData")
    assert doctor()[shop.name()]["message"] == "The account lacks bigquery.tables.updateData."


def test_a_missing_source_is_a_problem_if_it_is_read(shop, doctor):
    shop.write(unused='config { type: "declaration" }')
    shop.execute("DROP TABLE {ds}_raw.orders")
    [finding] = doctor().values()
    assert "definitions/orders.sqlx" in finding["fix"]


def test_a_location_that_is_not_the_datasets_is_a_problem(proxy, doctor):
    proxy.location = "EU"
    assert doctor()["location"]["fix"] == "Set `location: EU` in airflow.yaml."


def test_a_declared_function_is_no_missing_table(shop, doctor):
    shop.execute("CREATE FUNCTION {ds}.twice(n INT64) AS (n * 2)")
    shop.write(twice='config { type: "declaration" }', more='config { type: "view" }\nSELECT ${ref("twice")}(1) AS id')
    assert doctor() == {}
