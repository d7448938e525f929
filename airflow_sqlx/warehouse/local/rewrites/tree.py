"""Small helpers for reading and building sqlglot's trees."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from local_bigquery.sql.rules.datetime import call
from sqlglot import exp

Type = exp.DataType.Type
numbers = count()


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


def is_path(node: Any) -> bool:
    return len(node.parts) > 1 if isinstance(node, exp.Column) else isinstance(node, exp.Dot)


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


def is_scalar_subquery(query: Any) -> bool:
    outer = query.parent
    if not (isinstance(outer, exp.Subquery) and is_value(query)) or outer.arg_key == "query":
        return False
    return not isinstance(outer.parent, exp.Subquery | exp.SetOperation | exp.Array | exp.Exists | exp.Create)


def field_names(kind: Any) -> list[str]:
    return [field.name.lower() for field in kind.find_all(exp.ColumnDef, bfs=False)] if kind else []


def fields_or_value(value: Any) -> Any:
    """Return a projection that gives a struct's fields and any other value itself, so the type need not be known."""
    depth = exp.Kwarg(this=exp.var("max_depth"), expression=exp.Literal.number(2))
    return call("unnest", exp.Array(expressions=[value]), depth)
