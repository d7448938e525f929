"""The statements that make a table or a view from nothing, or put one in the place of another."""

from msgspec.structs import replace

from airflow_sqlx.graph.model import Assertion, Storage, Table, Target
from airflow_sqlx.planning import table_layout
from airflow_sqlx.planning.plan import PlanError
from airflow_sqlx.planning.rendering import render
from airflow_sqlx.planning.script import Parts, Write
from airflow_sqlx.planning.strategies import NEW_ROWS, stage_new_rows
from airflow_sqlx.planning.table_state import Kind, TableState
from airflow_sqlx.sql.quoting import quote_name, quote_string
from airflow_sqlx.sql.tokens import closed


def kind_of(action: Table | Assertion) -> Kind:
    """Return what the action creates, as DDL names it."""
    if isinstance(action, Assertion):
        return "VIEW"
    if action.type != "view":
        return "TABLE"
    return "MATERIALIZED VIEW" if action.materialized else "VIEW"


def staging_target(target: Target) -> Target:
    """Return the staging table's name. It has a prefix, because a wildcard query would read a table with a suffix."""
    return replace(target, name=f"_sqlx_staging_{target.name}")


def build(table: Table, state: TableState | None, parts: Parts, query: str) -> Write:
    """Return the statements that create or replace the table."""
    if state is None and table.incremental and _created_by_pre_operations(table, parts):
        if table.protected:
            raise PlanError(
                "its pre-operations create the table, and a protected table is never replaced. "
                "Put that statement in `${when(incremental(), ...)}`, or remove it."
            )
        return swap(table, "TABLE", query)
    if state is None:
        return Write(create(table, query, replace_existing=not (table.incremental or table.storage.iceberg)))
    if replaceable(table, state):
        return Write(create(table, query, replace_existing=True))
    return swap(table, state.kind or "TABLE", query)


def replaceable(table: Table, state: TableState) -> bool:
    """Return whether BigQuery accepts CREATE OR REPLACE over the existing table."""
    storage = _storage(table)
    same_layout = table_layout.same_partitioning(storage, state) and table_layout.same_clustering(storage, state)
    iceberg = storage.iceberg is not None or state.biglake_configuration is not None
    return state.kind == kind_of(table) and same_layout and not iceberg


def create(action: Table | Assertion, query: str, *, replace_existing: bool, target: Target | None = None) -> str:
    """Return the CREATE statement, for `target` if that is not the action's own."""
    storage = _storage(action)
    connection = storage.iceberg.connection.strip("`") if storage.iceberg else ""
    return render(
        "create",
        replace=replace_existing,
        kind=kind_of(action),
        target=target or action.target,
        partition_by=storage.partition_by,
        cluster_by=[closed(column) for column in storage.cluster_by],
        connection=connection and ("DEFAULT" if connection.upper() == "DEFAULT" else quote_name(connection)),
        options=[f"{name} = {value}" for name, value in _options(action, storage).items()],
        query=query,
    )


def swap(table: Table, old_kind: Kind, query: str) -> Write:
    """Return a rebuild that drops the old table only after the query has succeeded under another name."""
    kind, staging = kind_of(table), staging_target(table.target)
    drop_old = f"DROP {old_kind} IF EXISTS {quote_name(table.target)}"
    if table.storage.iceberg:
        # An Iceberg table cannot be renamed, and two cannot share a folder.
        statement = create(table, f"SELECT * FROM {NEW_ROWS}", replace_existing=False)
        return Write(statement, prepare=(stage_new_rows(query), drop_old), tidy=(f"DROP TABLE {NEW_ROWS}",))
    drop_staging = f"DROP {kind} IF EXISTS {quote_name(staging)}"
    stage = create(table, query, replace_existing=False, target=staging)
    if kind == "TABLE":
        return Write(stage, prepare=(drop_staging,), publish=(drop_old, rename_staging(table.target)))
    # A view cannot be renamed, so the staging view only proves that the query is valid.
    publish = (drop_staging, drop_old, create(table, query, replace_existing=False))
    return Write(stage, prepare=(drop_staging,), publish=publish)


def rename_staging(target: Target) -> str:
    """Return the statement that gives the staging table its final name."""
    return f"ALTER TABLE {quote_name(staging_target(target))} RENAME TO {quote_name(target.name)}"


def _created_by_pre_operations(table: Table, parts: Parts) -> bool:
    commands = (command for statement in parts.before for command in statement.commands)
    return any(command.starts("CREATE") and command.is_on(table.target) for command in commands)


def _storage(action: Table | Assertion) -> Storage:
    if isinstance(action, Assertion):
        return Storage()
    if kind_of(action) == "VIEW":
        return Storage(additional_options=action.storage.additional_options)
    return action.storage


def _options(action: Table | Assertion, storage: Storage) -> dict[str, str]:
    options = {}
    if action.description:
        options["description"] = quote_string(action.description)
    if action.labels:
        pairs = (f"({quote_string(key)}, {quote_string(value)})" for key, value in action.labels.items())
        options["labels"] = f"[{', '.join(pairs)}]"
    if storage.partition_by and storage.partition_expiration_days:
        options["partition_expiration_days"] = str(storage.partition_expiration_days)
    if storage.partition_by and storage.require_partition_filter:
        options["require_partition_filter"] = "TRUE"
    if storage.iceberg:
        options["file_format"] = quote_string(storage.iceberg.file_format)
        options["table_format"] = quote_string("ICEBERG")
        options["storage_uri"] = quote_string(storage.iceberg.storage_uri)
    return options | {name.lower(): closed(value) for name, value in storage.additional_options.items()}
