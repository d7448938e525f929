"""Whatever changes, the tables equal those of a run that skips nothing. SQLX_SKIP_SEEDS=100-150 plays more seeds."""

import os

import pytest

from tests.service.conftest import Shop
from tests.system.random_changes import Twins

FIRST, LAST = map(int, os.environ.get("SQLX_SKIP_SEEDS", "1-2").split("-"))


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_the_tables_equal_those_of_a_run_that_skips_nothing(
    tmp_path, dataset, bigquery, capsys, warehouse_url, monkeypatch, seed
):
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", warehouse_url)
    twins = Twins(*(Shop(tmp_path / name, f"{dataset}_{name}", bigquery, capsys) for name in ("on", "off")), seed)
    twins.play()
    assert twins.skipped, "nothing was skipped, so nothing was tested"
