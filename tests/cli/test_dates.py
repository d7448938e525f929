"""Loading dates again from the command line, judged by the rows that are left."""

import json
import subprocess
import time
from datetime import date, timedelta

import pytest

from tests.cli.conftest import COMMAND
from tests.support.proxy import Proxy
from tests.support.warehouse import rows

pytestmark = pytest.mark.usefixtures("emulator")

DAY = "date '${dataform.projectConfig.vars.day}'"
DAILY = 'vars: {day: "{{ ds }}"}\n'
SOURCE = 'config { type: "declaration" }'
INCREMENTAL = 'config { type: "incremental" }'
ONE_DAY = f"{INCREMENTAL} select id, day from ${{ref('src')}} where day = {DAY}"
TOTALS = f"{INCREMENTAL} select day, sum(amount) as total from ${{ref('src')}} where day = {DAY} group by day"


def first_build(condition):
    where = f"${{when(incremental(), `day = {DAY}`, `{condition}`)}}"
    return f"{INCREMENTAL} select id, day from ${{ref('src')}} where {where}"


class Shop:
    """A project with a table `t`, over a source that has rows 1 and 11 for the 1st, 2 for the 2nd and 3 for the 3rd."""

    def __init__(self, cli, write, bigquery, dataset):
        self.cli, self.write, self.bigquery, self.dataset = cli, write, bigquery, dataset
        self.sql("create schema {ds}; create table {ds}.src (id int64, day date, amount float64)")
        for row in ((1, 1), (11, 1), (2, 2), (3, 3)):
            self.arrives(*row)

    def define(self, t, settings="", **others):
        self.folder = self.write(src=SOURCE, t=t, airflow_yaml=DAILY + settings, **others)

    def sql(self, text):
        return rows(self.bigquery, text.replace("{ds}", self.dataset))

    def arrives(self, number, day):
        self.sql(f"insert into {{ds}}.src values ({number}, '2026-01-0{day}', 0.1)")

    def run(self, day, *flags, code=0):
        return self._call(code, "--date", f"2026-01-0{day}", *flags)

    def backfill(self, first, last, *flags, code=0):
        return self._call(code, "--from", f"2026-01-0{first}", "--to", f"2026-01-0{last}", *flags)

    def column(self, name="id"):
        return sorted(value for (value,) in self.sql(f"select {name} from {{ds}}.t"))

    def _call(self, code, *flags):
        done = self.cli("run", self.folder, "--json", *flags)
        assert done.code == code, done.err
        return [entry for entry in done.json()["actions"] if entry["id"].endswith(".t")]


@pytest.fixture
def shop(cli, project, bigquery, dataset):
    return Shop(cli, project, bigquery, dataset)


def test_a_date_loaded_again_gains_its_late_rows_and_twins_stay_twins(shop):
    shop.define(ONE_DAY)
    shop.backfill(1, 2)
    shop.arrives(2, 2)
    shop.arrives(22, 2)
    [report] = shop.run(2)
    assert (report["rows_found"], report["rows_written"], shop.column()) == (1, 2, [1, 2, 2, 11, 22])
    [report] = shop.run(2)
    assert (report["rows_found"], report["wrote"], shop.column()) == (3, False, [1, 2, 2, 11, 22])
    assert "rows already there: 3, added: 0" in report["reason"]


def test_an_ordinary_run_does_not_read_the_table(shop):
    shop.define(ONE_DAY)
    shop.run(1)
    [report] = shop.run(2)
    assert (report["sql"].count(f"{shop.dataset}.t`"), report["sql"].count(";"), shop.column()) == (1, 1, [1, 2, 11])


@pytest.mark.parametrize("condition", ["true", "false", "day >= '2026-01-03'"])
@pytest.mark.parametrize("dates", [(1, 3), (3, 1)])
def test_a_backfill_leaves_each_date_once_whatever_the_build_loads(shop, condition, dates):
    shop.define(first_build(condition))
    for _ in range(2):
        modes = [report["mode"] for report in shop.backfill(*dates, "--full-refresh")]
        assert (modes[1:], shop.column()) == (["incremental"] * 2, [1, 2, 3, 11])
    assert modes[0] == "rebuild"


