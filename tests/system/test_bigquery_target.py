"""`make test-bigquery` as a user gives it, with the local warehouse in the place of BigQuery."""

import os
import subprocess
from pathlib import Path


def make(warehouse_url, *variables):
    environment = os.environ | {"BIGQUERY_EMULATOR_HOST": warehouse_url, "PROJECT": "from_the_environment"}
    command = ["make", "test-bigquery", *variables]
    return subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)


def test_it_does_not_run_without_a_project_and_a_dataset(warehouse_url):
    done = make(warehouse_url, "DATASET=scratch")
    assert (done.returncode, "PROJECT=" in done.stderr) == (2, True)


def test_it_passes_and_leaves_the_dataset_as_it_was(warehouse_url, bigquery, dataset):
    bigquery.create_dataset(dataset)
    bigquery.create_table(f"proj.{dataset}.mine")
    done = make(warehouse_url, "PROJECT=proj", f"DATASET={dataset}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [table.table_id for table in bigquery.list_tables(dataset)] == ["mine"]
