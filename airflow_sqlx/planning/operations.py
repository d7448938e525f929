"""Divides an operation into jobs.

As with Dataform's CLI, each part is a job, so its variables, temporary tables, `SET @@` and `RETURN` end with it. Parts
that cannot run apart share a job: a part that uses what an earlier one defined, and those in one transaction or block.
"""

import re
from collections.abc import Iterator

from airflow_sqlx.graph.model import Operation
from airflow_sqlx.planning.resuming import Progress, covered, remainder
from airflow_sqlx.sql.statements import Command, Effect, Splitter, Statement, split
from airflow_sqlx.sql.tokens import closed

Job = list[Statement]
_BEFORE_TABLE = {"FROM", "JOIN", "INTO", "TABLE", "USING", "INSERT", "UPDATE", "DELETE", "MERGE", "SET"}


def jobs_of(operation: Operation) -> list[Job]:
    """Return the statements of each of the operation's jobs."""
    splitter = Splitter()
    jobs: list[Job] = []
    for part in filter(None, (splitter.split([sql]) for sql in operation.statements)):
        first = len(jobs) - 1 if jobs and _is_open(jobs[-1]) else len(jobs)
        for name in _bare_names(part) - _defined(part):
            last = next((index for index in reversed(range(len(jobs))) if name in _defined(jobs[index])), first)
            # The name may be a column's, and then joining must change nothing.
            if last < first and (_surely_uses(part, name) or _may_be_joined(jobs[last:], part)):
                first = last
        jobs[first:] = [[statement for job in (*jobs[first:], part) for statement in job]]
    # Split as they are sent, so that a block over several parts is one statement.
    return [split(";\n".join(closed(statement.text) for statement in job)) for job in jobs]


def jobs_left(jobs: list[Job], progress: Progress) -> list[Job] | None:
    """Return the jobs that are still to run, or None if the rest of the one that failed cannot run alone."""
    count = covered(progress.before, [statement for job in jobs for statement in job])
    if count is None or progress.stuck_in_block:
        return None
    left, ended = list(jobs), progress.jobs_ended
    while left and count > len(left[0]):
        count -= len(left.pop(0))
    while left and ended and not any(statement.persists for statement in left[0][count:]):
        left, count, ended = left[1:], 0, ended - 1
    if not count:
        return left
    rest = remainder([], left[0][count:], left[0][:count])
    return None if rest is None else [job for job in (rest, *left[1:]) if job]


def _commands(job: Job) -> Iterator[Command]:
    return (command for statement in job for command in statement.commands)


def _definitions(job: Job) -> Iterator[str]:
    for command in _commands(job):
        if command.effect is Effect.LOCAL and (command.starts("DECLARE") or command.starts("CREATE")):
            yield from command.defines


def _defined(job: Job) -> set[str]:
    return set(_definitions(job))


def _bare_names(job: Job) -> set[str]:
    """Return the names that are not part of a path, with the words of any dynamic SQL."""
    names = set()
    for statement in job:
        is_dynamic = any(command.starts("EXECUTE") for command in statement.commands)
        code = statement.code if is_dynamic else " ".join(t.text for t in statement.tokens if t.kind != "string")
        code = re.sub(r"\s*\.\s*", ".", code.replace("`", "").lower()).replace("_session.", "")
        names |= set(re.findall(r"(?<![\w.@])\w+", code))
    return names


def _surely_uses(job: Job, name: str) -> bool:
    tokens = [token for statement in job for token in statement.tokens]
    words = [token.word for token in tokens]
    if not {"FROM", "UPDATE", "DELETE", "MERGE", "AS"} & set(words) and [t.name for t in tokens].count(name) == 1:
        return "VALUES" not in words or name in {token.name for token in tokens[words.index("VALUES") :]}
    return "WITH" not in words and any(
        token.name == name and before in _BEFORE_TABLE and after not in (".", "=")
        for before, token, after in zip(["", *words], tokens, [*words[1:], ""], strict=False)
    )


def _may_be_joined(earlier: list[Job], part: Job) -> bool:
    statements = [statement for job in earlier for statement in job]
    sets_system_variable = any(
        name.startswith("@@") for command in _commands(statements) if command.starts("SET") for name in command.defines
    )
    defined = [name for job in (*earlier, part) for name in _defined(job)]
    return not (sets_system_variable or any(each.returns for each in statements) or len(set(defined)) < len(defined))


def _is_open(job: Job) -> bool:
    """Return whether the job ends inside a transaction or a block."""
    transactions = [command for command in _commands(job) if command.effect is Effect.TRANSACTION]
    return sum(statement.depth for statement in job) > 0 or (bool(transactions) and transactions[-1].starts("BEGIN"))
