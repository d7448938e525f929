"""Runs the JavaScript engine within its limits, and defines the messages between it and Python.

The engine has no files, network, environment or calls into Python. It runs on one thread throughout.
"""

import re
import time
from bisect import bisect_right
from pathlib import Path
from typing import Any, TypeVar

# The `quickjs` package only adds a wrapper that starts a thread on import, and Airflow forks.
import _quickjs
import msgspec
from msgspec import Struct

from airflow_sqlx.compiler.options import Limits
from airflow_sqlx.compiler.project.files import MEGABYTE
from airflow_sqlx.graph.model import Place

T = TypeVar("T")
RUNTIME = Path(__file__).with_name("runtime")
LOADER = """(sources => {
  const loaded = {};
  const require = name => {
    if (!loaded[name]) sources[name](loaded[name] = {}, require);
    return loaded[name].exports;
  };
  return require("./main");
})"""
FRAME = r"(?m)^ +at (.*?)\(?<input>:(\d+)"
LONE_SURROGATE = r"(\\\\)|\\ud[89a-f][0-9a-f]{2}"


class Definition(Struct, array_like=True, gc=False):
    """An action as JavaScript defined it."""

    type: str
    file: str
    line: int
    stack: str
    # The type of the action whose SQL was being rendered at the time, if any.
    within: str
    jit: bool
    patches: list[dict[str, Any]]


class RenderedSql(Struct, frozen=True, array_like=True, gc=False):
    """SQL as JavaScript returns it: all in `text`, or as a SQLX file's statement between `text` and `after`."""

    text: str = ""
    file: str = ""
    # The key of the statement's template, and the result of each of its placeholders.
    statement: int = 0
    values: tuple[str, ...] = ()
    after: str = ""


# The query, the pre-operations and the post-operations.
RenderedScript = tuple[RenderedSql, tuple[RenderedSql, ...], tuple[RenderedSql, ...]]


class Rendered(Struct, gc=False):
    """The SQL of one action or unit test, and the actions that it refers to."""

    type: str = ""
    # Rows of the table of names: those that ref() made dependencies, and all that ref(), resolve() and self() returned.
    references: tuple[int, ...] = ()
    named: tuple[int, ...] = ()
    script: RenderedScript = (RenderedSql(), (), ())
    incremental: RenderedScript | None = None
    where: RenderedSql | None = None
    # An operation's, or a unit test's query and expected query.
    statements: tuple[RenderedSql, ...] = ()
    # What the action's own SQL changed in its config.
    patches: list[dict[str, Any]] = []


class Failure(Struct):
    """An error as runtime/state.js recorded it."""

    kind: str
    file: str
    stack: str = ""
    message: str = ""
    reference: tuple[str, str, str] = ("", "", "")
    # Set where a file could not be read.
    place: Place | None = None


class Report(Struct, rename="camel"):
    """The outcome of an evaluation. `wanted` lists paths that scripts required and the sandbox did not have."""

    failures: list[Failure]
    # The level, the file and the text.
    logs: list[tuple[str, str, str]]
    reads_clock: bool
    vars_read: dict[str, bool]
    # The file and the stack of the first reading of each var that has no value.
    vars_missing: dict[str, tuple[str, str]]
    wanted: list[str]
    consulted: dict[str, bool]


