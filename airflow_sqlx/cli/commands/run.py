"""`airflow-sqlx run`"""

import sys
import time
from argparse import Namespace
from datetime import UTC, datetime
from typing import TextIO

import msgspec

from airflow_sqlx.cli.connection_flags import add_connection_arguments, connect
from airflow_sqlx.cli.parsing import Parser, duration, whole_number
from airflow_sqlx.cli.progress import Progress, bytes_billed, summary
from airflow_sqlx.cli.project_flags import add_project_arguments, compile_for, open_project, show_warnings
from airflow_sqlx.cli.run_ids import date_of_run, new_run_id
from airflow_sqlx.cli.selection_flags import add_selection_arguments, choose, selection_from
from airflow_sqlx.cli.stopping import Stop
from airflow_sqlx.cli.terminal import INTERRUPTED, say, say_json, warn
from airflow_sqlx.cli.unit_tests import describe_results, run_tests
from airflow_sqlx.config.variables import is_template
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.runs.execution import Result, Runner
from airflow_sqlx.runs.listing import describe
from airflow_sqlx.runs.scheduling import schedule
from airflow_sqlx.warehouse.job_options import RunIdentity

_DAG_ID = "command-line"


def add_arguments(parser: Parser) -> None:
    add_project_arguments(parser)
    add_selection_arguments(parser)
    add_connection_arguments(parser)
    add = parser.add_argument
    add("--dry-run", action="store_true", help="have BigQuery validate what it can, and write nothing")
    add("--run-tests", action="store_true", help="run the unit tests first, and nothing else if one fails")
    add("--json", action="store_true", help="print the result as JSON, and the progress on standard error")
    add("--run-id", metavar="ID", help="go on with an earlier run, repeating no write that it made")
    add("--action-retry-limit", type=whole_number, default=0, metavar="N", help="more tries after a transient error")
    add("--execution-timeout", type=duration, metavar="2h", help="cancel the run after this long")
    parser.refuse("--emit-lineage", "Lineage comes from the DAG's tasks, through Airflow's OpenLineage provider.")
    parser.refuse("--jit-timeout", "Only Google's tools run just-in-time actions.")
    parser.refuse("--job-prefix", "Job ids are what finds a job again after a fault. Use --job-labels.")


def execute(args: Namespace) -> int:
    began, stop = time.monotonic(), Stop(args.execution_timeout)
    stream = sys.stderr if args.json else sys.stdout
    now = datetime.now(UTC).replace(microsecond=0)
    run_id = args.run_id or new_run_id(args.date or now)
    project = open_project(args, to_write=True)
    compiled = compile_for(project, args, args.date or now)
    show_warnings(compiled)
    chosen = choose(compiled, selection_from(args))
    with connect(args, project, compiled.graph.settings) as warehouse:
        templates = (value for name, value in project.options.vars.items() if name not in dict(args.vars))
        if args.run_id and not args.dry_run and (compiled.graph.reads_clock or any(map(is_template, templates))):
            compiled = compile_for(project, args, date_of_run(warehouse, run_id, args.date, now))
            chosen = choose(compiled, selection_from(args))
        if args.run_tests:
            tested = run_tests(warehouse, compiled.graph.tests, args.jobs)
            say(describe_results(tested), stream)
            if any(result.failures for result in tested):
                raise SqlxError("Nothing was run, because a unit test failed.")
        runner = Runner(
            warehouse=warehouse,
            options=project.options,
            actions=chosen.actions,
            steps=chosen.steps,
            identity=RunIdentity(dag_id=_DAG_ID, run_id=run_id),
            should_stop=stop.requested,
            dry_run=args.dry_run,
            retries=args.action_retry_limit,
        )
        listing = describe(chosen.outline, chosen.steps)
        refreshes = any(step.refresh for step in chosen.steps.values())
        say("\n".join(listing if refreshes or runner.dry_run else listing[:1]), stream)
        with stop.on_signals():
            results = Progress(stream, chosen, runner.started).follow(
                schedule(chosen.dependencies(), runner, args.jobs)
            )
    return _conclude(runner, stop, results, time.monotonic() - began, stream, as_json=args.json)


def _conclude(
    runner: Runner, stop: Stop, results: list[Result], seconds: float, stream: TextIO, *, as_json: bool
) -> int:
    passed = all(result.passed for result in results)
    cancelled = any(result.status == "cancelled" for result in results)
    say(summary(results, seconds), stream)
    if cancelled and not stop.interrupted:
        warn("The run took longer than --execution-timeout.")
    if runner.dry_run:
        say("This was a dry run: nothing was written.", stream)
    elif not passed:
        say(f"To go on without repeating what was written, run again with --run-id {runner.identity.run_id}", stream)
    if as_json:
        document = {
            "status": "succeeded" if passed else "cancelled" if cancelled else "failed",
            "run_id": runner.identity.run_id,
            "dry_run": runner.dry_run,
            "seconds": round(seconds, 3),
            "bytes_billed": bytes_billed(results),
            "actions": [_entry(runner, result) for result in results],
        }
        say_json(msgspec.json.encode(document))
    return 0 if passed else INTERRUPTED if stop.interrupted else 1


def _entry(runner: Runner, result: Result) -> dict[str, object]:
    report = result.report.as_dict() if result.report else {}
    target = (result.report or runner.actions[result.id]).target
    return {"id": result.id, "status": result.status, "message": result.message, **report, "target": str(target)}
