"""One project in several environments, and what is said of its vars."""

import pytest

from airflow_sqlx.cli.main import main
from airflow_sqlx.config.airflow_yaml import read_project_file
from tests.support.projects import write_project
from tests.support.warehouse import rows

SETTINGS = """\
vars: {region: none, days: 1}
environments:
  prod: {vars: {region: eu}}
  dev:
    dataset_suffix: dev
    vars: {region: test}
  staging:
"""
QUERY = "select '${dataform.projectConfig.vars.region}' as region,\n${dataform.projectConfig.vars.days} as days"


@pytest.fixture
def project(tmp_path, dataset):
    def write(settings=SETTINGS, query=QUERY):
        files = {"airflow.yaml": settings, "definitions/t.sqlx": "config { type: 'table' }\n" + query}
        return str(write_project(tmp_path / "project", files, dataset))

    return write


def test_the_flag_or_the_variable_chooses(project, bigquery, dataset, warehouse_url, monkeypatch):
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", warehouse_url)
    monkeypatch.setenv("AIRFLOW__SQLX__ENV", "dev")
    assert main(["run", project()]) == main(["run", project(), "--env", "prod"]) == 0
    assert rows(bigquery, f"select * from {dataset}_dev.t") == [("test", 1)]
    assert rows(bigquery, f"select * from {dataset}.t") == [("eu", 1)]
    assert main(["compile", project(), "--env", "staging"]) == 0


def test_an_unknown_environment_never_falls_back_to_production(project, capsys):
    assert main(["compile", project(), "--env", "deb"]) == 1
    assert "airflow.yaml:2: environments: there is none called 'deb'. Did you mean 'dev'?" in capsys.readouterr().err
    assert main(["compile", project("vars: {}"), "--env", "dev"]) == 2


def test_an_environment_overrides_every_dag_or_one(tmp_path):
    (tmp_path / "airflow.yaml").write_text("""
        dags: [{dag_id: a, schedule: "@hourly", dataset_suffix: a}, {dag_id: b, schedule: "@daily"}]
        environments:
          dev: {schedule: null, dataset_suffix: dev, dags: [{dag_id: b, schedule: "@weekly"}]}
    """)
    found = [(dag.options.schedule, dag.options.dataset_suffix) for dag in read_project_file(tmp_path, "dev").dags]
    assert found == [(None, "dev"), ("@weekly", "dev")]


@pytest.mark.parametrize(
    "line",
    [
        "dataset_suffix: ${ENV}",
        "dataset_suffix: $ENV",
        'default_project: "shop-{{ var.value.env }}"',
        'job_labels: {env: "{% if true %}a{% endif %}"}',
        'environments: {dev: {name_prefix: "${USER:-me}"}}',
        'task_args: [{tags: [a], pool: "{{ params.pool }}"}]',
        'vars: {region: "${REGION}"}',
    ],
)
def test_a_template_that_would_stay_text_is_an_error_at_its_line(project, capsys, line):
    assert main(["compile", project(f'description: "{{{{ ds }}}} and ${{ref()}}"\n{line}')]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("airflow.yaml:2: ")
    assert "would be used as it is" in error


def test_a_var_that_is_not_defined_or_not_read_is_a_warning(project, capsys):
    assert main(["compile", project("vars:\n  region: eu\n  day: 1"), "--var", "extra=1"]) == 0
    assert capsys.readouterr().err.splitlines() == [
        "Warning: definitions/t.sqlx:3: The var 'days' is not defined. Did you mean 'day'?",
        "Warning: airflow.yaml:3: vars.day: nothing in the project reads this var. Did you mean 'days'?",
        "Warning: argument: vars.extra: nothing in the project reads this var.",
    ]


@pytest.mark.parametrize(
    "query",
    [
        "select '${JSON.stringify(dataform.projectConfig.vars)}' as text",
        "js { const {region, days} = dataform.projectConfig.vars; } select ${days || 1}, '${region}'",
        "js { const all = {...dataform.projectConfig.vars}; } select ${'other' in dataform.projectConfig.vars}",
    ],
)
def test_other_ways_of_reading_vars_give_no_warning(project, capsys, query):
    assert main(["compile", project("vars: {region: eu}\nrun_vars: {days: integer}", query)]) == 0
    assert capsys.readouterr().err == ""
