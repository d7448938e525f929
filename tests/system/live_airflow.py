"""A live Airflow on PostgreSQL, driven as users drive it: by copying files, and through its REST API."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx

from tests.support.airflow_home import IS_AIRFLOW_2, LOADER, airflow_environment
from tests.support.projects import write_project
from tests.system.servers import Server, free_port, is_listening, postgres, wait_until

# For Airflow 2's backfill command, whose forked workers close its pooled connections and can fail its next query.
NO_POOL = {"AIRFLOW__DATABASE__SQL_ALCHEMY_POOL_ENABLED": "false"}
AIRFLOW = str(Path(sys.executable).with_name("airflow"))
PASSWORDS = {"admin": "admin-password", "viewer": "viewer-password"}
# Tasks are forked from these processes, so importing once here saves seconds in each of them.
_PRELOAD = """
import multiprocessing.connection  # The DAG processor of Airflow 2.11 uses it, and does not import it.
import sys

if "worker" in sys.argv:
    from celery.signals import import_modules

    @import_modules.connect
    def preload(**_):
        import sqlglot.dialects.bigquery
        import airflow_sqlx.provider.dags.loader, airflow_sqlx.provider.operators.project_run

if "triggerer" in sys.argv:
    import os
    import gcloud.aio.bigquery.bigquery

    # Google's trigger polls with one library and cancels with another, and only the first takes a URL.
    url = os.environ["BIGQUERY_EMULATOR_HOST"] + "/bigquery/v2"
    gcloud.aio.bigquery.bigquery.init_api_root = lambda *_: (True, url)
"""
# Airflow's configuration cannot be read as early as its local settings are.
_PRELOAD_PLUGIN = """
import sys
from airflow.configuration import conf

if {"scheduler", "backfill"} & set(sys.argv) and conf.get("core", "executor") == "LocalExecutor":
    import sqlglot.dialects.bigquery
