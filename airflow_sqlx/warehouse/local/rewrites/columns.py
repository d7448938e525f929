"""Gives a query's columns the names and the order that BigQuery gives them, and resolves names as it does."""

from functools import partial
from typing import Any

from local_bigquery.sql.rules import (
    parameters,
    query,
    tables,
)
from sqlglot import exp

from .annotation import SUFFIX
from .tree import (
    hide,
    identifier,
    is_path,
    named,
    nodes,
    own_columns,
    select,
    star_of,
    within,
    wrap,
)


def implicit_name(node: Any) -> str:
    """Return the name that BigQuery gives a column or a field that has no alias: that of the last part of a path."""
    node = node.unnest() if isinstance(node, exp.Paren) else node
    is_field = isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier)
    return str(node.name) if is_field or isinstance(node, exp.Column) else ""


def name_paths(tree: Any, context: Any) -> Any:
    """Give columns and struct fields that have no alias the names that BigQuery gives them."""
    for struct in nodes(tree, exp.Struct):
        for number, field in enumerate(list(struct.expressions), 1):
            if not isinstance(field, exp.PropertyEQ):
                name = identifier(implicit_name(field) or f"_field_{number}")
                field.replace(exp.PropertyEQ(this=name)).set("expression", field)
    for each in nodes(tree, exp.Select):
        for number, projection in enumerate(list(each.expressions), 1):
            name = implicit_name(projection) or (f"_field_{number}" if each.args.get("kind") == "STRUCT" else "")
            is_named = isinstance(projection, exp.Alias | exp.Column) and not is_path(projection)
            if name and not (is_named or star_of(projection)):
                wrap(projection, partial(named, name=name))
    return tree


def name_anonymous_columns(tree: Any, context: Any) -> Any:
    """Name a result's other columns `f0_`, `f1_` and so on."""
    first = tree
    while isinstance(first, exp.SetOperation | exp.Subquery):
        first = first.this
    if isinstance(first, exp.Select):
        unnamed = [
            each for each in first.expressions if not (isinstance(each, exp.Alias | exp.Column) or star_of(each))
        ]
        for number, projection in enumerate(unnamed):
            projection.replace(named(projection.copy(), f"f{number}_"))
    return tree


def check_column_names(tree: Any, context: Any) -> Any:
    """Refuse a table with two columns of one name. The emulator takes `a.*, b.*` for two named `*`."""
    if isinstance(tree, exp.Create) and (first := query._projection(tree)):
        plain = exp.Select(expressions=[each.copy() for each in first.expressions if not star_of(each)])
        query.duplicate_columns(exp.Create(expression=plain), context)
    return tree


def prefer_aliases(tree: Any, context: Any) -> Any:
    """Have a name in GROUP BY or ORDER BY mean the query's own column, not its source's of that name."""
    for each in nodes(tree, exp.Select):
        results = {name.lower(): item for item in each.expressions[::-1] if (name := item.output_name)}
        for key in ("group", "order"):
            clause = each.args.get(key)
            for column in own_columns(clause, exp.AggFunc):
                # GROUP BY takes an alias only by itself, not inside an expression.
                is_term = isinstance(column.parent, exp.Group | exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple)
                item = None if column.table or (key == "group" and not is_term) else results.get(column.name.lower())
                if item and column.parent.parent is clause and key == "order":
                    # With a float's type, the emulator would put the name in an expression.
                    column.type = column.type if isinstance(item, exp.Column) else None
                elif item and column.parent is clause and key == "group" and not any(map(star_of, each.expressions)):
                    column.replace(exp.Literal.number(item.index + 1))
                elif item and not item.unalias().is_int:
                    column.replace(exp.Paren(this=item.unalias().copy()))
        for column in own_columns(each.args.get("qualify")):
            item = None if column.table else results.get(column.name.lower())
            if item and is_path(item.unalias()):
                column.replace(item.unalias().copy())
        # Only the query's own copy of an expression has types, and both must be rewritten alike.
        for ordered in each.args["order"].expressions if each.args.get("order") else ():
            same = next((item.unalias() for item in each.expressions if item.unalias() == ordered.this), None)
            if same and not isinstance(same, exp.Column | exp.Literal):
                ordered.set("this", same.copy())
    for union in nodes(tree, exp.SetOperation):
        if union.args.get("order"):
            tree = within(tree, union, order_outside)
    return tree


