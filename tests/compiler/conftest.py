from itertools import count

import pytest

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.compiler.diagnostics import CompileError
from tests.support.projects import write_project


@pytest.fixture
def compiled(tmp_path):
    """Compiles files. A path without a folder is taken to be in definitions/, unless it starts with a slash."""
    numbers = count()

    def compile_files(files, *arguments, **options):
        placed = {(name.lstrip("/") if "/" in name else f"definitions/{name}"): text for name, text in files.items()}
        return compile_project(write_project(tmp_path / f"project{next(numbers)}", placed), *arguments, **options)

    return compile_files


@pytest.fixture
def refused(compiled):
    """The errors of files that must not compile, each as `path:line: message`."""

    def errors_of(files, *arguments, **options):
        with pytest.raises(CompileError) as caught:
            compiled(files, *arguments, **options)
        return [str(error).split("\n")[0].removeprefix("definitions/") for error in caught.value.errors]

    return errors_of


@pytest.fixture
def evaluated(compiled):
    """The text of one JavaScript expression, in a project with the other `files`."""

    def evaluate(expression, files=None, **options):
        graph = compiled({"probe.sqlx": f"${{{expression}}}"} | (files or {}), **options)
        return next(action for action in graph.actions if action.target.name == "probe").statements[0].text

    return evaluate