"""


def days(*numbers):
    """These days of January 2026, as text."""
    return sorted(f"2026-01-{number:02}" for number in numbers)


def midnight(day):
    return f"{days(day)[0]}T00:00:00Z"


class LiveAirflow:
    # In seconds: how long a wait may take, and how often it asks.
    patience, pause = 240, 0.5

    def __init__(self, home, database, warehouse_url, settings, sub_path):
        self.home = home
        self.dags = home / "dags"
        self.servers = {}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}{sub_path}"
        self.environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")},
            **airflow_environment(home, warehouse_url),
            "PATH": f"{Path(AIRFLOW).parent}{os.pathsep}{os.environ['PATH']}",
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "airflow_local_settings.loopback",
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,viewer:viewer",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
            "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"postgresql+psycopg2://{database}",
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "2",
            "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "1",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
            "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "2",
            "AIRFLOW__OPENLINEAGE__DISABLED": "true",
            "AIRFLOW__SQLX__CACHE_DIR": str(home / "cache"),
            **(self._airflow_2_settings() if IS_AIRFLOW_2 else {}),
            **settings,
        }
        write_files = {
            "passwords.json": json.dumps(PASSWORDS),
            "plugins/preload.py": _PRELOAD_PLUGIN,
            "config/airflow_local_settings.py": _PRELOAD + "\ndef loopback():\n    return '127.0.0.1'\n",
        }
        for name, text in write_files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        self.dags.mkdir()
        self.cli("db", "migrate")
        self.bare_python = _python_without_this_package(home / "bare")

    def _airflow_2_settings(self):
        return {
            "AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth,airflow.api.auth.backend.session",
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__CORE__MIN_SERIALIZED_DAG_FETCH_INTERVAL": "0",
            "AIRFLOW__SCHEDULER__DAG_DIR_LIST_INTERVAL": "2",
            "AIRFLOW__SCHEDULER__JOB_HEARTBEAT_SEC": "2",
            "AIRFLOW__SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__SCHEDULER__STANDALONE_DAG_PROCESSOR": "true",
            "AIRFLOW__WEBSERVER__BASE_URL": self.url,
            "AIRFLOW__WEBSERVER__SECRET_KEY": "test",
            "AIRFLOW__WEBSERVER__WEB_SERVER_HOST": "127.0.0.1",
            "AIRFLOW__WEBSERVER__WEB_SERVER_PORT": str(self.port),
            "AIRFLOW__WEBSERVER__WORKERS": "1",
            "AIRFLOW__WEBSERVER__WORKER_REFRESH_BATCH_SIZE": "0",
        }

    def add_users(self, **roles):
        """Add users to the FAB auth manager, each with one role."""
        for user, role in roles.items():
            names = ("-u", user, "-f", user, "-l", user, "-e", f"{user}@localhost")
            self.cli("users", "create", *names, "-r", role, "-p", f"{user}-password")

    def cli(self, *arguments):
        done = subprocess.run([AIRFLOW, *arguments], env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def serve(self, name, *arguments, **settings):
        self.servers[name] = Server([AIRFLOW, *arguments], self.home / f"{name}.log", env=self.environment | settings)

    def serve_without_this_package(self, name, *arguments):
        options = {"env": self.environment | {"PYTHONPATH": ""}, "cwd": self.home}
        attempt = subprocess.run(
            [self.bare_python, "-c", "import airflow_sqlx"], capture_output=True, text=True, **options
        )
        assert "No module named 'airflow_sqlx'" in attempt.stderr
        self.servers[name] = Server(
            [self.bare_python, "-m", "airflow", *arguments], self.home / f"{name}.log", **options
        )

    def start(self, *, scheduler=True, page=True):
        if IS_AIRFLOW_2 or "AIRFLOW__CORE__AUTH_MANAGER" in self.environment:
            self.cli("sync-perm")
            self.add_users(admin="Admin", viewer="Viewer")
        serve = self.serve if page else self.serve_without_this_package
        serve("api-server", "webserver" if IS_AIRFLOW_2 else "api-server")
        self.serve("dag-processor", "dag-processor")
        if scheduler:
            self.serve("scheduler", "scheduler", "--skip-serve-logs")
        wait_until(lambda: is_listening(self.port), "the API server")
        self.api = self.client("admin")

    def stop(self):
        for server in self.servers.values():
            server.stop(signal.SIGKILL)

    def wait_until(self, condition, what):
        return wait_until(condition, what, self.patience, self.pause)

    def client(self, user):
        password = f"{user}-password"
        if IS_AIRFLOW_2:
            return httpx.Client(base_url=f"{self.url}/api/v1", auth=(user, password), timeout=120)
        login = httpx.post(f"{self.url}/auth/token", json={"username": user, "password": password}, timeout=120)
        headers = {"Authorization": f"Bearer {login.raise_for_status().json()['access_token']}"}
        return httpx.Client(base_url=f"{self.url}/api/v2", headers=headers, timeout=120)

    def call(self, method, path, **body):
        response = self.api.request(method, path, json=body or None)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def deploy(self, name, files, dataset):
        """Copy a project into the dags folder, with a loader of its own, and switch on the DAG called `name`."""
        project = write_project(self.home / "staging" / name / name, files, dataset)
        (project.parent / "loader.py").write_text(LOADER)
        shutil.move(project.parent, self.dags / name)
        self.unpause(name)
        return self.dags / name / name

    def dag(self, dag_id):
        response = self.api.get(f"/dags/{dag_id}")
        return response.json() if response.is_success else None

    def unpause(self, dag_id):
        self.wait_until(lambda: self.dag(dag_id), f"the DAG {dag_id}")
        self.call("PATCH", f"/dags/{dag_id}", is_paused=False)

    def reparse(self, dag_id):
        """Have the DAG's file parsed now, as the UI's button does. Returns once a DAG of that file has been stored."""
        before = self.dag(dag_id)
        self.call("PUT", f"/parseDagFile/{before['file_token']}")
        self.wait_until(
            lambda: self.dag(dag_id)["last_parsed_time"] != before["last_parsed_time"], f"a parse of {dag_id}"
        )

    def trigger(self, dag_id, conf=None, logical_date=None, **body):
        if logical_date or not IS_AIRFLOW_2:
            body["logical_date"] = logical_date
        created = self.call("POST", f"/dags/{dag_id}/dagRuns", conf=conf or {}, **body)
        return LiveRun(self, dag_id, created["dag_run_id"])

    def run(self, dag_id, conf=None, **body):
        return self.trigger(dag_id, conf, **body).finish()

    def runs(self, dag_id):
        found = self.call("GET", f"/dags/{dag_id}/dagRuns?order_by=id&limit=100")["dag_runs"]
        return [LiveRun(self, dag_id, run["dag_run_id"]) for run in found]


class Backfill:
    """Starts a backfill of some days of January 2026. `runs` has each day's run, also where that is an older one."""

    def __init__(self, airflow, dag_id, first, last, **options):
        # The scheduler notices the end of a backfill only every 30 s, and until then refuses another.
        earlier = f"/backfills?dag_id={dag_id}"
        airflow.wait_until(
            lambda: all(one["completed_at"] for one in airflow.call("GET", earlier)["backfills"]), "a backfill"
        )
        airflow.call("POST", "/backfills", dag_id=dag_id, from_date=midnight(first), to_date=midnight(last), **options)
        found = airflow.call("GET", f"/dags/{dag_id}/dagRuns?limit=100")["dag_runs"]
        run_ids = {run["logical_date"]: run["dag_run_id"] for run in found}
        self.runs = {day: LiveRun(airflow, dag_id, run_ids[midnight(day)]) for day in range(first, last + 1)}

    def finish(self):
        for run in self.runs.values():
            run.finish()
        return self

    @property
    def states(self):
        return [run.state for run in self.runs.values()]


