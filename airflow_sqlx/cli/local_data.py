"""Where the command line keeps the local warehouse's tables from one command to the next."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from airflow_sqlx.cli.terminal import warn
from airflow_sqlx.warehouse.local import local_warehouse

DEFAULT_FOLDER = ".airflow-sqlx"


@contextmanager
def serve_local(project_dir: Path, data_dir: Path | None, port: int = 0) -> Iterator[str]:
    """Run the local warehouse until the block ends, and yield its URL.

    By default its data is in the project's folder, so projects do not share it and it is deleted with the project.
    """
    folder = data_dir or project_dir / DEFAULT_FOLDER
    warn(f"Starting the local warehouse, with its data in {folder}")
    if data_dir is None:
        # Starting the server reports a folder that cannot be written.
        with suppress(OSError):
            folder.mkdir(mode=0o700)
            (folder / ".gitignore").write_text("*\n")
    with local_warehouse(port, folder) as url:
        yield url