@pytest.mark.parametrize(
    ("value", "before"),
    [
        ("current_timestamp()", ""),
        ("generate_uuid()", ""),
        ("began", "pre_operations { declare began timestamp default current_timestamp() }"),
        ("timestamp '${new Date().toISOString()}'", ""),
    ],
)
def test_a_load_time_or_a_random_id_does_not_make_a_row_new(shop, value, before):
    shop.define(ONE_DAY.replace("id, day", f"id, day, {value} as stamp") + "\n" + before)
    shop.run(1)
    assert shop.cli("run", shop.folder, "--date", "2026-01-01T09:00").code == 0
    assert shop.column() == [1, 11]


def test_nor_does_a_load_time_from_upstream(shop):
    staging = ONE_DAY.replace("incremental", "table").replace("id, day", "*, current_timestamp() as seen")
    shop.define(f"{INCREMENTAL} select * from ${{ref('staging')}}", staging=staging)
    shop.run(1)
    shop.run(1)
    assert shop.column() == [1, 11]


def test_a_changed_total_stops_the_write_until_reloads_says_what_to_do(shop):
    shop.define(TOTALS)
    shop.backfill(1, 2)
    shop.arrives(22, 2)
    [report] = shop.run(2, code=1)
    assert "`reloads: {t: {replace_by: day}}`" in report["message"]
    assert shop.column("round(total, 1)") == [0.1, 0.2]
    shop.define(TOTALS, "reloads: {t: {replace_by: day}}")
    shop.run(2)
    assert shop.column("round(total, 1)") == [0.2, 0.2]
    shop.define(TOTALS, "reloads: {t: append}")
    shop.run(2)
    assert shop.column("round(total, 1)") == [0.2, 0.2, 0.2]


def test_replacing_by_two_columns_keeps_other_combinations(shop):
    shop.define(ONE_DAY, "reloads: {t: {replace_by: [day, id]}}")
    shop.run(1)
    shop.sql("delete from {ds}.src where id = 11")
    shop.run(1)
    assert shop.column() == [1, 11]


@pytest.mark.parametrize(
    ("setting", "message"), [("{tt: append}", "Did you mean 't'"), ("{t: {replace_by: dy}}", "'dy'")]
)
def test_a_wrong_reloads_setting_is_named(shop, setting, message):
    shop.define(ONE_DAY)
    shop.run(1)
    shop.define(ONE_DAY, f"reloads: {setting}")
    done = shop.cli("run", shop.folder, "--date", "2026-01-01")
    assert (done.code, message in done.out + done.err, shop.column()) == (1, True, [1, 11])


def test_equal_rows_of_different_dates_are_all_kept_in_a_table_with_no_date(shop):
    shop.arrives(1, 2)
    shop.define(ONE_DAY.replace("id, day", "id"))
    shop.backfill(1, 3)
    shop.run(2)
    assert shop.column() == [1, 1, 2, 3, 11]


def test_a_table_that_deletes_its_own_rows_first_takes_a_changed_version(shop):
    delete = f"delete from ${{self()}} old where old.id in (select id from ${{ref('src')}} where day = {DAY}) -- again"
    shop.define(
        ONE_DAY.replace("id, day", "id, amount") + f"\npre_operations {{ ${{when(incremental(), `{delete}`)}}\n}}"
    )
    shop.backfill(1, 2)
    shop.sql("update {ds}.src set amount = 5 where id = 2")
    shop.run(2)
    assert shop.column("amount") == [0.1, 0.1, 5]


def test_a_watermark_takes_late_rows_of_a_date_that_ran(shop):
    newer = "${when(incremental(), `and id > (select max(id) from ${self()})`)}"
    shop.define(f"{ONE_DAY} {newer}")
    shop.run(1)
    shop.arrives(12, 1)
    shop.run(1)
    assert shop.column() == [1, 11, 12]


@pytest.mark.parametrize(
    "config",
    [
        'uniqueKey: ["nothing"]',
        """uniqueKey: ["id"], bigquery: { partitionBy: "day", updatePartitionFilter: "day > '2026-06-01'" }""",
    ],
)
def test_a_merge_does_not_double_the_rows_that_it_cannot_match(shop, config):
    query = ONE_DAY.replace("id, day", "id, day, cast(null as int64) as nothing")
    shop.define(query.replace('"incremental"', f'"incremental", {config}'))
    shop.backfill(1, 2)
    shop.backfill(1, 3)
    assert shop.column() == [1, 2, 3, 11]


