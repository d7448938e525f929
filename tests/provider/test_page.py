"""The page's server side, over HTTP, with Airflow's own login and database. A browser tests the rest."""

import json
import shutil
import subprocess
import sys
from uuid import uuid4

import pytest

from tests.provider.page_client import Client
from tests.support.airflow_home import IS_AIRFLOW_2

PROJECT = {
    "a.sqlx": 'config { type: "incremental", description: "a *b* <i>", assertions: {nonNull: ["n"]} } select 1 as n',
    "b.sqlx": 'config { type: "incremental", protected: true } select n from ${ref("a")}',
    "c.sqlx": 'config { type: "table", tags: ["last"] } select n from ${ref("b")}',
    "airflow.yaml": "run_vars: {day: date}",
}
OF_TASKS = ["GET catalogue", "POST preview", "POST lineage", "GET action"]
OF_REPORTS = ["GET runs", "GET report", "GET details", "GET backfills", "GET backfill_report"]
ROUTES = [*OF_TASKS, "POST dated_preview", "POST backfill_preview", *OF_REPORTS]


class Page:
    def __init__(self, folder):
        self.folder = folder
        self.http = Client()
        self.http.log_in("admin")

    def store(self, files=None, source=None):
        """Leave the DAG in Airflow's database, as the DAG processor does."""
        if files:
            self.folder.project(files)
        self.http.store(self.folder.parse(source))

    def request(self, route, body=None, dag_id=None, **query):
        method, name = route.split()
        return self.http.request(method, f"/dags/{dag_id or self.folder.name}/{name}", body or {}, query)

    def read(self, route, body=None, **query):
        """The answer, with the dataset taken off every name."""
        response = self.request(route, body, **query)
        assert response.status_code == 200, response.text
        return json.loads(response.text.replace(f"{self.folder.name}.", ""))

    def statuses(self):
        return {route: self.request(route, run_id="r", task_id="t").status_code for route in ROUTES}


@pytest.fixture
def page(airflow, monkeypatch):
    # Airflow otherwise stores a changed DAG only every 30 seconds.
    monkeypatch.setenv("AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL", "0")
    if IS_AIRFLOW_2:
        monkeypatch.setattr("airflow.settings.MIN_SERIALIZED_DAG_UPDATE_INTERVAL", 0)
    return Page(airflow)


def test_a_preview_needs_no_dag_files(page, dataset):
    page.store(PROJECT)
    shutil.rmtree(page.folder.path / dataset)
    preview = page.read("POST preview", {"tags": ["last"], "include_dependencies": True, "full_refresh": True})
    assert preview["steps"] == {
        "a": ["rebuild", "dependency"],
        "b": ["protected", "dependency"],
        "c": ["replace", "chosen"],
        f"{dataset}_checks.{dataset}_a_assertions_rowConditions": ["check", "assertion"],
    }
    assert preview["paused"]
    catalogue = page.read("GET catalogue")
    assert catalogue["actions"][0]["description"] == "a *b* <i>"
    assert (list(catalogue["vars"]), catalogue["has_other_tasks"]) == (["day"], False)


def test_the_catalogue_labels_each_action_and_says_which_can_be_rebuilt(page):
    page.store(PROJECT | {"d.sqlx": 'config { type: "view", disabled: true } select 1'})
    actions = [action for action in page.read("GET catalogue")["actions"] if "parent" not in action]
    assert {action["name"]: (action["kind_label"], action.get("can_be_rebuilt", False)) for action in actions} == {
        "a": ("Incremental", True),
        "b": ("Incremental, protected", False),
        "c": ("Table", False),
        "d": ("View", False),
    }


def test_what_plan_would_refuse_is_refused(page):
    page.store(PROJECT)
    for parameters, message in [
        ({"tags": ["lest"]}, "Did you mean 'last'?"),
        ({"actions": ["c"], "full_refresh_tables": ["a"]}, "not among the actions"),
        ({"vars": {"day": "x' --"}}, "must be a date"),
        ({"vars": {"other": "1"}}, "may not set 'other'"),
        ({"actions": "a"}, "Expected `array`"),
    ]:
        response = page.request("POST preview", parameters)
        assert response.status_code == 400
        assert message in response.json()["detail"]


def test_declarations_can_be_chosen_and_a_source_alone_is_no_run(page, dataset):
    declared = dict.fromkeys(("raw.sqlx", "waited.sqlx"), 'config { type: "declaration" }')
    table = 'config { type: "table" } select * from ${ref("raw")}, ${ref("waited")}'
    page.store(
        declared | {"t.sqlx": table, "airflow.yaml": "assertions: block\nsources: {waited: {fresh_within: PT1H}}"}
    )
    assert page.read("GET catalogue")["declarations"] == ["raw"]
    steps = page.read("POST preview", {"actions": [f"{dataset}.raw"], "include_dependents": True})["steps"]
    assert steps == {"t": ["replace", "dependent"], "waited": ["wait", "dependency"]}
    assert "Nothing would run" in page.read("POST preview", {"exclude": ["*"]})["obstacle"]


