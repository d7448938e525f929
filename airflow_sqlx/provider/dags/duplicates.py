"""Tells a project from its copies where several folders ask for one DAG id.

Only names and contents count, since the DAG processor and every worker must come to the same answer.
"""

from pathlib import Path

_COMPARED = ("definitions/**/*", "includes/**/*", "*.yaml", "*.json")


def original_among(folders: dict[str, Path], dag_id: str) -> str | None:
    """Return the name of the folder that keeps the id, or None where a wrong guess could run a copy's SQL."""
    named = {name for name in folders if name == dag_id}
    # As with `shop_copy`, `Copy of shop` and `old/shop`.
    shortest = {name for name in folders if all(name in other for other in folders)}
    if len(found := (named | shortest) or {name for name in folders if name.rpartition(".")[2] in dag_id}) == 1:
        return found.pop()
    first, *others = map(_contents, folders.values())
    return min(folders) if all(other == first for other in others) else None


def _contents(folder: Path) -> dict[Path, bytes]:
    paths = (path for pattern in _COMPARED for path in folder.glob(pattern))
    return {path.relative_to(folder): path.read_bytes() for path in paths if path.is_file()}