@pytest.mark.parametrize("column", ["day", "timestamp(day) as day"])
def test_a_comparison_reads_only_the_partitions_concerned(shop, column):
    by = "day" if column == "day" else "date(day)"
    layout = f'"incremental", bigquery: {{ partitionBy: "{by}", requirePartitionFilter: true }}'
    shop.define(ONE_DAY.replace('"incremental"', layout).replace("id, day", f"id, {column}"))
    shop.backfill(1, 3)
    [report] = shop.run(2)
    assert (report["rows_found"], report["rows_written"]) == (1, 0)
    assert "DATAFORM_DEST.`day` BETWEEN sqlx_first AND sqlx_last" in report["sql"]


def test_hourly_runs_tell_their_hours_apart(shop):
    shop.sql(
        "create table {ds}.hits as select n as id, timestamp_add(timestamp '2026-01-01', interval 25 * n minute) as ts "
        "from unnest(generate_array(0, 6)) as n"
    )
    hour = "timestamp '${dataform.projectConfig.vars.hour}'"
    counts = f"""select date(ts) as day, extract(hour from ts) as hour, count(*) as n
        from {shop.dataset}.hits where timestamp_trunc(ts, hour) = {hour} group by 1, 2"""
    shop.folder = shop.write(t=f"{INCREMENTAL} {counts}", airflow_yaml='schedule: "@hourly"\nvars: {hour: "{{ ts }}"}')
    hours = ("run", shop.folder, "--from", "2026-01-01T00:00", "--to", "2026-01-01T02:00")
    assert (shop.cli(*hours).code, shop.cli(*hours).code, shop.column("n")) == (0, 0, [2, 2, 3])
    shop.sql("insert into {ds}.hits values (9, '2026-01-01 01:01:00')")
    assert (shop.cli(*hours).code, shop.column("n")) == (1, [2, 2, 3])


def test_runs_for_other_regions_add_to_one_date(shop):
    regional = TOTALS.replace("select day", "select '${dataform.projectConfig.vars.region}' as region, day")
    shop.define(regional)
    for region in ("eu", "us", "eu"):
        shop.run(1, "--vars", f"region={region}")
    assert shop.column("region") == ["eu", "us"]


def test_a_date_set_by_hand_counts_as_that_date(shop):
    shop.define(ONE_DAY)
    shop.run(1)
    shop.run(1, "--vars", "day=2026-01-03")
    shop.run(2)
    shop.run(3)
    assert shop.column() == [1, 2, 3, 11]


def test_a_date_that_failed_to_load_adds_rows_that_equal_another_date_s(shop):
    where = f"where day = {DAY} and if(amount < 0, error('not yet'), true)"
    shop.define(f"{INCREMENTAL} select 7 as id, date '2020-05-05' as born from ${{ref('src')}} {where}")
    shop.run(2)
    shop.sql("update {ds}.src set amount = -amount where id = 3")
    shop.run(3, code=1)
    shop.sql("update {ds}.src set amount = -amount where id = 3")
    shop.run(3)
    assert shop.column() == [7, 7]


def lagging(days, form="%Y-%m-%d", **others):
    day = f"{{{{ macros.ds_format(macros.ds_add(ds, -{days}), '%Y-%m-%d', '{form}') }}}}"
    return f"vars: {json.dumps({'day': day, **others})}\n"


@pytest.mark.parametrize(("lag", "form"), [(1, "%Y-%m-%d"), (3, "%Y/%m/%d"), (2, "%d.%m.%Y")])
@pytest.mark.parametrize("columns", ["id, day", "id"])
def test_a_day_loaded_by_hand_ahead_of_a_lagging_schedule_is_not_loaded_again(shop, lag, columns, form):
    day = f"parse_date('{form}', '${{dataform.projectConfig.vars.day}}')"
    table = f"{INCREMENTAL} select {columns} from ${{ref('src')}} where day = {day}"
    shop.folder = shop.write(src=SOURCE, t=table, airflow_yaml=lagging(lag, form))
    shop.run(1 + lag)
    shop.run(1 + lag, "--vars", f"day={date(2026, 1, 3):{form}}")
    shop.run(2 + lag)
    shop.run(3 + lag)
    assert shop.column() == [1, 2, 3, 11]


def test_a_day_loaded_by_hand_is_not_loaded_again_if_only_airflow_can_render_its_var(shop):
    shop.folder = shop.write(src=SOURCE, t=ONE_DAY, airflow_yaml='vars: {day: "{{ dag_run.run_after | ds }}"}')
    shop.run(1, "--vars", "day=2026-01-03")
    shop.write(airflow_yaml=lagging(2))
    for day in (3, 4, 5):
        shop.run(day)
    assert shop.column() == [1, 2, 3, 11]


