"""The flags that are a DAG run's parameters, and the actions that they choose."""

from argparse import ArgumentParser, Namespace
from itertools import chain
from typing import NamedTuple

from msgspec.structs import asdict

from airflow_sqlx.cli.parsing import UsageError, names
from airflow_sqlx.graph.model import Action
from airflow_sqlx.graph.outline import Outline, in_order, restrict
from airflow_sqlx.graph.selection import Scope, Selected, Selection, SelectionError, select
from airflow_sqlx.runs.project import CompiledProject


class Chosen(NamedTuple):
    """A run's actions, by id. `outline` is the whole DAG's; `steps` holds the chosen ones, each after its inputs."""

    actions: dict[str, Action]
    outline: Outline
    steps: dict[str, Selected]

    def dependencies(self) -> dict[str, tuple[str, ...]]:
        return {action_id: node.dependencies for action_id, node in restrict(self.outline, self.steps).items()}


def add_scope_arguments(parser: ArgumentParser, title: str = "selecting (default: all)", prefix: str = "") -> None:
    add = parser.add_argument_group(title).add_argument
    for key, summary in (
        ("actions", "by name, dataset.name or * pattern"),
        ("tags", "by tag"),
        ("exclude", "leave these actions out"),
    ):
        add(f"--{prefix}{key}", dest=key, nargs="+", type=names, action="extend", metavar="NAME", help=summary)
    add(f"--{prefix}include-deps", dest="include_dependencies", action="store_true", help="add everything upstream")
    add(f"--{prefix}include-dependents", dest="include_dependents", action="store_true", help="add all downstream")


def add_selection_arguments(parser: ArgumentParser) -> None:
    add_scope_arguments(parser)
    add = parser.add_argument_group("rebuilding incremental tables (a protected one never is)").add_argument
    add("--full-refresh", action="store_true", help="rebuild every one in the run, dependencies included")
    add("--full-refresh-tables", nargs="+", type=names, action="extend", metavar="NAME", help="rebuild only these")


def scope_from(args: Namespace) -> Scope:
    return Scope(
        actions=_joined(args.actions),
        tags=_joined(args.tags),
        exclude=_joined(args.exclude),
        include_dependencies=args.include_dependencies,
        include_dependents=args.include_dependents,
    )


def selection_from(args: Namespace) -> Selection:
    tables = _joined(args.full_refresh_tables)
    return Selection(**asdict(scope_from(args)), full_refresh=args.full_refresh, full_refresh_tables=tables)


def _joined(lists: list[list[str]] | None) -> tuple[str, ...]:
    return tuple(chain.from_iterable(lists or ()))


def select_or_refuse(outline: Outline, scope: Scope) -> dict[str, Selected]:
    """Return the selection. An unknown name is a wrong call, with its own exit code."""
    try:
        return select(outline, scope)
    except SelectionError as error:
        raise UsageError(str(error)) from None


def choose(compiled: CompiledProject, scope: Scope) -> Chosen:
    """Return the actions that the flags select."""
    actions, outline = compiled.actions, compiled.outline
    steps = select_or_refuse(outline, scope)
    return Chosen(actions, outline, {key: steps[key] for key in in_order(outline) if key in steps})
