"""Notes the type of each expression of a statement, which many rules depend on."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import duckdb
from local_bigquery.catalog import names
from local_bigquery.engine import database, types
from local_bigquery.errors import BigQueryError
from local_bigquery.sql import script
from local_bigquery.sql.rules import (
    parameters,
    typing,
)
from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer import qualify_columns
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify

from .tree import (
    Type,
    field_names,
    fresh_name,
    identifier,
    named,
    nodes,
    wrap,
)

SUFFIX = "_TABLE_SUFFIX"
qualify_select = qualify_columns._qualify_columns
start_interpreter = script.Interpreter.__init__


def annotate(tree: Any, context: Any) -> Any:
    """Note each expression's type on it, as far as sqlglot can tell. The emulator's own way stops at `SELECT *`."""
    copy = tree.copy()
    twins = list(zip(tree.walk(), copy.walk(), strict=True))
    if isinstance(copy, exp.Update | exp.Delete):
        copy = as_query(copy)
    twins = [(node, as_known_function(twin)) for node, twin in twins]
    schema = schema_for(copy, context)
    # Qualifying replaces projections that have no alias, and fails on a position that it cannot follow.
    for node in nodes(copy, exp.Column, exp.Literal):
        if node.is_int and isinstance(node.parent, exp.Group | exp.Ordered):
            node.replace(exp.Null())
        elif isinstance(node, exp.Column) and isinstance(node.parent, exp.Select) and not node.is_star:
            wrap(node, partial(named, name=node.name))
    # It also replaces the path to a struct's field, whose type is then on what has taken its place.
    places = [(node, twin, twin.parent, twin.arg_key, twin.index) for node, twin in twins]
    try:
        options = dict.fromkeys(("validate_qualify_columns", "quote_identifiers", "expand_alias_refs"), False)
        qualify(copy, dialect="bigquery", schema=schema, allow_partial_qualification=True, **options)  # type: ignore[arg-type]
        type_variables(copy, twins, context)
        annotate_types(copy, schema=schema, dialect="bigquery")
    except Exception:
        return typing.annotate(tree, context)
    for node, twin, parent, key, index in places:
        if isinstance(node, exp.Column) and (now := parent and parent.args.get(key)):
            twin = now if index is None else now[min(index, len(now) - 1)]
        if twin.type and not isinstance(node, exp.DataType):
            node.type = twin.type
        if isinstance(node, exp.Column) and isinstance(twin, exp.Dot) and twin.this.is_type(Type.ARRAY):
            node.meta["array_type"] = twin.this.type
    # An error about a missing name should not point at a place where that name was found.
    found = (each for each in tree.find_all(exp.Column, exp.Dot) if each.type and not each.is_type(Type.UNKNOWN))
    context.found_names = {name.meta.get("start") for each in found for name in each.find_all(exp.Identifier)}
    for bracket in nodes(tree, exp.Bracket):
        path = bracket.this
        while isinstance(path, exp.Dot | exp.Bracket) and not path.is_type(Type.JSON):
            path = path.this
        bracket.meta["json"] = path.is_type(Type.JSON)
    return tree


def schema_for(tree: Any, context: Any) -> dict[str, Any]:
    """Give each table in the tree a name of three parts, and return the types of their columns by those names."""
    created = names.target(tree) if isinstance(tree, exp.Create) else None
    ctes = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    read = [table for table in tree.find_all(exp.Table) if table is not created]
    for table in read:
        if table.name.endswith("*"):
            table.set("catalog", identifier(table.catalog or context.project_id))
            table.set("db", identifier(table.db or context.dataset_id or ""))
        elif not table.db and table.name.lower() in context.temporary - ctes:
            table.set("catalog", identifier("temp"))
            table.set("db", identifier("main"))
    schema: dict[str, Any] = {}
    for project, dataset, name in {(table.catalog, table.db, table.name) for table in read if table.catalog}:
        stored, suffix = name, {}
        if name.endswith("*"):
            shards = [shard for shard, *_ in database.objects(project, dataset) if shard.startswith(name[:-1])]
            stored, suffix = max(shards, default=name), {SUFFIX: "STRING"}
        with nullcontext(context.cursor) if project == "temp" else database.cursor() as cursor:
            if found := column_types(cursor, database.quote(project, dataset, stored)):
                schema.setdefault(project, {}).setdefault(dataset, {})[name] = found | suffix
    return schema


def column_types(cursor: Any, table: str) -> dict[str, str]:
    """Return the BigQuery type of each column of a table, or nothing if it cannot be read."""
    with suppress(duckdb.Error, BigQueryError):
        relation = cursor.sql(f"SELECT * FROM {table}")
        return {field.name: types.bigquery_type(field) for field in map(types.field, relation.columns, relation.types)}
    return {}


def as_known_function(node: Any) -> Any:
    """Put sqlglot's own function, whose type it knows, in the place of a call of one of the emulator's macros."""
    if isinstance(node, exp.Anonymous) and node.name.startswith("bq.main."):
        with suppress(Exception):
            return node.replace(
                exp.func(node.name.removeprefix("bq.main."), *node.expressions, dialect="bigquery", copy=False)
            )
    return node


def qualify_what_is_known(*args: Any, **kwargs: Any) -> None:
    """Qualify the columns of one SELECT. One that sqlglot cannot place must not cost the whole statement its types."""
    with suppress(OptimizeError):
        qualify_select(*args, **kwargs)


def as_query(change: Any) -> Any:
    """Return a SELECT of an UPDATE's or a DELETE's own nodes, since sqlglot finds types only in a query."""
    others = [change.args["from_"].this] if change.args.get("from_") else []
    joins = [exp.Join(this=table) for table in others] + [
        join for each in others for join in each.args.pop("joins", None) or ()
    ]
    values = [named(each.expression, fresh_name("value")) for each in change.expressions]
    return exp.Select(expressions=values, from_=exp.From(this=change.this), joins=joins, where=change.args.get("where"))


def type_variables(copy: Any, twins: list[tuple[Any, Any]], context: Any) -> None:
    """Put variables and a function's parameters in the qualified copy as typed NULLs. A column hides a variable."""
    is_function = isinstance(copy, exp.Create) and copy.kind == "FUNCTION"
    declared = {each.name.lower(): each.args.get("kind") for each in copy.this.expressions} if is_function else {}
    for node, twin in twins:
        if not isinstance(node, exp.Column) or node.table:
            continue
        node.meta["is_column"] = bool(twin.table)
        # A struct that is passed may have other names than its parameter declares.
        kind = None if field_names(kind := declared.get(node.name.lower())) else kind
        if variable := context.variables.get(node.name.lower()):
            kind = column_types(context.cursor, variable).get(parameters.VALUE)
        if kind and not twin.table:
            twin.replace(exp.cast(exp.Null(), kind, dialect="bigquery"))


def keep_type(rule: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Return a rule whose result has the type of the node that it replaces, for the rules of the nodes around it."""

    def apply(node: Any, context: Any) -> Any:
        result = rule(node, context)
        if result is not node and not result.type:
            result.type = node.type
        return result

    return apply


def start_script(interpreter: Any, cursor: Any, context: Any, *args: Any) -> None:
    """Let the rules reach a script's cursor, which alone sees its variables and temporary tables."""
    context.cursor = cursor
    start_interpreter(interpreter, cursor, context, *args)


def install() -> None:
    script.Interpreter.__init__ = start_script
    qualify_columns._qualify_columns = qualify_what_is_known