@pytest.mark.parametrize(
    ("table", "setting"),
    [(ONE_DAY, ""), (ONE_DAY, "reloads: {t: {replace_by: day}}"), (ONE_DAY.replace("id, day", "id"), "")],
    ids=["dated", "replaced", "no date column"],
)
def test_days_are_not_loaded_again_after_the_var_is_given_a_longer_lag(shop, table, setting):
    shop.define(table, setting)
    shop.run(1)
    shop.run(2)
    shop.write(airflow_yaml=lagging(2) + setting)
    for day in (3, 4, 5):
        shop.run(day)
    assert shop.column() == [1, 2, 3, 11]


@pytest.mark.parametrize(
    ("form", "columns", "other", "runs"),
    [
        ("%Y-%m-%d", "id", "", [(2, 3), (2, 4), (2, 5), (0, 2), (0, 1)]),
        ("%Y-%m-%d", "id, day", "{{ ds }}", [(0, 1), (0, 2), (1, 3), (1, 4)]),
        ("%Y%m%d", "id", "{{ ts }}", [(0, 1), (0, 2), (1, 3), (1, 4)]),
        ("%d.%m.%Y", "id, day", "", [(0, 1), (0, 2), (2, 3), (2, 4), (2, 5)]),
        ("%m/%d/%y", "id", "{{ ds[:8] }}01", [(0, 1), (0, 2), (2, 3), (2, 4), (2, 5)]),
    ],
    ids=["an earlier date", "a second var", "a var with the time", "day first", "month first"],
)
def test_each_day_is_loaded_once_under_changing_lags(shop, form, columns, other, runs):
    day = f"parse_date('{form}', '${{dataform.projectConfig.vars.day}}')"
    shop.define(f"{INCREMENTAL} select {columns} from ${{ref('src')}} where day = {day}")
    for lag, run in runs:
        shop.write(airflow_yaml='schedule: "@daily"\n' + lagging(lag, form, other=other))
        shop.run(run)
    assert shop.column() == [1, 2, 3, 11]


@pytest.mark.parametrize(
    ("schedule", "template", "value", "runs"),
    [
        ("@monthly", "macros.ds_add(ds, -28 * LAG)[:7]", "'VAR'", [f"2026-0{n}-01" for n in (3, 4, 5, 6)]),
        ("@daily", "logical_date.int_timestamp - 86400 * LAG", "VAR", [f"2026-01-0{n}" for n in (3, 4, 5, 6)]),
        ("@daily", "macros.ds_add(ds, -LAG)", "NODASH", [f"2026-01-0{n}" for n in (3, 4, 5, 6)]),
    ],
    ids=["a month", "seconds", "dashes taken out"],
)
def test_a_longer_lag_is_seen_however_the_date_is_spelt(shop, schedule, template, value, runs):
    var = "dataform.projectConfig.vars.day"
    value = value.replace("VAR", f"${{{var}}}").replace("NODASH", f"${{{var}.replace(/-/g, '')}}")
    for lag, run in zip("0022", runs, strict=True):
        settings = f'schedule: "{schedule}"\nvars: {{day: "{{{{ {template} }}}}", now: "{{{{ ts }}}}"}}'
        folder = shop.write(t=f"{INCREMENTAL} select {value} as id", airflow_yaml=settings.replace("LAG", lag))
        assert shop.cli("run", folder, "--date", run).code == 0
    assert len(shop.column()) == len(set(shop.column())) == 2


@pytest.mark.parametrize("other", ["{{ ds }}", "{{ macros.ds_add(ds, -7) }}"], ids=["a later one", "an earlier one"])
def test_a_lag_of_one_more_day_is_seen_in_a_table_that_reads_a_second_var(shop, other):
    shop.define(f"{ONE_DAY} and {DAY.replace('vars.day', 'vars.other')} is not null")
    for lag, run in [(0, 1), (0, 2), (1, 3), (1, 4)]:
        shop.write(airflow_yaml=lagging(lag, other=other))
        shop.run(run)
    assert shop.column() == [1, 2, 3, 11]


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ('day: "{{ macros.ds_add(ds, -1) }}", other: "{{ ds[:8] }}01", today: "{{ ds }}"', date(2026, 1, 31)),
        ("""day: "{{ ds }}", other: "{{ logical_date.strftime('%G-%V') }}" """, date(2026, 3, 21)),
    ],
    ids=["a month starts", "a week looks like a month"],
)
def test_vars_that_never_change_make_no_new_day_look_loaded(shop, settings, first):
    table = f"{SAME_ROW} and '${{dataform.projectConfig.vars.other}}' != ''"
    folder = shop.write(t=table, airflow_yaml=f"vars: {{{settings}}}")
    for days in range(4):
        assert shop.cli("run", folder, "--date", f"{first + timedelta(days)}").code == 0
    assert shop.column() == [7] * 4


