"""A compilation from start to end: settings, sources, evaluation, edges, graph."""

import time

from airflow_sqlx.compiler.diagnostics import Problems
from airflow_sqlx.compiler.engine.evaluation import Evaluation
from airflow_sqlx.compiler.engine.sandbox import Rendered, Report
from airflow_sqlx.compiler.linking.actions import build_action
from airflow_sqlx.compiler.linking.compiled_sql import SqlBuilder
from airflow_sqlx.compiler.linking.config_reader import check_combinations
from airflow_sqlx.compiler.linking.dependencies import link
from airflow_sqlx.compiler.linking.naming import Names
from airflow_sqlx.compiler.options import Overrides
from airflow_sqlx.compiler.project.files import ProjectFiles
from airflow_sqlx.compiler.project.required_modules import Supply
from airflow_sqlx.compiler.project.settings import apply_overrides, load_settings
from airflow_sqlx.compiler.project.sources import read_sources
from airflow_sqlx.graph.model import Action, Graph, Place

CONSOLE_LOGGER = "airflow_sqlx.console"


def compile_files(files: ProjectFiles, overrides: Overrides, clock_milliseconds: int) -> Graph:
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
    )


def _evaluate(files: ProjectFiles, overrides: Overrides, clock_milliseconds: int) -> tuple[Evaluation, Report]:
    deadline = time.monotonic() + files.limits.timeout_seconds
    found_in_reading = Problems(files.text)
    written = load_settings(files, found_in_reading)
    settings = written if overrides == Overrides() else apply_overrides(written, overrides)
    sources = read_sources(files, deadline, found_in_reading)
    supply = Supply(files)
    while True:
        problems = found_in_reading.copy()
        evaluation = Evaluation(files, sources, Names(written, settings, problems), problems, deadline)
        report = evaluation.run(supply, clock_milliseconds)
        if not report.wanted:
            return evaluation, report
        supply.fetch(report.wanted)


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
