"""`warehouse`, and the server's life: where it listens, what it keeps, and when it ends."""

import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from airflow_sqlx.warehouse.local.launcher import LocalWarehouseError, local_warehouse
from tests.cli.conftest import COMMAND, run_installed
from tests.cli.test_run import ENDLESS
from tests.support.warehouse import connect, rows


@contextmanager
def serving(data_dir):
    command = [COMMAND, "warehouse", "--port", "0", "--data-dir", data_dir]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[2]
        finally:
            process.kill()


def wait_until_gone(processes):
    deadline = time.monotonic() + 30
    while any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_it_listens_on_loopback_dies_with_its_parent_and_keeps_its_data(tmp_path):
    with serving(tmp_path) as (process, url):
        family = psutil.Process(process.pid).children(recursive=True)
        addresses = {tuple(c.laddr) for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
        assert addresses == {("127.0.0.1", urlsplit(url).port)}
        client = connect(url)
        rows(client, "create schema d; create table d.t as select 1 as n; create view d.v as select n from d.t")
        job = client.query(ENDLESS.partition("\n")[2])
    wait_until_gone(family)

    with serving(tmp_path) as (process, url):
        assert rows(connect(url), "select n from d.v") == [(1,)]
        assert "stopped while this job was running" in connect(url).get_job(job.job_id).error_result["message"]
        second = run_installed("warehouse", "--port", "0", "--data-dir", tmp_path)
        assert second.code == 1
        assert f"Another local warehouse is using {tmp_path}" in second.err
        assert f"BIGQUERY_EMULATOR_HOST={url}" in second.err
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
        assert not any(member.is_running() for member in family)


def test_the_command_fails_if_its_server_dies(tmp_path):
    with serving(tmp_path) as (process, _):
        psutil.Process(process.pid).children(recursive=True)[-1].kill()
        assert process.wait(60) == 1


def test_a_taken_port_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_installed("warehouse", "--port", port, "--data-dir", tmp_path)
    assert done.code == 1
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use" in done.err


def test_a_data_folder_that_cannot_be_made_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LocalWarehouseError, match="cannot keep data in"), local_warehouse(data_dir=tmp_path / "file"):
        pass


def test_a_machine_without_the_python_is_told_what_to_install(tmp_path, monkeypatch):
    for name, value in {
        "PATH": tmp_path,
        "UV_PYTHON_INSTALL_DIR": tmp_path,
        "UV_CACHE_DIR": tmp_path / "cache",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    if sys.version_info >= (3, 13):
        pytest.skip("this Python would do")
    with pytest.raises(LocalWarehouseError, match=r"needs Python 3\.13"), local_warehouse():
        pass


def test_a_request_for_another_host_name_is_refused(warehouse_url):
    address = f"{warehouse_url}/bigquery/v2/projects/proj/datasets"
    assert requests.get(address, timeout=30).status_code == 200
    assert requests.get(address, headers={"Host": "rebound.example"}, timeout=30).status_code == 400


def test_a_dataset_can_be_created_by_several_at_once(bigquery, dataset):
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: bigquery.create_dataset(dataset, exists_ok=True), range(8)))
    assert {found.dataset_id for found in made} == {dataset}
