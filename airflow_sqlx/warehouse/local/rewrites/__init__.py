"""Rewrites of sqlglot's tree, for the SQL that the emulator refuses or reads in another way than BigQuery.

Like `server.py`, which loads it, this package runs in the emulator's environment, where `airflow_sqlx` cannot be
imported. Its rewrites join the emulator's own rules: those for a whole statement run in order, and then the others
run on each node, from the leaves up.
"""

from local_bigquery.sql import rules

from . import annotation, arrays, columns, functions, messages, statements, structs

# These of the emulator's rules give way to ours.
REPLACED = (
    rules.columns.anonymous_columns,
    rules.arrays.unnest_offsets,
    rules.arrays.anonymous_structs,
    rules.query.duplicate_columns,
    rules.typing.annotate,
)
# These build DuckDB's forms, in which sqlglot finds no types and we find no aggregates, so they wait for our rules.
DELAYED = (
    rules.query.limited_aggregates,
    rules.query.byte_string_aggregates,
    rules.query.unpivot_order,
    rules.query.hll_count,
    rules.arrays.checked_offsets,
    rules.arrays.count_if_default,
)


def install() -> None:
    """Put the rewrites among the emulator's rules."""
    theirs = [rule for rule in rules.STATEMENT_RULES if rule not in REPLACED + DELAYED]
    tables_named = theirs.index(rules.tables.qualify) + 1
    rules.STATEMENT_RULES[:] = [
        functions.mark_safe_arguments,
        arrays.unnest_outer_paths,
        structs.open_struct_parameters,
        columns.name_paths,
        columns.name_anonymous_columns,
        columns.check_column_names,
        *theirs[:tables_named],
        annotation.annotate,
        *theirs[tables_named:],
        columns.prefer_aliases,
        structs.compare_tuples_whole,
        structs.match_structs_by_position,
        arrays.follow_array_paths,
        arrays.look_up_in_arrays,
        arrays.unnest_with_fields,
        columns.using_columns_first,
        structs.expand_struct_stars,
        structs.select_as,
        columns.union_by_name,
        columns.name_pivot_columns,
        functions.numeric_result,
        functions.aggregate_without_nulls,
        *DELAYED,
    ]
    ours = {
        rules.tables.wildcard_table: columns.wildcard_table,
        rules.parameters.variable: annotation.keep_type(columns.read_variable),
        rules.safe.safe_function: functions.safe_function,
    }
    rules.NODE_RULES[:] = [
        functions.text_function,
        functions.convert,
        functions.wide_integer,
        *(ours.get(rule, rule) for rule in rules.NODE_RULES),
        functions.result_type,
    ]
    rules.datetime._rewrite = functions.date_function
    rules.udfs._coerce = structs.pass_by_position
    annotation.install()
    statements.install()
    messages.install()