def order_outside(union: Any) -> Any:
    """Return a query that orders a UNION's rows. DuckDB orders a UNION itself only by its bare columns."""
    outer = select([exp.Star()], union)
    for key in ("order", "limit", "offset", "with_"):
        outer.set(key, union.args.pop(key, None))
    return outer


def read_variable(node: Any, context: Any) -> Any:
    """Read a script's variable, or a field at any depth in it, unless a column has its name."""
    if not isinstance(node, exp.Column) or node.meta.get("is_column"):
        return node
    if len(node.parts) > 2 and node.parts[0].name.lower() in context.variables:
        return exp.Dot.build([parameters.variable(exp.column(node.parts[0].name), context), *node.parts[1:]])
    return parameters.variable(node, context)


def using_columns_first(tree: Any, context: Any) -> Any:
    """Have `*` start with the columns that JOIN ... USING names. DuckDB leaves them where the left side has them."""
    for each in nodes(tree, exp.Select):
        keys = [key.name for join in each.args.get("joins", [])[::-1] for key in join.args.get("using") or ()]
        for star in [projection for projection in each.expressions if keys and isinstance(projection, exp.Star)]:
            left_out = {column.name.lower() for column in star.args.get("except_") or ()}
            replaced = {item.alias.lower(): item for item in star.args.get("replace") or ()}
            first = []
            for key in keys:
                if key.lower() not in left_out:
                    left_out.add(key.lower())
                    first.append(
                        replaced[key.lower()].pop() if key.lower() in replaced else exp.column(key, quoted=True)
                    )
                    star.append("except_", exp.column(key, quoted=True))
            star.replace([*first, star.copy()])
    return tree


def union_by_name(tree: Any, context: Any) -> Any:
    """Drop FULL from FULL UNION ALL BY NAME, which is what DuckDB's BY NAME means."""
    for union in nodes(tree, exp.Union):
        if union.args.get("by_name") and union.side in ("FULL", "") and union.kind != "INNER":
            union.set("side", None)
            union.set("kind", None)
    return tree


def name_pivot_columns(tree: Any, context: Any) -> Any:
    """Name a PIVOT's columns `aggregate_value`, and `_1` for a number. DuckDB gives `value_aggregate`, and `1`."""
    for pivot in nodes(tree, exp.Pivot):
        if pivot.args.get("unpivot"):
            continue
        renamed = []
        for value in list(pivot.args["fields"][0].expressions):
            label = value.alias or ("NULL" if isinstance(value, exp.Null) else value.name or value.sql())
            for aggregate in pivot.expressions:
                prefix = aggregate.alias
                wanted = f"{prefix}_{label}" if prefix or label[:1].isdecimal() else label
                renamed.append(named(exp.column(f"{label}_{prefix}" if prefix else label, quoted=True), wanted))
        source, outer = pivot.parent, exp.Select(expressions=[exp.Star(rename=renamed)])
        source.replace(exp.Subquery(this=outer, alias=pivot.args.pop("alias", None)))
        outer.set("from_", exp.From(this=source))
    return tree


def wildcard_table(node: Any, context: Any) -> Any:
    """Read every row of a wildcard's tables, which may differ in their columns, and keep the suffix out of stars."""
    if not (isinstance(node, exp.Table) and node.name.endswith("*")):
        return node
    query = node.parent_select
    shards = tables.wildcard_table(node.copy(), context)
    for union in shards.find_all(exp.Union):
        union.set("distinct", False)
        union.set("by_name", True)
    if query:
        hide(query, shards.alias, [SUFFIX], [SUFFIX])
    return shards
