"""Sets up logging for the command line."""

import logging

from airflow_sqlx.cli.terminal import warn


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        warn(prefix + record.getMessage())


_HANDLER = _Handler()


def show_logs() -> None:
    """Send the package's warnings, and a project's `console.log` output, to standard error."""
    logging.getLogger("airflow_sqlx").addHandler(_HANDLER)
    logging.getLogger("airflow_sqlx.console").setLevel(logging.INFO)
    # With more than ten jobs at once, urllib3 would warn of each connection that it does not keep.
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
