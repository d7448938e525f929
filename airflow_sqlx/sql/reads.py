"""Finds what SQL reads: tables, routines, today's date, and anything that differs from one run to the next.

It may take a column for a table, as in `FROM orders, orders.items`, but does not miss a table.
"""

import re
from dataclasses import dataclass, field

from airflow_sqlx.sql.tokens import Token, tokenize

_BEFORE_TABLE = ("FROM", "JOIN", "TABLE", "USING", "CLONE", "COPY")
_AFTER_TABLES = ("SELECT", "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", ";")
_VARYING_WORDS = re.compile(r"CURRENT_(?:TIMESTAMP|TIME|DATETIME)|SYSTEM_TIME|TABLESAMPLE|DIFFERENTIAL_PRIVACY|@@\w*")
_VARYING_CALLS = re.compile(
    r"RAND|GENERATE_UUID|SESSION_USER|NOW|APPENDS|CHANGES|EXTERNAL_\w+|VECTOR_SEARCH|GRAPH_\w+|ST_REGIONSTATS"
    r"|DETERMINISTIC_\w+|(?:ML|AI|OBJ|KEYS|AEAD|BQ)\.\w+"
)
_STEADY_CALLS = re.compile(r"(?:NET|HLL_COUNT|KLL_QUANTILES)\.\w+")
_CATALOG = re.compile(r"(?:^|\.)(INFORMATION_SCHEMA|__TABLES\w*__)(?:\.|$)")
# Over tokens joined by spaces, with `'` for each string.
_TODAY = re.compile(r"CURRENT_DATE(?: \( (?:' )?\)|(?! \())|DATE \( CURRENT_TIMESTAMP (?:\( \) )?(?:, ' )?\)")


@dataclass
class Reads:
    """The names in some SQL, as it spells them, without quotes."""

    tables: set[str] = field(default_factory=set)
    routines: set[str] = field(default_factory=set)
    # The expressions that give today's date, each in its time zone.
    dates: set[str] = field(default_factory=set)
    # What makes its result vary, such as RAND.
    varying: list[str] = field(default_factory=list)
    # In lower case, whatever may be an alias.
    aliases: set[str] = field(default_factory=set)


@dataclass
class _Level:
    """What is inside one pair of brackets."""

    opened_by: str = ""
    lists_tables: bool = False


def reads_of(sql: str) -> Reads:
    """Return what a query, an expression or a script reads."""
    tokens, reads, levels = tokenize(sql), Reads(), [_Level()]
    words = [token.word for token in tokens]
    index, table_is_due = 0, False
    while index < len(tokens):
        word, before = words[index], words[max(index - 3, 0) : index]
        is_field = before[-1:] == ["."] and not "".join(before[-2:-1])[:1].isdigit()
        end = index + 1 if is_field else _end_of_path(tokens, index, is_table=table_is_due)
        if length := _length_of_today(tokens, index):
            end = index + length
            reads.dates.add(" ".join(token.text for token in tokens[index:end]))
        elif tokens[index].name and not (is_field and words[end : end + 1] != ["("]):
            # A chained call is spelt `(x).(dataset.function)()`.
            is_called = words[end : end + 1] == ["("] or (before[-2:] == [".", "("] and words[end : end + 1] == [")"])
            path = "".join(token.text for token in tokens[index:end]).replace("`", "")
            _note(reads, path, is_table=table_is_due, is_called=is_called)
        word = "" if is_field or end > index + 1 else word
        if _is_unsteady_clause(words, index):
            reads.varying.append(" ".join(words[index : index + 2]))
        table_is_due = _follow(levels, word, before, table_is_due=table_is_due)
        index = end
    return reads


def _follow(levels: list[_Level], word: str, before: list[str], *, table_is_due: bool) -> bool:
    """Keep track of the clause, and return whether a table's name may come after this word."""
    level = levels[-1]
    if word in ("(", "["):
        levels.append(_Level("".join(before[-1:]), lists_tables=table_is_due))
        return table_is_due
    if word in (")", "]") and levels[1:]:
        levels.pop()
    elif word in _AFTER_TABLES or (before[-1:], word) == (["|"], ">"):
        level.lists_tables = False
    elif word == "FROM" and (level.opened_by == "EXTRACT" or before[-2:] in (["IS", "DISTINCT"], ["NOT", "DISTINCT"])):
        return False
    elif word in ("FROM", "JOIN"):
        level.lists_tables = True
    return word in _BEFORE_TABLE or (word == "," and level.lists_tables) or (word == "LIKE" and "TABLE" in before)


def _end_of_path(tokens: list[Token], start: int, *, is_table: bool) -> int:
    """Return the index after the dotted name that starts here. Only a table's project may hold bare dashes."""
    end = start + 1
    if not tokens[start].name or (tokens[start].text[0].isdigit() and not is_table):
        return end
    joins = (".", "-", ":") if is_table and tokens[start].word != "SELECT" else (".",)
    while end + 1 < len(tokens) and tokens[end].word in joins and tokens[end + 1].name:
        # In `SELECT .5`, a number follows a keyword.
        if tokens[end + 1].text.isdigit() and tokens[end].word == ".":
            break
        end += 2
    return end


def _length_of_today(tokens: list[Token], index: int) -> int:
    """Return the number of tokens in the expression for today's date that starts here, or 0."""
    if tokens[index].word not in ("CURRENT_DATE", "DATE"):
        return 0
    shape = " ".join("'" if token.kind == "string" else token.word or "?" for token in tokens[index : index + 8])
    return len(found[0].split()) if (found := _TODAY.match(shape)) else 0


def _is_unsteady_clause(words: list[str], index: int) -> bool:
    if words[index : index + 2] == ["LANGUAGE", "JS"]:
        return words[index - 1] != "DETERMINISTIC" or words[index - 2] == "NOT" or "LIBRARY" in words
    return words[index : index + 2] == ["FOR", "SYSTEM"]


def _note(reads: Reads, path: str, *, is_table: bool, is_called: bool) -> None:
    name = path.upper().removeprefix("SAFE.") if is_called else path.upper()
    reads.aliases.add(path.rpartition(".")[2].lower())
    if catalog := _CATALOG.search(name):
        reads.varying.append(catalog[1])
    elif name == "CURRENT_DATE":
        reads.varying.append("CURRENT_DATE in a time zone that is not a plain string")
    elif _VARYING_WORDS.fullmatch(name.partition(".")[0]) or (is_called and _VARYING_CALLS.fullmatch(name)):
        reads.varying.append(name)
    elif "." in name and is_called and not _STEADY_CALLS.fullmatch(name):
        reads.routines.add(path[-len(name) :])
    elif "." in name and is_table and not is_called and not name.startswith("_SESSION."):
        reads.tables.add(path)