def test_two_projects_in_one_dag_with_its_own_defaults(page):
    page.folder.project({"z.sqlx": 'config { type: "incremental" } select 1 as n'}, "second")
    source = """
        with DAG(NAME, schedule=None, params={"sqlx_full_refresh": True, "sqlx_exclude": ["a"], "actions": "x"}):
            SqlxTaskGroup("one", project_dir=PROJECT) >> SqlxTaskGroup("two", project_dir=HERE / "second")
            task(lambda: None, task_id="export")()
    """
    page.store(PROJECT, source)
    catalogue = page.read("GET catalogue")
    assert catalogue["has_other_tasks"]
    assert [catalogue["defaults"][name] for name in ("full_refresh", "exclude", "vars")] == [True, ["a"], {}]
    preview = page.read("POST preview", {"actions": ["a", "c", "z"], "dry_run": False})
    assert preview["request"]["conf"] == {"sqlx_actions": ["a", "c", "z"], "dry_run": False}
    assert preview["steps"] == {"one.c": ["replace", "chosen"], "two.z": ["rebuild", "chosen"]}

    drawing = page.read("POST lineage")
    names, layout = drawing["task_ids"], drawing["layout"]
    assert (sorted(names), drawing["total"]) == (["one.a", "one.b", "one.c", "two.z"], 4)
    edges = [(route["source"], route["target"]) for route in layout["routes"]]
    assert {(names[source], names[target]) for source, target in edges} == {("one.a", "one.b"), ("one.b", "one.c")}
    assert all(layout["centres"][source][0] < layout["centres"][target][0] for source, target in edges)


def test_a_large_graph_is_drawn_around_the_choice_or_the_focus(page, dataset):
    chain = "for (let i = 0; i < 100; i++) publish(`t${i}`).query(c => i ? `select * from ${c.ref(`t${i - 1}`)}` : '1')"
    page.store({"chain.js": chain})
    assert set(page.read("POST lineage", {"actions": ["t50"]})["task_ids"]) == {"t49", "t50", "t51"}
    upstream = page.read("POST lineage", {"actions": ["t50"], "include_dependencies": True})
    assert (set(upstream["task_ids"]), upstream["total"]) == ({f"t{i}" for i in range(27, 51)}, 100)
    hidden = {
        name: counts for name, counts in zip(upstream["task_ids"], upstream["hidden"], strict=True) if any(counts)
    }
    assert hidden == {"t27": [1, 0], "t50": [0, 1]}
    focused = page.read("POST lineage", {"actions": ["t50"]}, focus=f"{dataset}.t99")
    assert set(focused["task_ids"]) == {f"t{i}" for i in range(76, 100)}


def test_other_dags_and_broken_projects_say_what_they_are(page, dataset):
    page.store(source="dag = DAG(NAME)")
    assert "runs no SQLX project" in page.request("GET catalogue").json()["detail"]
    assert page.request("GET catalogue", dag_id="missing").status_code == 404
    page.store({"a.sqlx": 'select * from ${ref("nowhere")}'})
    assert "definitions/a.sqlx:1" in page.request("GET catalogue", dag_id=f"{dataset}__errors").json()["detail"]


def test_every_route_needs_a_login_and_the_permission_for_that_dag(page, dataset, monkeypatch):
    page.store(PROJECT)
    assert page.read("GET catalogue")["may_trigger"]
    page.http.log_in("viewer")
    assert not page.read("GET catalogue")["may_trigger"]

    def refused_without(*entities):
        def is_authorized(*, details, access_entity, **_):
            return not (details.id == dataset and access_entity.name in entities)

        monkeypatch.setattr(page.http.auth_manager, "is_authorized_dag", is_authorized)
        return [route for route, status in page.statuses().items() if status == 403]

    assert refused_without() == []
    assert refused_without("TASK") == [*OF_TASKS, "POST dated_preview", "POST backfill_preview"]
    assert refused_without("RUN") == ["POST dated_preview", "POST backfill_preview", *OF_REPORTS]
    for entity in ("XCOM", "TASK_INSTANCE"):
        assert refused_without(entity) == ["POST backfill_preview", *OF_REPORTS]

    assert [page.http.request("GET", path).status_code for path in ("/", "/airflow.js", "/web.py")] == [200, 200, 404]
    page.http.log_in(None)
    assert set(page.statuses().values()) == {401}
    assert page.http.request("GET", "/").status_code == (302 if IS_AIRFLOW_2 else 401)


