"""Reads a project's files. The compiler reads them only through this module.

Paths are strings relative to the project, with forward slashes: pathlib would cost more than the reads do.
"""

import os
import stat
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from airflow_sqlx.compiler.diagnostics import SourceError
from airflow_sqlx.compiler.options import Limits

SETTINGS_FILES = ("workflow_settings.yaml", "dataform.json")
MEGABYTE = 1 << 20
# Links among a few folders can multiply into very many paths, so chains of them are limited.
MAX_LINKS = 3
OUTSIDE = "This path leads outside the project's folder, and nothing there is read. Copy the files into the project."


class ProjectFiles:
    """The files of one project, for one compilation.

    It refuses paths that lead outside the project's folder, and reads each file once, so that the cache key and the
    compiler see the same content. `consulted` records the other files that the result depends on.
    """

    def __init__(self, root: Path, limits: Limits) -> None:
        self.limits = limits
        self._root = os.path.realpath(root).rstrip("/") + "/"
        self._contents: dict[str, bytes | None] = {}
        # Files that a walk found inside the project, whose paths need no second check.
        self._checked: set[str] = set()
        self._refused: dict[str, str] = {}
        # Paths beyond `sources` on which the result depends, and whether each was there.
        self.consulted: dict[str, bool] = {}
        # For the message of a compilation that is given up.
        self.being_run = ""

    @cached_property
    def listing(self) -> list[str]:
        """Everything under definitions/ and includes/, as `walk` gives it."""
        return sorted([*self.walk("definitions/"), *self.walk("includes/")])

    @cached_property
    def includes(self) -> list[str]:
        """The modules that become globals."""
        return [path for path in self._visible("includes/", (".js",)) if path.count("/") == 1]

    @cached_property
    def definitions(self) -> list[str]:
        """The .sqlx and .js files that define actions, in loading order."""
        return self._visible("definitions/", (".sqlx", ".js"))

    @cached_property
    def yaml_definitions(self) -> list[str]:
        """The YAML files that define actions."""
        return self._visible("definitions/", ("/actions.yaml", "/graph.yaml"))

    @property
    def sql_files(self) -> list[str]:
        """The .sql files under definitions/."""
        return self._visible("definitions/", (".sql",))

    @property
    def unread_folders(self) -> list[str]:
        """Folders that could hold actions, but that the walk could not enter."""
        return [path for path in self._visible("", ("/",)) if "/node_modules/" not in path]

    @cached_property
    def sources(self) -> list[str]:
        """The files that every compilation reads, if they are there."""
        return [*SETTINGS_FILES, *self.includes, *self.definitions, *self.yaml_definitions]

    def _visible(self, folder: str, endings: tuple[str, ...]) -> list[str]:
        return [
            path for path in self.listing if path.endswith(endings) and path.startswith(folder) and "/." not in path
        ]

    def walk(self, top: str) -> Iterator[str]:
        """Yield the files in and below the folder `top`, and the folders that it skips, which end in a slash.

        It skips the project's top-level folders, packages, hidden folders, and folders that cannot be read.
        """
        # Each folder comes with the targets of the links that led to it.
        folders: list[tuple[str, tuple[str, ...]]] = [(top, ())]
        while folders:
            folder, links = folders.pop()
            try:
                entries = self._entries(folder)
            except SourceError:
                yield folder
                continue
            for entry in entries:
                path = self._printable(folder + entry.name)
                if not _is_folder(entry):
                    if not entry.is_symlink() and path not in self._refused:
                        self._checked.add(path)
                    yield path
                elif _is_entered_on_demand(folder, entry.name):
                    yield path + "/"
                elif not entry.is_symlink():
                    folders.append((path + "/", links))
                elif target := self._follow(folder, path, links):
                    folders.append((path + "/", (*links, target)))

    def _printable(self, path: str) -> str:
        printable = path if path.isascii() else os.fsencode(path).decode(errors="replace")
        if printable != path:
            self._refused[printable] = "The name is not UTF-8. Rename it."
        return printable

    def _follow(self, folder: str, link: str, links: tuple[str, ...]) -> str:
        """Return the target of a link to a folder, or "" if following it would loop."""
        target = os.path.realpath(self._root + link) + "/"
        is_above = (os.path.realpath(self._root + folder) + "/").startswith(target) and target.startswith(self._root)
        if len(links) >= MAX_LINKS and not is_above and target not in links:
            self._refused[link] = f"The path passes through more than {MAX_LINKS} links to folders."
        return "" if is_above or target in links else target

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        self._check_path(folder)
        try:
            with os.scandir(self._root + folder) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise SourceError(f"The folder cannot be read: {error.strerror}.") from None

    def check_folder(self, folder: str) -> None:
        """Raise SourceError if `folder` cannot be read."""
        self._entries(folder)

    def _check_path(self, path: str) -> None:
        if reason := self._refused.get(path.rstrip("/")):
            raise SourceError(reason)
        if "\0" in path or not (os.path.realpath(self._root + path) + "/").startswith(self._root):
            raise SourceError(OUTSIDE)

    def size(self, path: str) -> int:
        """Return a file's size in bytes, or 0 if it cannot be found."""
        try:
            return os.stat(self._root + path).st_size  # noqa: PTH116
        except OSError:
            return 0

    def read(self, path: str) -> bytes | None:
        """Return a file's bytes, or None if there is no such file. Raise SourceError if it cannot be read."""
        if path not in self._contents:
            if path not in self._checked:
                self._check_path(path)
            try:
                self._contents[path] = self._read_regular_file(self._root + path)
            except (FileNotFoundError, NotADirectoryError):
                self._contents[path] = None
            except OSError as error:
                raise SourceError(f"The file cannot be read: {error.strerror}.") from None
        return self._contents[path]

    def _read_regular_file(self, full_path: str) -> bytes | None:
        # Opening a named pipe would wait for ever without O_NONBLOCK.
        descriptor = os.open(full_path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return None
            if status.st_size > self.limits.max_file_mb * MEGABYTE:
                raise SourceError(f"The file is larger than the limit of {self.limits.max_file_mb:g} MB (max_file_mb).")
            content = b""
            while len(content) < status.st_size and (more := os.read(descriptor, status.st_size)):
                content += more
            return content
        finally:
            os.close(descriptor)

    def text(self, path: str) -> str:
        """Return a file's text, with Unix line ends and no byte order mark, or raise SourceError."""
        content = self.read(path)
        if content is None:
            raise SourceError("There is no such file, or it is a broken link.")
        return decode_text(content)

    def consult(self, path: str) -> str:
        """Return the text of a file that is not among `sources`, and record that the result depends on it."""
        self.consulted[path] = self.read(path) is not None
        return self.text(path)


def decode_text(content: bytes) -> str:
    """Decode a UTF-8 file into text with Unix line ends and no byte order mark, or raise SourceError."""
    try:
        text = content.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SourceError("The file is not UTF-8. Save it as UTF-8.", line) from None
    if "\0" in text:
        raise SourceError("The file holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A loop of links.
        return False


def _is_entered_on_demand(parent: str, name: str) -> bool:
    if name == "node_modules":
        return False
    *_, outer, inner, _ = ["", "", *parent.split("/")]
    if inner == "node_modules":
        return not name.startswith("@")
    return not parent or name.startswith(".") or (outer == "node_modules" and inner.startswith("@"))
