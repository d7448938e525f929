"""Generates the built-in assertions that a table's `assertions` config asks for."""

import re
from collections.abc import Iterator

from airflow_sqlx.compiler.linking.action_config import Config
from airflow_sqlx.compiler.linking.naming import Names, Node
from airflow_sqlx.graph.model import Sql, Target
from airflow_sqlx.sql.filters import every_partition_filter
from airflow_sqlx.sql.tokens import closed

# The column in `day`, `DATE(at)`, `TIMESTAMP_TRUNC(at, DAY)` or `RANGE_BUCKET(id, ...)`.
PARTITION_COLUMN = r"[\s(]*(?:\w+\s*\([\s(]*)*(`[^`]+`|\w+)"
ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})


def built_in_assertions(table: Node, names: Names) -> Iterator[Node]:
    """Yield an assertion for each of the table's unique keys, and one for all of its row conditions."""
    dataset = table.config.dataset_of_assertions
    prefix = f"{names.settings.builtin_assertion_prefix}_" if names.settings.builtin_assertion_prefix else ""
    # A config has no self(), so a row condition that reads the table spells out its name, often without the project.
    targets = table.target, Target("", table.target.dataset, table.target.name)
    for label, query in _queries(table):
        ending = f"_{table.known_as.name}_assertions_{label}"
        name = f"{prefix}{dataset or names.settings.default_dataset}{ending}"
        node = names.node_for(Config("assertion", table.config.place, name=name), table.canonical.dataset + ending)
        node.parent, node.query = table, Sql.generated(query, table.config.place, targets)
        yield node


def _queries(table: Node) -> Iterator[tuple[str, str]]:
    config = table.config
    source, partitions = f"FROM `{table.target}`", _every_partition(config)
    for index, key in enumerate([config.asserted_key] if config.asserted_key else config.asserted_keys):
        columns = ", ".join(map(_embedded, key))
        rows = f"{source}\n  WHERE {partitions}" if partitions else source
        counts = f"  SELECT {columns}, COUNT(1) AS index_row_count\n  {rows}\n  GROUP BY {columns}"
        yield f"uniqueKey_{index}", f"SELECT *\nFROM (\n{counts}\n) AS data\nWHERE index_row_count > 1"
    if conditions := [*config.row_conditions, *(f"{column} IS NOT NULL" for column in config.non_null)]:
        where = f"WHERE {partitions} AND" if partitions else "WHERE"
        queries = (
            f"SELECT '{condition.translate(ESCAPES)}' AS failing_row_condition, *\n"
            f"{source}\n{where} NOT ({_embedded(condition)})"
            for condition in conditions
        )
        yield "rowConditions", "\nUNION ALL\n".join(queries)


def _embedded(sql: str) -> str:
    """Return a user's expression in a form that more SQL can follow: no final semicolon, and no open comment."""
    return closed(sql.rstrip().removesuffix(";"))


def _every_partition(config: Config) -> str:
    """Return a filter that keeps every row if the table requires a partition filter, or else "".

    The column is read from the config, since the table may not exist yet.
    """
    as_option = config.additional_options.get("require_partition_filter", "").strip().lower() == "true"
    column = (config.require_partition_filter or as_option) and re.match(PARTITION_COLUMN, config.partition_by)
    return every_partition_filter(column[1]) if column else ""
