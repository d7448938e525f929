"""Caches compiled graphs on disk, keyed by a hash of their inputs.

The key covers what is known before compiling: the compiler, the overrides and the project's sources. The entry lists
the other files that the compilation read or looked for, and is valid only while those are unchanged. Any failure here
is a cache miss, never an error.
"""

import hashlib
import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

import airflow_sqlx
from airflow_sqlx.compiler.diagnostics import SourceError
from airflow_sqlx.compiler.options import CacheOptions, Overrides
from airflow_sqlx.compiler.project.files import MEGABYTE, ProjectFiles
from airflow_sqlx.graph.model import Graph

# Only files with these endings are ever deleted, in case other programs use the folder.
ENTRY, PARTIAL = ".sqlx-graph", ".sqlx-partial"
CHECKSUM_BYTES = 4


class Entry(msgspec.Struct, array_like=True):
    """The content of a cache file."""

    # The digest of each file, empty where it was absent.
    consulted: dict[str, bytes]
    graph: msgspec.Raw


class GraphCache:
    """The cache entry for one project, with its current files and the given overrides.

    A graph that read the clock is stored under the time as well. If `clock` is None, such a graph is not stored.
    """

    def __init__(self, options: CacheOptions, files: ProjectFiles, overrides: Overrides, clock: int | None) -> None:
        self._options = options
        self._files = files
        self._clock = clock
        try:
            self._key = _key(files, overrides)
        except (SourceError, OSError, UnicodeError):
            self._key = ""

    def _path(self, reads_clock: bool) -> Path | None:
        if not self._key or (reads_clock and self._clock is None):
            return None
        return self._options.directory / f"{self._key}{f'-{self._clock}' if reads_clock else ''}{ENTRY}"

    def load(self) -> Graph | None:
        """Return the cached graph, or None if there is no valid entry."""
        for path in filter(None, (self._path(reads_clock=False), self._path(reads_clock=True))):
            with suppress(OSError, msgspec.DecodeError):
                entry = msgspec.msgpack.decode(_read_checked(path), type=Entry)
                if all(self._digest(file) == digest for file, digest in entry.consulted.items()):
                    graph = msgspec.msgpack.decode(entry.graph, type=Graph)
                    with suppress(OSError):
                        os.utime(path)  # Eviction goes by this time.
                    return graph
        return None

    def store(self, graph: Graph) -> None:
        """Write the graph if it fits, and delete the least recently used entries to make room."""
        if (path := self._path(graph.reads_clock)) is None:
            return
        consulted = {file: self._digest(file) if found else b"" for file, found in self._files.consulted.items()}
        with suppress(OSError, OverflowError):
            content = msgspec.msgpack.encode(Entry(consulted, msgspec.Raw(msgspec.msgpack.encode(graph))))
            room = self._options.max_mb * MEGABYTE - len(content) - CHECKSUM_BYTES
            if room >= 0:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                _evict(path.parent, room)
                _write_checked(path, content)

    def _digest(self, file: str) -> bytes:
        try:
            content = self._files.read(file)
        except SourceError as error:
            content = str(error).encode()
        return b"" if content is None else hashlib.sha256(content).digest()


def _key(files: ProjectFiles, overrides: Overrides) -> str:
    sources = files.sources
    contents = [files.read(file) for file in sources]
    # Only the presence of these matters: an unused .sql file is a warning, and an unreadable folder an error.
    others = [*files.sql_files, *files.unread_folders]
    sizes = [-1 if content is None else len(content) for content in contents]
    digest = hashlib.sha256(
        msgspec.json.encode([airflow_sqlx.__version__, overrides, sources, sizes, others], order="sorted")
    )
    digest.update(b"".join(filter(None, contents)))
    # An install from git changes the compiler but not the version.
    for path in compiler_files():
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            digest.update(file.read())
    return digest.hexdigest()


def compiler_files() -> list[str]:
    """Return the paths of all of our own code that can shape a graph. Every cache hit pays for this, so no pathlib."""
    package = airflow_sqlx.__path__[0]
    found = [f"{package}/errors.py"]
    folders = [f"{package}/{name}" for name in ("compiler", "graph", "sql")]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.name.endswith((".py", ".js")):
                    found.append(entry.path)
                elif entry.name != "__pycache__" and entry.is_dir():
                    folders.append(entry.path)
    return sorted(found)


def _read_checked(path: Path) -> memoryview:
    """Return an entry's content. Refuse another user's file, which could make this user run any SQL."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:  # noqa: PTH123
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError(path)
        content = memoryview(file.read())
    if content[:CHECKSUM_BYTES] != _checksum(path, content[CHECKSUM_BYTES:]):
        raise OSError(f"{path} is corrupt")
    return content[CHECKSUM_BYTES:]


def _write_checked(path: Path, content: bytes) -> None:
    partial = path.with_name(os.urandom(8).hex() + PARTIAL)
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:  # noqa: PTH123
            file.writelines((_checksum(path, content), content))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes | memoryview) -> bytes:
    """Return a checksum of the content and the name, so that a renamed entry is invalid."""
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(CHECKSUM_BYTES)


def _evict(directory: Path, room: int) -> None:
    """Delete the least recently used entries until the rest take no more than `room` bytes."""
    entries = []
    for path in directory.iterdir():
        if path.suffix in (ENTRY, PARTIAL):
            with suppress(OSError):
                status = path.lstat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                path.unlink()
