import os

import pytest

pytest_plugins = ["tests.support.warehouse"]

# Google's auth library must never look for the metadata server.
os.environ["NO_GCE_CHECK"] = "true"


def pytest_addoption(parser):
    parser.addoption("--bigquery-project", default="", help="run tests/bigquery in this Google Cloud project")
    parser.addoption("--bigquery-dataset", default="", help="and in this scratch dataset, which must exist")


@pytest.fixture(scope="session", autouse=True)
def _private_compile_cache(tmp_path_factory):
    os.environ["AIRFLOW__SQLX__CACHE_DIR"] = str(tmp_path_factory.mktemp("compile-cache"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share a live Airflow go to one process, so that each is started once, and not beside another."""
    for item in items:
        if item.nodeid.startswith(("tests/system/airflow/", "tests/system/cluster/")):
            item.add_marker(pytest.mark.xdist_group("live"))
