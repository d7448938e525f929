import pytest

from tests.support.airflow_home import IS_AIRFLOW_2
from tests.support.mail import mail_server
from tests.support.proxy import Proxy
from tests.support.warehouse import rows
from tests.system.live_airflow import live_airflow

# Backfills and Airflow's own pages have nothing in common between the major versions.
collect_ignore = ["test_backfills.py", "test_trigger_form.py"] if IS_AIRFLOW_2 else ["test_airflow_2.py"]


@pytest.fixture(scope="session")
def proxy(warehouse_url):
    with Proxy(warehouse_url) as running:
        yield running


@pytest.fixture(scope="session")
def airflow(tmp_path_factory, proxy):
    """One live Airflow for the session. Each test brings DAGs of its own."""
    with mail_server() as (inbox, mail), live_airflow(tmp_path_factory.mktemp("airflow"), proxy.url, **mail) as live:
        live.inbox = inbox
        yield live


@pytest.fixture
def column(bigquery, dataset):
    """The sorted values of a table's first column, as text."""
    return lambda name: sorted(str(row[0]) for row in rows(bigquery, f"select * from {dataset}.{name}"))


@pytest.fixture
def gate(airflow, dataset):
    """A pool named as the dataset. Its tasks wait while it is shut, which is how a test holds a run halfway."""
    airflow.call("POST", "/pools", name=dataset, slots=8)

    def set_open(is_open):
        name = {"name" if IS_AIRFLOW_2 else "pool": dataset}
        airflow.call("PATCH", f"/pools/{dataset}", **name, slots=8 if is_open else 0, include_deferred=False)

    return set_open
