"""Rewrites a statement's tree where DuckDB reads names, structs and arrays in another way than BigQuery.

Like `server.py`, which loads it, this runs in the emulator's environment. Each rewrite joins the emulator's own list of
rules, which it applies to every statement on its way to DuckDB.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count
from typing import Any

import duckdb
from local_bigquery.catalog import names
from local_bigquery.engine import database, types
from local_bigquery.errors import BigQueryError
from local_bigquery.sql import script
from local_bigquery.sql.rules import (
    NODE_RULES,
    STATEMENT_RULES,
    arrays,
    columns,
    parameters,
    query,
    tables,
    typing,
    udfs,
)
from local_bigquery.sql.rules.datetime import call
from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify

Type = exp.DataType.Type
SUFFIX = "_TABLE_SUFFIX"
numbers = count()
start_interpreter = script.Interpreter.__init__


def fresh_name(prefix: str) -> str:
    return f"_{prefix}_{next(numbers)}"


def nodes(tree: Any, *kinds: Any) -> list[Any]:
    """Return the nodes of these kinds, each after those inside it."""
    return list(tree.find_all(*kinds, bfs=False))[::-1]


def wrap(node: Any, build: Callable[[Any], Any]) -> Any:
    """Put what `build` makes around the node in the node's place, and return that."""
    placeholder = node.replace(exp.Null())
    return placeholder.replace(build(node))


def within(tree: Any, node: Any, build: Callable[[Any], Any]) -> Any:
    """Wrap a node that may be the tree's root, and return the tree."""
    if node is tree:
        return build(node)
    wrap(node, build)
    return tree


def select(projections: list[Any], source: Any, alias: str = "") -> Any:
    """Return a SELECT from a subquery."""
    subquery = exp.Subquery(this=source, alias=table_alias(alias) if alias else None)
    return exp.Select(expressions=projections, from_=exp.From(this=subquery))


def table_alias(name: str, *column_names: str) -> Any:
    return exp.TableAlias(this=identifier(name), columns=[identifier(each) for each in column_names])


def identifier(name: str) -> Any:
    return exp.to_identifier(name, quoted=True)


def named(value: Any, name: str) -> Any:
    return exp.Alias(this=value, alias=identifier(name))


def implicit_name(node: Any) -> str:
    """Return the name that BigQuery gives a column or a field that has no alias: that of the last part of a path."""
    node = node.unnest() if isinstance(node, exp.Paren) else node
    is_field = isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier)
    return str(node.name) if is_field or isinstance(node, exp.Column) else ""


def star_of(node: Any) -> Any:
    """Return the star of `*` or `path.*`, or None for another projection."""
    star = node.this if isinstance(node, exp.Column) else node.expression if isinstance(node, exp.Dot) else node
    return star if isinstance(star, exp.Star) else None


def hide(query: Any, source: str, from_all: list[str], from_source: list[str]) -> None:
    """Leave columns of a source out of the query's `*` and `source.*`."""
    for projection in query.expressions:
        if isinstance(projection, exp.Star):
            hidden = [exp.column(name, source, quoted=True) for name in from_all]
        elif isinstance(projection, exp.Column) and projection.is_star and projection.table.lower() == source.lower():
            hidden = [exp.column(name, quoted=True) for name in from_source]
        else:
            continue
        for column in hidden:
            star_of(projection).append("except_", column)


def sources_of(query: Any) -> list[Any]:
    clauses = (query.args.get("from_"), *query.args.get("joins", ()))
    return [clause.this for clause in clauses if clause]


def source_name(source: Any) -> str:
    alias = source.args.get("alias")
    return str(alias.columns[0].name if alias and alias.columns else source.alias_or_name)


def own_columns(clause: Any, *barriers: Any) -> Iterator[Any]:
    """Yield the columns of a clause that are not in a subquery, or in a node of the given kinds."""
    found = clause.walk(prune=lambda node: isinstance(node, (exp.Query, *barriers))) if clause else ()
    return iter([node for node in found if isinstance(node, exp.Column)])


def is_value(query: Any) -> bool:
    """Return whether a query is an expression, as opposed to a table or a whole statement."""
    while isinstance(query.parent, exp.Subquery | exp.SetOperation):
        query = query.parent
    parent = query.parent
    if isinstance(parent, exp.Create):
        return bool(parent.kind == "FUNCTION" and not parent.meta.get("table_function"))
    is_source = isinstance(parent, exp.Join) and query.arg_key == "this"
    return not (parent is None or is_source or isinstance(parent, exp.From | exp.CTE | exp.Insert | exp.Export))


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


def open_struct_parameters(tree: Any, context: Any) -> Any:
    """Read `s.a` in a function's body as a field of the parameter `s`, which the emulator then casts to its type."""
    if isinstance(tree, exp.Create) and tree.kind == "FUNCTION" and tree.expression:
        structs = {each.name.lower() for each in tree.this.expressions if field_names(each.args.get("kind"))}
        structs -= {source_name(source).lower() for each in nodes(tree, exp.Select) for source in sources_of(each)}
        for column in nodes(tree.expression, exp.Column):
            if column.table and column.parts[0].name.lower() in structs:
                column.replace(exp.Dot.build([exp.column(column.parts[0]), *column.parts[1:]]))
    return tree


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


def column_types(cursor: Any, table: str) -> dict[str, str]:
    """Return the BigQuery type of each column of a table, or nothing if it cannot be read."""
    with suppress(duckdb.Error, BigQueryError):
        relation = cursor.sql(f"SELECT * FROM {table}")
        return {field.name: types.bigquery_type(field) for field in map(types.field, relation.columns, relation.types)}
    return {}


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


