"""Makes structs behave as in BigQuery: matched by position, expanded by any star, and made by SELECT AS STRUCT."""

from functools import partial
from typing import Any

from local_bigquery.sql.rules import (
    typing,
)
from local_bigquery.sql.rules.datetime import call
from sqlglot import exp

from .tree import (
    Type,
    field_names,
    fields_or_value,
    fresh_name,
    hide,
    identifier,
    is_value,
    named,
    nodes,
    select,
    source_name,
    sources_of,
    star_of,
    table_alias,
    within,
    wrap,
)


def match_structs_by_position(tree: Any, context: Any) -> Any:
    """Take the names off structs that take another's, as in a cast, a UNION, an IF or an INSERT."""
    for node in nodes(tree, exp.Expr):
        if isinstance(node, exp.Cast) and node.to.find(exp.ColumnDef):
            node.set("this", by_position(node.this, node.to))
        for group in peers(node):
            first, *others = [each for each in group if not isinstance(each, exp.Null)] or [None]
            for other in others:
                if isinstance(other, exp.Struct | exp.Array):
                    wrap(other, by_position)
                elif 0 < len(field_names(other.type)) == len(field_names(first.type)):
                    wrap(other, partial(by_position, kind=first.type))
    return tree


def peers(node: Any) -> list[list[Any]]:
    """Return the groups of expressions that must have one type, the one that gives the names first."""
    if isinstance(node, exp.SetOperation):
        return (
            []
            if isinstance(node.parent, exp.SetOperation)
            else [list(each) for each in zip(*result_columns(node), strict=False)]
        )
    if isinstance(node, exp.Insert):
        rows = result_columns(node.expression) if node.expression else []
        return [[node, value] for row in rows for value in row]
    if isinstance(node, exp.Array | exp.In | exp.EQ | exp.NEQ | exp.NullSafeEQ | exp.NullSafeNEQ | exp.ArrayConcat):
        return [[each for each in (node.this, node.expression, *node.expressions) if each]]
    return [[branch for branch in typing._branches(node) if branch]]


def result_columns(query: Any) -> list[list[Any]]:
    """Return the projections of each SELECT of a query, up to its first star."""
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        return result_columns(query.this) + ([] if query.args.get("by_name") else result_columns(query.expression))
    if isinstance(query, exp.Values):
        return [row.expressions for row in query.expressions]
    stars = [each.index for each in query.expressions if star_of(each)]
    return [[each.unalias() for each in query.expressions[: min(stars, default=None)]]]


def by_position(value: Any, kind: Any = None) -> Any:
    """Return a value with no names on its struct's fields, which are those of `kind` unless the value spells them out.

    BigQuery matches the fields of two structs by their positions. DuckDB does so only if one of them has no names.
    """
    inner = [getattr(each, "kind", each) for each in kind.expressions] if kind else []
    if isinstance(value, exp.Struct):
        fields = zip(value.expressions, [*inner, *[None] * len(value.expressions)], strict=False)
        return call("row", *(by_position(field.expression, each) for field, each in fields))
    if isinstance(value, exp.Array) and not any(isinstance(item, exp.Query) for item in value.expressions):
        return exp.Array(expressions=[by_position(item, *inner[:1]) for item in value.expressions])
    if not field_names(kind) or field_names(kind) == field_names(value.type):
        return value
    if isinstance(value, exp.Null | exp.Tuple) or typing.kind(value) == Type.JSON:
        return value
    if kind.this == Type.ARRAY:
        name = fresh_name("item")
        return call(
            "list_transform",
            value,
            exp.Lambda(this=by_position(exp.column(name), *inner), expressions=[identifier(name)]),
        )
    parts = (by_position(call("struct_extract_at", value.copy(), n), each) for n, each in enumerate(inner, 1))
    return exp.If(
        this=exp.Is(this=exp.Paren(this=value.copy()), expression=exp.Null()),
        true=exp.Null(),
        false=call("row", *parts),
    )


def pass_by_position(value: Any, kind: Any) -> Any:
    """Return an argument of a JavaScript function as its parameter's type."""
    return exp.cast(by_position(value, kind), kind) if field_names(kind) else value


def open_struct_parameters(tree: Any, context: Any) -> Any:
    """Read `s.a` in a function's body as a field of the parameter `s`, which the emulator then casts to its type."""
    if isinstance(tree, exp.Create) and tree.kind == "FUNCTION" and tree.expression:
        structs = {each.name.lower() for each in tree.this.expressions if field_names(each.args.get("kind"))}
        structs -= {source_name(source).lower() for each in nodes(tree, exp.Select) for source in sources_of(each)}
        for column in nodes(tree.expression, exp.Column):
            if column.table and column.parts[0].name.lower() in structs:
                column.replace(exp.Dot.build([exp.column(column.parts[0]), *column.parts[1:]]))
    return tree


