"""Requests to the page through the web framework and the login of the installed Airflow."""

import functools
import json
from types import SimpleNamespace

from tests.support.airflow_home import IS_AIRFLOW_2


class FastApiClient:
    def __init__(self):
        from airflow.api_fastapi.app import create_auth_manager
        from fastapi.testclient import TestClient

        from airflow_sqlx.provider.compat.plugin import SqlxPlugin

        self._http = TestClient(SqlxPlugin.fastapi_apps[0]["app"])
        self.auth_manager = create_auth_manager()

    def log_in(self, role):
        from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser

        self._http.cookies.clear()
        if role:
            self._http.cookies["_token"] = self.auth_manager.generate_jwt(
                SimpleAuthManagerUser(username=role, role=role)
            )

    def request(self, method, path, body=None, query=None):
        return self._http.request(method, path, json=body, params=query)

    def store(self, bag):
        from airflow.dag_processing.bundles.manager import DagBundlesManager
        from airflow.dag_processing.dagbag import sync_bag_to_db

        DagBundlesManager().sync_bundles_to_db()
        sync_bag_to_db(bag, "dags-folder", None)


@functools.cache
def _web_server():
    from airflow.www.app import create_app

    return create_app(testing=True)


class FlaskClient:
    def __init__(self):
        from airflow.www.extensions.init_auth_manager import get_auth_manager

        self._app = _web_server()
        self.auth_manager = get_auth_manager()

    def log_in(self, role):
        self._http = self._app.test_client()
        if role:
            with self._app.app_context():
                users = self._app.appbuilder.sm
                user = users.find_user(role) or users.add_user(
                    role, "a", "b", role, users.find_role(role.title()), role
                )
                user_id = user.id
            with self._http.session_transaction() as session:
                session["_user_id"] = user_id

    def request(self, method, path, body=None, query=None):
        response = self._http.open(f"/sqlx{path}", method=method, json=body, query_string=query)
        return SimpleNamespace(
            status_code=response.status_code, text=response.text, json=lambda: json.loads(response.text)
        )

    def store(self, bag):
        bag.sync_to_db()


Client = FlaskClient if IS_AIRFLOW_2 else FastApiClient
