"""`airflow-sqlx samples`: writes the files that stand for the project's sources on the local warehouse."""

from argparse import Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

from airflow_sqlx.cli.connection_flags import add_connection_arguments, connect
from airflow_sqlx.cli.parsing import Parser, UsageError, names, whole_number
from airflow_sqlx.cli.project_flags import add_project_arguments, compile_for, open_project, show_warnings
from airflow_sqlx.cli.terminal import counted, say
from airflow_sqlx.errors import did_you_mean
from airflow_sqlx.graph.model import Target
from airflow_sqlx.warehouse.local.samples.files import FOLDER, Sources, find_samples


def add_arguments(parser: Parser) -> None:
    """Add the command's arguments to its parser."""
    add_project_arguments(parser)
    add_connection_arguments(parser)
    add = parser.add_argument
    rows = partial(whole_number, least=0, most=100_000)
    add("--rows", type=rows, default=0, metavar="N", help="also copy this many real rows of each (default: none)")
    add("--sources", type=names, action="extend", default=[], metavar="A,B", help="only these (default: all declared)")
    add("--overwrite", action="store_true", help="replace the files that exist")


def execute(args: Namespace) -> int:
    """Write a sample for each source. Return 1 if one could not be written."""
    from airflow_sqlx.warehouse.local.samples.writing import SampleWriter

    project = open_project(args)
    compiled = compile_for(project, args, args.date or datetime.now(UTC))
    show_warnings(compiled, args)
    existing = find_samples(project.directory)
    with connect(args, project, compiled.graph, with_samples=False) as warehouse, ThreadPoolExecutor(args.jobs) as pool:
        say(f"Using {warehouse.name}.")
        sources = Sources(compiled.graph, warehouse.default_project)
        chosen = _choose(sources, args.sources)
        namesakes = Counter((source.dataset, source.name) for source in {*sources.declared, *chosen})
        writer = SampleWriter(warehouse, project.directory, existing, args.rows, args.overwrite)
        written = pool.map(lambda each: writer.write(each, with_project=namesakes[each.dataset, each.name] > 1), chosen)
        outcomes = list(dict.fromkeys(outcome for outcomes in written for outcome in outcomes))
    for outcome in outcomes:
        say(f"{outcome.status:<8}{outcome.text}")
    counts = Counter(outcome.status for outcome in outcomes)
    say(f"Wrote {counted(counts['wrote'], 'file')} for {counted(len(chosen), 'source')}.")
    if counts["kept"]:
        say("The files that exist were kept. --overwrite replaces them.")
    if args.rows and counts["wrote"]:
        say(f"{FOLDER}/ now holds real rows. Check them before you commit it.")
    if not args.sources and (undeclared := sources.undeclared):
        say(f"The SQL also seems to read, without declaring: {', '.join(map(str, undeclared))}. See --sources.")
    return 1 if counts["failed"] else 0


def _choose(sources: Sources, wanted: list[str]) -> list[Target]:
    known = [*sources.declared, *sources.undeclared]
    chosen = [] if wanted else sources.declared
    for name in wanted:
        if not (found := [source for source in known if f".{source}".endswith(f".{name}")]):
            hint = did_you_mean(name, (source.name for source in known))
            raise UsageError(f"--sources: the project has no source {name!r}.{hint}")
        chosen += found
    return list(dict.fromkeys(chosen))