class LiveRun:
    def __init__(self, airflow, dag_id, run_id):
        self.airflow, self.dag_id, self.run_id = airflow, dag_id, run_id
        self.path = f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    @property
    def details(self):
        return self.airflow.call("GET", self.path)

    @property
    def state(self):
        return self.details["state"]

    @property
    def tasks(self):
        found = self.airflow.call("GET", f"{self.path}/taskInstances?limit=100")["task_instances"]
        return {task["task_id"]: task for task in found}

    @property
    def states(self):
        return {task_id: task["state"] for task_id, task in self.tasks.items()}

    def finish(self):
        self.airflow.wait_until(
            lambda: self.state in ("success", "failed"), f"the end of {self.run_id} of {self.dag_id}"
        )
        return self

    def wait_for(self, task_id, state):
        self.airflow.wait_until(lambda: self.states.get(task_id) == state, f"{task_id} to be {state}")

    def clear(self, *task_ids, downstream=False):
        """Clear these tasks, or with none, the run."""
        if task_ids:
            which = {"dag_run_id": self.run_id, "task_ids": task_ids, "include_downstream": downstream}
            path = f"/dags/{self.dag_id}/clearTaskInstances"
            self.airflow.call("POST", path, dry_run=False, only_failed=False, reset_dag_runs=True, **which)
        else:
            self.airflow.call("POST", f"{self.path}/clear", dry_run=False)
        return self

    def log(self, task_id):
        """The last try's log."""
        folder = self.airflow.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}" / f"task_id={task_id}"
        latest = max(folder.rglob("*[0-9].log"), key=lambda path: path.stat().st_mtime)
        if IS_AIRFLOW_2:
            return latest.read_text()
        records = map(json.loads, latest.read_text().splitlines())
        return "\n".join(
            "\n".join([str(record["event"]), *(error["exc_value"] for error in record.get("error_detail") or [])])
            for record in records
        )

    def mark(self, task_id, state):
        self.airflow.call(
            "PATCH",
            f"{self.path}/taskInstances/{task_id}",
            new_state=state,
            **{"dry_run": False} if IS_AIRFLOW_2 else {},
        )
        return self

    def report(self, task_id):
        return self.airflow.call("GET", f"{self.path}/taskInstances/{task_id}/xcomEntries/report?stringify=false")[
            "value"
        ]


def _python_without_this_package(folder):
    """Return an interpreter that has all of this one's packages but ours, whose entry points are gone too."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "airflow_sqlx" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


@contextmanager
def live_airflow(home, warehouse_url, *, scheduler=True, page=True, sub_path="", **settings):
    with ExitStack() as stack:
        airflow = LiveAirflow(home, stack.enter_context(postgres(home)), warehouse_url, settings, sub_path)
        stack.callback(airflow.stop)
        airflow.start(scheduler=scheduler, page=page)
        yield airflow
