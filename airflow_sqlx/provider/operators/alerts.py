"""Sends the alerts of `on_failure` and `on_warning` through Airflow's own notifiers."""

import logging
from collections.abc import Iterable, Iterator
from html import escape
from importlib import import_module
from inspect import Parameter, signature
from typing import Any

from airflow_sqlx.config.airflow_yaml import DagEntry
from airflow_sqlx.config.dag_options import Notifier
from airflow_sqlx.errors import did_you_mean
from airflow_sqlx.provider.compat.sdk import Context, redact

log = logging.getLogger(__name__)

_MAX_CAUSE_LENGTH = 2000
_FACTS = ("action", "cause", "log_url", "title", "message")
# What a notifier says where its arguments leave that open, by the names that Airflow's notifiers have for it.
_DEFAULT_TEXTS = {
    "subject": "{{ sqlx.title }}",
    "title": "{{ sqlx.title }}",
    "html_content": "<pre>{{ sqlx.message | e }}</pre>",
    **dict.fromkeys(("text", "message", "message_body", "body", "summary", "description"), "{{ sqlx.message }}"),
}


def check_notifiers(entry: DagEntry) -> None:
    """Raise CompileError for a notifier that cannot be made, so that it shows before an alert is lost."""
    for key in ("on_failure", "on_warning"):
        for notifier in getattr(entry.options, key):
            try:
                _check_arguments(type(_make(notifier)), notifier.args)
            except ImportError as error:
                raise entry.error(key, f"{notifier.path} cannot be imported: {error}. Install its provider.") from None
            except (TypeError, ValueError, OSError) as error:
                raise entry.error(key, f"{notifier.path}: {error}") from None


def _check_arguments(kind: type, arguments: dict[str, Any]) -> None:
    """Raise ValueError for what a notifier accepts when it is made, and then fails on or passes over."""
    from jinja2 import Environment, TemplateSyntaxError, nodes

    accepted = {name: each for base in reversed(kind.__mro__[:-1]) for name, each in signature(base).parameters.items()}
    for name, value in arguments.items():
        if name not in accepted:
            raise ValueError(f"it has no argument {name!r}.{did_you_mean(name, accepted)}")
        if value in (None, "", []) and accepted[name].default is Parameter.empty:
            raise ValueError(f"{name} is empty.")
        for text in _texts(value):
            try:
                uses = Environment().parse(text).find_all(nodes.Getattr)
            except TemplateSyntaxError as error:
                raise ValueError(f"{name} is not a valid template: {error}") from None
            for use in uses:
                if isinstance(use.node, nodes.Name) and use.node.name == "sqlx" and use.attr not in _FACTS:
                    raise ValueError(f"{name}: there is no sqlx.{use.attr}.{did_you_mean(use.attr, _FACTS)}")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def remember_cause(context: Context, cause: object) -> None:
    """Leave the cause of a failure for its callback. Airflow 3.2 gives none for a task that forgoes its retries."""
    task: Any = context["task"]
    task.failure_cause = str(cause)


def alert_on_failure(context: Context) -> None:
    """The failure callback of our tasks. Airflow calls it after the last try, also where the worker has died."""
    task: Any = context["task"]
    cause = (
        context.get("exception")
        or getattr(task, "failure_cause", "")
        or "The task was stopped, or its worker was lost."
    )
    send_alerts(task.on_failure, context, "failed", str(cause))


def send_alerts(notifiers: Iterable[Notifier], context: Context, outcome: str, cause: str, action: str = "") -> None:
    """Tell each notifier what became of the task. One that fails stops neither the others nor the task."""
    ti: Any = context["ti"]
    action = action or getattr(context["task"], "action_id", ti.task_id)
    cause = str(redact(cause))[:_MAX_CAUSE_LENGTH]
    title = f"{ti.dag_id}: {action} {outcome}"
    facts = {"action": action, "cause": cause, "log_url": ti.log_url, "title": title}
    facts["message"] = f"{title} in the run {ti.run_id}.\n{cause}\n{ti.log_url}"
    for notifier in notifiers:
        # Slack would take `<!channel>` in an error for a mention.
        texts = {key: escape(text, quote=False) for key, text in facts.items()} if ".slack." in notifier.path else facts
        try:
            _make(notifier)({**dict(context.items()), "sqlx": texts})
        except Exception:  # A notifier can raise anything.
            log.exception("%s could not send its alert.", notifier.path)


def _make(notifier: Notifier) -> Any:
    """Return the notifier. Its path has been checked to lie in a provider's `notifications` package."""
    module, _, name = notifier.path.rpartition(".")
    kind = getattr(import_module(module), name, None)
    if not isinstance(kind, type) or not any(base.__name__ == "BaseNotifier" for base in kind.__mro__[1:]):
        raise TypeError("it is not a notifier.")
    accepted = signature(kind).parameters
    if "template" in notifier.args:
        return kind(**notifier.args)
    return kind(**{key: text for key, text in _DEFAULT_TEXTS.items() if key in accepted} | notifier.args)
