"""Runs the compiler's stages in order: read the files, run the JavaScript, link the actions, build the graph."""

import threading
import time

from airflow_sqlx.compiler.diagnostics import CompileError, Problems
from airflow_sqlx.compiler.engine.evaluation import Evaluation
from airflow_sqlx.compiler.engine.sandbox import Rendered, Report, timeout_message
from airflow_sqlx.compiler.linking.actions import build_action
from airflow_sqlx.compiler.linking.compiled_sql import SqlBuilder
from airflow_sqlx.compiler.linking.config_reader import check_combinations
from airflow_sqlx.compiler.linking.dependencies import link
from airflow_sqlx.compiler.linking.naming import Names
from airflow_sqlx.compiler.options import Overrides
from airflow_sqlx.compiler.project.files import ProjectFiles
from airflow_sqlx.compiler.project.required_modules import ModuleFiles
from airflow_sqlx.compiler.project.settings import apply_overrides, load_settings
from airflow_sqlx.compiler.project.sources import read_sources
from airflow_sqlx.graph.model import Action, Diagnostic, Graph, Place

CONSOLE_LOGGER = "airflow_sqlx.console"
# Time for the engine to stop by itself, which gives the line too.
_GRACE_SECONDS = 0.3
_LEAST_WAIT_SECONDS = 1.5


def compile_files(files: ProjectFiles, overrides: Overrides, clock_milliseconds: int) -> Graph:
    """Compile a project without the cache, or raise CompileError with all of its errors."""
    outcome: list[Graph | BaseException] = []

    def work() -> None:
        try:
            outcome.append(_compile(files, overrides, clock_milliseconds))
        except BaseException as error:
            outcome.append(error)

    # The engine's own limit is in CPU time, which is slow to pass on a busy machine. It ends an abandoned thread.
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(min(max(files.limits.timeout_seconds + _GRACE_SECONDS, _LEAST_WAIT_SECONDS), threading.TIMEOUT_MAX))
    if not outcome:
        raise CompileError([Diagnostic(file=files.being_run or "definitions", message=timeout_message(files.limits))])
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


def _compile(files: ProjectFiles, overrides: Overrides, clock_milliseconds: int) -> Graph:
    evaluation, report = _evaluate(files, overrides, clock_milliseconds)
    problems = evaluation.problems
    files.consulted |= report.consulted
    _log(report)
    actions = _build_actions(evaluation)
    problems.raise_errors()
    for file in files.sql_files:
        if file not in files.consulted:
            problems.warn(Place(file), "Nothing uses this file. Name it in an actions.yaml, or make it a .sqlx file.")
    return Graph(
        settings=evaluation.names.settings,
        actions=actions,
        tests=tuple(evaluation.tests),
        warnings=problems.warnings,
        reads_clock=report.reads_clock,
        vars_read=tuple(report.vars_read),
        vars_missing=evaluation.missing_vars(report),
    )


def _evaluate(files: ProjectFiles, overrides: Overrides, clock_milliseconds: int) -> tuple[Evaluation, Report]:
    """Run the project's JavaScript, and start again with more files as long as it requires some that it lacks."""
    deadline = time.monotonic() + files.limits.timeout_seconds
    reading_problems = Problems(files.text)
    written = load_settings(files, reading_problems)
    settings = written if overrides == Overrides() else apply_overrides(written, overrides)
    sources = read_sources(files, deadline, reading_problems)
    modules = ModuleFiles(files)
    while True:
        problems = reading_problems.copy()
        evaluation = Evaluation(files, sources, Names(written, settings, problems), problems, deadline)
        report = evaluation.run(modules, clock_milliseconds)
        if not report.wanted:
            return evaluation, report
        modules.fetch(report.wanted)


def _log(report: Report) -> None:
    if report.logs:
        import logging

        logger = logging.getLogger(CONSOLE_LOGGER)
        for level, file, text in report.logs:
            # Where nobody has set logging up, only warnings reach standard error.
            number = logging.getLevelNamesMapping()[level] if logger.hasHandlers() else logging.WARNING
            logger.log(number, "%s: %s", file, text)


def _build_actions(evaluation: Evaluation) -> tuple[Action, ...]:
    names, problems, unrendered = evaluation.names, evaluation.problems, Rendered()
    actions = []
    for node, dependencies in link(names, evaluation.rendered, problems).items():
        check_combinations(node.config, problems)
        if node.config.type != "inline":
            sql = evaluation.rendered.get(node, unrendered)
            targets = [names.nodes[row].target for row in dict.fromkeys(sql.named)]
            builder = SqlBuilder(node, targets, evaluation.sources)
            actions.append(build_action(node, sql, builder, dependencies, names.settings, problems))
    return tuple(actions)