def compare_tuples_whole(tree: Any, context: Any) -> Any:
    """Compare `(a, b) IN (SELECT AS STRUCT ...)` column by column, which is how DuckDB reads the left side."""
    for each in nodes(tree, exp.In):
        inner = each.args.get("query") and each.args["query"].unnest()
        if isinstance(each.this, exp.Tuple | exp.Struct) and isinstance(inner, exp.Select):
            only = inner.expressions[0].unalias()
            if inner.args.get("kind") == "STRUCT" or isinstance(only, exp.Tuple | exp.Struct):
                if not inner.args.pop("kind", None):
                    inner.set("expressions", values_of(only))
                each.set("this", exp.Tuple(expressions=values_of(each.this)))
    return tree


def values_of(struct: Any) -> list[Any]:
    return [field.expression if isinstance(field, exp.PropertyEQ) else field for field in struct.expressions]


def expand_struct_stars(tree: Any, context: Any) -> Any:
    """Expand `a.b.*` and `f(x).*`. DuckDB takes only one name before a star, so the struct gets one first."""
    for each in nodes(tree, exp.Select):
        structs = {}
        for projection in list(each.expressions):
            if (star := star_of(projection)) and (isinstance(projection, exp.Dot) or projection.args.get("db")):
                value = projection.this if isinstance(projection, exp.Dot) else exp.column(*projection.parts[-2::-1])
                structs[name := fresh_name("struct")] = value
                projection.replace(exp.Column(this=star, table=identifier(name)))
        if any(value.find(exp.AggFunc, exp.Window) for value in structs.values()):
            tree = within(tree, each, partial(spread_after, structs))
            continue
        for name, value in structs.items():
            alias = fresh_name("source")
            source = exp.Subquery(this=exp.Select(expressions=[named(value, name)]), alias=table_alias(alias))
            if each.args.get("from_"):
                each.append("joins", exp.Join(this=source, kind="CROSS"))
            else:
                each.set("from_", exp.From(this=source))
            hide(each, alias, [name], [])
    return tree


def spread_after(structs: dict[str, Any], query: Any) -> Any:
    """Return a query around one that aggregates, which expands the structs that it makes."""
    outer = []
    for projection in list(query.expressions):
        if projection.text("table") in structs:
            projection.replace(named(structs[projection.table], projection.table))
            outer.append(projection)
        else:
            outer.append(exp.column(projection.output_name, quoted=True))
    around = select(outer, query)
    around.set("kind", query.args.pop("kind", None))
    return around


def select_as(tree: Any, context: Any) -> Any:
    """Make SELECT AS STRUCT one value in an expression, and SELECT AS VALUE a struct's columns in a table."""
    for each in nodes(tree, exp.Select):
        kind = each.args.pop("kind", None)
        if kind == "STRUCT" and is_value(each):
            # The branches of a UNION become structs together, and so take the first one's names.
            whole = each
            while isinstance(whole.parent, exp.SetOperation) and whole.arg_key == "this":
                whole = whole.parent
            if not isinstance(whole.parent, exp.SetOperation):
                wrap(whole, rows_as_structs)
        elif kind == "VALUE" and not is_value(each):
            name = (each.parent and each.parent.alias) or "f0_"
            each.set("expressions", [named(each.expressions[0].unalias(), "_value")])
            spread = named(fields_or_value(exp.column("_value")), name)
            tree = within(tree, each, partial(select, [spread]))
    return tree


def rows_as_structs(query: Any) -> Any:
    name = fresh_name("row")
    if not (order := query.args.get("order")):
        return select([exp.column(name)], query, name)
    order = order.copy()
    results = {item.output_name.lower(): item for item in query.expressions}
    for term in (ordered.this for ordered in order.expressions):
        if term.is_int:
            term.replace(query.expressions[term.to_py() - 1].unalias().copy())
        elif isinstance(term, exp.Column) and not term.table and term.name.lower() in results:
            term.replace(results[term.name.lower()].unalias().copy())
    query.append("expressions", named(exp.Window(this=call("dense_rank"), order=order), name))
    packed = exp.var(f"struct_pack(*COLUMNS(* EXCLUDE ({name})))")
    return select([packed], query).order_by(name, copy=False)
