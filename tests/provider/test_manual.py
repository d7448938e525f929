"""The manual's examples for DAG authors, each beside the example project."""

import json
import re
import shutil

import pytest

from airflow_sqlx.config.dag_options import AirflowYaml
from airflow_sqlx.config.provider_settings import Settings
from airflow_sqlx.runs.parameters import NAMES
from tests.provider.dags_folder import dag_bag, run_dag
from tests.support.airflow_home import IMPORTS
from tests.support.manual import EXAMPLES, ROOT, examples
from tests.support.warehouse import connect, rows

DAG_FILES = [block for block in examples("python") if "from airflow_sqlx import" in block and "def test_" not in block]


def parse(folder, dag_file, settings=None):
    shop = shutil.copytree(EXAMPLES / "shop", folder.path / "shop")
    if settings:
        (shop / "airflow.yaml").write_text(settings)
    (folder.path / "dags.py").write_text(dag_file.replace("from airflow.sdk import DAG, task", IMPORTS))
    bag = dag_bag(folder.path)
    assert not bag.import_errors
    assert bag.dags
    for dag in bag.dags.values():
        assert not dag.dag_id.endswith("__errors"), dag.doc_md
    return bag.dags


@pytest.mark.parametrize("dag_file", DAG_FILES, ids=range(len(DAG_FILES)))
def test_a_dag_file_parses(folder, dag_file):
    (dag,) = parse(folder, dag_file).values()
    assert any(task_id.endswith("shop.orders") for task_id in dag.task_ids)


@pytest.mark.parametrize("settings", examples("yaml"), ids=range(len(examples("yaml"))))
def test_an_airflow_yaml_loads(folder, settings):
    assert all(dag_id.startswith("shop") for dag_id in parse(folder, DAG_FILES[0], settings))


def test_the_larger_dag_runs_with_the_example_parameters(airflow, warehouse_url, dataset):
    dags = parse(airflow, DAG_FILES[-1], f"name_prefix: {dataset}\nassertions: skip")
    run = run_dag(dags["nightly"], json.loads(examples("json", "runs.md")[0]))
    assert run.state == "success"
    assert {"announce", "customers", "export_orders"} < run.with_state("success")
    assert rows(connect(warehouse_url, "demo-shop"), f"select count(*) from shop.{dataset}_customers") != [(0,)]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("configuration.md", (*AirflowYaml.__struct_fields__, *Settings.__struct_fields__)),
        ("runs.md", NAMES),
    ],
)
def test_every_key_is_documented(page, names):
    assert set(names) <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / page).read_text()))
