"""What every measurement of one run shares: the seed, the sizes, the generated projects and the servers."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from airflow_sqlx.warehouse.local import local_warehouse
from benchmarks.models import Shape, draw_models
from benchmarks.processes import Command, Cost, Stopwatch
from benchmarks.projects import write_dataform_project

AIRFLOW_SQLX = Path(sys.executable).with_name("airflow-sqlx")
NO_CACHE = {"AIRFLOW__SQLX__CACHE_MAX_MB": "0"}


@dataclass(frozen=True)
class Sizes:
    """Numbers of files."""

    tiny: int = 10
    traffic: int = 40
    usual: int = 1000
    large: int = 5000
    runs: tuple[int, ...] = (100, 1000)

    @property
    def huge(self) -> int:
        return self.usual * 10


@dataclass
class Bench:
    seed: int
    sizes: Sizes
    public_projects: Path | None
    stopwatch: Stopwatch
    scratch: Path
    servers: ExitStack

    def project(self, files: int, shape: Shape = "layered") -> Path:
        """A Dataform project, alone in its parent folder, which can serve as a dags folder."""
        name = f"{shape}_{files}"
        folder = self.scratch / "dags" / name / name
        return folder if folder.exists() else write_dataform_project(folder, draw_models(files, self.seed, shape))

    def compile_cost(self, project: Path) -> Cost:
        command: Command = [AIRFLOW_SQLX, "compile", "--json", project]
        return self.stopwatch.typical(command, NO_CACHE)

    @cached_property
    def warehouse_url(self) -> str:
        return self.servers.enter_context(local_warehouse())