def test_a_day_of_last_month_set_by_hand_is_not_taken_for_the_run_s_date(shop):
    table = f"{SAME_ROW} and '${{dataform.projectConfig.vars.month}}' != ''"
    folder = shop.write(t=table, airflow_yaml='vars: {day: "{{ ds }}", month: "{{ ds[:8] }}01"}')
    for flags in [("2026-02-01",), ("2026-02-02", "--vars", "day=2026-01-30"), ("2026-02-02",)]:
        assert shop.cli("run", folder, "--date", *flags).code == 0
    assert shop.column() == [7] * 3


@pytest.mark.parametrize("ranges", [[(27, 28), (29, 30)], [(29, 30), (27, 28)]], ids=["in order", "later days first"])
def test_a_day_of_23_hours_is_not_taken_for_its_neighbour(shop, ranges):
    settings = 'schedule: "0 6 * * *"\ntimezone: Europe/Paris\nvars: {day: "{{ local_ds }}"}'
    folder = shop.write(t=SAME_ROW, airflow_yaml=settings)
    for first, last in ranges:
        assert shop.cli("run", folder, "--from", f"2026-03-{first}", "--to", f"2026-03-{last}").code == 0
    assert shop.column() == [7] * 4


BY_HOUR = 'vars: {day: "{{ ds }}", hour: "{{ logical_date.hour }}"}'
HOUR_ROW = f"{INCREMENTAL} select ${{dataform.projectConfig.vars.hour}} as id, {DAY} as day"


@pytest.mark.parametrize(
    "edit", [("{{ ds }}", "{{ds}}"), ('"}', '", month: "{{ ds[:7] }}"}')], ids=["wording", "a var"]
)
def test_an_edit_that_changes_no_lag_makes_no_hour_look_loaded(shop, edit):
    for hour in (1, 2, 3, 4):
        folder = shop.write(t=HOUR_ROW, airflow_yaml=BY_HOUR.replace(*edit) if hour > 2 else BY_HOUR)
        assert shop.cli("run", folder, "--date", f"2026-01-01T0{hour}:00").code == 0
    assert shop.column() == [1, 2, 3, 4]


def test_an_hour_set_by_hand_is_that_of_the_run_s_day(shop):
    folder = shop.write(t=HOUR_ROW, airflow_yaml=f'schedule: "@hourly"\n{BY_HOUR}')
    for hour, flags in [("01", ()), ("02", ()), ("22", ("--vars", "hour=1")), ("22", ())]:
        assert shop.cli("run", folder, "--date", f"2026-01-01T{hour}:00", *flags).code == 0
    assert shop.column() == [1, 2, 22]


def test_a_day_set_back_by_hand_is_not_loaded_again_beside_a_later_var(shop):
    table = f"{ONE_DAY.replace('id, day', 'id')} and day <= {DAY.replace('vars.day', 'vars.today')}"
    shop.folder = shop.write(src=SOURCE, t=table, airflow_yaml='vars: {day: "{{ ds }}", today: "{{ ds }}"}')
    shop.backfill(1, 3)
    shop.run(4, "--vars", "day=2026-01-02")
    assert shop.column() == [1, 2, 3, 11]


def test_nor_is_one_that_is_set_ahead_of_the_schedule(shop):
    shop.define(f"{ONE_DAY} and day <= {DAY.replace('vars.day', 'vars.today')}")
    shop.write(airflow_yaml=lagging(3, today="{{ ds }}"))
    shop.run(4)
    shop.run(4, "--vars", "day=2026-01-02")
    shop.run(5)
    shop.run(6)
    assert shop.column() == [1, 2, 3, 11]


