"""Rewrites the functions that the emulator refuses, or gives another value or type than BigQuery does."""

import re
from functools import partial
from typing import Any

from local_bigquery.sql.rules import datetime as dates
from local_bigquery.sql.rules import safe, strings
from local_bigquery.sql.rules.datetime import call
from local_bigquery.sql.rules.typing import BYTES, DECIMALS, TEXT, _branches, kind
from sqlglot import exp

from .tree import Type, nodes, wrap

original_date_function = dates._rewrite
NUMERIC = "DECIMAL(38, 9)"
ADDING = (exp.DateAdd, exp.DatetimeAdd, exp.TimestampAdd)
SUBTRACTING = (exp.DateSub, exp.DatetimeSub, exp.TimestampSub)
TRUNCATING = (exp.DateTrunc, exp.DatetimeTrunc, exp.TimestampTrunc)
# The emulator's macros that use TRY.
SAFE_MACROS = ("bq.main.safe_", "bq.main._net_safe_")
JSON_READERS = (exp.JSONExtract, exp.JSONExtractScalar, exp.JSONExtractArray, exp.JSONValueArray)
# Elements of a format that DuckDB knows by another name.
PARSED_AS = {"%E4Y": "%Y", "%Ez": "%z", "%R": "%H:%M", "%h": "%b", "%k": "%H", "%l": "%I", "%P": "%p"}
CASTABLE = {
    Type.BIGINT: r"\s*[+-]?(\d+|0[xX][0-9a-fA-F]+)\s*",
    Type.BOOLEAN: "(?i)true|false",
    Type.DATE: r"\s*\d{1,4}-\d\d?-\d\d?\s*",
}
CAPTURING_GROUP = r"(^|[^\\])\(([^?]|\?P)"
WHITE_SPACE = "".join(filter(str.isspace, map(chr, (*range(0x1C), *range(0x20, 0x3001)))))
# The arguments that DuckDB takes only as 32-bit integers.
SMALL_INTEGERS = {exp.Round: "decimals", exp.Trunc: "decimals", exp.Pad: "expression"}


def cast(value: Any, to: str) -> Any:
    return exp.Cast(this=value, to=exp.DataType.build(to, dialect="duckdb"))


def as_moment(node: Any) -> Any:
    """Return a date function's first argument as the type that BigQuery takes it for."""
    value = node.this
    if kind(value) == Type.DATE and "time" in node.key:
        return cast(value, "TIMESTAMP")
    if not (isinstance(value, exp.Null | exp.Parameter | exp.Placeholder) or value.is_string):
        return value
    return cast(value, "TIMESTAMPTZ" if "timestamp" in node.key else "TIMESTAMP" if "time" in node.key else "DATE")


def typed_like(result: Any, value: Any) -> Any:
    """Give the result the value's type, for DuckDB and for later rules, such as the one for `date - 3`."""
    typed = call("cast_to_type", result, value.copy())
    typed.type = value.to if isinstance(value, exp.Cast) else value.type
    return typed


def date_function(node: Any) -> Any:
    """Return DuckDB's form of a date function, or None to leave it to the emulator.

    DATE_ADD, TIMESTAMP_TRUNC and their kin take a date, a datetime or a timestamp, and return that type.
    """
    unit = node.args.get("unit")
    if isinstance(node, ADDING + SUBTRACTING):
        value = as_moment(node)
        if (
            kind(value) == Type.TIMESTAMPTZ
            and isinstance(node, exp.TimestampAdd | exp.TimestampSub)
            and unit.name.upper() not in dates.TIMESTAMP_UNITS
        ):
            return original_date_function(node)
        amount = exp.Interval(this=exp.Paren(this=cast(node.expression, "BIGINT")), unit=unit)
        operator = exp.Add if isinstance(node, ADDING) else exp.Sub
        return typed_like(operator(this=exp.Paren(this=value), expression=amount), value)
    if isinstance(node, TRUNCATING) and not node.args.get("zone"):
        value = as_moment(node)
        if isinstance(unit, exp.WeekStart) or unit.name.upper() in ("WEEK", "ISOWEEK"):
            truncated = dates._date_trunc(exp.TimestampTrunc(this=cast(value, "DATE"), unit=unit))
        else:
            truncated = call("date_trunc", unit.name.lower(), value)
        return typed_like(truncated, value)
    if isinstance(node, exp.DateDiff) and kind(node.this) == Type.TIMESTAMPTZ:
        return call("date_sub", unit.name.lower(), node.expression, node.this)
    if isinstance(node, exp.Datetime) and node.expression and kind(node.expression) in TEXT:
        return dates.to_local(cast(node.this, "TIMESTAMPTZ"), node.expression)
    if isinstance(node, exp.CurrentDate) and node.this:
        return cast(dates.to_local(exp.CurrentTimestamp(), node.this), "DATE")
    if isinstance(node, exp.StrToTime | exp.StrToDate | exp.ParseDatetime | exp.ParseTime):
        template = node.args["format"]
        if template.is_string:
            template.set("this", re.sub(r"%(E4Y|Ez|.)", lambda found: PARSED_AS.get(found[0], found[0]), template.this))
    if isinstance(node, exp.Extract) and (size := {"MILLISECOND": 1000, "MICROSECOND": 10**6}.get(node.name.upper())):
        return exp.Paren(this=exp.Mod(this=call(node.name, node.expression), expression=exp.Literal.number(size)))
    if isinstance(node, exp.StrToTime | exp.ParseDatetime) and re.search(r"%E[\d*]S", node.text("format")):
        # The fraction is optional, and DuckDB tries each of a list of formats.
        template = node.text("format")
        formats = [exp.convert(re.sub(r"%E[\d*]S", seconds, template)) for seconds in ("%S.%f", "%S.%n", "%S")]
        parsed = call("strptime", node.this, exp.Array(expressions=formats))
        if isinstance(node, exp.ParseDatetime):
            return cast(parsed, "TIMESTAMP")
        return (
            cast(parsed, "TIMESTAMPTZ")
            if "%z" in template.lower()
            else dates.from_local(cast(parsed, "TIMESTAMP"), node.args.get("zone"))
        )
    return original_date_function(node)


