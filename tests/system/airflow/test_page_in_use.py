"""The SQLX tab in daily use: through clears, outages and reloads, on a wide project, and with only a keyboard."""

import re
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.support.airflow_home import IMPORTS, IS_AIRFLOW_2
from tests.support.projects import write_project
from tests.system.airflow.test_page import Tab

pytest_plugins = ["tests.system.airflow.browser"]

DEPENDENTS = 79
WIDE = {
    "definitions/core/hub.sqlx": """
        config { type: "table", assertions: {nonNull: ["n"]},
          columns: {n: "A <b>count</b>", at: {description: "Where", columns: {city: "The buyer's city"}}} }
        select 1 as n, struct("Oslo" as city) as `at` from unnest([1]) where error("no parcels today")
    """,
    "definitions/readers.js": f"""
        for (let i = 0; i < {DEPENDENTS}; i++) publish(`reader_${{i}}`).query(c => `select n from ${{c.ref("hub")}}`);
    """,
    "definitions/a_table_with_a_very_long_name_that_fills_its_field.sqlx": "config { type: 'table' } select 1 as n",
}
TOTAL = DEPENDENTS + 3
ONE_TABLE = {"definitions/t.sqlx": "config { type: 'table' } select 1 as n"}
only_once = pytest.mark.skipif(IS_AIRFLOW_2, reason="no part of it depends on Airflow's version")


@pytest.fixture(scope="module")
def failed_run(airflow):
    """A run of the wide project that chose only the hub, which failed."""
    name = f"wide_{uuid4().hex[:8]}"
    airflow.deploy(name, WIDE, name)
    return airflow.run(name, {"actions": ["hub"], "exclude": ["*_rowConditions"]})


@pytest.fixture(scope="module")
def wide(airflow, failed_run):
    """The wide project's DAG, paused so that its further runs stay as they are."""
    airflow.call("PATCH", f"/dags/{failed_run.dag_id}", is_paused=True)
    return failed_run.dag_id


@pytest.fixture
def window(admin):
    page = admin.context.new_page()
    page.set_viewport_size({"width": 1366, "height": 768})
    errors = []
    page.on("pageerror", lambda error: "/sqlx/" in (error.stack or "") and errors.append(error))
    yield page
    page.close()
    assert not errors


@only_once
def test_the_report_follows_a_run_that_is_cleared(airflow, window, dataset):
    failing = {"definitions/t.sqlx": "config { type: 'table' } select error('not yet') as n"}
    project = airflow.deploy(dataset, failing, dataset)
    run = airflow.run(dataset)
    tab = Tab.of_run(window, run)
    expect(tab.tile("Run")).to_contain_text("Failed")
    link = tab.role("button", name="t", exact=True)
    link.click()
    expect(tab.dialog).to_contain_text("not yet")

    (project / "definitions/t.sqlx").write_text(ONE_TABLE["definitions/t.sqlx"])
    run.clear()
    expect(tab.dialog.get_by_label("SQL")).to_contain_text("select 1 as n")
    window.keyboard.press("Escape")
    expect(link).to_be_focused()
    expect(tab.tile("Run")).to_contain_text("Success")
    expect(tab.frame.get_by_text("not yet")).to_have_count(0)
    expect(link).to_be_focused()


def test_the_report_counts_and_lists_only_what_the_run_chose(airflow, window, wide, failed_run):
    tab = Tab.of_run(window, failed_run)
    expect(tab.tile("Succeeded")).to_have_text("Succeeded0 of 1")
    expect(tab.rows).to_contain_text(["hub"])
    expect(tab.rows).to_have_count(1)
    tab.frame.get_by_label("Show those not in the run").check()
    expect(tab.rows.filter(has_text="Not in the run")).to_have_count(TOTAL - 1)

    tab = Tab.of_run(window, airflow.trigger(wide, {"actions": [f"reader_{n}" for n in range(9)]}))
    expect(tab.tile("Succeeded")).to_have_text("Succeeded0 of 9")
    expect(tab.frame.get_by_text("waiting for the DAG to be unpaused")).to_be_visible()


@pytest.mark.parametrize(
    "fault", [lambda route: route.abort(), lambda route: route.fulfill(status=502)], ids=["lost", "502"]
)
@only_once
def test_an_outage_keeps_the_figures_and_the_page_tries_again(airflow, window, wide, fault):
    run = airflow.trigger(wide, {"actions": ["reader_1"]})
    window.route("**/catalogue", fault, times=1)
    tab = Tab(window, wide)
    tab.view("Run report").click()
    expect(tab.tile("Run")).to_contain_text("Queued")

    window.route("**/report?*", fault)
    outage = tab.frame.get_by_text("Trying again")
    expect(outage).to_be_visible()
    expect(tab.tile("Succeeded")).to_be_visible()
    run.mark(f"{wide}.reader_1", "success")
    window.unroute("**/report?*")
    expect(tab.tile("Succeeded")).to_contain_text("1 of 1")
    expect(outage).to_have_count(0)


