"""Starts and stops the local warehouse, a server on 127.0.0.1 that speaks BigQuery's REST API."""

import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from airflow_sqlx.errors import SqlxError

HOST = "127.0.0.1"
_SERVER = Path(__file__).with_name("server.py")
_PYTHONS = ">=3.13,<3.16"


class LocalWarehouseError(SqlxError):
    """The local warehouse could not start."""


@contextmanager
def local_warehouse(port: int = 0, data_dir: Path | None = None) -> Iterator[str]:
    """Run the local warehouse until the block ends, and yield its URL.

    Port 0 picks a free port. Without `data_dir`, the data is deleted afterwards.
    """
    with ExitStack() as stack:
        folder = data_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="airflow-sqlx-")))
        with _listen(port) as listener:
            url = f"http://{HOST}:{listener.getsockname()[1]}"
            stack.enter_context(_locked(folder, url))
            stack.enter_context(_server(listener, folder))
        yield url


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise LocalWarehouseError(f"The local warehouse cannot listen on {HOST}:{port}: {cause}.") from error


@contextmanager
def _locked(folder: Path, url: str) -> Iterator[None]:
    """Lock the data folder. The lock file holds the URL, for the error message of a second server."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "server.lock").open("a+")
    except OSError as error:
        raise LocalWarehouseError(f"The local warehouse cannot keep data in {folder}: {error.strerror}.") from error
    with lock:
        lock.seek(0)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LocalWarehouseError(
                f"Another local warehouse is using {folder}. Stop it, choose another folder, "
                f"or share it by setting BIGQUERY_EMULATOR_HOST={lock.read()}"
            ) from None
        lock.truncate(0)
        lock.write(url)
        lock.flush()
        yield


@contextmanager
def _server(listener: socket.socket, folder: Path) -> Iterator[None]:
    """Start the server process, wait until it is ready, and stop it when the block ends."""
    log_path = folder / "server.log"
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            [_uv(), "run", "--quiet", "--python", _PYTHONS, "--script", _SERVER, str(listener.fileno())],
            cwd=folder,
            env=_server_environment(),
            # The server exits when this pipe closes, which also happens if this process is killed.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[listener.fileno()],
            # Ctrl-C must not reach the server, which is still needed to cancel running jobs.
            start_new_session=True,
        )
    try:
        if not (process.stdout and process.stdout.readline()):
            raise LocalWarehouseError(_explain_failed_start(log_path.read_text(errors="replace").strip()))
    except BaseException:
        process.terminate()
        process.communicate()
        raise
    try:
        yield
    finally:
        process.communicate(b"stop")


def _uv() -> str:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise LocalWarehouseError(
            "The local warehouse is not installed. Install airflow-sqlx with its extra 'local', or: pip install uv"
        ) from None
    return find_uv_bin()


def _server_environment() -> dict[str, str]:
    """Return this process's environment, without the variables that would leak its modules into the server."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    search_path = [*os.get_exec_path(), *_pyenv_folders()]
    return environment | {"PATH": os.pathsep.join(search_path), "PYTHONSAFEPATH": "1"}


def _pyenv_folders() -> list[str]:
    """Return the `bin` folder of each pyenv Python, because pyenv's shims hide all but the selected one from uv."""
    pyenv = shutil.which("pyenv")
    if pyenv is None:
        return []
    root = subprocess.run([pyenv, "root"], capture_output=True, text=True).stdout.strip()
    return sorted(str(folder) for folder in Path(root).glob("versions/*/bin"))


def _explain_failed_start(output: str) -> str:
    find = [_uv(), "python", "find", "--no-project", _PYTHONS]
    if subprocess.run(find, env=_server_environment(), capture_output=True).returncode:
        return (
            "The local warehouse needs Python 3.13, 3.14 or 3.15 on this machine, beside the Python that runs Airflow. "
            "None was found, and uv could not download one. Install one (with your package manager, pyenv or conda) "
            f"and put it on PATH. uv said:\n{output}"
        )
    return f"The local warehouse did not start:\n{output}"
