"""The SQL of what the local warehouse cannot run or cannot tell apart."""

import pytest

from airflow_sqlx.planning.plan import PlanError
from tests.planning.shapes import action_of, column, plan, state

ICEBERG = 'iceberg: { bucketName: "b", tableFolderRoot: "r", tableFolderSubpath: "s", connection: "p.eu.c" }'
DELETE = "DELETE ds.t WHERE TRUE"


def test_storage_options_are_in_the_ddl(tmp_path):
    table = action_of(
        tmp_path,
        """config { type: "table", bigquery: { partitionBy: "DATE(at)", clusterBy: ["a", "b"],
            partitionExpirationDays: 7, requirePartitionFilter: true,
            additionalOptions: { kms_key_name: '"k"', description: '"mine"' } }, description: "theirs" }
        SELECT 1""",
    )
    assert plan(table).sql == (
        "CREATE OR REPLACE TABLE `proj.ds.t`\nPARTITION BY DATE(at)\nCLUSTER BY a, b\n"
        'OPTIONS (description = "mine", partition_expiration_days = 7, require_partition_filter = TRUE, '
        'kms_key_name = "k")\nAS\nSELECT 1;'
    )


def test_a_table_becomes_an_iceberg_table_through_a_plain_staging_table(tmp_path):
    table = action_of(tmp_path, f'config {{ type: "table", bigquery: {{ {ICEBERG} }} }}\nSELECT 1 AS id')
    staging = "`proj.ds._sqlx_staging_t`"
    assert plan(table, state(column("id"))).sql == (
        f"DROP TABLE IF EXISTS {staging};\nCREATE TABLE {staging}\nAS\nSELECT 1 AS id;\n"
        "DROP TABLE IF EXISTS `proj.ds.t`;\nCREATE TABLE `proj.ds.t`\nWITH CONNECTION `p.eu.c`\n"
        'OPTIONS (file_format = "PARQUET", table_format = "ICEBERG", storage_uri = "gs://b/r/s")\nAS\n'
        f"SELECT * FROM {staging};\nDROP TABLE {staging};"
    )


@pytest.mark.parametrize(
    ("partition_by", "partitioning", "same"),
    [
        ("date( `At` ) -- daily", {"type": "DAY", "field": "AT"}, True),
        ("TIMESTAMP_TRUNC(at, DAY)", {"type": "DAY", "field": "at"}, True),
        ("TIMESTAMP_TRUNC(at, HOUR)", {"type": "DAY", "field": "at"}, False),
        ("DATE(_PARTITIONTIME)", {"type": "DAY"}, True),
        ("DATE(other)", {"type": "DAY", "field": "at"}, False),
        ("", {"type": "DAY", "field": "at"}, False),
    ],
)
def test_a_table_is_replaced_in_one_statement_where_its_partitioning_stays(tmp_path, partition_by, partitioning, same):
    table = action_of(tmp_path, f'config {{ type: "table", bigquery: {{ partitionBy: "{partition_by}" }} }}\nSELECT 1')
    existing = state(column("at", "TIMESTAMP"), timePartitioning=partitioning, type="CLONE")
    assert plan(table, existing).sql.startswith("CREATE OR REPLACE") == same


@pytest.mark.parametrize(
    ("before", "begins_before"),
    [
        (f"DECLARE n INT64; {DELETE}; CREATE TEMP TABLE x AS SELECT 1", DELETE),
        (f"IF TRUE THEN {DELETE}; END IF", "IF TRUE"),
        (f"INSERT ds.log VALUES (1); CALL ds.p(); {DELETE}", DELETE),
        (f"EXECUTE IMMEDIATE '{DELETE}'", "EXECUTE"),
        ("EXECUTE IMMEDIATE FORMAT('DELETE %s WHERE TRUE', 'ds.other')", None),
        (f"{DELETE}; INSERT ds.log VALUES (1)", None),
        ("DELETE ds.t WHERE id IN (SELECT id FROM APPENDS(TABLE ds.source))", None),
        (f"{DELETE}; ALTER TABLE ds.t ADD COLUMN n INT64", None),
        (f"BEGIN {DELETE}; EXCEPTION WHEN ERROR THEN SELECT 1; END", None),
        (f"BEGIN TRANSACTION; {DELETE}; COMMIT", None),
        ("CREATE TEMP TABLE x AS SELECT 1; DELETE x WHERE TRUE", None),
    ],
)
def test_a_transaction_begins_where_bigquery_allows_it(tmp_path, before, begins_before):
    table = action_of(tmp_path, f'config {{ type: "incremental" }}\npre_operations {{ {before} }}\nSELECT 1 AS id')
    sql = plan(table, state(column("id"))).sql
    assert sql.endswith("COMMIT TRANSACTION;") == bool(begins_before)
    if begins_before:
        assert f"BEGIN TRANSACTION;\n{begins_before}" in sql
        assert plan(table, state(column("id"), biglakeConfiguration={})).sql == sql


@pytest.mark.parametrize(
    ("condition", "qualified"),
    [
        ("date >= DATE '2024-01-01' - INTERVAL 1 DAY", "D.date >= DATE '2024-01-01' - INTERVAL 1 DAY"),
        (
            "DATE_TRUNC(`date`, DAY) > since OR 'é date' = Info.day",
            "DATE_TRUNC(D.`date`, DAY) > since OR 'é date' = D.Info.day",
        ),
        ("day IN (SELECT day FROM ds.days) AND D.day < 5", "D.day IN (SELECT day FROM ds.days) AND D.day < 5"),
        ("EXTRACT(DAY FROM date) BETWEEN day AND\n day", "EXTRACT(DAY FROM D.date) BETWEEN D.day AND\n D.day"),
        ("_PARTITIONTIME > '2024-01-01'", "D._PARTITIONTIME > '2024-01-01'"),
    ],
)
def test_every_column_of_a_partition_filter_is_the_targets(tmp_path, condition, qualified):
    condition, qualified = (text.replace("D.", "DATAFORM_DEST.") for text in (condition, qualified))
    config = f'type: "incremental", uniqueKey: ["day"], bigquery: {{ updatePartitionFilter: {condition!r} }}'
    table = action_of(tmp_path, f"config {{ {config} }}\nSELECT 1")
    existing = state(column("date", "DATE"), column("day"), column("info", "RECORD", column("day")))
    assert f"AND ({qualified})\n" in plan(table, existing).sql


def test_a_block_may_open_before_the_query_and_close_after_it(tmp_path):
    source = """config { type: "table" }
        pre_operations { IF TRUE THEN SELECT 0; }
        SELECT 1
        post_operations { END IF; }"""
    assert plan(action_of(tmp_path, source)).sql == (
        "IF TRUE THEN SELECT 0;\nCREATE OR REPLACE TABLE `proj.ds.t`\nAS\nSELECT 1;\nEND IF;"
    )


def test_a_query_that_is_only_comments_is_refused(tmp_path):
    with pytest.raises(PlanError, match="no query"):
        plan(action_of(tmp_path, 'config { type: "table" }\n-- to do'))