def test_a_lost_confirmation_says_whether_the_run_started(airflow, window, wide):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    runs_before = len(airflow.runs(wide))
    tab = Tab(window, wide)
    tab.pick("Actions", "reader_78")
    tab.trigger.click()
    window.route("**/dagRuns", lambda route: route.abort(), times=1)
    tab.role("button", name="Run", exact=True).click()
    expect(tab.dialog).to_contain_text("No run was started")
    assert len(airflow.runs(wide)) == runs_before

    window.route("**/dagRuns", lose_the_answer, times=1)
    tab.role("button", name="Run", exact=True).click()
    expect(tab.tile("Run")).to_contain_text("Queued")
    [run] = airflow.runs(wide)[runs_before:]
    expect(tab.field("Run")).to_have_value(run.run_id)


@pytest.mark.parametrize("switch", ["Dry run", "Include dependents"])
@only_once
def test_a_click_after_typing_a_name_is_not_lost(window, wide, switch):
    window.set_viewport_size({"width": 900, "height": 768})
    tab = Tab(window, wide)
    tab.pick("Exclude", "reader_78")
    tab.field("Exclude").fill("a_table_with_a_very_long_name_that_fills_its_fiel*")
    box = tab.frame.get_by_label(switch)
    before = tab.field("Exclude").bounding_box()
    box.click(delay=150)
    expect(tab.summary).to_contain_text(f"{TOTAL - 2} of {TOTAL} actions")
    expect(box).to_be_checked()
    assert tab.field("Exclude").bounding_box()["y"] > before["y"], "the field has wrapped"


def test_back_and_reload_return_to_the_same_view_run_and_selection(airflow, window, wide, failed_run):
    airflow.trigger(wide, {"actions": ["reader_1"]})
    tab = Tab(window, wide, framed=True)
    tab.pick("Actions", "reader_78")
    tab.frame.get_by_label("Dry run").check()
    tab.view("Run report").click()
    tab.field("Run").select_option(failed_run.run_id)
    tab.role("button", name="hub", exact=True).click()
    tab.role("link", name="Open the task's log").click()
    window.wait_for_url(re.compile(r"/tasks/|task_id="), wait_until="commit")
    expect(tab.dialog if IS_AIRFLOW_2 else window.locator("iframe")).to_have_count(0)

    for come_back in (window.go_back, window.reload):
        come_back(wait_until="commit")
        expect(tab.dialog).to_contain_text("no parcels today")
    tab.role("button", name="Close").click()
    expect(tab.field("Run")).to_have_value(failed_run.run_id)
    tab.view("Preview").click()
    expect(tab.summary).to_contain_text(f"1 of {TOTAL} actions")
    expect(tab.frame.get_by_label("Dry run")).to_be_checked()


@only_once
def test_a_half_typed_date_does_not_count_as_now(window, wide):
    tab = Tab(window, wide)
    tab.frame.get_by_label("Date", exact=True).press_sequentially("01")
    tab.field("Actions").focus()
    expect(tab.role("alert")).to_contain_text("The date is not complete")
    expect(tab.trigger).to_be_disabled()


@only_once
def test_a_mangled_address_opens_the_preview(window, wide):
    window.goto(f'/sqlx/?dag={wide}#view=constructor&actions={{"a":1}}&full_refresh="yes"&exclude=[&date=x&focus=none')
    expect(window.get_by_role("status", name="Summary")).to_contain_text(f"{TOTAL} of {TOTAL} actions")
    expect(window.get_by_label("Full refresh")).not_to_be_checked()


@only_once
def test_the_filter_finds_shown_names_files_and_errors(window, wide, failed_run):
    def assert_finds(text, *labels):
        tab.role("searchbox").fill(text)
        expect(tab.rows.locator("button")).to_have_text(labels)

    tab = Tab(window, wide)
    assert_finds("hub: rowConditions", "hub: rowConditions")
    assert_finds("core/hub.sqlx table replaced", f"{wide}.hub")
    tab = Tab.of_run(window, failed_run)
    tab.frame.get_by_label("Show those not in the run").check()
    assert_finds("hub: rowConditions", "hub: rowConditions")
    assert_finds("definitions/core/hub.sqlx", "hub", "hub: rowConditions")
    assert_finds("No parcels", "hub")


