"""The statements that compare new rows with a table's, so that a write adds only those that are missing.

Rows are equal if all their columns are, apart from load times. They are counted, so twins stay twins. A row of the
table that the new rows lack is *stale* if it belongs to the same date: then the table holds another version of that
date. The date columns are a guess from the schema, so they may stop a write, and never choose what to delete.
"""

import re
from collections.abc import Mapping

from msgspec import Struct

from airflow_sqlx.graph.model import Incremental, Table, Target
from airflow_sqlx.planning import strategies, table_layout
from airflow_sqlx.planning.columns import Fields, Fitting
from airflow_sqlx.planning.dates import DAY, Range, show, show_ranges
from airflow_sqlx.planning.history import DatesAtRisk, Overlap, Repeat
from airflow_sqlx.planning.load import Load
from airflow_sqlx.planning.plan import Phase, PlanError, stop_message
from airflow_sqlx.planning.rendering import render
from airflow_sqlx.planning.repeats import is_repeatable, reads_itself
from airflow_sqlx.planning.script import Parts, Write, nestable, parts_of
from airflow_sqlx.planning.table_state import Field, TableState
from airflow_sqlx.sql.quoting import quote_name, quote_string
from airflow_sqlx.sql.tokens import closed, tokenize

REBUILT_ROWS = "sqlx_rebuilt_rows"
_COMPARED, _SPAN, _HELD = "sqlx_compared_rows", "sqlx_span", "sqlx_held_rows"
_BUILT = "sqlx_built_rows"
_NEW, _OLD = "DATAFORM_SOURCE.", "DATAFORM_DEST."
_TIME_TYPES = ("DATE", "DATETIME", "TIMESTAMP")
_SCALARS = (*_TIME_TYPES, "INT64", "NUMERIC", "BIGNUMERIC", "STRING")
_DATE_NAME = re.compile(r"(?:^|_)(?:d|dt|ds|day|partition|suffix|ymd|yyyymmdd)(?:$|_)|date")
_PERIOD_NAME = re.compile(r"(?:^|_)(?:week|month|quarter|year|period)(?:$|_)")
_HOUR_NAME = re.compile(r"(?:^|_)(?:h|hh|hr|hour)(?:$|_)")


class _DateColumn(Struct, frozen=True):
    """A way to read a row's date."""

    # In seconds since the epoch, with `{row}` in the place of the table's alias.
    sql: str
    has_time: bool
    # Where the user's SQL ties it to the run's date: how far it lies from that date, in seconds.
    shift: int | None

    @property
    def tied(self) -> bool:
        return self.shift is not None

    def of(self, row: str) -> str:
        return self.sql.replace("{row}", row)


def write_missing_rows(
    table: Table, state: TableState, parts: Parts, fit: Fitting, load: Load, repeat: Repeat
) -> Write | None:
    """Return a write that leaves out the rows which the table holds, or None if the ordinary one cannot repeat any."""
    incremental = table.incremental
    assert incremental is not None
    fields = tuple(field for field in fit.schema or state.schema.fields if field.name in fit.columns)
    own_build = repeat.overlap is Overlap.OWN_BUILD
    if load.always_append and not own_build:
        return None
    if load.replace_by and not own_build:
        return strategies.replace_dates(table, state, fit, _named(fields, load.replace_by))
    scope = strategies.rows_out_of_reach(incremental, state)
    if scope is None:
        return None
    fields = _without_load_times(fields, parts, load, keep_today=not repeat.by_this_task)
    tied = _tied_columns(parts, load)
    dates = _date_columns(fields, load.date.period, tied)
    has_tied, likely = any(date.tied for date in dates), repeat.overlap is Overlap.LIKELY
    exact = bool(dates) and (load.date.period >= DAY or dates[0].has_time)
    if repeat.overlap is Overlap.UNLIKELY and not exact:
        # Nothing tells this date's rows from equal rows of other dates, and the record says that it has none.
        return None
    loaded = load.date.loaded
    # A partitioning column that is not the run's date may have had another value in a row's old version.
    may_move = (
        load.dated and (has_tied or likely) and not (state.partitioning and state.partitioning.field.lower() in tied)
    )
    near = (loaded - load.date.period - DAY, loaded + load.date.period + DAY) if may_move else None
    bounds, partitions = _partitions_concerned(state, fields, near)
    values = {
        "compared": _COMPARED,
        "span": _SPAN,
        "held": _HELD,
        "target": table.target,
        "dates": dates,
        "exact": exact,
        "unlikely": repeat.overlap is Overlap.UNLIKELY,
        "likely": likely,
        "has_tied": has_tied,
        "own_build": own_build,
        "grain": min(load.date.period, DAY) if exact else DAY,
        "period": load.date.period if exact else max(load.date.period, DAY),
        "loaded": loaded,
    }
    held = render(
        "held_rows",
        **values,
        key=_row_key(fields, _OLD),
        conditions=[*partitions, *scope],
        slices=[
            quote_name(field.name) for field in fields if field.key in load.varying_vars and field.type in _SCALARS
        ],
    )
    leading = [
        (
            Phase.PREPARE,
            render("compared_rows", **values, key=_row_key(fields, _NEW), query=fit.query, columns=fit.columns),
        ),
        *((Phase.PREPARE, bound) for bound in bounds),
        (Phase.PREPARE, render("date_span", **values)),
        (Phase.PREPARE, held),
    ]
    if not exact and load.dated and repeat.overlap is Overlap.POSSIBLE and repeat.after_known_build:
        leading += _by_the_build(table, parts, fields, values)
    if verdict := _verdict(table, incremental, parts, fields, load, repeat, exact=exact):
        leading.append((Phase.CHECK, render("stop_if_stale", **values, **verdict)))
    leading.append((Phase.COMPARE, render("drop_held_rows", **values)))
    missing = Fitting(columns=fit.columns, query=f"SELECT * FROM {_COMPARED}", dropped=fit.dropped)
    write = strategies.write_incrementally(table, incremental, state, missing)
    tidy = [f"DROP TABLE {_HELD}", f"DROP TABLE {_COMPARED}"]
    if repeat.by_this_task and incremental.strategy == "append" and _would_repeat_post_operations(parts):
        tidy.insert(1, f"IF NOT EXISTS(SELECT 1 FROM {_COMPARED}) THEN {tidy[1]}; RETURN; END IF")
    return write.after(leading, tidy=tuple(tidy))


