"""The `airflow-sqlx` entry point. It imports only the command that is called, to keep start-up short."""

import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module

from airflow_sqlx import __version__
from airflow_sqlx.cli.parsing import Parser, UsageError
from airflow_sqlx.cli.terminal import INTERRUPTED, warn
from airflow_sqlx.errors import SqlxError, did_you_mean

_COMMANDS = {
    "init": "Write a small project that runs",
    "compile": "Compile a project, and show its actions or its errors",
    "ls": "List the actions that a selection includes",
    "plan": "Show how each action would be written, without writing",
    "run": "Run a project",
    "show": "Print an action's rows, or its compiled SQL",
    "query": "Run SQL that may hold ${ref()}, and print its rows",
    "restore": "Put back a table's rows from before its last rebuild",
    "test": "Run a project's unit tests",
    "doctor": "Check credentials, location, sources and permissions, without writing",
    "samples": "Write files that stand for the project's sources on the local warehouse",
    "warehouse": "Serve the local warehouse on 127.0.0.1",
}
_DATAFORM_ONLY = {
    "format": "Use `dataform format`: the project stays valid for Google's tools.",
    "install": "Run `npm install` in the project, if it uses packages other than @dataform/core.",
    "init-creds": "Run `gcloud auth application-default login`, or pass --credentials.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code: 0 on success, 1 on an error, 2 on wrong usage, 130 on Ctrl-C."""
    try:
        exit_code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return exit_code
    except SqlxError as error:
        warn(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Without this, Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _dispatch(argv: list[str]) -> int:
    if argv[:1] == ["help"]:
        argv = [*argv[1:2], "--help"]
    name = _top_parser().parse_args(argv[:1]).command
    if name in _DATAFORM_ONLY:
        raise UsageError(f"airflow-sqlx has no command {name!r}. {_DATAFORM_ONLY[name]}")
    if name not in _COMMANDS:
        hint = did_you_mean(name, _COMMANDS) or " See airflow-sqlx --help."
        raise UsageError(f"airflow-sqlx has no command {name!r}.{hint}")
    command = import_module(f"airflow_sqlx.cli.commands.{name}")
    parser = Parser(f"airflow-sqlx {name}", f"{_COMMANDS[name]}.")
    command.add_arguments(parser)
    exit_code: int = command.execute(parser.read(argv[1:]))
    return exit_code


def _top_parser() -> ArgumentParser:
    listing = "\n".join(f"  {name:<11}{summary}" for name, summary in _COMMANDS.items())
    parser = ArgumentParser(
        "airflow-sqlx",
        usage="%(prog)s COMMAND [PROJECT] [flags]",
        description=f"Compile, test and run a Dataform project as its Airflow DAG would.\n\ncommands:\n{listing}",
        epilog="airflow-sqlx COMMAND --help shows a command's flags.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", metavar="COMMAND", help="one of the above")
    parser.add_argument("--version", action="version", version=__version__)
    return parser
