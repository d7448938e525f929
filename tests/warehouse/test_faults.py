"""A part of the fault matrix in which each write and each fault occurs. The system tests run the whole."""

from itertools import cycle

import pytest

from tests.warehouse.fault_matrix import FAULTS, WRITES, check
from tests.warehouse.undo_matrix import GATED, UNDONE, check_gate, check_undo

CELLS = {*zip(cycle(WRITES), FAULTS), *((write, "killed after the commit") for write in WRITES)}


@pytest.mark.parametrize(("write", "fault"), sorted(CELLS))
def test_the_rows_are_those_of_one_clean_run(project, write, fault):
    check(project, write, fault)


@pytest.mark.parametrize("write", GATED)
def test_a_reader_never_sees_a_row_that_the_gate_keeps_out(project, write):
    check_gate(project, write, "killed after the commit")


@pytest.mark.parametrize("case", UNDONE)
def test_a_rebuild_can_be_undone_although_a_worker_is_killed(project, case):
    check_undo(project, case, "killed while the job runs")
