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
        text, place = rendered.text, self._config.place
        if rendered.file:
            file, start = rendered.file, _characters(text, 0, rendered.start) if rendered.start else 0
            template = self._sources.programs[file].templates[rendered.statement]
            lengths, lines = template.lengths.copy(), template.lines
            for index, length in zip(template.placeholders, rendered.lengths, strict=True):
                lengths[index] = length
            if not text.isascii():
                _count_in_characters(text, start, lengths, lines)
        else:
            file = self._config.filename
            written = self._sources.sql_files.get(file)
            if not written or (start := text.find(written)) < 0:
                return Sql.generated(text, place, self._targets)
            lengths, lines = [len(written)], [1]
        if start or sum(lengths) < len(text):
            # A package has put its own SQL around the file's.
            line = -place.line if place.file == file else -1
            lengths, lines = [start, *lengths, 0], [line, *lines, line]
        return Sql.from_segments(text, file, lengths, lines, self._targets)


def _count_in_characters(text: str, offset: int, lengths: list[int], lines: list[int]) -> None:
    """Convert the lengths of the placeholders' results, which JavaScript gave in UTF-16 units."""
    for index, line in enumerate(lines):
        if line < 0:
            lengths[index] = _characters(text, offset, lengths[index])
        offset += lengths[index]


def _characters(text: str, offset: int, units: int) -> int:
    """Return how many characters from `offset` make up that many UTF-16 units. An emoji takes two."""
    return len(text[offset : offset + units].encode("utf-16-le")[: 2 * units].decode("utf-16-le", "ignore"))
