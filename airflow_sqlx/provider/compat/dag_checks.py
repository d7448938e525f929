"""Finds what Airflow would refuse in a DAG. Airflow itself would then drop every DAG of the file."""

from collections.abc import Callable
from typing import Any

from airflow_sqlx.errors import SqlxError
from airflow_sqlx.provider.compat.sdk import DAG
from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2, private_names

# The widths of the columns in Airflow's database.
_DAG_WIDTHS = {"dag_display_name": 2000}
_TASK_WIDTHS = {"pool": 256, "queue": 256, "task_display_name": 2000}
MAX_URI_LENGTH = 1500
_OWNERS_WIDTH = 2000
_LINK_WIDTH = 500


def check_storable(dag: Any) -> None:
    """Raise if Airflow finds the DAG invalid, and ValueError if its database would refuse one of the DAG's texts."""
    dag.validate()
    texts: list[tuple[str, str | None, int | None]] = [
        (name, getattr(dag, name), width) for name, width in _DAG_WIDTHS.items()
    ]
    texts += [("owner", dag.owner, _OWNERS_WIDTH), ("description", dag.description, None), ("doc_md", dag.doc_md, None)]
    texts += [("owner_links", text, _LINK_WIDTH) for pair in dag.owner_links.items() for text in pair]
    texts += [("tags", tag, None) for tag in dag.tags]
    for task in dag.tasks:
        texts += [(name, getattr(task, name), width) for name, width in _TASK_WIDTHS.items()]
        texts += [("asset", asset.uri, MAX_URI_LENGTH) for asset in (*task.inlets, *task.outlets)]
        texts.append(("description", task.doc_md, None))
    for name, text, width in texts:
        if text and "\0" in text:
            raise ValueError(f"the {name} {text[:40]!r} holds a NUL character")
        if text and width and len(text) > width:
            raise ValueError(f"the {name} {text[:40]!r}… is longer than {width} characters")


def check_cluster_policies(build: Callable[[], DAG], file: str) -> None:
    """Raise SqlxError if a cluster policy refuses a DAG. Policies may change it, so they get one built for them."""
    from airflow import settings
    from airflow.exceptions import AirflowClusterPolicyViolation

    if not _has_policies(settings):
        return
    dag: Any = build()
    dag.fileloc = file
    try:
        settings.dag_policy(dag)
        for task in dag.tasks:
            settings.task_policy(task)
    except AirflowClusterPolicyViolation as error:
        raise SqlxError(f"A cluster policy of this Airflow refuses the DAG: {error}") from None
    except Exception:
        # Anything else, such as a skip, is for Airflow to handle when it gets the DAG.
        return


@private_names()
def _has_policies(settings: Any) -> bool:
    hook = (settings.POLICY_PLUGIN_MANAGER if IS_AIRFLOW_2 else settings.get_policy_plugin_manager()).hook
    return bool(hook.dag_policy.get_hookimpls() or hook.task_policy.get_hookimpls())
