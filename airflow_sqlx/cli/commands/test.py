"""`airflow-sqlx test`: runs a project's unit tests."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import msgspec

from airflow_sqlx.cli.connection_flags import add_connection_arguments, connect
from airflow_sqlx.cli.parsing import Parser
from airflow_sqlx.cli.project_flags import add_project_arguments, load_project
from airflow_sqlx.cli.terminal import printable, say, say_json
from airflow_sqlx.cli.unit_tests import Result, describe_results, run_tests
from airflow_sqlx.errors import SqlxError


def add_arguments(parser: Parser) -> None:
    """Add the command's arguments to its parser."""
    add_project_arguments(parser)
    add_connection_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the results as the Dataform CLI does")
    parser.add_argument("--junit-xml", "--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")


def execute(args: Namespace) -> int:
    """Run the project's unit tests and print the results. Return 1 if any failed, else 0."""
    project, compiled = load_project(args)
    if not compiled.graph.tests:
        raise SqlxError('The project has no unit tests. One is a SQLX file with `type: "test"` in its config.')
    with connect(args, project, compiled.graph) as warehouse:
        results = run_tests(warehouse, compiled.graph, args.jobs)
    if args.json:
        entries = [{"name": r.test.name, "successful": not r.failures, "messages": r.failures} for r in results]
        say_json(msgspec.json.encode(entries))
    else:
        say(describe_results(results))
    if args.junit_xml:
        _write_junit(args.junit_xml, project.directory.resolve().name, results)
    return 1 if any(result.failures for result in results) else 0


def _write_junit(path: Path, suite_name: str, results: Sequence[Result]) -> None:
    statuses = [result.status for result in results]
    root = Element("testsuites")
    suite = _child(
        root,
        "testsuite",
        name=suite_name,
        tests=len(results),
        failures=statuses.count("failed"),
        errors=0,
        skipped=statuses.count("skipped"),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for test, failures, seconds in results:
        case = _child(suite, "testcase", name=test.name, classname=suite_name, file=test.file, time=f"{seconds:.3f}")
        if test.disabled:
            _child(case, "skipped", message="disabled")
        elif failures:
            _child(case, "failure", message=failures[0].partition("\n")[0]).text = printable("\n".join(failures))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        raise SqlxError(f"Cannot write {path}: {error.strerror}.") from error


def _child(parent: Element, tag: str, **attributes: object) -> Element:
    # XML has no way to write a control character.
    return SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
