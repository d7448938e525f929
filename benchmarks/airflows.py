"""One DAG file in an Airflow of its own, ours or Cosmos's. Both are parsed and run by the same code."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from airflow_sqlx.compiler.api import compile_project
from airflow_sqlx.graph.outline import actions_by_id, outline_of
from benchmarks.bench import NO_CACHE, Bench
from benchmarks.models import Shape, draw_models
from benchmarks.peers import cosmos_python
from benchmarks.processes import PROBES, Command, CommandFailed, Cost, Stopwatch, environment, run
from benchmarks.projects import GOOGLE_PROJECT, write_dbt_project, write_files

_LOADER = "# airflow dag\nfrom airflow_sqlx import load_dags\n\nglobals().update(load_dags(__file__))\n"
_COSMOS_DAG = """\
# airflow dag
from pathlib import Path

from cosmos import DbtDag, LoadMode, ProfileConfig, ProjectConfig, RenderConfig

project = Path(__file__).with_name("bench")
dag = DbtDag(
    dag_id="cosmos",
    project_config=ProjectConfig(project, manifest_path={manifest}, install_dbt_deps=False),
    profile_config=ProfileConfig("bench", "local", profiles_yml_filepath=project / "profiles.yml"),
    render_config=RenderConfig(load_method=LoadMode.{load_mode}),
)
"""
_RUNNING_COSMOS = """\
# airflow dag
from pathlib import Path

from airflow.sdk import DAG
from cosmos import DbtBuildLocalOperator, DbtDag, ExecutionConfig, ExecutionMode, InvocationMode
from cosmos import LoadMode, ProfileConfig, ProjectConfig, RenderConfig

project, mode = Path(__file__).with_name("bench"), {mode!r}
profile = ProfileConfig("bench", "bigquery", profiles_yml_filepath=project / "profiles.yml")
if mode == "BUILD":
    with DAG("cosmos") as dag:
        DbtBuildLocalOperator(
            task_id="build",
            project_dir=str(project),
            profile_config=profile,
            install_deps=False,
            invocation_mode=InvocationMode.DBT_RUNNER,
        )
else:
    dag = DbtDag(
        dag_id="cosmos",
        project_config=ProjectConfig(project, manifest_path=project / "target/manifest.json", install_dbt_deps=False),
        profile_config=profile,
        render_config=RenderConfig(load_method=LoadMode.DBT_MANIFEST),
        execution_config=ExecutionConfig(execution_mode=ExecutionMode[mode], invocation_mode=InvocationMode.DBT_RUNNER),
    )
"""
EMPTY_DAG = """\
from airflow.sdk import DAG, BaseOperator

class Nothing(BaseOperator):
    def execute(self, context):
        pass

with DAG("empty"):
    Nothing(task_id="nothing")
"""
# Like ours, a worker builds only its own task.
_EMPTY_GRAPH = """\
import json
from pathlib import Path

from airflow.sdk import DAG, BaseOperator, get_parsing_context

class Nothing(BaseOperator):
    def execute(self, context):
        pass

only = get_parsing_context().task_id
graph = {only: []} if only else json.loads(Path(__file__).with_name("graph.json").read_text())
with DAG("empty_graph"):
    tasks = {key: Nothing(task_id=key, weight_rule="absolute") for key in graph}
    for key, others in graph.items():
        tasks[key].set_upstream([tasks[other] for other in others])
