"""`skip_unchanged` through Airflow: a consumer hears of each change once."""

import pytest

from tests.cli.conftest import run_installed
from tests.provider.test_runs import emitted, table


@pytest.mark.parametrize("granularity", ["action", "project"])
def test_an_unchanged_table_emits_an_event_only_for_rows_that_none_has_told_of(airflow, bigquery, dataset, granularity):
    check = f'config {{ type: "assertion" }} select n from ${{ref("a")}} join {dataset}.banned using (n)'
    files = table("a", "select 1 as n") | table("apart", "select 1 as n") | {"check.sqlx": check}
    airflow.project(files | {"airflow.yaml": f"skip_unchanged: true\nassertions: block\ngranularity: {granularity}"})
    bigquery.query_and_wait(f"create schema {dataset}; create table {dataset}.banned as select 1 as n")
    # The command line writes both tables, and emits nothing.
    assert run_installed("run", airflow.path / dataset).code == 1

    written = bigquery.get_table(f"{dataset}.a").modified

    def outcome(conf=None):
        run = airflow.run(conf)
        return run.state, bigquery.get_table(f"{dataset}.a").modified == written, emitted(run)

    assert outcome() == ("failed", True, {"apart"})
    bigquery.query_and_wait(f"delete {dataset}.banned where true")
    assert outcome() == ("success", True, {"a"})
    assert outcome() == ("success", True, set())
    assert outcome({"full_refresh": True}) == ("success", False, {"a", "apart"})
