"""Renders the templates of the statements that we generate."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_sqlx.sql.quoting import quote_name

if TYPE_CHECKING:
    from jinja2 import Environment


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["name"] = quote_name
    # Qualified, so that a variable cannot stand in for a column that the query has lost.
    environment.filters["from_source"] = lambda column: f"DATAFORM_SOURCE.{quote_name(column)}"
    return environment


def render(template: str, **values: object) -> str:
    """One statement. A user's SQL goes in as a value, so it is never read as a template."""
    return _environment().get_template(f"{template}.sql.jinja").render(values).strip()
