"""Turns failures in the sandbox into error messages at the user's file and line."""

import re
from collections.abc import Mapping

from airflow_sqlx.compiler.diagnostics import Problems
from airflow_sqlx.compiler.engine.sandbox import Failure, Sandbox
from airflow_sqlx.compiler.linking.action_config import Reference
from airflow_sqlx.compiler.linking.naming import Names, stem
from airflow_sqlx.compiler.syntax.codegen import source_line
from airflow_sqlx.compiler.syntax.lexer import Sqlx
from airflow_sqlx.errors import did_you_mean
from airflow_sqlx.graph.model import Place

CONTEXT_FUNCTIONS = ("ref", "resolve", "self", "when", "incremental", "name", "schema", "database")
API = ("dataform", "publish", "operate", "assert", "declare", "test", "require", "getContents")
ABSENT_GLOBALS = (
    "Intl Buffer URL URLSearchParams TextEncoder TextDecoder structuredClone fetch crypto performance WebAssembly "
    "setTimeout setInterval setImmediate"
)
MESSAGES = {
    "noProject": "database() has no project to return: set defaultProject, or this action's database.",
    "noOutput": "self() needs hasOutput: true in this operation's config.",
}


class Tracer:
    """Maps the engine's stack traces to the project's files and lines."""

    def __init__(self, sandbox: Sandbox, sqlx: Mapping[str, Sqlx]) -> None:
        self._sandbox = sandbox
        self._sqlx = sqlx

    def places(self, file: str, stack: str, *, is_syntax: bool = False) -> list[Place]:
        """Return the place of each frame, innermost first. `file` is the one that was being loaded or rendered."""
        places = []
        for script, line in self._sandbox.frames(stack, is_syntax=is_syntax):
            if script:
                places.append(Place(script, line))
            elif file in self._sqlx:
                places.append(Place(file, source_line(self._sqlx[file], line)))
        return places

    def origin(self, file: str, stack: str) -> Place:
        """Return the innermost place that is in the project's own code, not in a package."""
        return next(filter(_is_own, self.places(file, stack)), Place(file))


def _is_own(place: Place) -> bool:
    return "node_modules/" not in place.file


class FailureReporter:
    """Reports the sandbox's failures as errors, with a hint where the cause is a common one."""

    def __init__(self, tracer: Tracer, names: Names, includes: list[str], problems: Problems) -> None:
        self._tracer = tracer
        self._names = names
        self._includes = [stem(file) for file in includes]
        self._problems = problems

    def report(self, failure: Failure) -> None:
        """Add the error for one failure."""
        places = self._tracer.places(failure.file, failure.stack, is_syntax=failure.kind == "syntax")
        if failure.place:
            places.insert(0, failure.place)
        own = list(filter(_is_own, places)) or [Place(failure.file or "definitions")]
        place = self._within_file(own[0])
        reference = Reference(*failure.reference)
        if failure.kind == "unresolved":
            self._names.report_unresolved(reference, place, _call_chain(places, own))
        elif failure.kind == "noInput":
            self._problems.error(place, f"The test has no input for {str(reference)!r}, which the tested query reads.")
        else:
            message = MESSAGES.get(failure.kind) or failure.message + self._hint(failure.message, place)
            self._problems.error(place, message, detail=_call_chain(places, own))

    def _within_file(self, place: Place) -> Place:
        """Move a place back to the file's last line: an unfinished script fails on the line after it."""
        lines = self._problems.lines(place.file)
        return Place(place.file, min(place.line, len(lines) - (lines[-1:] == [""]))) if lines else place

    def _hint(self, message: str, place: Place) -> str:
        line = "".join(self._problems.lines(place.file)[place.line - 1 : place.line])
        if message.startswith("SyntaxError") and re.match(r"\s*(import|export)\b", line):
            return ". Dataform's scripts are CommonJS: use require() and module.exports."
        undefined = re.fullmatch(r"ReferenceError: (\S+) is not defined", message)
        return self._undefined_hint(undefined[1], place, line) if undefined else ""

    def _undefined_hint(self, name: str, place: Place, line: str) -> str:
        if name in ABSENT_GLOBALS.split():
            return f". The JavaScript engine has no {name}."
        if name in self._includes:
            return f'. Includes become globals only once all have loaded: use require("includes/{name}").'
        if name in (*CONTEXT_FUNCTIONS, "ctx"):
            return ". It exists only in a SQLX file's SQL and js blocks. Elsewhere, take ctx as an argument: ctx.ref()."
        suggestion = did_you_mean(name, [*self._includes, *CONTEXT_FUNCTIONS, *API])
        if place.file.endswith(".sqlx") and re.search(rf"\$\{{\s*{re.escape(name)}\s*\}}", line):
            return f'.{suggestion} To put the characters ${{ in the SQL, write ${{"$"}}{{.'
        return f".{suggestion}"


def _call_chain(places: list[Place], own: list[Place]) -> str:
    """Return a note on which package threw the error and which definition called the code, or ""."""
    notes = [f"in {places[0]}"] if places and not _is_own(places[0]) else []
    if own[-1].file != own[0].file:
        notes.append(f"called from {own[-1]}")
    return f" ({', '.join(notes)})" if notes else ""