@only_once
def test_dependents_that_are_not_drawn_are_counted_and_reachable(window, wide):
    tab = Tab(window, wide)
    tab.pick("Actions", f"{wide}.hub")
    hub = tab.role("button", name=f"{wide}.hub, Replaced")
    expect(tab.role("figure")).to_contain_text(f"24 of {DEPENDENTS + 2} drawn")
    expect(hub).to_contain_text(f"+{DEPENDENTS - 23}")
    hub.click()
    dependents = tab.role("region", name="Dependents").get_by_role("button")
    expect(dependents).to_have_count(DEPENDENTS)
    drawn = tab.role("figure").locator(".name").all_text_contents()
    hidden = next(name for name in dependents.all_text_contents() if name not in drawn)
    tab.role("button", name=hidden, exact=True).click()
    expect(tab.role("button", name=f"{wide}.{hidden}, Not in the run")).to_be_visible()
    expect(tab.role("region", name="Dependencies").get_by_role("button")).to_have_text(["hub"])


@only_once
def test_a_click_on_an_action_shows_its_columns(window, wide, failed_run):
    described = {"n": "A <b>count</b>", "at": "Where", "at.city": "The buyer's city"}
    for tab, name in [(lambda: Tab(window, wide), f"{wide}.hub"), (lambda: Tab.of_run(window, failed_run), "hub")]:
        tab().role("button", name=name, exact=True).click()
        columns = window.get_by_role("region", name="Columns")
        expect(columns.locator("dd")).to_have_count(3)
        shown = zip(*(columns.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True)
        assert dict(shown) == described


def test_a_dag_whose_default_is_a_dry_run_says_so(airflow, window, dataset):
    write_project(airflow.dags / dataset / "project", ONE_TABLE, dataset)
    source = f"""{IMPORTS}
from pathlib import Path
from airflow_sqlx import SqlxDag
dag = SqlxDag("{dataset}", project_dir=Path(__file__).parent / "project", params={{"dry_run": True}})
"""
    (airflow.dags / dataset / "dag.py").write_text(source)
    airflow.unpause(dataset)
    run = airflow.trigger(dataset)
    banner = window.get_by_text("This is a dry run. Nothing is written.")
    Tab(window, dataset)
    expect(banner).to_be_visible()
    Tab.of_run(window, run)
    expect(banner).to_be_visible()

    # The run stays what it was when the default changes.
    run.wait_for("plan", "success")
    (airflow.dags / dataset / "dag.py").write_text(source.replace("True", "False"))
    airflow.reparse(dataset)
    window.reload()
    expect(banner).to_be_visible()


def test_a_run_that_cannot_start_is_disabled_with_the_cause(airflow, window, dataset):
    table = airflow.deploy(dataset, ONE_TABLE, dataset) / "definitions/t.sqlx"
    tab = Tab(window, dataset)
    tab.field("Exclude").fill("*")
    tab.field("Exclude").press("Enter")
    expect(tab.role("alert")).to_contain_text("Exclude leaves out every action")
    expect(tab.trigger).to_be_disabled()

    table.write_text('select * from ${ref("nowhere")}')
    airflow.call("PUT", f"/parseDagFile/{airflow.dag(dataset)['file_token']}")
    airflow.wait_until(lambda: airflow.dag(f"{dataset}__errors"), "the project's errors")
    tab.role("button", name="Remove *").click()
    expect(tab.role("alert")).to_contain_text("definitions/t.sqlx:1")
    expect(tab.trigger).to_be_disabled()

    table.write_text(ONE_TABLE["definitions/t.sqlx"])
    airflow.call("PUT", f"/parseDagFile/{airflow.dag(f'{dataset}__errors')['file_token']}")
    expect(tab.trigger).to_be_enabled()


@only_once
def test_the_keyboard_keeps_its_place(airflow, window, wide):
    tab, press = Tab(window, wide), window.keyboard.press
    tab.field("Actions").focus()
    window.keyboard.type("reader_7")
    press("ArrowDown")
    press("Tab")
    expect(tab.field("Tags")).to_be_focused()
    expect(tab.rows).to_contain_text([f"{wide}.reader_70"])

    node = tab.role("button", name=f"{wide}.reader_70, Replaced")
    node.press("Enter")
    expect(tab.role("region", name="Dependencies")).to_be_visible()
    expect(tab.role("region", name="Action")).to_be_focused()
    press("Escape")
    expect(tab.role("figure")).to_contain_text("2 of")
    expect(node).to_be_focused()

    tab.trigger.press("Enter")
    expect(tab.dialog).to_contain_text("Run 1 action?")
    press("Tab")
    press("Enter")
    expect(tab.view("Run report")).to_be_focused()
    link = tab.role("button", name="reader_70")
    link.focus()
    airflow.runs(wide)[-1].mark(f"{wide}.reader_70", "success")
    expect(tab.tile("Succeeded")).to_contain_text("1 of 1")
    expect(link).to_be_focused()

    tab.view("Run report").press("ArrowLeft")
    expect(tab.view("Backfill")).to_be_focused()
    expect(tab.view("Backfill")).to_have_attribute("aria-selected", "true")
    tab.role("button", name=f"Remove {wide}.reader_70").press("Enter")
    expect(tab.field("Actions")).to_be_focused()
