"""The compiler's entry point. A cache hit imports neither the JavaScript engine nor the compiler's stages."""

from datetime import UTC, datetime
from pathlib import Path

from airflow_sqlx.compiler.options import CacheOptions, Limits, Overrides
from airflow_sqlx.compiler.project.files import ProjectFiles
from airflow_sqlx.graph.model import Graph

NO_OVERRIDES = Overrides()
DEFAULT_LIMITS = Limits()


def compile_project(
    project_dir: Path,
    overrides: Overrides = NO_OVERRIDES,
    *,
    clock: datetime | None = None,
    limits: Limits = DEFAULT_LIMITS,
    cache: CacheOptions | None = None,
) -> Graph:
    """Compile a Dataform project, or raise CompileError with all of its errors.

    `clock` is the time that the project's JavaScript sees: by default now, and in UTC if it has no zone.
    """
    files = ProjectFiles(project_dir, limits)
    moment = clock or datetime.now(UTC)
    milliseconds = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    if cache is None:
        return _compile(files, overrides, milliseconds)

    from airflow_sqlx.compiler.cache import GraphCache

    # Without a given clock, a graph that read the time could never be reused.
    graph_cache = GraphCache(cache, files, overrides, milliseconds if clock else None)
    if (graph := graph_cache.load()) is None:
        graph = _compile(files, overrides, milliseconds)
        graph_cache.store(graph)
    return graph


def _compile(files: ProjectFiles, overrides: Overrides, clock_milliseconds: int) -> Graph:
    from airflow_sqlx.compiler.pipeline import compile_files

    return compile_files(files, overrides, clock_milliseconds)
