"""Finds the columns that a query ties to the run's date, by a filter with two bounds or by selecting the date itself.

Every version of a date's rows has that date in these columns. Any other date column, such as the day on which a
customer signed up, may match by chance. SQL that is not understood ties nothing, and then every date column counts.
"""

# `exp.Expr` is new in sqlglot 30.
from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from sqlglot import exp

from airflow_sqlx.graph.model import Table
from airflow_sqlx.planning.dates import DAY
from airflow_sqlx.planning.load import RunDate
from airflow_sqlx.planning.query_analysis import VARIES, parsed_queries
from airflow_sqlx.planning.script import Parts, parts_of

_A_DATE = re.compile(r"\b(?:19|20)\d\d-?[01]\d-?[0-3]\d(?:[T ]\d\d:?\d\d[\d:.]*(?:[+-]\d\d:?\d\d)?)?")
_COARSE = re.compile(r"\b(?:(?:ISO)?(?:WEEK|YEAR)|MONTH|QUARTER)(?:\(\w+\))?\)|\b(?:LAST_DAY|EXTRACT)\(")
_ADDS = (exp.Add, exp.DateAdd, exp.DatetimeAdd, exp.TimestampAdd)
_SUBTRACTS = (exp.Sub, exp.DateSub, exp.DatetimeSub, exp.TimestampSub)
_UNITS = {"": DAY, "SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": DAY}

# By a column's or a variable's name, in seconds since the epoch.
Moments = dict[str, int]


def run_date_columns(parts: Parts, upstream: Iterable[Table], date: RunDate) -> Moments:
    """Return the tied columns, each with the start of the latest period that this run loads.

    Columns are followed by name, through variables, subqueries and the tables upstream that each run replaces.
    """
    tied: Moments = {}
    for script in (table.script for table in upstream if not table.incremental):
        text = " ".join(map(str, (*script.pre_operations, script.query)))
        if _A_DATE.search(text) or any(name in text.lower() for name in tied):
            tied = _tied(parts_of(script), tied, date)
    return _tied(parts, tied, date)


def _tied(parts: Parts, inherited: Moments, date: RunDate) -> Moments:
    trees = parsed_queries(parts)
    aliases = [alias for tree in trees for alias in tree.find_all(exp.Alias)]
    constants = _with_aliases({}, aliases)
    tied = inherited | constants
    for clause in (clause for tree in trees for clause in tree.find_all(exp.Where, exp.Having)):
        tied |= _bounded(clause.this, constants, date.period)
    # Other constants, such as the end of time, say nothing about the run.
    reach = date.period + 2 * DAY
    tied = {name: at for name, at in tied.items() if date.offset - reach <= at - date.moment <= reach}
    tied = _with_aliases(tied, aliases, literals=False)
    redefined = {alias.alias.lower() for alias in aliases if _moment(alias.this, tied | constants) is None}
    return {name: moment for name, moment in tied.items() if name not in redefined}


def _with_aliases(known: Moments, aliases: list[exp.Alias], *, literals: bool = True) -> Moments:
    """Return the known names, and those that are computed from them or, with `literals`, from a date in the SQL."""
    found = {
        alias.alias.lower(): moment
        for alias in aliases
        if alias.alias.lower() not in known and (literals or alias.find(exp.Column))
        if (moment := _moment(alias.this, known)) is not None
    }
    return _with_aliases(known | found, aliases, literals=literals) if found else known


def _bounded(condition: exp.Expr, constants: Moments, period: int) -> Moments:
    """Return the columns to which a condition gives both a lower and an upper bound."""
    lower: Moments = {}
    upper: Moments = {}
    condition = condition.unnest()
    for term in condition.flatten() if isinstance(condition, exp.And) else [condition]:
        for smaller, larger in _ordered_pairs(term):
            strict = isinstance(term, exp.GT | exp.LT)
            for value, bound, side, margin in ((larger, smaller, lower, 0), (smaller, larger, upper, strict)):
                names = {column.name.lower() for column in value.find_all(exp.Column)}
                if (
                    len(names) == 1
                    and _moment(value, dict.fromkeys(names, 0)) == 0
                    and (moment := _moment(bound, constants)) is not None
                ):
                    side[names.pop()] = moment - margin
    return {name: upper[name] - (upper[name] - first) % period for name, first in lower.items() if name in upper}


def _ordered_pairs(term: exp.Expr) -> list[tuple[exp.Expr, exp.Expr]]:
    """Return the pairs of values that a comparison puts in order, the smaller first."""
    if isinstance(term, exp.Between):
        return [(term.args["low"], term.this), (term.this, term.args["high"])]
    rising = [(term.this, term.expression)] if isinstance(term, exp.EQ | exp.LT | exp.LTE) else []
    return rising + ([(term.expression, term.this)] if isinstance(term, exp.EQ | exp.GT | exp.GTE) else [])


def _moment(value: exp.Expr, known: Mapping[str, int]) -> int | None:
    """Return the moment that an expression computes from one date or one known name, or else None."""
    sql = value.sql("bigquery", comments=False)
    if value.find(exp.Table, exp.Star, exp.Window, exp.Case, exp.If) or VARIES.search(sql) or _COARSE.search(sql):
        return None
    starts = {*(known.get(column.name.lower()) for column in value.find_all(exp.Column))}
    starts |= set(map(_parsed, _A_DATE.findall(sql)))
    steps = [_step(node) for node in value.find_all(*_ADDS, *_SUBTRACTS)]
    if len(starts) != 1 or (start := starts.pop()) is None or None in steps:
        return None
    return start + sum(filter(None, steps))


def _step(node: exp.Expr) -> int | None:
    """Return the seconds that an addition or a subtraction moves a date by."""
    amount, unit = node.expression, node.text("unit")
    if isinstance(amount, exp.Interval):
        amount, unit = amount.this, amount.text("unit")
    with suppress(KeyError, ValueError):
        return int(amount.sql().strip("'")) * _UNITS[unit.upper()] * (1 if isinstance(node, _ADDS) else -1)
    return None


def _parsed(text: str) -> int | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
