"""A connection gives the credentials that Google's own hook gives, although most tasks do not import it."""

import json

import pytest
from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from airflow_sqlx.config.dag_options import ProjectOptions
from airflow_sqlx.graph.model import ProjectSettings
from airflow_sqlx.provider.operators.connection import Connection

OLD = "extra__google_cloud_platform__"
ROBOT = "robot@robots.iam.gserviceaccount.com"


@pytest.fixture(scope="module")
def key():
    private = rsa.generate_private_key(65537, 2048)
    pem = private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    common = {"type": "service_account", "private_key": pem.decode(), "token_uri": "http://127.0.0.1:9/token"}
    return lambda name: json.dumps(common | {"project_id": name, "client_email": f"{name}@example.com"})


def described(credentials):
    return type(credentials), getattr(credentials, "service_account_email", None), credentials.quota_project_id


@pytest.mark.parametrize(
    ("extra", "chain"),
    [
        ({}, None),
        ({"project": "chosen", "key_path": "", "num_retries": 5, "is_anonymous": False}, None),
        ({f"{OLD}project": "old-name"}, None),
        ({"is_anonymous": True, "project": "chosen"}, None),
        ({"keyfile_dict": "KEY"}, None),
        ({f"{OLD}keyfile_dict": "KEY"}, None),
        ({"key_path": "PATH"}, None),
        ({"credential_config_file": "PATH"}, None),
        ({"impersonation_chain": ROBOT}, None),
        ({"quota_project_id": "who-pays"}, None),
        ({}, ROBOT),
    ],
)
def test_the_account_is_the_hooks(_database, tmp_path, monkeypatch, key, extra, chain):  # noqa: PT019
    (tmp_path / "default.json").write_text(key("default"))
    (tmp_path / "own.json").write_text(key("own"))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "default.json"))
    values = {"KEY": key("own"), "PATH": str(tmp_path / "own.json")}
    extra = {name: values.get(value, value) for name, value in extra.items()}
    monkeypatch.setenv("AIRFLOW_CONN_TRIED", json.dumps({"conn_type": "google_cloud_platform", "extra": extra}))
    hook = BigQueryHook(gcp_conn_id="tried", impersonation_chain=chain, use_legacy_sql=False)
    options = ProjectOptions(gcp_conn_id="tried", impersonation_chain=chain)
    warehouse = Connection.of(options, ProjectSettings()).open_outside_a_task()
    assert described(warehouse.api.session.credentials) == described(hook.get_credentials())
    assert warehouse.default_project == hook.project_id
