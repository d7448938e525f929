"""An import-linter contract. Its built-in ones see all of Airflow as one module."""

import ast
from collections.abc import Iterator
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class PublicAirflow(Contract):
    """Outside one package, only the listed modules of Airflow are imported, and none of their underscored names."""

    allowed_importer = fields.StringField()
    public_modules = fields.ListField(subfield=fields.StringField())
    public_packages = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        importers = graph.find_modules_that_directly_import("airflow")
        found = [
            f"{importer}:{line} imports {name} from {module}"
            for importer in sorted(importers)
            if not f"{importer}.".startswith(f"{self.allowed_importer}.")
            for line, module, name in _airflow_imports(Path(*importer.split(".")))
            if name.startswith("_") or not self._is_public(module)
        ]
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for line in check.metadata["found"]:
            output.print_error(line)

    def _is_public(self, module: str) -> bool:
        return module in self.public_modules or any(module.startswith(f"{name}.") for name in self.public_packages)


def _airflow_imports(module: Path) -> Iterator[tuple[int, str, str]]:
    path = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            for alias in node.names:
                source = getattr(node, "module", None) or alias.name
                if source.partition(".")[0] == "airflow":
                    yield node.lineno, source, alias.name
