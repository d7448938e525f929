from datetime import UTC, datetime

import pytest

from airflow_sqlx.config.dag_options import VarPattern
from airflow_sqlx.config.provider_settings import read_provider_settings
from airflow_sqlx.config.variables import VariableError, check_run_vars, render_outside_airflow
from airflow_sqlx.errors import SqlxError


@pytest.mark.parametrize(
    ("rule", "value", "text"),
    [
        ("string", "eu-west1", "eu-west1"),
        ("string", "2026-01-01T00:00:00+01:00", "2026-01-01T00:00:00+01:00"),
        ("string", "Zürich", "Zürich"),
        ("integer", -3, "-3"),
        ("number", 1.5, "1.5"),
        ("boolean", True, "true"),
        ("date", "2026-02-28", "2026-02-28"),
        (VarPattern(pattern="[a-z ]+"), "a b", "a b"),
    ],
)
def test_an_allowed_value_becomes_text(rule, value, text):
    assert check_run_vars({"v": value}, {"v": rule}) == {"v": text}


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        *(("string", text) for text in ("a'", 'a"', "a`", "a b", "a\n", "a--", "a--b", "-a", "a/*b", "a#", "a;b", "")),
        *(("string", other) for other in ("a\\", "{{ds}}", "a" * 2000, None, ["a"])),
        ("integer", "1.5"),
        ("integer", True),
        ("integer", "\N{ARABIC-INDIC DIGIT THREE}"),
        ("boolean", "yes"),
        ("date", "2026-02-30"),
        ("date", "20260101"),
        (VarPattern(pattern="eu|us"), "eu' or true"),
    ],
)
def test_any_other_value_is_refused(rule, value):
    with pytest.raises(VariableError, match="'v' must be"):
        check_run_vars({"v": value}, {"v": rule})


def test_a_var_that_was_not_opened_is_refused():
    with pytest.raises(VariableError, match=r"may not set 'regoin'\. Did you mean 'region'"):
        check_run_vars({"regoin": "eu"}, {"region": "string"})


def test_templates_render_without_airflow():
    templates = {"a": "{{ macros.ds_add(ds, -1) }}", "b": "{{ data_interval_end | ds_nodash }}", "c": "{ plain }"}
    rendered = render_outside_airflow(templates, datetime(2026, 3, 1, tzinfo=UTC))
    assert rendered == {"a": "2026-02-28", "b": "20260301", "c": "{ plain }"}


def test_a_template_that_needs_airflow_names_its_var():
    with pytest.raises(VariableError, match="the template of 'env'"):
        render_outside_airflow({"env": "{{ var.value.env }}"}, datetime.now(UTC))


def test_settings_come_from_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW__SQLX__CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("AIRFLOW__SQLX__COMPILE_TIMEOUT", "2.5")
    settings = read_provider_settings()
    assert (settings.cache.directory, settings.limits.timeout_seconds) == (tmp_path, 2.5)


@pytest.mark.parametrize("value", ["soon", "0", "nan"])
def test_a_wrong_setting_is_named(monkeypatch, value):
    monkeypatch.setenv("AIRFLOW__SQLX__COMPILE_TIMEOUT", value)
    with pytest.raises(SqlxError, match="compile_timeout"):
        read_provider_settings()
