"""`airflow-sqlx ls`"""

from argparse import Namespace

import msgspec

from airflow_sqlx.cli.parsing import Parser
from airflow_sqlx.cli.project_flags import add_project_arguments, load_project
from airflow_sqlx.cli.selection_flags import (
    Chosen,
    add_changes_argument,
    add_scope_arguments,
    by_name,
    choose,
    scope_from,
)
from airflow_sqlx.cli.terminal import aligned, say, say_json


def add_arguments(parser: Parser) -> None:
    add_project_arguments(parser)
    add_scope_arguments(parser)
    add_changes_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def execute(args: Namespace) -> int:
    project, compiled = load_project(args)
    chosen = choose(compiled, by_name(scope_from(args), args, project, compiled, args.date))
    if args.json:
        say_json(msgspec.json.encode([_entry(chosen, action_id) for action_id in chosen.steps]))
    elif chosen.steps:
        say("\n".join(aligned([_row(chosen, action_id) for action_id in chosen.steps])))
    return 0


def _row(chosen: Chosen, action_id: str) -> tuple[str, ...]:
    node, origin = chosen.outline[action_id], chosen.steps[action_id].origin
    notes = {"protected": node.protected, "disabled": node.disabled, origin: origin in ("dependency", "dependent")}
    return action_id, node.kind, ",".join(node.tags), " ".join(f"({note})" for note in notes if notes[note])


def _entry(chosen: Chosen, action_id: str) -> dict[str, object]:
    node = chosen.outline[action_id]
    return {
        "id": action_id,
        "kind": node.kind,
        "target": str(node.target),
        "file": chosen.actions[action_id].file,
        "tags": node.tags,
        "dependencies": node.dependencies,
        "protected": node.protected,
        "disabled": node.disabled,
        "origin": chosen.steps[action_id].origin,
    }
