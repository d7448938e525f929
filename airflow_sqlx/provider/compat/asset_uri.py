"""Creates assets without the cost of Airflow's URI normalization."""

from airflow.sdk import Asset


def asset_with_uri(uri: str) -> Asset:
    """Return an asset that has `uri` as both its name and its URI. The URI must already be normalized."""
    # Given the URI, the constructor would import every provider's URI handlers, and then change nothing.
    asset = Asset(name=uri, uri="unset")
    object.__setattr__(asset, "uri", uri)
    return asset
