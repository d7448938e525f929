"""Decides which table's rows each assertion under `gate` holds back."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from airflow_sqlx.compiler.diagnostics import CompileError
from airflow_sqlx.graph.model import Action, Assertion, Diagnostic, Table
from airflow_sqlx.graph.outline import AssertionPolicy, Outline, checked_by, reachable
from airflow_sqlx.planning.gate import why_no_gate, why_not_a_check


class Gates(NamedTuple):
    """A project's gates, and its outline with each gated table after whatever else its assertions read."""

    outline: Outline
    # The ids of each table's assertions.
    by_table: dict[str, list[str]]
    # One for each assertion that can only block.
    warnings: list[Diagnostic]


def find_gates(outline: Outline, actions: Mapping[str, Action], policies: Mapping[str, AssertionPolicy]) -> Gates:
    """Give each assertion under `gate` to the table that it reads last. Of tables in no order, its first is made so."""
    gates = Gates(dict(outline), defaultdict(list), [])
    for key in (key for key, policy in policies.items() if policy == "gate" and not actions[key].disabled):
        assertion, reasons = actions[key], []
        assert isinstance(assertion, Assertion)
        inputs = [other for other in outline[key].dependencies if outline[other].kind != "assertion"]
        comes_first = reachable(inputs, lambda other: gates.outline[other].dependencies) if inputs[1:] else ()
        for last in (
            other for other in checked_by(outline[key], outline) if other in inputs and other not in comes_first
        ):
            if (table := actions[last]).disabled:
                continue
            if not isinstance(table, Table):
                reasons.append(f"{table.canonical_target.name} is an operation, whose statements run as written")
            elif reason := why_not_a_check(assertion, table):
                reasons.append(reason)
            else:
                _add(gates, last, key, inputs)
                break
        else:
            name = assertion.canonical_target.name
            message = f"{name} cannot be a gate, because {{}}. It blocks the readers, as with `assertions: block`."
            gates.warnings.extend(
                Diagnostic(file=assertion.file, message=message.replace("{}", why)) for why in reasons[:1]
            )
    return gates


def refuse_impossible(tables: list[Action], may_use_transaction: Callable[[Action], bool]) -> None:
    """Raise CompileError for each of these gated tables that a closed gate could not leave as it was."""
    errors = []
    for table in tables:
        assert isinstance(table, Table)
        reason = why_no_gate(table)
        if table.incremental and not reason and not may_use_transaction(table):
            reason = "that needs a transaction, and `transactions` is off or another action reads its CHANGES"
        if reason:
            name = table.canonical_target.name
            rule = f"{{actions: [{name}], assertions: block}}"
            message = f"{name} cannot have a gate: {reason}. Change that, or add `{rule}` to `task_args`."
            errors.append(Diagnostic(file=table.file, message=message))
    if errors:
        raise CompileError(errors)


def _add(gates: Gates, table_id: str, assertion_id: str, inputs: list[str]) -> None:
    gates.by_table[table_id].append(assertion_id)
    node = gates.outline[table_id]
    if more := tuple(other for other in inputs if other != table_id and other not in node.dependencies):
        gates.outline[table_id] = replace(
            node, dependencies=node.dependencies + more, gate_inputs=node.gate_inputs + more
        )