def test_a_day_that_has_no_template_counts_as_itself_beside_a_var_that_has(shop):
    settings = 'vars: {day: "2026-01-01", today: "{{ ds }}"}\nrun_vars: {day: date}'
    shop.folder = shop.write(src=SOURCE, t=ONE_DAY.replace("id, day", "id"), airflow_yaml=settings)
    for run, day in [(6, 1), (7, 2), (4, 1), (7, 3)]:
        shop.run(run, "--vars", f"day=2026-01-0{day}")
    assert shop.column() == [1, 2, 3, 11]


def test_two_runs_that_share_a_date_in_utc_when_the_clocks_change_load_it_once(shop):
    table = f"{INCREMENTAL} select extract(day from {DAY}) as id"
    folder = shop.write(t=table, airflow_yaml=f'schedule: "30 0 * * *"\ntimezone: Europe/London\n{DAILY}')
    for first, last in [("03-30", "04-01"), ("03-28", "03-29")]:
        assert shop.cli("run", folder, "--from", f"2026-{first}", "--to", f"2026-{last}").code == 0
    assert shop.column() == [28, 29, 30, 31]


def test_the_hours_of_one_day_are_not_taken_for_each_other(shop):
    settings = f'schedule: "@hourly"\n{BY_HOUR}'
    folder = shop.write(t=f"{SAME_ROW} and ${{dataform.projectConfig.vars.hour}} < 24", airflow_yaml=settings)
    for hour in ("00", "01", "23"):
        flags = ("--from", f"2026-01-01T{hour}:00", "--to", f"2026-01-01T{hour}:00")
        assert shop.cli("run", folder, *flags).code == 0
    assert shop.column() == [7] * 3


def test_a_var_for_last_month_does_not_make_a_new_day_s_equal_rows_look_loaded(shop):
    last_month = "{{ macros.ds_add(ds[:8] ~ '01', -1)[:8] }}01"
    settings = f'vars: {{day: "{{{{ ds }}}}", since: "{last_month}"}}'
    table = f"{INCREMENTAL} select 7 as id from unnest([1]) where {DAY} > '${{dataform.projectConfig.vars.since}}'"
    folder = shop.write(t=table, airflow_yaml=settings)
    for day in ("2026-01-30", "2026-01-31", "2026-02-01"):
        assert shop.cli("run", folder, "--date", day).code == 0
    assert shop.column() == [7, 7, 7]


SAME_ROW = f"{INCREMENTAL} select 7 as id from unnest([1]) where {DAY} is not null"
WITH_SINCE = 'vars: {day: "{{ ds }}", since: "{{ macros.ds_add(ds, %s) }}"}\n'


@pytest.mark.parametrize("since", ["-30", "-4 if logical_date.day == 3 else -1"], ids=["is added", "steps back"])
def test_a_var_that_a_table_does_not_read_never_makes_its_new_rows_look_loaded(shop, since):
    shop.define(SAME_ROW)
    shop.run(1)
    shop.write(airflow_yaml=WITH_SINCE % since)
    for day in (2, 3, 4):
        shop.run(day)
    assert shop.column() == [7] * 4


@pytest.mark.parametrize("since", ["2025-12-20", "2025-12-27"], ids=["an old run's", "the next run's"])
def test_setting_a_var_that_a_table_does_not_read_leaves_it_the_run_s_date(shop, since):
    shop.folder = shop.write(src=SOURCE, t=ONE_DAY, same=SAME_ROW, airflow_yaml=WITH_SINCE % -7)
    shop.run(1)
    shop.run(2, "--vars", f"since={since}")
    shop.run(3)
    shop.backfill(1, 3)
    assert (shop.column(), shop.sql("select count(*) from {ds}.same")) == ([1, 2, 3, 11], [(3,)])


def test_a_longer_lag_is_seen_beside_an_earlier_var_and_through_staging(shop):
    staging = f"config {{ type: 'table' }} select id, day from ${{ref('src')}} where day = {DAY}"
    settings = 'vars: {day: "{{ macros.ds_add(ds, %s) }}", since: "{{ macros.ds_add(ds, -9) }}"}'
    shop.define(f"{INCREMENTAL} select * from ${{ref('staging')}}", staging=staging)
    for lag, days in ((0, (1, 2)), (-2, (3, 4, 5))):
        shop.write(airflow_yaml=settings % lag)
        for day in days:
            shop.run(day)
    assert shop.column() == [1, 2, 3, 11]


