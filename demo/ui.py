"""`make demo-ui`: serves the Airflow UI with the example and the local warehouse, on 127.0.0.1, until Ctrl-C."""

import argparse
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from environment import DAG_ID, STATE, configure_airflow

from airflow_sqlx.cli.terminal import say
from airflow_sqlx.errors import SqlxError
from airflow_sqlx.warehouse.local.launcher import HOST, local_warehouse

USER = "admin"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SECONDS_TO_STOP = 10


class Airflow:
    """Airflow's processes, each with a log file of its own."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, command: str, *arguments: str) -> None:
        """Start an `airflow` command in the background."""
        with (self._logs / f"{command}.log").open("wb") as log:
            self._running[command] = subprocess.Popen(
                # -P, or the checkout's egg-info would register our plugin a second time.
                [sys.executable, "-P", "-m", "airflow", command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # So that Ctrl-C reaches only this process, and `close` can kill each process group.
                start_new_session=True,
            )

    def run(self, command: str, *arguments: str) -> None:
        """Run an `airflow` command to its end. Raise SqlxError if it fails."""
        self.start(command, *arguments)
        if self._running[command].wait():
            raise self._stopped(command)
        del self._running[command]

    def watch(self) -> None:
        """Wait half a second, then raise SqlxError if any process has exited."""
        time.sleep(0.5)
        for command, process in self._running.items():
            if process.poll() is not None:
                raise self._stopped(command)

    def close(self) -> None:
        """Stop the processes in reverse order, so that the API server outlives the tasks that report to it."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        # The terminal may have been closed.
        with suppress(OSError):
            say("\nStopping Airflow. This takes a few seconds.")
        for process in reversed(self._running.values()):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_STOP)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _stopped(self, command: str) -> SqlxError:
        return SqlxError(f"`airflow {command}` failed. See {self._logs / command}.log")


def serve(folder: Path, wanted_port: int) -> None:
    """Start the local warehouse and Airflow, print how to log in, and run until interrupted."""
    say("Starting the local warehouse and Airflow. This takes about half a minute.")
    home = folder / "airflow"
    with local_warehouse(data_dir=folder / "warehouse") as warehouse_url, closing(Airflow(folder)) as airflow:
        port = free_port(wanted_port)
        url = f"http://{HOST}:{port}"
        configure_airflow(home, warehouse_url)
        configure_servers(url)
        configure_sqlite(home)
        password = ensure_password(home)
        airflow.run("db", "migrate")
        airflow.start("api-server", "--host", HOST, "--port", str(port))
        airflow.run("dags", "reserialize")
        while not api_is_up(port):
            airflow.watch()
        # Only now, because a task fails if it starts before the API server. A log server would listen on every address.
        airflow.start("scheduler", "--skip-serve-logs")
        airflow.start("dag-processor")
        say(f"\nOpen {url}/dags/{DAG_ID}\n  user: {USER}\n  password: {password}")
        say(f"To query its tables: export BIGQUERY_EMULATOR_HOST={warehouse_url}\nCtrl-C stops everything.")
        while True:
            airflow.watch()


def configure_servers(url: str) -> None:
    """Set the environment for an Airflow that is served at `url`."""
    os.environ.update(
        AIRFLOW__API__BASE_URL=url,
        AIRFLOW__CORE__EXECUTION_API_SERVER_URL=f"{url}/execution/",
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS=f"{USER}:admin",
        AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION="False",
        AIRFLOW__CORE__PARALLELISM="4",
    )


def configure_sqlite(home: Path) -> None:
    """Put the settings with which SQLite survives several processes where Airflow looks for them."""
    (home / "config").mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("airflow_local_settings.py"), home / "config")


def ensure_password(home: Path) -> str:
    """Return the demo user's password, generating it on first use."""
    path = home / "simple_auth_manager_passwords.json.generated"
    if not path.exists():
        path.write_text(json.dumps({USER: secrets.token_hex(6)}))
    return str(json.loads(path.read_text())[USER])


def free_port(wanted: int) -> int:
    """Return `wanted` if that port is free, or else another free port."""
    try:
        listener = socket.create_server((HOST, wanted))
    except OSError:
        say(f"Port {wanted} is taken, so the UI gets another.")
        listener = socket.create_server((HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


def api_is_up(port: int) -> bool:
    """Return whether the API server responds on this port."""
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/api/v2/version")
        return connection.getresponse().status == 200
    return False


def main() -> None:
    """Serve the demo until a stop signal arrives."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, default=STATE, help="where to keep the logs and the data")
    parser.add_argument("--port", type=int, default=8080)
    args = parser.parse_args()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            serve(args.state.resolve() / "ui", args.port)
    except SqlxError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
