"""What BigQuery says about a table, as far as planning cares. These types decode its `Table` resource."""

from typing import Any, Literal

from msgspec import Struct, field

Kind = Literal["TABLE", "VIEW", "MATERIALIZED VIEW"]
_KINDS: dict[str, Kind] = {"TABLE": "TABLE", "CLONE": "TABLE", "VIEW": "VIEW", "MATERIALIZED_VIEW": "MATERIALIZED VIEW"}
_SQL_TYPES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}


class Resource(Struct, frozen=True, kw_only=True, rename="camel"):
    """A part of a reply of BigQuery's REST API."""


class Field:
    """A column or a nested field. It keeps every key that BigQuery sent, because a schema is patched whole."""

    def __init__(self, resource: dict[str, Any]) -> None:
        self.resource = resource
        self.name: str = resource["name"]
        # BigQuery's column names ignore case.
        self.key = self.name.lower()
        self.type: str = _SQL_TYPES.get(resource["type"], resource["type"])
        self.repeated: bool = resource.get("mode") == "REPEATED"
        self.fields = tuple(Field(nested) for nested in resource.get("fields") or ())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self.resource == other.resource

    @property
    def policy_tags(self) -> tuple[str, ...]:
        return tuple((self.resource.get("policyTags") or {}).get("names") or ())

    @property
    def has_data_policies(self) -> bool:
        return any(self.resource.get(key) for key in ("dataPolicies", "dataPolicyList", "dataGovernanceTagsInfo"))

    def changed(self, **keys: object) -> "Field":
        return Field(self.resource | keys)

    def with_fields(self, fields: tuple["Field", ...]) -> "Field":
        return self.changed(fields=[nested.resource for nested in fields]) if fields else self


class Schema(Resource, frozen=True):
    resources: list[dict[str, Any]] = field(default_factory=list, name="fields")

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(Field(resource) for resource in self.resources)


class TimePartitioning(Resource, frozen=True):
    type: str = "DAY"
    # Empty where the table is partitioned by the time of ingestion.
    field: str = ""


class Range(Resource, frozen=True):
    start: int
    end: int
    interval: int


class RangePartitioning(Resource, frozen=True):
    field: str
    range: Range


class Clustering(Resource, frozen=True):
    fields: tuple[str, ...] = ()


class TableState(Resource, frozen=True, kw_only=True):
    type: str = "TABLE"
    etag: str = ""
    location: str = ""
    # Milliseconds since the epoch. Replacing a table sets it anew.
    creation_time: int = 0
    num_rows: int | None = None
    description: str = ""
    labels: dict[str, str] = {}
    schema: Schema = Schema()
    time_partitioning: TimePartitioning | None = None
    range_partitioning: RangePartitioning | None = None
    clustering: Clustering = Clustering()
    require_partition_filter: bool = False
    biglake_configuration: dict[str, Any] | None = None

    @property
    def kind(self) -> Kind | None:
        """Its name in DDL, or None for what no action makes: an external table, a snapshot."""
        return _KINDS.get(self.type)

    @property
    def partitioning(self) -> TimePartitioning | RangePartitioning | None:
        return self.time_partitioning or self.range_partitioning
