"""Reads the provider's settings from Airflow's configuration."""

from airflow.providers.common.compat.sdk import conf

from airflow_sqlx.config.provider_settings import Settings, read_provider_settings


def provider_settings() -> Settings:
    """Return the `[sqlx]` section."""
    return read_provider_settings(lambda key: conf.get("sqlx", key, fallback=None))