def annotate(tree: Any, context: Any) -> Any:
    """Note each expression's type on it, as far as sqlglot can tell. The emulator's own way stops at `SELECT *`."""
    copy = tree.copy()
    twins = list(zip(tree.walk(), copy.walk(), strict=True))
    if isinstance(copy, exp.Update | exp.Delete):
        copy = as_query(copy)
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
    for bracket in nodes(tree, exp.Bracket):
        path = bracket.this
        while isinstance(path, exp.Dot | exp.Bracket) and not path.is_type(Type.JSON):
            path = path.this
        bracket.meta["json"] = path.is_type(Type.JSON)
    return tree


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


def read_variable(node: Any, context: Any) -> Any:
    """Read a script's variable, or a field at any depth in it, unless a column has its name."""
    if not isinstance(node, exp.Column) or node.meta.get("is_column"):
        return node
    if len(node.parts) > 2 and node.parts[0].name.lower() in context.variables:
        return exp.Dot.build([parameters.variable(exp.column(node.parts[0].name), context), *node.parts[1:]])
    return parameters.variable(node, context)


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
        # Only the query's own copy of an expression has types, and both must be rewritten alike.
        for ordered in each.args["order"].expressions if each.args.get("order") else ():
            same = next((item.unalias() for item in each.expressions if item.unalias() == ordered.this), None)
            if same and not isinstance(same, exp.Column | exp.Literal):
                ordered.set("this", same.copy())
    for union in nodes(tree, exp.SetOperation):
        if union.args.get("order"):
            tree = within(tree, union, order_outside)
    return tree


def is_path(node: Any) -> bool:
    return len(node.parts) > 1 if isinstance(node, exp.Column) else isinstance(node, exp.Dot)


def order_outside(union: Any) -> Any:
    """Return a query that orders a UNION's rows. DuckDB orders a UNION itself only by its bare columns."""
    outer = select([exp.Star()], union)
    for key in ("order", "limit", "offset", "with_"):
        outer.set(key, union.args.pop(key, None))
    return outer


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


def field_names(kind: Any) -> list[str]:
    return [field.name.lower() for field in kind.find_all(exp.ColumnDef, bfs=False)] if kind else []


def result_columns(query: Any) -> list[list[Any]]:
    """Return the projections of each SELECT of a query, up to its first star."""
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        return result_columns(query.this) + ([] if query.args.get("by_name") else result_columns(query.expression))
    if isinstance(query, exp.Values):
        return [row.expressions for row in query.expressions]
    stars = [each.index for each in query.expressions if star_of(each)]
    return [[each.unalias() for each in query.expressions[: min(stars, default=None)]]]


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
    element = next(iter(array.type.expressions), None) if array.is_type(Type.ARRAY) else None
    fields = [field.name.lower() for field in element.expressions] if element and element.is_type(Type.STRUCT) else []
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
            wrap(each, rows_as_structs)
        elif kind == "VALUE" and not is_value(each):
            name = (each.parent and each.parent.alias) or "f0_"
            each.set("expressions", [named(each.expressions[0].unalias(), "_value")])
            spread = named(fields_or_value(exp.column("_value")), name)
            tree = within(tree, each, partial(select, [spread]))
    return tree


def fields_or_value(value: Any) -> Any:
    """Return a projection that gives a struct's fields and any other value itself, so the type need not be known."""
    depth = exp.Kwarg(this=exp.var("max_depth"), expression=exp.Literal.number(2))
    return call("unnest", exp.Array(expressions=[value]), depth)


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


def check_column_names(tree: Any, context: Any) -> Any:
    """Refuse a table with two columns of one name. The emulator takes `a.*, b.*` for two named `*`."""
    if isinstance(tree, exp.Create) and (first := query._projection(tree)):
        plain = exp.Select(expressions=[each.copy() for each in first.expressions if not star_of(each)])
        query.duplicate_columns(exp.Create(expression=plain), context)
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


def install() -> None:
    """Put the rewrites among the emulator's rules. Those that read types, ours and its own, come after `annotate`."""
    replaced = (columns.anonymous_columns, arrays.unnest_offsets, arrays.anonymous_structs, typing.annotate)
    replaced += (query.duplicate_columns,)
    moved = [query.limited_aggregates, query.byte_string_aggregates, query.unpivot_order, query.hll_count]
    moved += [arrays.checked_offsets, arrays.count_if_default]
    rules = [rule for rule in STATEMENT_RULES if rule not in (*replaced, *moved)]
    after_tables = rules.index(tables.qualify) + 1
    STATEMENT_RULES[:] = [
        *(unnest_outer_paths, open_struct_parameters, name_paths, name_anonymous_columns, check_column_names),
        *rules[:after_tables],
        annotate,
        *rules[after_tables:],
        *(prefer_aliases, compare_tuples_whole, match_structs_by_position, unnest_with_fields),
        *(using_columns_first, expand_struct_stars, select_as, union_by_name, name_pivot_columns),
        *moved,
    ]
    ours = {tables.wildcard_table: wildcard_table, parameters.variable: keep_type(read_variable)}
    NODE_RULES[:] = [ours.get(rule, rule) for rule in NODE_RULES]
    udfs._coerce = lambda value, kind: exp.cast(by_position(value, kind), kind) if field_names(kind) else value
    script.Interpreter.__init__ = start_script


install()
