"""Creates a BigQuery client without an Airflow connection."""

import json
import os
from pathlib import Path

import google.auth
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery
from google.oauth2 import service_account

from airflow_sqlx.errors import SqlxError

# The Drive scope is needed to read external tables over Google Sheets.
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/drive")
_LOCAL_PROJECT = "local"


def make_client(project: str = "", *, credentials_file: Path | None = None, emulator_host: str = "") -> bigquery.Client:
    """Return a client for the emulator if one is set, else with the file's credentials, else with the default ones.

    The file is a service account key or Dataform's `.df-credentials.json`. A project named in the latter overrides
    `project` as the billing project, as in Dataform.
    """
    if host := emulator_host or os.environ.get("BIGQUERY_EMULATOR_HOST"):
        anonymous = AnonymousCredentials()
        return bigquery.Client(project or _LOCAL_PROJECT, anonymous, client_options={"api_endpoint": host})
    try:
        return _client_from_file(credentials_file, project) if credentials_file else _default_client(project)
    except (GoogleAuthError, OSError, ValueError) as error:
        source = f"the credentials in {credentials_file}" if credentials_file else "Google's default credentials"
        raise SqlxError(f"Cannot use {source}: {error}") from error


def _default_client(project: str, location: str | None = None) -> bigquery.Client:
    credentials, default_project = google.auth.default(scopes=_SCOPES)
    return bigquery.Client(project or default_project, credentials, location=location)


def _client_from_file(path: Path, project: str) -> bigquery.Client:
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError("the file does not hold a JSON object")
    project, location = content.get("projectId") or project, content.get("location")
    if "type" not in content and not content.get("credentials"):
        return _default_client(project, location)
    key = content if "type" in content else json.loads(content["credentials"])
    credentials = service_account.Credentials.from_service_account_info(key, scopes=_SCOPES)
    return bigquery.Client(project or credentials.project_id, credentials, location=location)
