"""Writes drawn models out as a Dataform project, which runs on BigQuery, or as a dbt project."""

from pathlib import Path

from benchmarks.models import Model

GOOGLE_PROJECT = "bench-project"
ROOT_ACTION = "bench.model_0"

_DATAFORM = {
    "workflow_settings.yaml": f"""\
defaultProject: {GOOGLE_PROJECT}
defaultDataset: bench
defaultAssertionDataset: bench_assertions
defaultLocation: US
vars:
  horizon: "30"
""",
    "includes/helpers.js": """\
const bucket = (column, edges) =>
  `CASE ${edges.map((edge, i) => `WHEN ${column} < ${edge} THEN ${i}`).join(" ")} ELSE ${edges.length} END`;
const docs = { id: "Row key", day: "Day of the event", amount: "Amount in cents" };
module.exports = { bucket, docs };
""",
    "definitions/area_0/model_0.sqlx": """\
config { type: "table", tags: ["source"] }
SELECT id, DATE_ADD(DATE '2026-01-01', INTERVAL MOD(id, 28) DAY) AS day, id * 7 AS amount, 0 AS band
FROM UNNEST(GENERATE_ARRAY(1, 50)) AS id
""",
}

_DBT = {
    "dbt_project.yml": "name: bench\nprofile: bench\nflags:\n  send_anonymous_usage_stats: false\n",
    # With a token of its own, the adapter asks Google for none.
    "profiles.yml": f"""\
bench:
  target: local
  outputs:
    local: {{type: duckdb, path: ':memory:', threads: 1}}
    bigquery:
      type: bigquery
      method: oauth-secrets
      token: none
      api_endpoint: "{{{{ env_var('BIGQUERY_EMULATOR_HOST', 'http://127.0.0.1:9') }}}}"
      project: {GOOGLE_PROJECT}
      dataset: bench
      location: US
      threads: 16
""",
    "macros/bucket.sql": """\
{% macro bucket(column, edges) -%}
CASE {% for edge in edges %}WHEN {{ column }} < {{ edge }} THEN {{ loop.index0 }} {% endfor %}ELSE 4 END
{%- endmacro %}
""",
    # The only model that runs on DuckDB too.
    "models/area_0/model_0.sql": """\
{{ config(materialized="table", tags=["source"]) }}
{% if target.type == "duckdb" %}
SELECT id, DATE '2026-01-01' + (id % 28)::INT AS day, id * 7 AS amount, 0 AS band FROM range(1, 51) AS ids(id)
{% else %}
SELECT id, DATE_ADD(DATE '2026-01-01', INTERVAL MOD(id, 28) DAY) AS day, id * 7 AS amount, 0 AS band
FROM UNNEST(GENERATE_ARRAY(1, 50)) AS id
{% endif %}
""",
}


def write_dataform_project(folder: Path, models: list[Model]) -> Path:
    return write_files(folder, _DATAFORM | {f"definitions/{model.path}.sqlx": _sqlx(model) for model in models})


def write_dbt_project(folder: Path, models: list[Model]) -> Path:
    checks = "".join(
        f"  - name: {Path(model.path).name}\n    columns: [{{name: id, data_tests: [unique, not_null]}}]\n"
        for model in models
        if model.checked
    )
    files = {f"models/{model.path}.sql": _dbt_sql(model) for model in models}
    return write_files(folder, _DBT | files | ({"models/checks.yml": f"models:\n{checks}"} if checks else {}))


def write_files(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return folder


def _sqlx(model: Model) -> str:
    config = [f'type: "{model.kind}"', f'tags: ["{model.tag}"]', f'description: "Model {model.index}"']
    config.append("columns: helpers.docs" if model.scripted else 'columns: { id: "Row key", day: "Day" }')
    if model.kind != "view":
        config.append('bigquery: { partitionBy: "day", clusterBy: ["id"] }')
    if model.kind == "incremental":
        config.append('uniqueKey: ["id"]')
    if model.checked:
        config.append('assertions: { uniqueKey: ["id"], nonNull: ["id", "day"] }')
    lines = ["config {", ",\n".join(f"  {entry}" for entry in config), "}", ""]
    if model.scripted:
        lines += ["js {", f"  const edges = [1, 2, 3, 4].map((n) => n * {model.offsets[0]});", "}", ""]
    lines.append(model.query('${ref("%s")}', '${helpers.bucket("MAX(amount)", edges)}'))
    if model.kind == "incremental":
        lines.append("${when(incremental(), `WHERE day >= (SELECT MAX(day) FROM ${self()})`)}")
    return "\n".join([*lines, "GROUP BY id", ""])


def _dbt_sql(model: Model) -> str:
    key = ', unique_key="id"' if model.kind == "incremental" else ""
    key += ', partition_by={"field": "day"}, cluster_by=["id"]' if model.kind != "view" else ""
    edges = [step * model.offsets[0] for step in range(1, 5)]
    lines = [
        f'{{{{ config(materialized="{model.kind}", tags=["{model.tag}"]{key}) }}}}',
        model.query('{{ ref("%s") }}', f'{{{{ bucket("MAX(amount)", {edges}) }}}}'),
    ]
    if model.kind == "incremental":
        lines.append("{% if is_incremental() %}WHERE day >= (SELECT MAX(day) FROM {{ this }}){% endif %}")
    return "\n".join([*lines, "GROUP BY id", ""])
