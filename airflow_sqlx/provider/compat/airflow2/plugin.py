"""The page as a part of Airflow 2's web server."""

from airflow.plugins_manager import AirflowPlugin

from airflow_sqlx.provider.compat.airflow2.web import blueprint


class SqlxPlugin(AirflowPlugin):
    """Registers the blueprint that serves the page."""

    name = "sqlx"
    flask_blueprints = [blueprint]
