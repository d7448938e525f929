"""The benchmarks compare like with like, and judge their results correctly. Nothing here is timed."""

import re
import sys

import pytest

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.graph.model import Assertion, Table
from benchmarks.models import SHAPES, draw_models
from benchmarks.processes import CommandFailed, Stopwatch
from benchmarks.projects import write_dataform_project, write_dbt_project
from benchmarks.table import Target, faster, judged


@pytest.mark.parametrize("shape", SHAPES)
def test_both_tools_get_the_same_graph(tmp_path, shape):
    models = draw_models(120, seed=5, shape=shape)
    actions = compile_project(write_dataform_project(tmp_path / "dataform", models)).actions
    dbt = write_dbt_project(tmp_path / "dbt", models)

    ours = {
        action.target.name: (action.type, {target.name for target in action.dependencies})
        for action in actions
        if isinstance(action, Table)
    }
    texts = {path.stem: path.read_text() for path in dbt.glob("models/*/*.sql")}
    theirs = {
        name: (re.search(r'materialized="(\w+)"', text)[1], set(re.findall(r'ref\("(\w+)"\)', text)))
        for name, text in texts.items()
    }
    assert len(ours) == 120
    assert ours == theirs
    checked = {action.parent.name for action in actions if isinstance(action, Assertion)}
    assert checked == set(re.findall(r"name: (model_\d+)", (dbt / "models/checks.yml").read_text()))


def test_the_seed_decides_the_project():
    assert draw_models(30, 1, "layered") == draw_models(30, 1, "layered") != draw_models(30, 2, "layered")


def test_a_command_that_fails_is_not_measured():
    with pytest.raises(CommandFailed, match="no project"):
        Stopwatch(cpu=False).once([sys.executable, "-c", "raise SystemExit('no project')"])


def test_verdicts():
    row = faster("Compile", 0.25, "Peer", 1, at_least=4)
    assert str(row) == "| Compile | 0.25 s | Peer: 1.00 s | 4.00 times as fast | ≥ 4 | met |"
    assert faster("Compile", 0.26, "Peer", 1, at_least=4).verdict == "**short**"
    assert judged("Start", "", "", 2, "", Target("<", 2)).verdict == "**short**"
