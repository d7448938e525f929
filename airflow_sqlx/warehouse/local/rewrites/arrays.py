"""Makes UNNEST behave as in BigQuery, where an element's fields are columns and the array's order is kept."""

from typing import Any

from local_bigquery.sql.rules.datetime import call
from sqlglot import exp

from .tree import (
    Type,
    fields_or_value,
    fresh_name,
    hide,
    identifier,
    is_scalar_subquery,
    is_value,
    named,
    nodes,
    own_columns,
    source_name,
    sources_of,
    star_of,
    table_alias,
)

# What is safe inside one of DuckDB's lambdas.
PLAIN = (
    exp.Column,
    exp.Identifier,
    exp.Literal,
    exp.DataType,
    exp.Cast,
    exp.Coalesce,
    exp.Lower,
    exp.EQ,
    exp.Connector,
)


def unnest_outer_paths(tree: Any, context: Any) -> Any:
    """Read `FROM t.items` as `FROM UNNEST(t.items)`, where `t` is a source of a query around it."""
    for table in nodes(tree, exp.Table):
        outer, parts = table.parent_select, table.parts
        while outer and len(parts) > 1 and not any(part.args.get("quoted") for part in parts):
            outer = outer.parent_select if is_value(outer) else None
            if outer and parts[0].name.lower() in (source_name(each).lower() for each in sources_of(outer)):
                alias = exp.TableAlias(columns=[identifier(table.alias_or_name)])
                table.replace(exp.Unnest(expressions=[exp.column(*(part.copy() for part in parts[::-1]))], alias=alias))
                break
    return tree


def follow_array_paths(tree: Any, context: Any) -> Any:
    """Read `UNNEST(items.name)`, where `items` is an array, as that field of every element."""
    for unnest in nodes(tree, exp.Unnest):
        path = unnest.expressions[0]
        if kind := path.meta.get("array_type"):
            field = exp.Lambda(
                this=exp.Dot(this=exp.var("_item"), expression=path.this), expressions=[identifier("_item")]
            )
            values = call("list_transform", exp.column(*path.parts[-2::-1]), field)
            fields = {each.name.lower(): each.kind for each in kind.expressions[0].expressions}
            is_nested = path.name.lower() in fields and fields[path.name.lower()].is_type(Type.ARRAY)
            path.replace(call("flatten", values) if is_nested else values)
    return tree


def look_up_in_arrays(tree: Any, context: Any) -> Any:
    """Turn `(SELECT value FROM UNNEST(params) WHERE key = 'x')` into list functions.

    A GA4 model has a hundred of these, and DuckDB takes many seconds to plan them as joins.
    """
    for each in nodes(tree, exp.Select):
        clauses = {key for key, clause in each.args.items() if clause}
        if clauses != {"expressions", "from_", "where"} or len(each.expressions) > 1 or not is_scalar_subquery(each):
            continue
        (unnest,), value, condition = sources_of(each), each.expressions[0].unalias(), each.args["where"].this
        if not isinstance(unnest, exp.Unnest) or unnest.args.get("offset") or value.is_star:
            continue
        parts = [*value.walk(), *condition.walk()]
        alias, fields = source_name(unnest).lower(), element_fields(unnest)
        paths = [part for part in parts if isinstance(part, exp.Column)]
        if not all(isinstance(part, PLAIN) for part in parts) or any(
            path.parts[0].name.lower() not in (alias, *fields) for path in paths
        ):
            continue
        for path in paths:
            steps = path.parts[1:] if path.parts[0].name.lower() == alias else path.parts
            path.replace(exp.Dot.build([exp.var("_item"), *steps]) if steps else exp.var("_item")).type = path.type
        item = [identifier("_item")]
        found = call("list_filter", unnest.expressions[0], exp.Lambda(this=each.args["where"].this, expressions=item))
        values = call(
            "list_transform", found, exp.Lambda(this=each.expressions[0].unalias(), expressions=[identifier("_item")])
        )
        is_several = exp.GT(this=call("len", found.copy()), expression=exp.Literal.number(1))
        error = call("_raise", "Scalar subquery produced more than one element")
        result = exp.Paren(this=exp.If(this=is_several, true=error, false=call("list_extract", values, 1)))
        result.type = value.type
        each.parent.replace(result)
    return tree


