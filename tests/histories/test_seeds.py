"""The quick part of the model test: one drawn history of each idiom."""

import pytest

from tests.histories.events import draw
from tests.histories.idioms import IDIOMS
from tests.histories.player import check


@pytest.mark.parametrize("seed", range(len(IDIOMS)), ids=list(IDIOMS))
def test_a_history_leaves_the_right_rows(warehouse_url, seed):
    check(draw(seed), warehouse_url)