def test_days_that_a_wider_window_has_caught_up_on_are_not_loaded_again(shop):
    until = DAY.replace("vars.day", "vars.until")
    table = f"{INCREMENTAL} select id, day from ${{ref('src')}} where day >= {DAY} and day < {until}"
    settings = 'vars: {day: "{{ ds }}", until: "{{ macros.ds_add(ds, 1) }}"}'
    shop.folder = shop.write(src=SOURCE, t=table, airflow_yaml=settings)
    shop.run(1, "--vars", "day=2026-01-01,until=2026-01-04")
    shop.run(2)
    shop.run(3)
    assert shop.column() == [1, 2, 3, 11]


def test_a_window_that_was_once_left_open_does_not_make_later_days_look_loaded(shop):
    table = f"{SAME_ROW} and {DAY.replace('vars.day', 'vars.until')} is not null"
    folder = shop.write(t=table, airflow_yaml='vars: {day: "{{ ds }}", until: "{{ macros.ds_add(ds, 1) }}"}')
    assert shop.cli("run", folder, "--vars", "day=2026-01-01,until=2099-12-31").code == 0
    for days in (2, 3):
        assert shop.cli("run", folder, "--date", f"{date.today() + timedelta(days)}").code == 0
    assert shop.column() == [7, 7, 7]


def test_an_hour_set_by_hand_may_be_spelt_without_its_zone(shop):
    settings = 'schedule: "@hourly"\nvars: {day: "{{ (logical_date - macros.timedelta(hours=2)) | ts }}"}'
    table = f"{INCREMENTAL} select extract(hour from {DAY.replace('date', 'timestamp', 1)}) as id"
    folder = shop.write(t=table, airflow_yaml=settings)
    for hour, flags in [(5, ()), (5, ("--vars", "day=2026-01-01T05:00:00")), (6, ()), (7, ()), (8, ())]:
        assert shop.cli("run", folder, "--date", f"2026-01-01T0{hour}:00", *flags).code == 0
    assert shop.column() == [3, 4, 5, 6]


def test_a_friday_is_not_taken_for_the_thursday_before_it(shop):
    shop.define(SAME_ROW, 'schedule: "0 0 * * 1-5"')
    shop.backfill(1, 5)
    assert shop.column() == [7] * 3


@pytest.mark.parametrize("kind", ["timestamp", "datetime"])
@pytest.mark.parametrize(("unit", "code"), [("second", 1), ("hour", 0)])
def test_replacing_by_a_time_stops_if_it_is_each_row_s_own(shop, kind, unit, code):
    moment = f"{kind}_add(cast(day as {kind}), interval id {unit})"
    table = f"{INCREMENTAL} select id, {moment} as moment from ${{ref('src')}} where day = {DAY}"
    shop.define(table, "reloads: {t: {replace_by: moment}}")
    shop.run(1)
    shop.arrives(5, 1)
    [report] = shop.run(1, code=code)
    assert ("holds only the day" in report["message"], shop.column()) == (
        (True, [1, 11]) if code else (False, [1, 5, 11])
    )


def test_a_table_that_has_lost_its_labels_is_compared(shop):
    shop.define(ONE_DAY)
    shop.backfill(1, 2)
    shop.sql("create table {ds}.copy as select * from {ds}.t; drop table {ds}.t; alter table {ds}.copy rename to t")
    shop.run(2)
    shop.run(3)
    assert shop.column() == [1, 2, 3, 11]


def test_a_refreshing_backfill_stops_before_it_drops_a_date_next_to_it(shop):
    shop.define(ONE_DAY)
    shop.backfill(1, 2)
    [report] = shop.backfill(3, 4, "--full-refresh", code=1)
    assert "would drop 2026-01-02" in report["message"]
    assert shop.column() == [1, 2, 11]
    shop.backfill(3, 4, "--full-refresh", "--drop-other-dates")
    assert shop.column() == [3]


def test_but_not_if_the_rebuild_has_that_date(shop):
    shop.define(first_build("true"))
    shop.backfill(1, 2)
    shop.sql("update {ds}.src set id = id + 100 where true")
    shop.backfill(3, 3, "--full-refresh")
    assert shop.column() == [101, 102, 103, 111]


