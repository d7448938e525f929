"""Installs Dataform and Cosmos into the user's cache folder, once, and prepares projects for them."""

import hashlib
import json
import os
import re
import shutil
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from uv import find_uv_bin

from benchmarks.processes import PROBES, Command, run

DATAFORM_CLI, DATAFORM_CORE, COSMOS = "3.0.69", "3.0.62", "1.15.1"
_DBT = ("dbt-core<1.12", "dbt-duckdb", "dbt-bigquery")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "airflow-sqlx-benchmarks")


@cache
def _dataform_packages() -> Path:
    prefix = _CACHE / f"dataform-{DATAFORM_CLI}-{DATAFORM_CORE}"
    if not (prefix / "package-lock.json").exists():
        packages = [f"@dataform/cli@{DATAFORM_CLI}", f"@dataform/core@{DATAFORM_CORE}"]
        run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", prefix, *packages])
    return prefix / "node_modules/@dataform"


def dataform_cli() -> Path:
    return _dataform_packages() / "cli/bundle.js"


def dataform_compile(project: Path) -> Command:
    return ["node", dataform_cli(), "compile", "--json", "--timeout=10m", project]


def bare_core(project: Path) -> Command:
    return ["node", PROBES / "bare_core.js", project]


def copy_for_dataform(project: Path, copy: Path) -> Path:
    """A copy with the core in place. Otherwise the Dataform CLI would run npm inside the time that is measured."""
    shutil.copytree(project, copy, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)
    settings = copy / "workflow_settings.yaml"
    if settings.exists():
        settings.write_bytes(re.sub(rb"(?m)^dataformCoreVersion:.*\n?", b"", settings.read_bytes()).strip() or b"{}")
    if not (copy / "package.json").exists():
        (copy / "package.json").write_text(json.dumps({"dependencies": {"@dataform/core": DATAFORM_CORE}}))
    core = copy / "node_modules/@dataform/core"
    shutil.rmtree(core, ignore_errors=True)
    shutil.copytree(_dataform_packages() / "core", core)
    return copy


@cache
def cosmos_python() -> Path:
    """This Python with these packages, but with Cosmos and dbt in our place. Only what dbt needs older is changed."""
    pins = sorted({f"{found.name}=={found.version}" for found in distributions() if found.name != "airflow-sqlx"})
    home = _CACHE / f"cosmos-{COSMOS}-{hashlib.sha256(repr([sys.version, pins, _DBT]).encode()).hexdigest()[:8]}"
    python, finished = home / "bin/python", home / "installed"
    if not finished.exists():
        install: Command = [find_uv_bin(), "pip", "install", "--python", python]
        airflow = [pin for pin in pins if pin.startswith("apache-airflow")]
        run([find_uv_bin(), "venv", "--clear", "--python", sys.executable, home])
        run([*install, "--no-deps", *pins])
        run([*install, *airflow, f"astronomer-cosmos=={COSMOS}", *_DBT])
        finished.touch()
    return python
