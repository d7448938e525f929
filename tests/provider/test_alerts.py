"""`on_failure` and `on_warning`, through Airflow's SMTP notifier and a mail server."""

import pytest

from tests.support.mail import SMTP_NOTIFIER, alerts, mail_server


@pytest.fixture
def inbox(monkeypatch):
    with mail_server() as (received, environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield received


def test_a_failure_and_a_warning_each_reach_their_notifier(airflow, inbox, dataset):
    airflow.project(
        {
            "bad.sqlx": "config { type: 'table' } select error('<b>{{ 6 * 7 }}</b>') as n",
            "after.sqlx": "config { type: 'table' } select * from ${ref('bad')}",
            "noisy.sqlx": "config { type: 'assertion' } select 1 as n",
            "airflow.yaml": alerts("on_failure", "pager@localhost") + alerts("on_warning") + "assertions: warn",
        }
    )
    assert airflow.run().state == "failed"
    (pager, subject, failure), (team, warned, warning) = sorted(inbox)
    assert (pager, subject) == ("pager@localhost", f"{dataset}: {dataset}.bad failed")
    assert "&lt;b&gt;{{ 6 * 7 }}&lt;/b&gt;" in failure
    assert f"/dags/{dataset}/" in failure
    assert (team, warned) == ("team@localhost", f"{dataset}: {dataset}_checks.noisy warned")
    assert "definitions/noisy.sqlx" in warning


def test_arguments_are_templates_and_a_failing_notifier_stops_no_other(airflow, inbox):
    settings = f"""
        on_failure:
          - {{class: {SMTP_NOTIFIER}, args: {{to: a@localhost, smtp_conn_id: missing}}}}
          - {{class: {SMTP_NOTIFIER}, args: {{to: [b@localhost], smtp_conn_id: mail, subject: "{{{{ sqlx.cause }}}}"}}}}
    """
    airflow.project({"t.sqlx": "select 1", "airflow.yaml": settings})
    airflow.run({"actions": ["typo"]})
    ((to, subject, _),) = inbox
    assert to == "b@localhost"
    assert "'typo'" in subject


@pytest.mark.parametrize(
    ("notifier", "message"),
    [
        ("{class: os.system, args: {command: date}}", "must be one of Airflow's notifiers"),
        ("{class: airflow.providers.standard.operators.bash.BashOperator}", "must be one of Airflow's notifiers"),
        ("{class: airflow.providers.smtp.notifications.smtp.SmtpHook}", "not a notifier"),
        ("{class: airflow.providers.smtp.notifications.smtp.Path}", "not a notifier"),
        ("{class: airflow.providers.absent.notifications.chat.ChatNotifier}", "Install its provider"),
        (f"{{class: {SMTP_NOTIFIER}}}", "'to'"),
        (f"{{class: {SMTP_NOTIFIER}, args: {{to: null}}}}", "to is empty"),
        (f"{{class: {SMTP_NOTIFIER}, args: {{to: a, subjct: b}}}}", "subjct"),
        (f"{{class: {SMTP_NOTIFIER}, args: {{to: a, subject: '{{{{ sqlx.action }}'}}}}", "not a valid template"),
        (f"{{class: {SMTP_NOTIFIER}, args: {{to: a, subject: '{{{{ sqlx.acton }}}}'}}}}", "no sqlx.acton"),
    ],
)
def test_only_a_notifier_that_can_be_made_is_accepted(folder, notifier, message):
    folder.project({"t.sqlx": "select 1", "airflow.yaml": f"\non_failure: [{notifier}]"})
    errors = folder.parse().dags["ds__errors"].doc_md
    assert "airflow.yaml:2: " in errors
    assert message in errors
