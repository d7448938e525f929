"""The page as tabs of Airflow 3's UI."""

from typing import Any
from urllib.parse import quote

from airflow.providers.common.compat.sdk import AirflowPlugin

from airflow_sqlx.provider.dags.manifest import DAG_TAG, ERRORS_TAG

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#7a8699" stroke-width="2">'
    '<rect x="3" y="4" width="18" height="16" rx="2"/><path d="M3 10h18M10 10v10"/></svg>'
)


def _tab(name: str, destination: str, query: str, tags: list[str]) -> dict[str, Any]:
    return {
        "name": name,
        "destination": destination,
        "url_route": name.lower().replace(" ", "-"),
        # Relative, so that it also works when Airflow is served under a sub-path.
        "href": f"sqlx/?{query}",
        "icon": f"data:image/svg+xml,{quote(_ICON)}",
        # Airflow before 3.4 ignores this, and shows the tab on every DAG.
        "applies_to": {"dag.tags.name": tags},
    }


class _LazyPage:
    """An ASGI app that imports the page, and FastAPI with it, at the first request."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from airflow_sqlx.provider.compat.airflow3.web import app

        await app(scope, receive, send)


class SqlxPlugin(AirflowPlugin):
    """Registers the SQLX tabs, and the app that serves them."""

    name = "sqlx"
    external_views: list[Any] = [
        _tab("SQLX", "dag", "dag={DAG_ID}", [DAG_TAG, ERRORS_TAG]),
        _tab("SQLX Report", "dag_run", "dag={DAG_ID}&run={RUN_ID}", [DAG_TAG]),
    ]
    fastapi_apps: list[Any] = [{"name": "SQLX", "app": _LazyPage(), "url_prefix": "/sqlx"}]
