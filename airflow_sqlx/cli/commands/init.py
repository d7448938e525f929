"""`airflow-sqlx init`: writes a small starter project."""

import json
import shlex
from argparse import Namespace
from pathlib import Path

from airflow_sqlx.cli.parsing import Parser
from airflow_sqlx.cli.terminal import say
from airflow_sqlx.compiler.project.settings import SETTINGS_FILES
from airflow_sqlx.errors import SqlxError

# The folder has no settings file, so that it is never discovered as a project.
_STARTER = Path(__file__).parent.parent / "starter"
_GIT_IGNORE = ".df-credentials.json\nnode_modules/\n"


def add_arguments(parser: Parser) -> None:
    """Add the command's arguments to its parser."""
    parser.usage = "%(prog)s [PROJECT [DATABASE [LOCATION]]]"
    add = parser.add_argument
    add("project", nargs="?", type=Path, default=Path(), metavar="PROJECT", help="the folder to write (default: .)")
    add("database", nargs="?", metavar="DATABASE", help="the Google Cloud project (default: that of the credentials)")
    add("location", nargs="?", metavar="LOCATION", help="the BigQuery location (default: US)")
    add("--default-database", "--default-project", metavar="X", help="the same as DATABASE")
    add("--default-location", metavar="X", help="the same as LOCATION")
    parser.refuse("--iceberg", "Add defaultIcebergConfig to workflow_settings.yaml afterwards.")


def execute(args: Namespace) -> int:
    """Write the starter project, unless one of its files exists. Return the exit code."""
    folder: Path = args.project
    files = {"workflow_settings.yaml": _settings(args)} | {
        path.relative_to(_STARTER).as_posix(): path.read_text(encoding="utf-8")
        for path in sorted(_STARTER.rglob("*.*"))
    }
    if existing := sorted(name for name in {*files, *SETTINGS_FILES} if (folder / name).exists()):
        raise SqlxError(f"Nothing was written, because {folder.absolute()} already has {', '.join(existing)}.")
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = _GIT_IGNORE
    for name, text in files.items():
        _create(folder / name, text)
        say(f"Wrote {folder / name}")
    quoted = shlex.quote(str(folder))
    say(f"\nTry it, with no Google account:\n  airflow-sqlx run {quoted} --local\n  airflow-sqlx test {quoted} --local")
    return 0


def _settings(args: Namespace) -> str:
    settings = {
        "dataformCoreVersion": "3.0.62",
        "defaultProject": args.database or args.default_database,
        "defaultLocation": args.location or args.default_location or "US",
        "defaultDataset": "dataform",
        "defaultAssertionDataset": "dataform_assertions",
    }
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items() if value)


def _create(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SqlxError(f"Cannot write {path}: {error.strerror}.") from error