def aggregate_without_nulls(tree: Any, context: Any) -> Any:
    """Keep IGNORE NULLS in an ARRAY_AGG that has a LIMIT, and drop it where NULLs are ignored anyway."""
    for joined in list(tree.find_all(exp.GroupConcat)):
        if isinstance(joined.this, exp.Limit) and joined.this.find(exp.Distinct):
            values = exp.IgnoreNulls(this=exp.ArrayAgg(this=joined.this))
            joined.replace(call("array_to_string", values, joined.args.get("separator") or ","))
    for ignoring in list(tree.find_all(exp.IgnoreNulls))[::-1]:
        function = ignoring.this
        if isinstance(function, exp.ArrayAgg) and isinstance(limit := function.this, exp.Limit):
            values = exp.IgnoreNulls(this=exp.ArrayAgg(this=limit.this))
            ignoring.replace(call("list_slice", values, 1, limit.expression))
        elif "bq.main.approx_quantiles" in (function.name, ignoring.parent.name):
            ignoring.replace(function)
    return tree


def safe_function(node: Any, context: Any) -> Any:
    """Work out the arguments of a SAFE function before it. DuckDB's TRY takes no aggregate, window or subquery."""
    if isinstance(node, exp.Anonymous) and node.name.startswith(SAFE_MACROS):
        return safe.safe_function(exp.SafeFunc(this=node), context) if is_composite(node) else node
    if not isinstance(node, exp.SafeFunc):
        return node
    function = node.this
    # The emulator may have built more around the function, with constants that must stay constants.
    leaves = [each for each in function.walk(prune=is_input) if is_input(each) and each is not function]
    if isinstance(function, exp.AggFunc) or not leaves:
        return function if isinstance(function, exp.AggFunc) else call("TRY", function)
    fields = []
    for number, leaf in enumerate(leaves):
        stand_in = leaf.replace(exp.column(f"a{number}", "_safe"))
        stand_in.type = leaf.type
        fields.append(exp.PropertyEQ(this=exp.to_identifier(f"a{number}"), expression=leaf))
    attempt = exp.Lambda(this=call("TRY", function), expressions=[exp.to_identifier("_safe")])
    return call(
        "list_extract", call("list_transform", exp.Array(expressions=[exp.Struct(expressions=fields)]), attempt), 1
    )


def is_input(node: Any) -> bool:
    return bool(node.meta.get("safe_argument"))


def is_composite(node: Any) -> bool:
    return not all(isinstance(each, exp.Column | exp.Literal) for each in node.expressions)


def mark_safe_arguments(tree: Any, context: Any) -> Any:
    """Note which nodes are the arguments of a SAFE function, before other rules rewrite the function."""
    for node in list(tree.find_all(exp.SafeFunc)):
        for argument in list(node.this.iter_expressions()):
            while isinstance(argument, exp.TsOrDsToDate | exp.TsOrDsToTimestamp | exp.TsOrDsToDatetime | exp.Kwarg):
                argument = argument.expression if isinstance(argument, exp.Kwarg) else argument.this
            if argument.find(exp.Column, exp.AggFunc, exp.Window, exp.Query):
                holder = argument.replace(exp.Paren())
                holder.set("this", argument)
                holder.meta["safe_argument"] = True
    return tree