"""
CosmosMode = Literal["LOCAL", "WATCHER", "BUILD"]
_CONNECTION = {"conn_type": "google_cloud_platform", "extra": {"is_anonymous": True, "project": GOOGLE_PROJECT}}


@dataclass(frozen=True)
class Airflow:
    bench: Bench
    python: Path
    dag_id: str
    dag_file: Path
    # The DAG must have at least this many, or something other than the project is being measured.
    tasks: int
    overrides: dict[str, str]

    @property
    def settings(self) -> dict[str, str]:
        home = self.bench.scratch / "airflow"
        return {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.dag_file.parent),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600",
            "AIRFLOW__COSMOS__CACHE_DIR": str(home / "cosmos-cache"),
            "AIRFLOW__SQLX__CACHE_DIR": str(home / "sqlx-cache"),
            "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": json.dumps(_CONNECTION),
            "PATH": os.pathsep.join([str(self.python.parent), *os.get_exec_path()]),
            **self.overrides,
        }

    def with_settings(self, settings: dict[str, str]) -> "Airflow":
        return replace(self, overrides=self.overrides | settings)

    def cli(self, *arguments: str) -> None:
        if not (self.bench.scratch / "airflow/airflow.db").exists():
            run([sys.executable, "-m", "airflow", "db", "migrate"], self.settings)
        run([self.python, "-m", "airflow", *arguments], self.settings)

    def parse_in_new_interpreter(self) -> Cost:
        return self.bench.stopwatch.typical(self._parse, self.settings)

    def parse_in_processor(self, repeats: int) -> Cost:
        report = self.bench.scratch / "parses.json"
        run([*self._parse, str(repeats), report], self.settings)
        return self.bench.stopwatch.median(json.loads(report.read_text()))

    @property
    def _parse(self) -> Command:
        return [self.python, "-P", PROBES / "parse.py", self.dag_file, str(self.tasks)]

    def task_costs(self, api_url: str, *task_ids: str, repeats: int = 3) -> dict[str, Cost]:
        """The CPU time of each task. They run in this order, in a run of the whole DAG."""
        self.cli("dags", "reserialize")
        report = self.bench.scratch / "tasks.json"
        servers = {
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{api_url}/execution/",
            "BIGQUERY_EMULATOR_HOST": self.bench.warehouse_url,
        }
        worker: Command = [self.python, "-P", PROBES / "worker.py", report, self.dag_id, str(repeats), *task_ids]
        run(worker, self.settings | servers)
        samples = json.loads(report.read_text())
        return {task_id: Stopwatch(cpu=True).median(samples[task_id]) for task_id in task_ids}


def ours(bench: Bench, files: int, shape: Shape = "layered", *, cache: bool = True) -> Airflow:
    """A dropped-in project with no `airflow.yaml`, so with assets and with a task group for each folder."""
    project = bench.project(files, shape)
    write_files(project.parent, {"dag.py": _LOADER})
    return Airflow(
        bench, Path(sys.executable), project.name, project.with_name("dag.py"), files, {} if cache else NO_CACHE
    )


def ours_as_one_task(bench: Bench, files: int) -> Airflow:
    """The same project under `granularity: project`."""
    folder = bench.scratch / "dags" / f"one_task_{files}"
    shutil.copytree(bench.project(files), folder / "one_task", dirs_exist_ok=True)
    write_files(folder, {"dag.py": _LOADER, "one_task/airflow.yaml": "granularity: project"})
    return Airflow(bench, Path(sys.executable), "one_task", folder / "dag.py", 1, {})


def empty_graph(bench: Bench, files: int) -> Airflow:
    """The project's graph, with tasks that start a worker and do nothing."""
    outline = outline_of(actions_by_id(compile_project(bench.project(files))))
    graph = json.dumps({key: node.dependencies for key, node in outline.items()})
    folder = write_files(bench.scratch / "dags" / f"empty_{files}", {"dag.py": _EMPTY_GRAPH, "graph.json": graph})
    return Airflow(bench, Path(sys.executable), "empty_graph", folder / "dag.py", files, {})


def running_cosmos(bench: Bench, files: int, mode: CosmosMode) -> Airflow:
    """Cosmos with dbt's BigQuery adapter, which calls the same warehouse as we do."""
    folder = bench.scratch / "dags" / f"cosmos_{files}_{mode}"
    shutil.rmtree(folder, ignore_errors=True)
    project = write_dbt_project(folder / "bench", draw_models(files, bench.seed, "layered"))
    dbt = cosmos_python().with_name("dbt")
    run([dbt, "parse", "--project-dir", project, "--profiles-dir", project, "--target", "bigquery"])
    write_files(folder, {"dag.py": _RUNNING_COSMOS.format(mode=mode)})
    return Airflow(bench, cosmos_python(), "cosmos", folder / "dag.py", files, {})


def cosmos(bench: Bench, files: int, *, cache: bool = True) -> Airflow:
    """With `cache`, it has a manifest and dbt's partial parse. Without, it lists the project with dbt, in process."""
    folder = bench.scratch / "dags" / f"cosmos_{files}_{'cached' if cache else 'uncached'}"
    shutil.rmtree(folder, ignore_errors=True)
    project = write_dbt_project(folder / "bench", draw_models(files, bench.seed, "layered"))
    if cache:
        run([cosmos_python().with_name("dbt"), "parse", "--project-dir", project, "--profiles-dir", project])
        text = _COSMOS_DAG.format(manifest='project / "target/manifest.json"', load_mode="DBT_MANIFEST")
    else:
        text = _COSMOS_DAG.format(manifest=None, load_mode="DBT_LS")
    write_files(folder, {"dag.py": text})
    return Airflow(
        bench, cosmos_python(), "cosmos", folder / "dag.py", files, {"AIRFLOW__COSMOS__ENABLE_CACHE": str(cache)}
    )


def empty(bench: Bench) -> Airflow:
    """A DAG whose one task, `nothing`, does nothing: what Airflow costs before either tool has begun."""
    folder = write_files(bench.scratch / "dags/empty", {"dag.py": EMPTY_DAG})
    return Airflow(bench, Path(sys.executable), "empty", folder / "dag.py", 1, {})


@contextmanager
def api_server(bench: Bench) -> Iterator[str]:
    """Airflow's API server, to which every task reports. Yields its URL."""
    airflow = empty(bench)
    airflow.cli("db", "check")
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        address = host, port = placeholder.getsockname()
    command = [sys.executable, "-m", "airflow", "api-server", "--apps=execution", f"--host={host}", f"--port={port}"]
    log = bench.scratch / "api-server.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment(airflow.settings), stdout=output, stderr=output)
    try:
        while not _is_listening(address):
            if server.poll() is not None:
                raise CommandFailed(f"Airflow's API server did not start:\n{log.read_text()}")
            time.sleep(0.2)
        yield f"http://{host}:{port}"
    finally:
        server.terminate()
        server.wait()


def _is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
