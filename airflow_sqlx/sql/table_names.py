"""Finds where a query reads a table, however it spells the name, and has it read something else."""

import re
from collections.abc import Iterator

from airflow_sqlx.graph.model import Target
from airflow_sqlx.sql.quoting import quote_name
from airflow_sqlx.sql.tokens import Token, tokenize

# The keywords that may follow a table that has no alias.
_AFTER_TABLE = re.compile(
    "WHERE|GROUP|HAVING|QUALIFY|WINDOW|ORDER|LIMIT|UNION|INTERSECT|EXCEPT|JOIN|INNER|LEFT|RIGHT|FULL|CROSS|OUTER|ON"
    "|USING|TABLESAMPLE|FOR|PIVOT|UNPIVOT|MATCH_RECOGNIZE"
)


def reading_instead(sql: str, target: Target, other: str) -> str:
    """Return the query with `other` in the place of a table, under the alias that the table had."""
    tokens = tokenize(sql)
    for first, last in reversed(list(_uses(tokens, target))):
        following = tokens[last + 1] if last + 1 < len(tokens) else Token("symbol", ";", 0)
        has_alias = following.kind in ("word", "name") and not _AFTER_TABLE.fullmatch(following.word)
        takes_alias = not has_alias and tokens[first - 1].word != "TABLE"
        text = f"{other} AS {quote_name(target.name)}" if takes_alias else other
        sql = sql[: tokens[first].start] + text + sql[tokens[last].start + len(tokens[last].text) :]
    return sql


def _uses(tokens: list[Token], target: Target) -> Iterator[tuple[int, int]]:
    """Yield the indexes of the first and the last token of each path that names the table."""
    first = 0
    for index, token in enumerate(tokens):
        joined = index and (_joins(tokens, index - 1) or _joins(tokens, index))
        first = first if joined else index
        if token.kind in ("word", "name") and not _joins(tokens, index + 1):
            path = "".join(each.text for each in tokens[first : index + 1]).replace("`", "")
            if path in (str(target), f"{target.dataset}.{target.name}"):
                yield first, index


def _joins(tokens: list[Token], index: int) -> bool:
    return index < len(tokens) and tokens[index].word in (".", "-")