def result_type(node: Any, context: Any) -> Any:
    """Give ROUND and TRUNC of an integer the type FLOAT64, and a product or quotient of NUMERICs that type."""
    if (key := SMALL_INTEGERS.get(type(node))) and node.args.get(key) and not node.args[key].is_int:
        node.set(key, cast(node.args[key], "INTEGER"))
    if isinstance(node, exp.Anonymous) and node.name == "bq.main._hll_init":
        node.set("expressions", node.expressions[:1])
    if isinstance(node, exp.Chr):
        node.set("expressions", [cast(each, "INTEGER") for each in node.expressions])
    if isinstance(node, exp.Round | exp.Trunc) and kind(node.this) in exp.DataType.INTEGER_TYPES:
        node.set("this", cast(node.this, "DOUBLE"))
    if isinstance(node, exp.Mul | exp.SafeDivide) and is_numeric(node.this, node.expression):
        return cast(node, NUMERIC)
    # DuckDB gives a part of a constant NULL no type.
    return cast(node, "BIGINT") if isinstance(node, exp.Extract) else node


def is_numeric(*values: Any) -> bool:
    """Return whether the values have the common type NUMERIC, which a number written as 0.5 takes too."""
    kinds = {kind(value) for value in values if not (value.is_number or isinstance(value, exp.Null))}
    return bool(kinds - exp.DataType.INTEGER_TYPES == {Type.DECIMAL})


def numeric_result(tree: Any, context: Any) -> Any:
    """Keep `IFNULL(price, 0.0)` and `SAFE_MULTIPLY(price, rate)` NUMERIC."""
    for node in nodes(tree, exp.Coalesce, exp.Case, exp.If, exp.Anonymous):
        is_product = isinstance(node, exp.Anonymous) and node.name == "bq.main.safe_multiply"
        values = node.expressions if is_product else [branch for branch in _branches(node) if branch]
        if is_numeric(*values):
            for number in (value for value in values if value.is_number):
                number.replace(cast(exp.convert(number.sql()), NUMERIC))
            (wrap(node, partial(cast, to=NUMERIC)) if is_product else node).type = exp.DataType.build("DECIMAL")
    return tree


def convert(node: Any, context: Any) -> Any:
    """Cast to and from text as BigQuery does. DuckDB reads '1.5' as an integer, and pads a NUMERIC with zeros."""
    if not isinstance(node, exp.Cast) or node.args.get("format"):
        return node
    given, wanted = kind(node.this), node.to.this
    if given in TEXT and wanted in CASTABLE:
        is_valid = call("regexp_full_match", node.this.copy(), CASTABLE[wanted])
        spoiled = exp.DPipe(this=exp.convert("Bad value: "), expression=node.this.copy())
        node.set("this", exp.If(this=is_valid, true=node.this, false=spoiled))
    elif given in TEXT and wanted in BYTES:
        return cast(call("encode", node.this), "BLOB")
    elif given in BYTES and wanted in TEXT and not isinstance(node, exp.TryCast):
        return cast(call("decode", node.this), "VARCHAR")
    elif given in DECIMALS and wanted in TEXT:
        return cast(call("regexp_replace", node, r"\.0*$|(\.\d*?)0+$", r"\1"), "VARCHAR")
    return node


def wide_integer(node: Any, context: Any) -> Any:
    """Store a column or a variable that starts as a small number with 64 bits."""
    if (
        isinstance(node, exp.Alias)
        and node.this.unnest().is_int
        and node.parent_select
        and not node.parent_select.parent_select
    ):
        node.set("this", cast(node.this, "BIGINT"))
    return node


def text_function(node: Any, context: Any) -> Any:
    """Count position 0 as 1 in SUBSTR, trim all white space, and give NULL for text that is not JSON."""
    if isinstance(node, exp.Trim) and not node.expression:
        node.set("expression", exp.convert(WHITE_SPACE))
    if isinstance(node, exp.Substring) and (start := node.args.get("start")) and start.name == "0":
        node.set("start", exp.Literal.number(1))
    if isinstance(node, exp.RegexpExtract | exp.RegexpExtractAll) and not isinstance(
        node.expression, exp.Literal | exp.RawString
    ):
        # sqlglot cannot see whether a computed pattern has a group.
        grouped = node.copy()
        grouped.set("group", exp.Literal.number(1))
        has_group = call("regexp_matches", node.expression.copy(), CAPTURING_GROUP)
        return exp.If(
            this=has_group, true=strings.regexp_extract(grouped, context), false=strings.regexp_extract(node, context)
        )
    if isinstance(node, exp.ArrayToString) and strings._binary(node.expression):
        hexed = call(
            "list_transform",
            node.this,
            exp.Lambda(this=call("hex", exp.column("_part")), expressions=[exp.to_identifier("_part")]),
        )
        return call("from_hex", call("array_to_string", hexed, call("hex", node.expression)))
    if isinstance(node, JSON_READERS) and kind(node.this) != Type.JSON:
        text = node.this
        node.set("this", exp.TryCast(this=text, to=exp.DataType.build("JSON")))
        if kind(text) in TEXT and isinstance(node, exp.JSONExtract | exp.JSONExtractArray):
            return cast(node, "VARCHAR[]" if isinstance(node, exp.JSONExtractArray) else "VARCHAR")
    return node
