"""`airflow-sqlx warehouse`: serves the local warehouse."""

import signal
import socket
import time
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from airflow_sqlx.cli.local_data import DEFAULT_FOLDER, serve_local
from airflow_sqlx.cli.parsing import Parser, whole_number
from airflow_sqlx.cli.terminal import say
from airflow_sqlx.errors import SqlxError


def add_arguments(parser: Parser) -> None:
    """Add the command's arguments to its parser."""
    parser.usage = "%(prog)s [--port N] [--data-dir DIR]"
    parser.add_argument("--port", type=whole_number, default=9050, metavar="N", help="default: 9050; 0 is any free one")
    parser.add_argument("--data-dir", type=Path, metavar="DIR", help=f"default: ./{DEFAULT_FOLDER}")


def execute(args: Namespace) -> int:
    """Serve the local warehouse until Ctrl-C or SIGTERM. Return the exit code."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serve_local(Path(), args.data_dir, args.port) as url:
        say(f"Serving on {url} until Ctrl-C. To use it:\n  export BIGQUERY_EMULATOR_HOST={url}")
        _wait_while_listening(url)
        raise SqlxError("The local warehouse stopped unexpectedly. See server.log in its data folder.")
    return 0


def _wait_while_listening(url: str) -> None:
    address = urlsplit(url)
    with suppress(ConnectionError):
        while True:
            socket.create_connection((address.hostname, address.port or 0)).close()
            time.sleep(1)
