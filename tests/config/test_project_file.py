import json
from datetime import timedelta
from pathlib import Path

import jsonschema
import pytest
import yaml

import airflow_sqlx.config
from airflow_sqlx.compiler.diagnostics import CompileError
from airflow_sqlx.config.airflow_yaml import read_project_file
from tools.write_schema import schema

SCHEMA = json.loads(Path(airflow_sqlx.config.__file__).with_name("airflow.schema.json").read_text())
FULL = """\
description: Café
schedule: "@daily"
start_date: 2026-01-01
catchup: no
vars: {day: "{{ ds }}", zip: 01234, flag: no, since: 2020-01-01}
run_vars: {day: date, region: {pattern: "[a-z]{2}"}}
default_args: {retries: 2, retry_delay: 30}
task_args:
  - {tags: [heavy], pool: big, execution_timeout: PT1H}
dags:
  - {dag_id: hourly, schedule: "@hourly", select: {tags: [hourly]}, vars: {zip: "9"}}
  - {dag_id: on_arrival, schedule: [bigquery://p/d/t]}
"""


def read(folder, text):
    (folder / "airflow.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_project_file(folder)


def test_values_are_read_as_typed(tmp_path):
    file = read(tmp_path, FULL)
    shared, (hourly, on_arrival) = file.shared.options, (entry.options for entry in file.dags)
    assert shared.vars == {"day": "{{ ds }}", "zip": "01234", "flag": "no", "since": "2020-01-01"}
    assert shared.catchup is False
    assert shared.default_args.given() == {"retries": 2, "retry_delay": timedelta(seconds=30)}
    assert shared.task_args[0].given() == {"pool": "big", "execution_timeout": timedelta(hours=1)}
    assert (hourly.schedule, hourly.select.tags, hourly.vars) == ("@hourly", ("hourly",), shared.vars | {"zip": "9"})
    assert on_arrival.schedule == ("bigquery://p/d/t",)


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbf" + FULL.encode(), FULL.replace("\n", "\r\n"), FULL + "\n\n# end"])
def test_a_file_as_people_save_it_reads_the_same(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, FULL)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_changes_nothing(tmp_path, text):
    assert read(tmp_path, text).shared.options == read_project_file(tmp_path / "absent").shared.options


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("dag_id: a\nschedual: x", 2, "Unknown key 'schedual'. Did you mean 'schedule'"),
        ("task_args:\n  - tags: [a]\n    retires: 1", 3, "Did you mean 'retries'"),
        ("default_args:\n  retries: many", 2, "retries: Expected `int | null`"),
        ("assertions: blocks", 1, "It can be fail, block, gate, warn, skip"),
        ("vars:\n  day: {{ ds }}", 2, "Put a template in quotes"),
        ("select:\n  tags: daily", 2, "Write a list"),
        ("dag_id: a\n\ndag_id: b", 3, "given twice"),
        ("dag_id: my shop", 1, "dag_id"),
        ("dag_id: a\nschedule: @daily", 2, "not valid YAML"),
        ("dag_id: a\nstart_date: 01/02/2026", 2, "must be a date such as"),
        ("run_vars:\n  a:\n    pattern: '('", 3, "not a regular expression"),
        ("dags:\n  - dag_id: a\n  - schedule: '@daily'", 3, "needs a dag_id of its own"),
        ("dags:\n  - dag_id: a\n    tags: [hourly]", 3, "only labels the DAG"),
        ("dag_id: a\ndescription: café".encode("latin-1"), 2, "not UTF-8"),
        ("dag_id: a\nretries: !!python/object:os.system x", 2, "Unknown key"),
        ("- a", 1, "Expected `object`"),
    ],
)
def test_a_fault_is_told_with_its_line(tmp_path, text, line, message):
    with pytest.raises(CompileError) as raised:
        read(tmp_path, text)
    (error,) = raised.value.errors
    assert (error.file, error.line) == ("airflow.yaml", line)
    assert message in error.message


@pytest.mark.parametrize("schedule", ["@daily", "*/5 * * * *", "*daily"])
def test_an_unquoted_schedule_gets_a_hint(tmp_path, schedule):
    with pytest.raises(CompileError, match=r"airflow.yaml:1: .* starts with @ or \* in quotes"):
        read(tmp_path, f"schedule: {schedule}")


def test_anchors_and_merge_keys_work(tmp_path):
    file = read(tmp_path, "dags:\n  - &a {dag_id: a, catchup: yes}\n  - {dag_id: b, <<: *a}")
    assert [(entry.options.dag_id, entry.options.catchup) for entry in file.dags] == [("a", True), ("b", True)]


def test_all_faults_are_told_at_once(tmp_path):
    with pytest.raises(CompileError) as raised:
        read(tmp_path, "schedual: x\ncatchup: perhaps\n")
    assert [error.line for error in raised.value.errors] == [1, 2]


def test_the_other_extension_is_not_ignored(tmp_path):
    (tmp_path / "airflow.yml").write_text("dataset_suffix: dev")
    with pytest.raises(CompileError, match=r"rename it to airflow\.yaml"):
        read_project_file(tmp_path)


def test_the_json_schema_is_current():
    assert schema() == SCHEMA, "run `make schema`"


def test_the_json_schema_judges_as_we_do():
    document = json.loads(json.dumps(yaml.safe_load(FULL), default=str))
    jsonschema.validate(document, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"schedual": "@daily"}, SCHEMA)