def element_type(unnest: Any) -> Any:
    array = unnest.expressions[0]
    return next(iter(array.type.expressions), None) if array.is_type(Type.ARRAY) else None


def element_fields(unnest: Any) -> list[str]:
    element = element_type(unnest)
    return [field.name.lower() for field in element.expressions] if element and element.is_type(Type.STRUCT) else []


def unnest_with_fields(tree: Any, context: Any) -> Any:
    """Turn each UNNEST in a FROM into a subquery whose columns are the element, its fields and its offset."""
    for unnest in nodes(tree, exp.Unnest):
        clause = unnest.parent
        if isinstance(clause, exp.From | exp.Join) and unnest.arg_key == "this":
            if isinstance(clause, exp.Join) and clause.side and not (clause.args.get("on") or clause.args.get("using")):
                clause.set("on", exp.true())
            replace_unnest(unnest, clause.parent)
    return tree


def replace_unnest(unnest: Any, query: Any) -> None:
    array, offset = unnest.expressions[0], unnest.args.get("offset")
    name = (unnest.args.get("alias") and source_name(unnest)) or fresh_name("element")
    element, fields = element_type(unnest), element_fields(unnest)
    is_scalar = bool(element and not element.is_type(Type.STRUCT, Type.UNKNOWN, Type.NULL))
    stars = [each for each in query.expressions if star_of(each) and each.text("table").lower() in ("", name.lower())]
    spread = fields_or_value(exp.column("_element", "_array"))
    whole, hidden = named(exp.column("_element", "_array"), name), []
    if is_scalar:
        projections = [whole]
    elif name.lower() in fields or (stars and not fields):
        projections = [named(spread, name)]
    else:
        projections, hidden = [whole, named(spread, fresh_name("value"))], [name]
    position = exp.column("_position", "_array")
    if unordered := order_takers(query, unnest):
        hidden.append(order := fresh_name("position"))
        projections.append(named(position.copy(), order))
        for taker in unordered:
            ordering = exp.Order(expressions=[exp.Ordered(this=exp.column(order, name, quoted=True))])
            if taker is query:
                query.set("order", ordering)
            else:
                ordering.set("this", taker.this)
                taker.set("this", ordering)
    if offset:
        projections.append(named(exp.Sub(this=position, expression=exp.Literal.number(1)), offset.name))
    hide(query, name, hidden, [*hidden, *([offset.name] if offset else [])])
    if projections[0] is whole and isinstance(query, exp.Select):
        # The element's name hides a column of another source, as in `FROM t, UNNEST(tags) AS tags`.
        for clause in (*query.expressions, *map(query.args.get, ("where", "group", "qualify"))):
            for column in own_columns(clause):
                if not column.table and column.name.lower() == name.lower():
                    column.set("table", identifier(name))
    rows = exp.Table(this=call("unnest", array), ordinality=True, alias=table_alias("_array", "_element", "_position"))
    unnest.replace(
        exp.Subquery(this=exp.Select(expressions=projections, from_=exp.From(this=rows)), alias=table_alias(name))
    )


def order_takers(query: Any, unnest: Any) -> list[Any]:
    """Return the query, or its aggregates, if their result follows the array's order. DuckDB does not keep that."""
    if not isinstance(query, exp.Select) or len(sources_of(query)) > 1:
        return []
    aggregates = [each for each in query.find_all(exp.AggFunc) if each.parent_select is query]
    if aggregates or any(map(query.args.get, ("order", "group", "distinct"))):
        lists = [each for each in aggregates if isinstance(each, exp.ArrayAgg | exp.GroupConcat)]
        plain = [each for each in lists if not isinstance(each.this, exp.Order | exp.Distinct | exp.Limit)]
        return [each for each in plain if not each.find_ancestor(exp.Window)]
    return [query] if isinstance(query.parent, exp.Array) or query.args.get("limit") else []
