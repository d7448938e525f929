"""`airflow-sqlx run`"""

import sys
import time
import uuid
from argparse import Namespace
from typing import TextIO

import msgspec

from airflow_sqlx.cli.connection_flags import add_connection_arguments, connect
from airflow_sqlx.cli.parsing import Parser, duration, whole_number
from airflow_sqlx.cli.progress import Progress, bytes_billed, summary
from airflow_sqlx.cli.project_flags import add_project_arguments, load_project
from airflow_sqlx.cli.runner import Runner
from airflow_sqlx.cli.selection_flags import Chosen, add_selection_arguments, choose, selection_from
from airflow_sqlx.cli.stopping import Stop
from airflow_sqlx.cli.terminal import INTERRUPTED, say, say_json, warn
from airflow_sqlx.cli.unit_tests import describe_results, run_tests
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.runs.listing import describe
from airflow_sqlx.runs.scheduling import Outcome, schedule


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
    project = load_project(args, for_run=True)
    chosen = choose(project, selection_from(args))
    with connect(args, project) as warehouse:
        if args.run_tests:
            results = run_tests(warehouse, project.graph.tests, args.jobs)
            say(describe_results(results), stream)
            if any(result.failures for result in results):
                raise SqlxError("Nothing was run, because a unit test failed.")
        runner = Runner(
            warehouse=warehouse,
            chosen=chosen,
            run_id=args.run_id or uuid.uuid4().hex[:16],
            stop=stop,
            dry_run=args.dry_run,
            retries=args.action_retry_limit,
            assertions_only_warn=project.options.assertions == "warn",
        )
        outcomes = _run(runner, args.jobs, stream)
    return _conclude(runner, outcomes, time.monotonic() - began, stream, as_json=args.json)


def _run(runner: Runner, jobs: int, stream: TextIO) -> list[Outcome]:
    chosen = runner.chosen
    refreshes = any(step.refresh for step in chosen.steps.values())
    listing = describe(chosen.outline, chosen.steps)
    say("\n".join(listing if refreshes or runner.dry_run else listing[:1]), stream)
    with runner.stop.on_signals():
        outcomes = schedule(chosen.dependencies(), runner, jobs, runner.stop.requested)
        return Progress(stream, chosen, runner.started).follow(outcomes)


def _conclude(runner: Runner, outcomes: list[Outcome], seconds: float, stream: TextIO, *, as_json: bool) -> int:
    passed = all(outcome.passed for outcome in outcomes)
    cancelled = any(outcome.status == "cancelled" for outcome in outcomes)
    say(summary(outcomes, seconds), stream)
    if cancelled and not runner.stop.interrupted:
        warn("The run took longer than --execution-timeout.")
    if runner.dry_run:
        say("This was a dry run: nothing was written.", stream)
    elif not passed:
        say(f"To go on without repeating what was written, run again with --run-id {runner.run_id}", stream)
    if as_json:
        document = {
            "status": "succeeded" if passed else "cancelled" if cancelled else "failed",
            "run_id": runner.run_id,
            "dry_run": runner.dry_run,
            "seconds": round(seconds, 3),
            "bytes_billed": bytes_billed(outcomes),
            "actions": [_entry(runner.chosen, outcome) for outcome in outcomes],
        }
        say_json(msgspec.json.encode(document))
    return 0 if passed else INTERRUPTED if runner.stop.interrupted else 1


def _entry(chosen: Chosen, outcome: Outcome) -> dict[str, object]:
    report = msgspec.structs.asdict(outcome.report) if outcome.report else {}
    report.pop("receipt", None)
    target = report.get("target", chosen.actions[outcome.id].target)
    return {"id": outcome.id, "status": outcome.status, "message": outcome.message, **report, "target": str(target)}
