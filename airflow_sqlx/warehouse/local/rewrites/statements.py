"""Has the emulator accept the statements that projects put in operations, and that it cannot read."""

import re
from dataclasses import replace
from typing import Any

from local_bigquery.catalog import names, tables
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import merge
from local_bigquery.sql import script
from local_bigquery.sql.dialect import BigQueryDialect
from sqlglot import exp

GRANT = re.compile(r"(?i)(GRANT|REVOKE)\s")
FUNCTION = re.compile(r"(?i)CREATE\s+(OR\s+REPLACE\s+)?(TEMP\w*\s+)?FUNCTION\s")
EXTERNAL_TABLE = re.compile(r"(?i)CREATE\s+(?:OR\s+REPLACE\s+)?EXTERNAL\s+TABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?([^\s(]+)")
# sqlglot reads no IF NOT EXISTS in a constraint, and no ADD before a second one.
CONSTRAINT = re.compile(r"(?i)(?:(,\s*)ADD\s+)?\b(CONSTRAINT|FOREIGN(?=\s+KEY))(\s+IF\s+NOT\s+EXISTS)?")
run_plain_statement, set_plain_variables, run_plain_merge = script.Interpreter.sql, script.Interpreter.set, merge.run


def run_statement(interpreter: Any, statement: Any) -> None:
    """Run a statement in a form that the emulator reads. There are no permissions to grant."""
    text = statement.text
    if GRANT.match(text):
        return
    if found := EXTERNAL_TABLE.match(text):
        text = external_table(found[1], text[found.end() :], interpreter.context)
    elif FUNCTION.match(text):
        text = options_before_body(text)
    elif re.match(r"(?i)ALTER\s+TABLE\s+\S+\s+ADD\s+(CONSTRAINT|FOREIGN|PRIMARY)\b", text):
        text = CONSTRAINT.sub(r"\1\2", text)
    if interpreter.context.system["current_job_id"] is None:
        # The emulator counts lines from the statement's start. For a job, as opposed to a dry run, a patch adds them.
        text = "\n" * (statement.line - 1) + text
    run_plain_statement(interpreter, replace(statement, text=text))


def external_table(name: str, rest: str, context: Any) -> str:
    """Return SQL for an empty table with an external table's columns. A table that is there, a sample's, stays."""
    parser, columns = script.Parser(rest), []
    while parser.word() not in ("OPTIONS", None):
        if parser.word() == "(":
            columns += [column for column, _ in parser.arguments()]
        else:
            parser.i += 1
    table = names.reference(exp.to_table(name, dialect=BigQueryDialect), context.project_id, context.dataset_id)
    if tables.exists(*table):
        return ""
    if not columns:
        cause = "The local warehouse cannot read an external table's files"
        raise BigQueryError("invalid", f"{cause}. Give its rows in samples/{table[1]}/{table[2]}.csv.")
    return f"CREATE TABLE {name} ({', '.join(columns)})"


def options_before_body(text: str) -> str:
    """Return a CREATE FUNCTION with its OPTIONS before AS. sqlglot does not expect them after the body."""
    parser = script.Parser(text)
    head, body, options = parser.until({"AS"}), parser.until({"OPTIONS"}), parser.until()
    return f"{head} {options} {body}" if options else text


def set_variables(interpreter: Any, statement: Any) -> None:
    """Run a SET, also one from a struct's field, or one that gives several variables the fields of one struct."""
    targets, _, text = statement.text[len("SET") :].partition("=")
    if "@@" in targets:
        set_plain_variables(interpreter, statement)
        return
    target, value = interpreter.expression(targets), interpreter.expression(text)
    if not isinstance(target, exp.Tuple):
        interpreter.assign(interpreter.variable(target.unnest().name), value)
        return
    stored = interpreter.store(value)
    for position, each in enumerate(target.expressions, 1):
        field = f"(SELECT struct_extract_at({script.VALUE}, {position}) FROM {stored})"
        interpreter.cursor.execute(f"UPDATE {interpreter.variable(each.name)} SET {script.VALUE} = {field}")


def run_merge(cursor: Any, tree: Any, context: Any) -> Any:
    """Run a MERGE, whose source the emulator needs as a table or a subquery with a name."""
    source = tree.args["using"]
    if isinstance(source, exp.Unnest):
        alias = source.args.pop("alias", None)
        tree.set("using", exp.select("*").from_(source).subquery(alias.columns[0] if alias else "_source"))
    elif not source.alias_or_name:
        source.set("alias", exp.TableAlias(this=exp.to_identifier("_source")))
    return run_plain_merge(cursor, tree, context)


def install() -> None:
    script.Interpreter.sql = run_statement
    script.Interpreter.set = set_variables
    merge.run = run_merge
