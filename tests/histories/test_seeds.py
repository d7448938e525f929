"""The quick part of the model test: one drawn history of each idiom."""

import pytest

from tests.histories.events import draw
from tests.histories.idioms import IDIOMS
from tests.histories.player import check


@pytest.mark.parametrize("seed", range(len(IDIOMS)), ids=list(IDIOMS))
def test_a_history_leaves_the_right_rows(warehouse_url, seed):
    check(draw(seed), warehouse_url)


@pytest.mark.parametrize("seed", [0, 4, 8, 9])
def test_a_history_leaves_the_right_rows_with_one_task_for_the_project(warehouse_url, seed):
    check(draw(seed, one_task=True), warehouse_url)
