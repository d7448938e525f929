"""Matches paths against `.airflowignore` files, with the classes that Airflow itself uses."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_sqlx.provider.compat.sdk import conf
from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2, private_names

with private_names():
    if TYPE_CHECKING or not IS_AIRFLOW_2:
        from airflow.sdk._shared.module_loading.file_discovery import _GlobIgnoreRule, _RegexpIgnoreRule
    else:
        from airflow.utils.file import _GlobIgnoreRule, _RegexpIgnoreRule


class IgnoreRules(NamedTuple):
    """The `.airflowignore` rules that apply in one folder: its own, after those of the folders above it."""

    bundle_root: Path
    rule_class: Any
    rules: tuple[Any, ...] = ()

    @classmethod
    def empty(cls, bundle_root: Path) -> "IgnoreRules":
        """Return an empty set of rules for a bundle, in the syntax that Airflow is configured to use."""
        is_regexp = conf.get("core", "dag_ignore_file_syntax") == "regexp"
        return cls(bundle_root, _RegexpIgnoreRule if is_regexp else _GlobIgnoreRule)

    def with_folder(self, folder: Path) -> "IgnoreRules":
        """Return these rules followed by those in the folder's `.airflowignore`, if it has one."""
        path = folder / ".airflowignore"
        if not path.is_file():
            return self
        patterns = (re.sub(r"\s*#.*", "", line) for line in path.read_text("utf-8-sig", "replace").splitlines())
        added = (self.rule_class.compile(pattern, self.bundle_root, path) for pattern in patterns if pattern)
        return self._replace(rules=(*self.rules, *(rule for rule in added if rule is not None)))

    def ignores(self, path: Path) -> bool:
        """Return whether Airflow would ignore this file or folder."""
        return bool(self.rule_class.match(path, list(self.rules)))
