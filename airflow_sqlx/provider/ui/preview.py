"""The data for the Preview view: the actions to choose from, and what a run would do to each."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from airflow_sqlx.config.variables import describe_rule
from airflow_sqlx.graph.outline import in_order
from airflow_sqlx.graph.selection import Origin
from airflow_sqlx.provider.compat.database import read_dag_status
from airflow_sqlx.provider.dags.appearance import display_name, kind_label
from airflow_sqlx.provider.dags.manifest import Manifest
from airflow_sqlx.provider.ui.stored_dag import StoredDag
from airflow_sqlx.runs.listing import Effect, effect_of


class Entry(Struct, kw_only=True, omit_defaults=True):
    """One action in the catalogue."""

    task_id: str
    # Its name in run parameters.
    name: str
    label: str
    target: str
    kind_label: str
    tags: tuple[str, ...]
    description: str
    # The task id of a built-in assertion's table.
    parent: str = ""
    protected: bool = False
    can_be_rebuilt: bool = False


class Catalogue(Struct, kw_only=True):
    """Everything that the form needs about one version of a DAG. It does not depend on the run parameters."""

    version: str
    actions: list[Entry]
    # Each var that a run may set, with a description of its allowed values.
    vars: dict[str, str]
    # The DAG's defaults for the run parameters.
    defaults: dict[str, Any]
    has_other_tasks: bool
    may_trigger: bool


class Preview(Struct, kw_only=True):
    """What a run would do to each selected action and why it is selected, by task id, and whether the DAG can run."""

    version: str
    steps: dict[str, tuple[Effect, Origin]]
    # The parameters under the keys that this DAG has for them.
    conf: dict[str, Any]
    paused: bool
    stale: bool
    # The logical date for a run triggered now. A browser's clock may be wrong.
    now: datetime


def catalogue_of(dag: StoredDag, *, may_trigger: bool) -> Catalogue:
    """Return the DAG's catalogue, with each project's actions in dependency order."""
    return Catalogue(
        version=dag.version,
        actions=[_entry(manifest, key) for manifest in dag.manifests for key in in_order(manifest.outline)],
        vars={name: describe_rule(rule) for name, rule in dag.run_vars.items()},
        defaults=dag.defaults,
        has_other_tasks=dag.has_other_tasks,
        may_trigger=may_trigger,
    )


def preview_of(dag: StoredDag, parameters: Mapping[str, Any]) -> Preview:
    """Return the preview of a run with these parameters. Raise SqlxError if they are invalid."""
    steps = {key: (effect_of(dag.outline[key], step), step.origin) for key, step in dag.select(parameters).items()}
    paused, stale = read_dag_status(dag.dag_id)
    conf = {key: parameters[name] for name, key in dag.keys.items() if name in parameters}
    return Preview(version=dag.version, steps=steps, conf=conf, paused=paused, stale=stale, now=datetime.now(UTC))


def _entry(manifest: Manifest, key: str) -> Entry:
    node = manifest.outline[key]
    return Entry(
        task_id=manifest.prefix + key,
        name=key,
        label=display_name(node, manifest.outline, qualified=False),
        target=str(node.target),
        # The preview shows that an action is disabled in a column of its own.
        kind_label=kind_label(node, show_disabled=False),
        tags=node.tags,
        description=manifest.descriptions.get(key, ""),
        parent=manifest.prefix + node.parent if node.parent in manifest.outline else "",
        protected=node.protected,
        can_be_rebuilt=node.can_be_rebuilt,
    )
