"""Shortcuts through Airflow's DAG objects, without which building a large DAG takes quadratic time."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk import DAG, BaseOperator
from airflow.sdk.definitions.param import ParamsDict


def link(upstream: BaseOperator, downstream: BaseOperator) -> None:
    """Add an edge. `>>` takes time in proportion to the size of the DAG."""
    upstream.downstream_task_ids.add(downstream.task_id)
    downstream.upstream_task_ids.add(upstream.task_id)


@contextmanager
def without_params(dag: DAG) -> Iterator[None]:
    """Hide the DAG's params while tasks are made. Each operator would copy them, and ours list every action."""
    params, dag.params = dag.params, ParamsDict()
    try:
        yield
    finally:
        dag.params = params
