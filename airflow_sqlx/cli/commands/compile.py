"""`airflow-sqlx compile`"""

import gc
import time
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from airflow_sqlx.cli.parsing import Parser, UsageError
from airflow_sqlx.cli.project_flags import add_project_arguments, load_project
from airflow_sqlx.cli.selection_flags import (
    add_changes_argument,
    add_scope_arguments,
    by_name,
    scope_from,
    select_or_refuse,
)
from airflow_sqlx.cli.terminal import aligned, counted, say, say_json, warn
from airflow_sqlx.compiler.dataform_json import errors_json, graph_json
from airflow_sqlx.compiler.diagnostics import CompileError
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.graph.model import Action, Declaration, Graph, Target
from airflow_sqlx.graph.outline import actions_by_id, kind_of, outline_of
from airflow_sqlx.graph.selection import Scope

_WATCH_SECONDS = 0.5


def add_arguments(parser: Parser) -> None:
    add_project_arguments(parser)
    style = parser.add_mutually_exclusive_group().add_argument
    style("--json", action="store_true", help="print the graph as the Dataform CLI does")
    style("--dot", action="store_true", help="print the graph for Graphviz")
    detail = parser.add_mutually_exclusive_group().add_argument
    detail("--quiet", action="store_true", help="print the totals, and not each action")
    detail("--verbose", action="store_true", help="also print the time that compiling took")
    parser.add_argument("--watch", action="store_true", help="compile again whenever a file changes")
    add_scope_arguments(parser, "printing only some actions", prefix="output-")
    add_changes_argument(parser)


def execute(args: Namespace) -> int:
    if args.watch:
        _watch(args)
    # Nearly all that a compilation allocates lives until the process ends, so looking for garbage is wasted time.
    gc.disable()
    try:
        _compile_and_print(args)
    finally:
        # Also spares the collections with which Python would end.
        gc.freeze()
        gc.enable()
    return 0


def _compile_and_print(args: Namespace) -> None:
    started = time.monotonic()
    try:
        project, compiled = load_project(args)
        graph = _narrowed(compiled.graph, by_name(scope_from(args), args, project, compiled, args.date))
    except CompileError as error:
        if args.json:
            say_json(errors_json(error))
        raise
    if args.verbose:
        warn(f"Compiling took {time.monotonic() - started:.3f} s.")
    if args.json:
        say_json(graph_json(graph))
    elif args.dot:
        say(_dot(graph))
    else:
        listing = aligned([(str(action.target), _kind(action), action.file) for action in graph.actions])
        say(_totals(graph) if args.quiet else "\n".join([*listing, _totals(graph)]))


def _narrowed(graph: Graph, scope: Scope) -> Graph:
    if scope == Scope():
        return graph
    actions = actions_by_id(graph)
    left_out = {
        actions[action_id].target for action_id in actions.keys() - select_or_refuse(outline_of(actions), scope)
    }
    return replace(graph, actions=tuple(action for action in graph.actions if action.target not in left_out))


def _kind(action: Action) -> str:
    return "declaration" if isinstance(action, Declaration) else kind_of(action)


def _totals(graph: Graph) -> str:
    kinds = ", ".join(f"{kind}: {number}" for kind, number in sorted(Counter(map(_kind, graph.actions)).items()))
    actions = counted(len(graph.actions), "action") + (f" ({kinds})" if kinds else "")
    return f"Compiled {actions} and {counted(len(graph.tests), 'unit test')}."


def _dot(graph: Graph) -> str:
    def quoted(text: Target | str) -> str:
        return '"{}"'.format(str(text).replace("\\", "\\\\").replace('"', '\\"'))

    nodes = [f"  {quoted(a.target)} [label={quoted(f'{a.target} [{_kind(a)}]')}];" for a in graph.actions]
    edges = [f"  {quoted(source)} -> {quoted(a.target)};" for a in graph.actions for source in a.dependencies]
    return "\n".join(["digraph {", *nodes, *edges, "}"])


def _watch(args: Namespace) -> NoReturn:
    while True:
        compiled = _file_times(args.project)
        try:
            _compile_and_print(args)
        except UsageError:
            raise
        except SqlxError as error:
            warn(str(error))
        warn("Watching for changes. Ctrl-C stops.")
        while _file_times(args.project) == compiled:
            time.sleep(_WATCH_SECONDS)


def _file_times(folder: Path) -> dict[Path, int]:
    times: dict[Path, int] = {}
    with suppress(OSError):
        for path in folder.iterdir():
            if path.name.startswith(".") or path.name == "node_modules":
                continue
            # An editor's temporary file can vanish between the listing and the look.
            with suppress(OSError):
                times |= (
                    _file_times(path) if path.is_dir() and not path.is_symlink() else {path: path.stat().st_mtime_ns}
                )
    return times
