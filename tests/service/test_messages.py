"""What a run says of its errors and of what it did."""

import pytest

LAYOUT = 'description: "Orders",\n  bigquery: { clusterBy: ["id"] }'


@pytest.mark.parametrize(
    ("line", "source"),
    [
        (6, f'config {{ type: "table",\n  {LAYOUT} }}\nSELECT\n  1 AS id,\n  missing AS note'),
        (6, f'config {{ type: "table",\n  {LAYOUT} }}\nSELECT\n  1 AS id,\n  2 AS AS note,\n  3 AS more'),
        (4, 'config { type: "view" }\n\nSELECT id\nFROM {ds}.absent'),
        (4, 'config { type: "table" }\npre_operations {\n  SELECT 1;\n  SELECT missing\n}\nSELECT 1 AS id'),
        (5, 'config { type: "table" }\nSELECT 1 AS id\npost_operations {\n  SELECT 1;\n  SELECT ERROR("no")\n}'),
        (5, "SELECT 1;\n---\n-- Second\nSELECT 2,\n  missing"),
        (
            7,
            "CREATE TABLE {ds}.x (id INT64)\n---\n"
            "SELECT 1 FROM {ds}.x\n---\nDROP TABLE {ds}.x\n---\nSELECT 1 FROM {ds}.x",
        ),
        (3, 'config { type: "assertion" }\nSELECT 1 AS id\nFROM UNNEST([1]) WHERE missing'),
        (3, 'config { type: "table" }\nSELECT 1 AS id,\n  ${["miss", "ing"].join("")} AS note'),
        (3, 'config { type: "table" }\n-- Why\nSELECT ERROR("no") AS id'),
    ],
    ids=[
        "name",
        "syntax",
        "table",
        "before",
        "after",
        "part",
        "repeated part",
        "assertion",
        "JavaScript",
        "no position",
    ],
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "Windows"])
def test_an_error_is_shown_at_the_line_of_the_file(shop, line, source, saved):
    shop.write(t=saved(source))
    output = shop.fail()
    assert f"definitions/t.sqlx:{line}: " in output
    assert shop.placed(source).splitlines()[line - 1].strip() in output
    assert " at [" not in output


@pytest.mark.parametrize("config", ["", 'uniqueKey: ["id"]', 'onSchemaChange: "EXTEND"'])
def test_an_error_in_the_incremental_variant_is_shown_at_its_line(shop, config):
    shop.write(
        t=f'config {{ type: "incremental", {config} }}\nSELECT id\nFROM UNNEST([1]) AS id\n'
        '${when(incremental(), "WHERE missing > 1")}'
    )
    shop.run()
    shop.fail("--json")
    assert shop.json()["actions"][0]["message"].startswith("definitions/t.sqlx:4: ")


@pytest.mark.parametrize(
    "before",
    [
        "",
        "pre_operations { DECLARE n INT64 DEFAULT 1 }",
        "pre_operations { DECLARE n INT64; ${when(incremental(), `DELETE ${self()} WHERE id = n`)} }",
    ],
    ids=["alone", "in a script", "in a transaction"],
)
def test_a_new_column_that_is_ignored_is_named(shop, before):
    shop.write(t=f'config {{ type: "incremental" }}\n{before}\nSELECT 1 AS id')
    assert "Warning" not in shop.run(times=2)
    shop.write(t=f'config {{ type: "incremental" }}\n{before}\nSELECT 2 AS id, 3 AS discount')
    assert "lacks the query's discount" in shop.run()
    assert shop.rows() == [(1,), (1,), (2,)]


@pytest.mark.parametrize("kind", ["table", "view", "incremental"])
def test_a_description_of_a_column_that_does_not_exist_is_a_warning(shop, kind):
    shop.write(t=f'config {{ type: "{kind}", columns: {{ ID: "The key", nte: "A note" }} }}\nSELECT 1 AS id, 2 AS note')
    shop.run("--json", times=2)
    [warning] = shop.json()["actions"][0]["warnings"]
    assert "describes nte, but" in warning


def test_a_run_names_its_warehouse_and_what_it_wrote_and_counts_disabled_actions_apart(shop, proxy):
    shop.write(t='config { type: "table" }\nSELECT 1 AS id', off='config { type: "table", disabled: true }\nSELECT 1')
    output = shop.run("--schema-suffix", "dev")
    assert f"the local warehouse at {proxy.url.removeprefix('http://')}" in output
    assert f"Wrote in proj.{shop.dataset}_dev: t\n1 succeeded, 1 disabled" in output


def test_an_overwrite_reports_the_rows_that_it_wrote(shop):
    config = 'type: "incremental", incrementalStrategy: "INSERT_OVERWRITE", bigquery: { partitionBy: "day" }'
    shop.write(t=f"config {{ {config} }}\nSELECT id, DATE '2026-01-01' AS day FROM UNNEST(GENERATE_ARRAY(1, 8)) AS id")
    shop.run("--json", times=2)
    assert shop.json()["actions"][0]["rows_written"] == len(shop.ids()) == 8
