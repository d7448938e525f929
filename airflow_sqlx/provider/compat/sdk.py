"""Airflow's public names, from wherever the installed version keeps them."""

from typing import TYPE_CHECKING

from airflow_sqlx.provider.compat.version import IS_AIRFLOW_2

if TYPE_CHECKING or not IS_AIRFLOW_2:
    from airflow.exceptions import AirflowRescheduleException
    from airflow.providers.common.compat.sdk import (
        AirflowException,
        AirflowFailException,
        AirflowSkipException,
        conf,
        redact,
    )
    from airflow.sdk import DAG, Asset, BaseHook, BaseOperator, Context, Param, TaskGroup, get_parsing_context
else:
    from airflow.configuration import conf
    from airflow.datasets import Dataset as Asset
    from airflow.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowRescheduleException,
        AirflowSkipException,
    )
    from airflow.hooks.base import BaseHook
    from airflow.models.baseoperator import BaseOperator
    from airflow.models.dag import DAG
    from airflow.models.param import Param
    from airflow.utils.context import Context
    from airflow.utils.dag_parsing_context import get_parsing_context
    from airflow.utils.log.secrets_masker import redact
    from airflow.utils.task_group import TaskGroup

__all__ = [
    "DAG",
    "AirflowException",
    "AirflowFailException",
    "AirflowRescheduleException",
    "AirflowSkipException",
    "Asset",
    "BaseHook",
    "BaseOperator",
    "Context",
    "Param",
    "TaskGroup",
    "conf",
    "get_parsing_context",
    "redact",
]
