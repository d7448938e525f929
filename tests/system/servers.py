"""Starts the servers that system tests need, on the loopback address, and stops them with all their children."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, what, seconds=240, pause=0.5):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s of waiting for {what}"
        time.sleep(pause)
    return value


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, command, log, **options):
        self._command, self._log, self._options = command, log, options
        self.start()

    def start(self):
        with self._log.open("a") as output:
            self.process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self._options,
            )

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def _program(name):
    # Debian keeps PostgreSQL's programs off the PATH.
    path = os.pathsep.join([*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]])
    found = shutil.which(name, path=path)
    assert found, f"{name} is not installed; see docs/architecture.md"
    return found


@contextmanager
def postgres(logs):
    """Yields the address of an empty database, without the URL's scheme."""
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    port = free_port()
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        initdb = [_program("initdb"), "-D", data, "-U", "airflow", "--auth=trust", "--no-sync", "-E", "UTF8"]
        subprocess.run(initdb, user=user, cwd=data, check=True, capture_output=True)
        command = [_program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", data, "-F"]
        server = Server(command, logs / "postgres.log", user=user, cwd=data)
        try:
            ready = [_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
            yield f"airflow@127.0.0.1:{port}/postgres"
        finally:
            server.stop(signal.SIGINT)


@contextmanager
def redis(logs):
    port = free_port()
    command = [_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    server = Server(command, logs / "redis.log", cwd=logs)
    try:
        wait_until(lambda: is_listening(port), "Redis")
        yield f"redis://127.0.0.1:{port}/0"
    finally:
        server.stop()
