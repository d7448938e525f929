"""The whole fault matrix, and a longer run of the model test."""

import pytest

from tests.warehouse.conftest import project, proxy  # noqa: F401
from tests.warehouse.fault_matrix import FAULTS, WRITES, check
from tests.warehouse.model import explore
from tests.warehouse.undo_matrix import FAULTS_BEFORE_THE_END, GATED, UNDONE, check_gate, check_undo


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("write", WRITES)
def test_the_rows_are_those_of_one_clean_run(project, write, fault):  # noqa: F811
    check(project, write, fault)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("write", GATED)
def test_a_reader_never_sees_a_row_that_the_gate_keeps_out(project, write, fault):  # noqa: F811
    check_gate(project, write, fault)


@pytest.mark.parametrize("fault", FAULTS_BEFORE_THE_END)
@pytest.mark.parametrize("case", UNDONE)
def test_a_rebuild_can_be_undone_whatever_goes_wrong(project, case, fault):  # noqa: F811
    check_undo(project, case, fault)


def test_longer_histories_agree_with_the_model(tmp_path, proxy, bigquery):  # noqa: F811
    explore(tmp_path, proxy, bigquery, seed=2, histories=10, steps=25)
