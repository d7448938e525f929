"""Which SQL leaves the same state when it runs twice. Where that cannot be seen, the answer is no."""

from airflow_sqlx.graph.model import Action, Assertion, Table, Target
from airflow_sqlx.planning.script import Parts, parts_of
from airflow_sqlx.sql.statements import Command, Effect, Splitter, Statement
from airflow_sqlx.sql.tokens import mentions

_HOLD_NO_ROWS = {"VIEW", "FUNCTION", "PROCEDURE"}
_READ_ROWS = {"SELECT", "CLONE", "COPY", "|"}


def is_blind_append(action: Action) -> bool:
    """An incremental table that appends without looking at its own rows, so that a repeat must duplicate them."""
    if not isinstance(action, Table) or action.incremental is None or action.incremental.strategy != "append":
        return False
    script = action.incremental.script
    if mentions(f"{script.query}\n{action.incremental.where}", action.target):
        return False
    return not any(
        mentions(statement.text, action.target, in_strings=_may_build_sql(statement))
        for statement in Splitter().split(script.pre_operations + script.post_operations)
        if not _only_metadata(statement)
    )


def is_harmless_to_repeat(action: Action) -> bool:
    """Whether a job may be sent without asking what earlier tries did."""
    if isinstance(action, Table) and action.incremental is None:
        return is_repeatable_rebuild(parts_of(action.script), action.target)
    return isinstance(action, Assertion)


def is_repeatable_rebuild(parts: Parts, target: Target) -> bool:
    if any(mentions(statement.text, target) for statement in (*parts.before, parts.query)):
        return False
    # What a post-operation does to the table itself, the next rebuild undoes.
    after = [statement for statement in parts.after if not _changes_only(statement, target)]
    return is_repeatable([*parts.before, parts.query, *after])


def is_repeatable(statements: list[Statement]) -> bool:
    """Every change must be idempotent, and none may touch rows once any have been read.

    Names cannot say which rows those were: a view or a wildcard hides the table that a later statement empties.
    """
    has_read = False
    for statement in statements:
        # A condition or a loop's query is in no command.
        has_read |= statement.compound and any(token.word == "SELECT" for token in statement.tokens)
        for command in statement.commands:
            writes = command.effect in (Effect.ROWS, Effect.OTHER)
            if writes and not _is_idempotent(command):
                return False
            if _is_metadata(command) or _defines_code(command):
                continue
            if writes and (has_read or _reads_its_subject(command)):
                return False
            has_read |= any(token.word in _READ_ROWS for token in command.tokens)
    return True


def may_run_again_from_its_start(block: Statement) -> bool:
    """For a block that stopped halfway. One that only sets metadata can at worst fail again."""
    return _only_metadata(block) or is_repeatable([block])


def _only_metadata(statement: Statement) -> bool:
    return bool(statement.commands) and all(_is_metadata(command) for command in statement.commands)


def _is_idempotent(command: Command) -> bool:
    if command.starts("ALTER"):
        return command.has("OPTIONS") and not (command.has("ADD") or command.has("RENAME"))
    if command.starts("CREATE") or command.starts("DROP"):
        return command.starts("CREATE", "OR", "REPLACE") or "EXISTS" in command.head
    return command.head[0] in ("DELETE", "TRUNCATE", "GRANT", "REVOKE")


def _is_metadata(command: Command) -> bool:
    """Grants, options, constraints, indexes and policies: no row is read or changed."""
    if command.starts("ALTER"):
        return not (command.has("RENAME") or (command.has("DROP") and command.has("COLUMN")))
    on_policy_or_index = command.head[0] in ("CREATE", "DROP") and bool({"ACCESS", "INDEX"} & set(command.head))
    return on_policy_or_index or command.head[0] in ("GRANT", "REVOKE")


def _defines_code(command: Command) -> bool:
    """A permanent view or routine, whose query does not run now."""
    defines = command.effect is Effect.OTHER and command.head[0] in ("CREATE", "DROP")
    return defines and bool(_HOLD_NO_ROWS & set(command.head))


def _reads_its_subject(command: Command) -> bool:
    if command.starts("DELETE"):
        return command.has("SELECT")
    return any(token.name == command.subject and token not in command.path for token in command.tokens)


def _changes_only(statement: Statement, target: Target) -> bool:
    return mentions(statement.text, target) and all(
        command.effect is Effect.NONE
        or _is_metadata(command)
        or (command.is_on(target) and (command.effect is Effect.ROWS or command.starts("ALTER")))
        for command in statement.commands
    )


def _may_build_sql(statement: Statement) -> bool:
    return any(token.word in ("EXECUTE", "CALL", "DECLARE", "SET") for token in statement.tokens)