def _by_the_build(table: Table, parts: Parts, fields: Fields, values: dict[str, object]) -> list[tuple[Phase, str]]:
    """Return a step that tells rows which the build loaded from equal rows of other dates, in a table with no date."""
    build = parts_of(table.script)
    defined = [statement for statement in parts.before if not statement.persists]
    if not all(any(map(statement.same_as, defined)) for statement in build.before if not statement.persists):
        raise PlanError(
            "nothing was written. The table has no column with the run's date, so its rows cannot show whether its "
            "last build loaded that date. Add such a column, or set `reloads` to `append` for it in airflow.yaml."
        )
    query, staging, tidy = nestable(build.query, _BUILT)
    held = render("held_by_build", **values, key=_row_key(fields, _NEW), query=query)
    return [*staging, *((Phase.PREPARE, step) for step in (held, *tidy))]


def _would_repeat_post_operations(parts: Parts) -> bool:
    """Return whether the post-operations would do their work twice, and can be left out where no row is added."""
    return not (is_repeatable(parts.after) or any(statement.persists for statement in parts.before))


def stop_if_dates_are_lost(
    table: Table, state: TableState, parts: Parts, columns: Fields | None, load: Load, at_risk: DatesAtRisk
) -> str:
    """Return a statement that fails unless the staged rows of a rebuild still have the dates at risk."""
    types = {field.key: field.type for field in state.schema.fields if columns is None}
    types |= {field.key: field.type for field in columns or ()}
    shared = tuple(field for field in state.schema.fields if types.get(field.key) == field.type)
    shared = _without_load_times(shared, parts, load, keep_today=True)
    unique_key = {key.strip("`").lower() for key in table.incremental.unique_key} if table.incremental else set()
    identity = tuple(field for field in shared if field.key in unique_key) or shared
    adding = parts_of(table.incremental.script) if table.incremental else parts
    tied = _tied_columns(adding, load)
    # Such a table takes what is new in its source, so a run's date stands for none of its rows.
    follows_watermark = not load.dated and reads_itself(adding, table.target)
    dates = _date_columns(shared, load.date.period, tied)
    dates = [date for date in dates if date.tied] or dates
    grain = min(load.date.period, DAY) if dates and dates[0].has_time else DAY
    named = show_ranges(at_risk.periods, load.date.period)
    message = (
        f"nothing was rebuilt. The rebuild would drop {named}, which this backfill does not load again. Backfill over "
        "a range that has every date to keep, or drop them with the run parameter `drop_other_dates` "
        "(`--drop-other-dates`). Airflow's own backfill passes over dates that have run, unless it has "
        "`--reprocess-behavior completed`, or on Airflow 2 `--reset-dagruns`."
    )
    # A period holds the rows from its run's date on, whatever the time of day at which runs start.
    starts = ((first + load.date.offset, last + 1 + load.date.offset) for first, last in at_risk.periods)
    return render(
        "stop_if_dates_lost",
        target=table.target,
        staged=REBUILT_ROWS,
        dates=dates,
        grain=grain,
        windows=[(first // grain, max(end // grain - 1, first // grain)) for first, end in starts],
        # Only a tied column can show that a date which has run has no rows.
        have_run=at_risk.have_run and not (follows_watermark or any(date.tied for date in dates)),
        keys=(_row_key(identity, _OLD), _row_key(identity, _NEW)) if identity else None,
        partitions=table_layout.every_partition(state, _OLD),
        message=quote_string(stop_message(message)),
    )


def _verdict(
    table: Table, incremental: Incremental, parts: Parts, fields: Fields, load: Load, repeat: Repeat, *, exact: bool
) -> dict[str, object] | None:
    """Return the values of the check for another version of the date, or None if there can be no such version."""
    from airflow_sqlx.planning.query_analysis import skips_rows_it_holds

    same_source = repeat.by_this_task or load.backfill or load.follows_other_work
    has_versions = load.dated or (same_source and not reads_itself(parts, table.target))
    if repeat.overlap is Overlap.OWN_BUILD or not has_versions:
        return None
    appends = incremental.strategy == "append"
    return {
        "appends": appends,
        "only_new": skips_rows_it_holds(parts, table.target),
        "deletes": _own_deletes(parts, table.target),
        "rows_before": repeat.rows_before,
        "partial_is_late": repeat.newest and exact,
        "message": quote_string(stop_message(_other_version(table, fields, load, appends=appends))),
    }


def _other_version(table: Table, fields: Fields, load: Load, *, appends: bool) -> str:
    which = f"the rows of {show(load.date.moment, load.date.period)}" if load.date.key else "this run's rows"
    found = f"nothing was written. The table seems to hold another version of {which}, and writing would leave both."
    if not appends:
        return (
            f"{found} A merge cannot reach them, because their key is NULL or `updatePartitionFilter` or "
            "`incrementalPredicates` leaves them out. Let the filter include that date, or delete them."
        )
    name = table.canonical_target.name
    dates = (field for field in fields if _date_columns((field,), DAY))
    # A row's time may change, so `replace_by` needs its day.
    column = next((field.name for field in dates if field.type not in ("DATETIME", "TIMESTAMP")), "<its day's column>")
    return (
        f"{found} Say in airflow.yaml what loading a date again does, then clear this task. "
        f"`reloads: {{{name}: {{replace_by: {column}}}}}` replaces the rows that share a value of that column with a "
        f"new row. `reloads: {{{name}: append}}` keeps both."
    )


def _own_deletes(parts: Parts, target: Target) -> list[tuple[str, str]]:
    """Return the alias and the condition of each pre-operation that deletes from the table."""
    deletes = []
    for statement in parts.before:
        if statement.compound or not ((command := statement.commands[0]).starts("DELETE") and command.is_on(target)):
            continue
        rest = command.tokens[command.tokens.index(command.path[-1]) + 1 :]
        where = next((index for index, token in enumerate(rest) if token.word == "WHERE"), None)
        if where is not None and not any(name.startswith("_partition") for name in statement.names):
            alias = rest[where - 1].text if where else quote_name(target.name)
            condition = tokenize(statement.text)[len(command.tokens) - len(rest) + where]
            deletes.append((alias, closed(statement.text[condition.start + len("WHERE") :].strip())))
    return deletes


def _named(fields: Fields, names: tuple[str, ...]) -> Fields:
    by_key = {field.key: field for field in fields if field.type in _SCALARS and not field.repeated}
    if unknown := [name for name in names if name.lower() not in by_key]:
        raise PlanError(f"`reloads` replaces it by {unknown[0]!r}, which is none of its columns: {', '.join(by_key)}.")
    return tuple(by_key[name.lower()] for name in names)


def _without_load_times(fields: Fields, parts: Parts, load: Load, *, keep_today: bool) -> Fields:
    """Return the columns that identify a row. Today's date does, in a snapshot that has no other date."""
    from airflow_sqlx.planning.query_analysis import load_time_columns

    names = load_time_columns(parts, load.upstream, load.run_marks)
    rest = tuple(field for field in fields if field.key not in names)
    if keep_today and not (load.dated and _date_columns(rest, DAY)):
        return tuple(field for field in fields if field in rest or field.type == "DATE")
    return rest


def _tied_columns(parts: Parts, load: Load) -> dict[str, int]:
    """Return the columns that the SQL ties to the run's date, each with its distance from that date."""
    from airflow_sqlx.planning.run_date_columns import run_date_columns

    columns = run_date_columns(parts, load.upstream, load.date) if load.dated else {}
    return {name: moment - load.date.loaded for name, moment in columns.items()}


def _row_key(fields: Fields, row: str) -> str:
    values = [f"{_comparable(field, row + quote_name(field.name))} AS c{index}" for index, field in enumerate(fields)]
    return f"MD5(TO_JSON_STRING(STRUCT({', '.join(values) or '1 AS c0'})))"


def _comparable(field: Field, value: str) -> str:
    """Return a value as the table would store it."""
    if field.repeated:
        # A NULL array is stored as an empty one.
        return f"IF(ARRAY_LENGTH({value}) > 0, TO_JSON_STRING({value}), NULL)"
    if field.type == "FLOAT64":
        # The last digits of a sum depend on the order in which BigQuery adds.
        return f"FORMAT('%.13g', CAST({value} AS FLOAT64))"
    if field.type in ("NUMERIC", "BIGNUMERIC") and "precision" in field.resource:
        return f"ROUND(CAST({value} AS {field.type}), {int(field.resource.get('scale', 0))})"
    return f"CAST({value} AS {field.type})" if field.type in _SCALARS else value


def _date_columns(fields: Fields, period: int, tied: Mapping[str, int] = {}) -> list[_DateColumn]:
    """Return the columns that may hold the run's date. For runs within a day, those with a time, if there are any."""
    days: list[_DateColumn] = []
    times: list[_DateColumn] = []
    labels: list[_DateColumn] = []
    hours = []
    for field in fields:
        if field.repeated:
            continue
        value = "{row}" + quote_name(field.name)
        if field.type in _TIME_TYPES:
            column = _DateColumn(f"UNIX_SECONDS(CAST({value} AS TIMESTAMP))", field.type != "DATE", tied.get(field.key))
            (times if column.has_time else days).append(column)
        elif field.type in ("STRING", "INT64") and _HOUR_NAME.search(field.key):
            hours.append(f"3600 * SAFE_CAST({value} AS INT64)")
        elif field.type in ("STRING", "INT64") and _PERIOD_NAME.search(field.key):
            labels.append(_DateColumn(_period_label(f"CAST({value} AS STRING)"), False, None))
        elif field.type in ("STRING", "INT64") and _DATE_NAME.search(field.key):
            days.append(_DateColumn(_parsed_date(f"CAST({value} AS STRING)"), False, tied.get(field.key)))
    # A day's filter does not say which of its hours is loaded, so such a pair is not tied.
    precise = times + [_DateColumn(f"({day.sql} + {hour})", True, None) for day in days for hour in hours]
    # A month or a year beside a real date would make all of its days look like the run's.
    return precise if period < DAY and precise else days + times or labels


def _parsed_date(text: str) -> str:
    return f"UNIX_SECONDS(CAST(SAFE.PARSE_DATE('%Y%m%d', SUBSTR(REPLACE({text}, '-', ''), 1, 8)) AS TIMESTAMP))"


def _period_label(text: str) -> str:
    """Return the date in a label or, for one such as 2026-W05, a moment that only equal labels share."""
    date = f"IF(LENGTH({text}) >= 8, {_parsed_date(text)}, NULL)"
    return f"IFNULL({date}, MOD(FARM_FINGERPRINT({text}), 1000000) * 1000000000)"


def _partitions_concerned(state: TableState, fields: Fields, near: Range | None) -> tuple[list[str], list[str]]:
    """Return the variables and the condition that keep a comparison to the new rows' partitions.

    With `near`, all partitions are read unless the new rows' lie in that range.
    """
    name = state.partitioning.field.lower() if state.partitioning else ""
    field = next((field for field in fields if field.key == name), None)
    if field is None:
        return [], table_layout.every_partition(state, _OLD)
    column = quote_name(field.name)
    first, last = (f"CAST({end}({column}) AS {field.type})" for end in ("MIN", "MAX"))
    if field.type in ("DATETIME", "TIMESTAMP"):
        # Another version of a row may have another time on the same day.
        first = f"{field.type}_TRUNC({first}, DAY)"
        last = f"{field.type}_ADD({field.type}_TRUNC({last}, DAY), INTERVAL 86399 SECOND)"
        last = f"{field.type}_ADD({last}, INTERVAL 999999 MICROSECOND)"
    if near and field.type in _TIME_TYPES:
        inside = f"IFNULL(LOGICAL_AND(UNIX_SECONDS(CAST({column} AS TIMESTAMP)) BETWEEN {near[0]} AND {near[1]}), TRUE)"
        first = f"IF({inside}, {first}, CAST('0001-01-01' AS {field.type}))"
        last = f"IF({inside}, {last}, CAST('9999-12-31' AS {field.type}))"
    # BigQuery prunes partitions by a variable, but not by a subquery.
    bounds = [
        f"DECLARE sqlx_first DEFAULT (SELECT {first} FROM {_COMPARED})",
        f"DECLARE sqlx_last DEFAULT (SELECT {last} FROM {_COMPARED})",
    ]
    return bounds, [f"({_OLD}{column} BETWEEN sqlx_first AND sqlx_last OR {_OLD}{column} IS NULL)"]
