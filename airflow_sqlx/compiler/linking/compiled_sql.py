"""Turns the text that JavaScript rendered into `Sql`, which knows its references and its source lines."""

from airflow_sqlx.compiler.engine.sandbox import RenderedSql
from airflow_sqlx.compiler.linking.naming import Node
from airflow_sqlx.compiler.project.sources import Sources
from airflow_sqlx.graph.model import Sql, Target


class SqlBuilder:
    """Builds the `Sql` values of one action. `targets` are those that ref(), resolve() and self() gave it."""

    def __init__(self, node: Node, targets: list[Target], sources: Sources) -> None:
        self._config = node.config
        self._targets = targets
        self._sources = sources

    def build(self, rendered: RenderedSql) -> Sql:
        """Return the SQL with exact lines where it is a file's text, and else with the line of its action."""
        if rendered.file:
            template = self._sources.programs[rendered.file].templates[rendered.statement]
            segments = template.segments.copy()
            for index, value in zip(template.placeholders, rendered.values, strict=True):
                segments[index] = value
            return self._from_file(rendered.file, segments, template.lines, rendered.text, rendered.after)
        written = self._sources.sql_files.get(self._config.filename)
        if written and written in rendered.text:
            before, _, after = rendered.text.partition(written)
            return self._from_file(self._config.filename, [written], [1], before, after)
        return Sql.generated(rendered.text, self._config.place, self._targets)

    def _from_file(self, file: str, segments: list[str], lines: list[int], before: str, after: str) -> Sql:
        """Join a file's segments, and any SQL that a package put `before` and `after` them."""
        if before or after:
            place = self._config.place
            line = -place.line if place.file == file else -1
            segments, lines = [before, *segments, after], [line, *lines, line]
        return Sql.from_segments("".join(segments), file, list(map(len, segments)), lines, self._targets)
