"""Reads the provider's settings from Airflow's configuration."""

from airflow_sqlx.config.provider_settings import Settings, read_provider_settings
from airflow_sqlx.provider.compat.sdk import conf


def provider_settings() -> Settings:
    """Return the `[sqlx]` section."""
    return read_provider_settings(lambda key: conf.get("sqlx", key, fallback=None))