def test_the_report_of_a_run_whose_actions_have_since_left_the_dag(page, dataset):
    page.folder.project({"a.sqlx": 'config { type: "table", assertions: {nonNull: ["n"]} } select null as n'})
    run = page.folder.run()
    (page.folder.path / dataset / "definitions/a.sqlx").unlink()
    page.store({"new.sqlx": "select 1"})
    assert [action["name"] for action in page.read("GET catalogue")["actions"]] == ["new"]

    assert page.read("GET runs") == [run.run_id]
    report = page.read("GET report", run_id=run.run_id)
    table, check = sorted(report["rows"], key=lambda row: row["label"])
    assert (report["state"], table["kind"], table["state"], check["state"]) == ("failed", "Table", "success", "failed")
    assert (table["report"]["mode"], table["report"]["rows_written"]) == ("create", 1)
    assert check["report"]["failing_rows"] == 1
    assert "sql" not in table["report"]
    assert "select null as n" in page.read("GET details", run_id=run.run_id, task_id=f"{dataset}.a")["sql"]
    assert page.request("GET report", run_id="missing").status_code == 404


def test_the_report_marks_only_a_rebuilt_incremental_table_as_having_lost_rows(page):
    page.folder.project(PROJECT)
    page.folder.run()
    rows = page.read("GET report", run_id=page.folder.run({"full_refresh": True}).run_id)["rows"]
    assert [row["label"] for row in rows if row["lost_rows"]] == ["a"]


def test_reports_in_a_custom_xcom_backend(page, dataset, monkeypatch):
    from airflow_sqlx.provider.compat import xcom_store

    elsewhere = {}

    def put(value, **_):
        reference = f"store://{uuid4()}"
        # The local warehouse bills nothing.
        elsewhere[reference] = value | {"bytes_billed": 10} if isinstance(value, dict) else value
        return json.dumps(reference).encode() if IS_AIRFLOW_2 else reference

    def get(stored):
        return elsewhere[json.loads(stored.value) if IS_AIRFLOW_2 else stored.value]

    backend = xcom_store.XCom
    if IS_AIRFLOW_2:
        # There a backend is a subclass of the model, which must go on converting bytes.
        backend = type("Backend", (backend,), {})
        for module in (xcom_store, sys.modules["airflow.models.taskinstance"]):
            monkeypatch.setattr(module, "XCom", backend)
    monkeypatch.setattr(backend, "serialize_value", staticmethod(put))
    monkeypatch.setattr(backend, "deserialize_value", staticmethod(get))
    page.folder.project({"a.sqlx": "select 1 as one", "b.sqlx": "select 2"})
    run_id = page.folder.run().run_id

    with monkeypatch.context() as outage:
        outage.setattr(backend, "deserialize_value", staticmethod(lambda stored: {}[stored.value]))
        assert [row["report"]["unreadable"] for row in page.read("GET report", run_id=run_id)["rows"]] == [True, True]
    assert page.read("GET report", run_id=run_id)["totals"]["bytes_billed"] == 20
    assert "select 1 as one" in page.read("GET details", run_id=run_id, task_id=f"{dataset}.a")["sql"]


def test_loading_the_plugin_loads_nothing_of_the_page():
    script = """
import sys
import airflow.plugins_manager
before = set(sys.modules)
import airflow_sqlx.provider.compat.plugin
print([name for name in set(sys.modules) - before if any(x in name for x in ("fastapi", "graphviz", "provider.ui"))])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("[]\n")


def test_the_report_has_a_row_for_each_action_of_a_single_task(page, dataset):
    page.store(
        PROJECT
        | {"b.sqlx": 'config { type: "table" } select nope from ${ref("a")}', "airflow.yaml": "granularity: project"}
    )
    run_id = page.folder.run({"exclude": ["*rowConditions"]}).run_id
    rows = {row["label"]: row for row in page.read("GET report", run_id=run_id)["rows"] if row["in_run"]}
    assert {label: row["state"] for label, row in rows.items()} == {
        "a": "success",
        "b": "failed",
        "c": "upstream_failed",
    }
    assert (rows["a"]["report"]["rows_written"], rows["a"]["log_task_id"]) == (1, "run")
    assert "nope" in page.read("GET details", run_id=run_id, task_id=f"{dataset}.b")["sql"]


def test_the_report_of_a_dry_run_keeps_an_unchecked_action_apart(page):
    page.folder.project(
        {"known.sqlx": 'config { type: "table" } select 1 as n', "dynamic.sqlx": "execute immediate 'select 1'"}
    )
    report = page.read("GET report", run_id=page.folder.run({"dry_run": True}).run_id)
    found = {
        row["label"]: (row["state"], row["report"]["mode"], row["report"].get("bytes_estimated"))
        for row in report["rows"]
    }
    assert (report["state"], found) == (
        "success",
        {"known": ("success", "create", 0), "dynamic": ("skipped", "unchecked", None)},
    )