def test_a_backfill_goes_on_under_its_id_without_rebuilding_again(shop):
    shop.define(f"{ONE_DAY} and if(day = '2026-01-02', error('not yet'), true)")
    shop.run(3)
    flags = ("--full-refresh", "--run-id", shop.dataset)
    assert [report["status"] for report in shop.backfill(1, 3, *flags, code=1)] == ["succeeded", "failed"]
    shop.define(ONE_DAY)
    shop.backfill(1, 3, *flags)
    assert shop.column() == [1, 2, 3, 11]


@pytest.mark.parametrize("kind", ["table", "view"])
def test_a_table_is_not_written_from_staging_of_another_date(shop, kind):
    through = "config { type: 'view' } select * from ${ref('staging')}"
    shop.define(
        f"{INCREMENTAL} select * from ${{ref('through')}}",
        staging=ONE_DAY.replace("incremental", kind),
        through=through,
    )
    shop.run(1)
    [report] = shop.run(2, "--actions", "t", code=1)
    assert "staging was last built for 2026-01-01" in report["message"]
    shop.run(1, "--actions", "t")
    shop.run(2, "--actions", "t", "--include-deps")
    assert shop.column() == [1, 2, 11]


def test_a_command_waits_for_another_and_only_where_they_share_a_table(shop, warehouse_url, monkeypatch):
    shop.define(ONE_DAY, other='config { type: "table" } select 1 as n')
    shop.run(1)
    monkeypatch.setenv("AIRFLOW__SQLX__WAIT_TIMEOUT", "1")
    with Proxy(warehouse_url) as proxy:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", proxy.url)
        held = proxy.hold_job("INSERT INTO")
        command = [COMMAND, "run", shop.folder, "--actions", "t", "--date", "2026-01-02", "--run-id", "holder"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as holder:
            assert held.started.wait(120)
            waiter = shop.cli("run", shop.folder, "--date", "2026-01-02")
            assert (waiter.code, "the command-line run holder still holds" in waiter.err) == (1, True)
            assert shop.cli("run", shop.folder, "--actions", "other").code == 0
            holder.kill()
        # The lease runs out while the killed command's job still runs. The next run waits for that job.
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 180)
        held.polls = 2
        shop.run(2)
    assert (held.ended.is_set(), shop.column()) == (True, [1, 2, 11])


@pytest.mark.parametrize("condition", [f"day <= {DAY}", "true", "false"])
def test_so_they_are_whatever_its_first_build_loads(shop, condition):
    shop.arrives(1, 2)
    shop.arrives(1, 4)
    shop.define(first_build(condition).replace("id, day", "id"))
    for day in (1, 2, 3, 4):
        shop.run(day)
    assert shop.column() == [1, 1, 1, 2, 3, 11]


@pytest.mark.parametrize(("columns", "layout"), [("day, ", "due"), ("", "due"), ("", "")])
def test_a_row_whose_other_date_has_changed_is_another_version(shop, columns, layout):
    query = ONE_DAY.replace("id, day", f"id, {columns}date_add(day, interval cast(50 * amount as int64) day) as due")
    shop.define(query.replace('"incremental"', f'"incremental", bigquery: {{ partitionBy: "{layout}" }}'))
    shop.backfill(1, 3)
    shop.run(2)
    shop.sql("update {ds}.src set amount = 1 where id = 2")
    shop.run(2, code=1)
    assert shop.column() == [1, 2, 3, 11]


def test_a_month_in_text_tells_a_changed_total_from_a_new_one(shop):
    month = f"${{when(incremental(), `where date_trunc(day, month) = {DAY}`)}}"
    totals = f"select format_date('%Y-%m', day) as month, count(*) as n from ${{ref('src')}} {month} group by 1"
    shop.define(f"{INCREMENTAL} {totals}", 'schedule: "@monthly"')
    shop.sql("insert into {ds}.src values (4, '2026-02-01', 1)")
    shop.run(1)
    shop.sql("insert into {ds}.src values (5, '2026-02-02', 1), (6, '2026-03-01', 1)")
    codes = [shop.cli("run", shop.folder, "--date", f"2026-0{number}-01").code for number in (2, 3)]
    assert (codes, shop.column("month")) == ([1, 0], ["2026-01", "2026-02", "2026-03"])


def test_a_backfill_s_id_is_not_taken_for_a_single_run(shop):
    shop.define(ONE_DAY)
    shop.backfill(1, 2, "--run-id", shop.dataset)
    done = shop.cli("run", shop.folder, "--run-id", shop.dataset)
    assert (done.code, "give --from and --to" in done.err) == (2, True)