class EngineStopped(Exception):
    """The engine reached a limit or failed, and cannot continue."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Sandbox:
    """A QuickJS context with our runtime loaded, whose steps (runtime/main.js) Python calls by name.

    The engine gives all scripts one name, so stack traces tell them apart by line: lines up to `sqlx_lines` belong to
    the current SQLX file, and every other script is padded to a range of its own.
    """

    def __init__(self, limits: Limits, deadline: float, sqlx_lines: int) -> None:
        self._limits = limits
        self._deadline = deadline
        self._sqlx_lines = sqlx_lines
        self._scripts: list[tuple[int, str]] = []
        self._context = _quickjs.Context()
        runtime = "\n" * sqlx_lines + _runtime_source()
        self._step = self._context.eval(runtime)
        self.first_free_line = runtime.count("\n") + 2
        self._context.set_memory_limit(int(limits.memory_mb * MEGABYTE))

    def run(self, step: str, *arguments: Any) -> Any:
        """Run a step within the limits and return its result. Raise EngineStopped if it fails."""
        return self._limited(self._step, step, *arguments)

    def exchange(self, step: str, request: Any, answer: type[T]) -> T:
        """Run a step that takes and returns JSON, and decode its result as `answer`."""
        text = self.run(step, msgspec.json.encode(request).decode())
        try:
            if "\\ud" in text:  # Half an emoji, as slice() leaves it, is not valid in UTF-8.
                text = re.sub(LONE_SURROGATE, lambda found: found[1] or "\ufffd", text)
            return msgspec.json.decode(text, type=answer)
        except RecursionError:
            raise self._stop("A config nests too deeply.") from None
        except (msgspec.DecodeError, TypeError) as error:
            raise self._stop(f"The project's JavaScript has changed objects that compiling needs: {error}.") from None

    def compile_sqlx(self, file: str, code: str) -> Any:
        """Return the function that `code` defines, or a Failure for a syntax error."""
        try:
            return self._limited(self._context.eval, code)
        except EngineStopped as stop:
            stop.failure.file = file
            if stop.failure.kind == "limit":
                raise
            stop.failure.kind = "syntax"
            return stop.failure

    def run_promises(self) -> bool:
        """Run the pending promises, and return whether there were any."""
        ran = False
        while self._limited(self._context.execute_pending_job):
            ran = True
        return ran

    def frames(self, stack: str, *, is_syntax: bool = False) -> list[tuple[str, int]]:
        """Return the script and line of each frame, innermost first. The current SQLX file is given as "".

        Frames in our own runtime are left out.
        """
        while script := self._ask("script", len(self._scripts)):
            first_line, _, name = script.partition(" ")
            self._scripts.append((int(first_line), name))
        frames = []
        for function, number in re.findall(FRAME, stack):
            line = int(number)
            if line >= self.first_free_line and self._scripts:
                start, script = self._scripts[bisect_right(self._scripts, line, key=lambda script: script[0]) - 1]
                frames.append((script, line - start + 1))
            # Other frames without a function are in text that the project gave to eval() or JSON.parse().
            elif line <= self._sqlx_lines and (is_syntax or function not in ("", "<eval> ")):
                frames.append(("", line))
        return frames

    def _ask(self, step: str, *arguments: Any) -> Any:
        """Run a step that must work after the deadline too. Such steps run none of the project's code."""
        self._context.set_time_limit(-1)
        return self._step(step, *arguments)

    def _limited(self, function: Any, *arguments: Any) -> Any:
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            raise self._stop(timeout_message(self._limits), kind="limit")
        self._context.set_time_limit(remaining)
        try:
            return function(*arguments)
        except (_quickjs.JSException, MemoryError) as error:
            message, _, stack = str(error).partition("\n")
        if message == "InternalError: interrupted":
            raise self._stop(timeout_message(self._limits), stack, kind="limit")
        if message in ("InternalError: out of memory", "null", "") or "Failed obtaining" in message:
            self._context.set_memory_limit(-1)
            too_much = (
                f"The JavaScript needs more memory than the limit of {self._limits.memory_mb} MB (compile_memory_mb)."
            )
            raise self._stop(too_much, stack, kind="limit")
        raise self._stop(message, stack)

    def _stop(self, message: str, stack: str = "", kind: str = "thrown") -> EngineStopped:
        return EngineStopped(Failure(kind, self._ask("currentFile"), stack, message))


def timeout_message(limits: Limits) -> str:
    """Return the error message for a compilation that ran out of time."""
    return f"Compiling took longer than the limit of {limits.timeout_seconds:g} s (compile_timeout), and stopped here."


def _runtime_source() -> str:
    modules = (
        f'"./{path.stem}"(module, require) {{"use strict";\n{path.read_text(encoding="utf-8")}}}'
        for path in sorted(RUNTIME.glob("*.js"))
    )
    return f"{LOADER}({{{','.join(modules)}}})"
