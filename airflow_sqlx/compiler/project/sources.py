"""Reads and lexes a project's definitions once, however often the sandbox has to restart."""

import re
import time
from typing import TYPE_CHECKING

from msgspec import Struct

from airflow_sqlx.compiler.diagnostics import Problems, SourceError, line_at
from airflow_sqlx.compiler.engine.sandbox import timeout_message
from airflow_sqlx.compiler.linking.action_config import TABLES
from airflow_sqlx.compiler.project.files import ProjectFiles
from airflow_sqlx.compiler.syntax.codegen import Program, generate
from airflow_sqlx.compiler.syntax.javascript import DROPPED_BACKSLASH, JavaScript
from airflow_sqlx.compiler.syntax.lexer import Sqlx, lex
from airflow_sqlx.graph.model import Place

if TYPE_CHECKING:
    from airflow_sqlx.compiler.project.yaml_actions import YamlAction

BLOCK_TYPES = {
    "pre_operations": TABLES - {"inline"},
    "post_operations": TABLES - {"inline"},
    "incremental_where": frozenset({"incremental"}),
    "input": frozenset({"test"}),
}
MAX_BACKSLASH_WARNINGS = 10


class Sources(Struct):
    """A project's definitions, ready for the sandbox. SQLX files are keyed by path."""

    sqlx: dict[str, Sqlx] = {}
    programs: dict[str, Program] = {}
    yaml_actions: "list[YamlAction]" = []
    # The text of each file that an actions.yaml names as an action's SQL.
    sql_files: dict[str, str] = {}
    # Files that could not be read, so that their actions are missing.
    broken: set[str] = set()


def read_sources(files: ProjectFiles, deadline: float, problems: Problems) -> Sources:
    """Read every include and definition, and report those that cannot be read."""
    sources = Sources()
    _check_folders(files, problems)
    for file in (*files.includes, *files.definitions):
        if time.monotonic() > deadline:
            problems.error(Place(file), timeout_message(files.limits))
            raise problems.as_exception()
        try:
            if file.endswith(".sqlx"):
                sqlx = sources.sqlx[file] = lex(files.text(file), files.limits.max_nesting)
                sources.programs[file] = generate(sqlx)
                _warn_of_mistakes(file, sqlx, problems)
            else:
                _check_script(file, files, problems)
        except SourceError as error:
            problems.unreadable(file, error)
            sources.broken.add(file)
    if files.yaml_definitions:
        from airflow_sqlx.compiler.project.yaml_actions import read_yaml_actions

        errors_before = problems.error_count
        sources.yaml_actions = read_yaml_actions(files, problems)
        sources.sql_files = {action.config["filename"]: action.query for action in sources.yaml_actions if action.query}
        sources.broken.update(files.yaml_definitions if problems.error_count > errors_before else ())
    return sources


def _check_folders(files: ProjectFiles, problems: Problems) -> None:
    """Report folders that cannot be read: leaving out their actions silently would change the DAG."""
    for path in files.unread_folders:
        try:
            files.check_folder(path)
        except SourceError as error:
            problems.unreadable(path.rstrip("/"), error)


def _check_script(file: str, files: ProjectFiles, problems: Problems) -> None:
    text = files.text(file)
    if re.search(DROPPED_BACKSLASH, text):
        script = JavaScript(text, files.limits.max_nesting)
        script.closing_brace(0)
        _warn_of_backslashes(file, text, script.dropped_backslashes(), problems)


def _warn_of_mistakes(file: str, sqlx: Sqlx, problems: Problems) -> None:
    _warn_of_backslashes(file, sqlx.text, sqlx.dropped_backslashes, problems)
    if sqlx.unclosed_comment is not None:
        problems.warn(Place(file, line_at(sqlx.text, sqlx.unclosed_comment)), "This /* comment is never closed.")
    if len(sqlx.configs) > 1:
        message = "This config block has no effect, because the file has a later one."
        problems.warn(Place(file, line_at(sqlx.text, sqlx.configs[0][0])), message)


def _warn_of_backslashes(file: str, text: str, offsets: list[int], problems: Problems) -> None:
    for offset in offsets[:MAX_BACKSLASH_WARNINGS]:
        escape = text[offset : offset + 2]
        message = f"JavaScript does not keep the backslash of {escape} in a string. Write \\{escape} to keep it."
        problems.warn(Place(file, line_at(text, offset)), message)


def check_structure(file: str, sqlx: Sqlx, action_type: str, problems: Problems) -> None:
    """Report the blocks and separators that an action of this type cannot have."""

    def error(offset: int, message: str) -> None:
        problems.error(Place(file, line_at(sqlx.text, offset)), message)

    if len(sqlx.statements) > 1 and action_type != "operations":
        message = f"--- at the end of a line starts a new statement, but the type {action_type} has only one."
        error(sqlx.statements[1][0].start, f"{message} For a comment, write -- instead.")
    wheres = 0
    for block in sqlx.blocks:
        wheres += block.keyword == "incremental_where"
        if action_type not in (types := BLOCK_TYPES[block.keyword]):
            error(block.start, f"{block.keyword} needs the type {' or '.join(sorted(types))}, not {action_type}.")
        elif len(types) == 1 and len(block.statements) > 1:
            error(block.statements[1][0].start, f"{block.keyword} holds one statement, so it cannot have ---.")
        elif block.keyword == "incremental_where" and wheres > 1:
            error(block.start, "A file can have only one incremental_where block. Join the conditions with AND.")
