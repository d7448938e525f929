"""The entry point through which Airflow discovers this provider."""

from typing import Any, get_type_hints

from airflow_sqlx.config.provider_settings import DESCRIPTIONS, Settings


def get_provider_info() -> dict[str, Any]:
    """Return the provider's name and the options of its `[sqlx]` configuration section."""
    defaults, types = Settings(), get_type_hints(Settings)
    options = {
        key: {
            "description": description,
            "version_added": None,
            "type": {int: "integer", float: "float", str: "string"}[types[key]],
            "example": None,
            "default": str(getattr(defaults, key)),
        }
        for key, description in DESCRIPTIONS.items()
    }
    return {
        "package-name": "airflow-sqlx",
        "name": "SQLX",
        "description": "Runs Dataform projects as native DAGs.",
        # Airflow 2 shows a task's links only if they are listed here.
        "extra-links": [
            "airflow_sqlx.provider.operators.links.JobLink",
            "airflow_sqlx.provider.operators.links.TableLink",
            "airflow_sqlx.provider.compat.airflow2.authoring.PageLink",
            "airflow_sqlx.provider.compat.airflow2.authoring.ReportLink",
        ],
        "config": {"sqlx": {"description": "Settings of airflow-sqlx.", "options": options}},
    }
