"""What all of our operators share."""

from typing import Any

from airflow_sqlx.config.dag_options import Notifier
from airflow_sqlx.provider.compat.dag_building import WaitingOperator, callbacks
from airflow_sqlx.provider.operators.alerts import alert_on_failure


class SqlxOperator(WaitingOperator):
    """A task that may wait without holding a worker, and that sends the project's alerts when it fails."""

    on_failure: tuple[Notifier, ...] = ()

    def __init__(self, *, on_failure: tuple[Notifier, ...] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if on_failure:
            self.on_failure = on_failure
            self.on_failure_callback = [alert_on_failure, *callbacks(self.on_failure_callback)]
