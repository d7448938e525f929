"""More seeds of the model test, through its command. It has a process of its own, because it imports Airflow."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("seed", [100, 121])
def test_histories_leave_the_right_rows(seed):
    command = [sys.executable, "-m", "tests.histories", "--seed", str(seed), "--count", "21"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
