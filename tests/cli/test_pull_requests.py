"""`--changed-since`, selecting by path, `--defer-to`, and the manual's recipe that joins them."""

import shlex
import subprocess

import pytest

from tests.support.manual import examples
from tests.support.projects import write_project
from tests.support.warehouse import rows

pytestmark = pytest.mark.usefixtures("emulator")

TABLE = 'config { type: "table" }\n'
ENVIRONMENTS = "environments:\n  prod: {}\n  dev: {dataset_suffix: dev}\n"
MODELS = {
    "orders": TABLE + "select 1 as id, 10 as amount",
    "rates": TABLE + "select 2 as rate",
    "priced": TABLE + 'select id, amount * rate as price from ${ref("orders")}, ${ref("rates")}',
    "total": TABLE + 'select sum(price) as total from ${ref("priced")}',
}


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True).stdout


def commit(folder):
    for command in ("init -q", "add -A", "commit -q -m change", "update-ref refs/remotes/origin/main HEAD"):
        git(folder, *command.split())


@pytest.fixture
def listed(cli):
    def call(folder, *flags):
        done = cli("ls", folder, "--json", *flags)
        assert done.code == 0, done
        return sorted(each["id"].partition(".")[2] for each in done.json())

    return call


@pytest.fixture
def tables(bigquery):
    def read(dataset):
        names = (table.table_id for table in bigquery.list_tables(dataset) if table.table_id != "_sqlx_state")
        return {name: rows(bigquery, f"select * from {dataset}.{name}") for name in names}

    return read


def test_the_manual_s_recipe_builds_only_the_change_and_stops_a_breaking_one(
    cli, project, tables, dataset, monkeypatch
):
    check = 'config { type: "test", dataset: "total" }\ninput "priced" { select 3 as price }\nselect 3 as total'
    folder = project(**MODELS, check=check, airflow_yaml=examples("yaml", "environments.md")[0])
    commit(folder)
    assert cli("run", folder, "--env", "prod").code == 0
    production = tables(dataset)
    monkeypatch.chdir(folder)
    lines = examples("sh", "pull-requests.md")[-1].replace("\\\n", "").replace("$BUILD", "7").splitlines()
    commands = [shlex.split(line)[1:] for line in lines]
    assert len(commands) <= 3

    project(priced=MODELS["priced"].replace("as price", "as cost"))
    done = cli(*commands[1])
    assert (done.code, "definitions/total.sqlx:2" in done.out) == (1, True)
    project(priced=MODELS["priced"].replace("* rate", "* rate + 1"))
    assert [cli(*command).code for command in commands] == [0] * len(commands)
    assert tables(f"{dataset}_pr_7") == {"priced": [(1, 21)], "total": [(21,)]}
    assert tables(dataset) == production


def test_a_change_is_one_in_compiled_sql_or_config(project, listed, tmp_path):
    clock = TABLE + "select '${Date.now()}' as at, ${rules.rate} as rate"
    folder = project(**MODELS | {"rates": clock})
    write_project(folder, {"includes/rules.js": "exports.rate = 2", "workflow_settings.yaml": "defaultDataset: ds"})
    commit(tmp_path)
    assert listed(folder, "--changed-since", "HEAD", "--include-dependents", "--schema-suffix", "x") == []
    (folder / "definitions/orders.sqlx").rename(folder / "definitions/moved.sqlx")
    files = {
        "definitions/moved.sqlx": MODELS["orders"].replace("{", '{ name: "orders",'),
        "definitions/total.sqlx": MODELS["total"].replace("{", '{ tags: ["new"],', 1),
        "definitions/untracked.sqlx": TABLE + "select 1 as n",
        "includes/rules.js": "exports.rate = 3",
        "airflow.yaml": ENVIRONMENTS,
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    status = git(folder, "status", "--porcelain")
    assert listed(folder, "--changed-since", "HEAD", "--env", "dev") == ["rates", "total", "untracked"]
    assert git(folder, "status", "--porcelain") == status


def test_neither_line_ends_nor_a_git_hook_s_variables_are_a_change(project, listed, tmp_path, monkeypatch):
    folder = project(a=TABLE + "select\n1 as n", b=TABLE + "select 1 as n")
    commit(tmp_path)
    (folder / "definitions/a.sqlx").write_text(TABLE + "select\n1 as n", newline="\r\n")
    project(b=TABLE + "select 2 as n")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    assert listed(folder, "--changed-since", "HEAD") == ["b"]


def test_no_change_runs_nothing_and_a_wrong_commit_is_refused(cli, project):
    folder = project(**MODELS)
    assert "not a git repository" in cli("run", folder, "--changed-since", "HEAD").err
    commit(folder)
    assert cli("run", folder, "--changed-since", "HEAD", "--full-refresh", "--json").json()["actions"] == []
    for ref in ("nowhere", "", "--all"):
        done = cli("run", folder, f"--changed-since={ref}")
        assert (done.code, "has no commit" in done.err) == (2, True)


def test_files_and_folders_select_their_actions(cli, project, listed, monkeypatch):
    reader = TABLE + 'select * from ${ref("source")}'
    folder = project(**MODELS, **{"marts/a": reader, "marts/b": reader, "source": 'config { type: "declaration" }'})
    assert listed(folder, "--actions", "definitions/marts/", "--exclude", folder / "definitions/marts/b.sqlx") == ["a"]
    assert listed(folder, "--actions", "definitions/source.sqlx") == []
    assert listed(folder, "--actions", "definitions/source.sqlx", "--include-dependents") == ["a", "b"]
    assert cli("ls", folder, "--actions", "definitions/mart").code == 2
    assert "Compiled 2 actions" in cli("compile", folder, "--actions", "definitions/total.sqlx").out
    monkeypatch.chdir(folder / "definitions")
    assert listed("..", "--actions", "total.sqlx", "./r*") == ["rates", "total"]


def test_a_deferred_run_prefers_its_own_tables(cli, project, tables, dataset):
    folder = project(**MODELS, airflow_yaml=ENVIRONMENTS)
    cli("run", folder, "--env", "prod")
    project(rates=TABLE + "select 5 as rate")
    deferring = ("--env", "dev", "--defer-to", "prod")
    assert cli("show", folder, "priced", *deferring, "--json").json() == [{"id": 1, "price": 20}]
    assert [cli("run", folder, "--actions", name, *deferring).code for name in ("rates", "priced")] == [0, 0]
    assert tables(f"{dataset}_dev") == {"rates": [(5,)], "priced": [(1, 50)]}
    both = 'select total, rate from ${ref("total")}, ${ref("rates")}'
    assert cli("query", folder, both, *deferring, "--json").json() == [{"total": 20, "rate": 5}]


WRITES = [
    "delete from @ where true",
    "delete @ where id in (select id from @)",
    "insert into @ select * from @",
    "insert @ (id) values (9)",
    "update @ set id = 9 where true",
    "merge @ t using (select 1 as id) s on t.id = s.id when matched then delete",
    "truncate table @",
    "drop table if exists @",
    "create or replace table @ as select 9 as id",
    "alter table @ add column more int64",
    "if exists (select 1 from ${ref('rates')}) then delete from @ where true; end if",
    "execute immediate 'delete ' || 'from @ where true'",
    "declare t default '@';\n---\nexecute immediate format('truncate table %s', t)",
]


def test_a_deferred_run_never_writes_to_the_other_environment(cli, project, tables, dataset):
    folder = project(**MODELS, airflow_yaml=ENVIRONMENTS)
    cli("run", folder, "--env", "prod")
    production = tables(dataset)
    for write in WRITES:
        sql = write.replace("@", '${ref("orders")}')
        project(w_operation=sql, w_table=f"{TABLE}pre_operations {{ {sql} }}\nselect * from ${{ref('rates')}}")
        cli("run", folder, "--actions", "w_*", "--env", "dev", "--defer-to", "prod")
        cli("query", folder, f"drop table if exists {dataset}_dev.orders")
    assert tables(dataset) == production

    # A source has the same name in both.
    project(orders='config { type: "declaration" }')
    for write in WRITES:
        project(w_operation=write.replace("@", '${ref("orders")}'))
        done = cli("run", folder, "--actions", "w_operation", "--env", "dev", "--defer-to", "prod")
        assert (done.code, f"may write to proj.{dataset}.orders" in done.err) == (1, True), write
    done = cli("run", folder, "--actions", "total", "--defer-to", "prod")
    assert (done.code, f"may write to proj.{dataset}.total" in done.err) == (1, True)
    assert cli("run", folder, "--defer-to", "prud").code == 2


def test_a_deferred_run_does_not_load_its_date_from_another_date_s_staging_table(cli, project, tables, dataset):
    folder = project(
        staged=TABLE + "select date '${dataform.projectConfig.vars.day}' as day",
        days='config { type: "incremental" }\nselect * from ${ref("staged")}',
        airflow_yaml=ENVIRONMENTS + 'vars: {day: "{{ ds }}"}',
    )
    cli("run", folder, "--env", "prod", "--date", "2026-01-01")
    deferring = ("run", folder, "--actions", "days", "--env", "dev", "--defer-to", "prod", "--date")
    assert [cli(*deferring, day).code for day in ("2026-01-01", "2026-01-02")] == [0, 1]
    assert len(tables(f"{dataset}_dev")["days"]) == 1


def test_sources_and_gates_take_part_in_a_pull_request(cli, project, bigquery, tables, dataset):
    rows(bigquery, f"create schema {dataset}; create table {dataset}.orders as select 1 as id, 10 as amount")
    check = (
        'config { type: "assertion" }\nselect * from ${ref("total")} where total < (select rate from ${ref("rates")})'
    )
    options = ENVIRONMENTS + "assertions: gate\nsources: {orders: {fresh_within: PT6H}}"
    folder = project(**MODELS | {"orders": 'config { type: "declaration" }'}, check=check, airflow_yaml=options)
    commit(folder)
    assert [cli("run", folder, *flags).code for flags in (["--dry-run"], [])] == [0, 0]
    deferring = ("run", folder, "--changed-since", "HEAD", "--env", "dev", "--defer-to", "prod", "--json")
    assert cli(*deferring).json()["actions"] == []
    project(total=MODELS["total"].replace("sum(price)", "sum(price) + 1"))
    assert cli(*deferring).code == 0
    assert tables(f"{dataset}_dev") == {"total": [(21,)]}


def test_a_deferred_run_changes_nothing_that_is_named_alike_in_both(cli, project, bigquery, tables, dataset):
    folder = project(**MODELS, airflow_yaml=ENVIRONMENTS)
    cli("run", folder, "--env", "prod")
    rows(bigquery, f"create table {dataset}.audit (n int64)")
    production = tables(dataset)
    deferring = ("run", folder, "--actions", "w", "--env", "dev", "--defer-to", "prod")
    for write in (
        "insert into ${dataform.projectConfig.defaultSchema}.audit values (1)",
        f"execute immediate 'insert ' || 'into {dataset}.audit values (1)'",
        f"create or replace function `proj.{dataset}`.f() as (1)",
        f"drop schema if exists {dataset} cascade",
        f"grant `roles/bigquery.dataViewer` on schema `proj.{dataset}` to 'user:a@example.com'",
        "if true then delete from elsewhere.log where true; end if",
        "execute immediate 'truncate table elsewhere.log'",
        "export data options (uri = 'gs://bucket/x*', format = 'CSV', overwrite = true) as select 1",
    ):
        project(w=f"{TABLE}post_operations {{ {write} }}\nselect 1 as n")
        done = cli(*deferring)
        assert (done.code, "w.sqlx: it may write to" in done.err) == (1, True), write
    project(w='config { type: "table", bigquery: {iceberg: {bucketName: "b", tableFolderSubpath: "w"}} } select 1')
    assert "may write to gs://b/" in cli(*deferring).err
    own = f"create schema if not exists {dataset}; create table ${{schema()}}.audit as select * from {dataset}.rates"
    project(w=f"{TABLE}post_operations {{ {own} }}\nselect 1 as n")
    assert cli(*deferring).code == 0
    assert (tables(dataset), tables(f"{dataset}_dev")["audit"]) == (production, [(2,)])


def test_a_wildcard_is_deferred_only_if_it_has_no_shard_here(cli, project, bigquery, dataset):
    events = 'config { type: "declaration", name: "events_*", schema: "%s_" + dataform.projectConfig.vars.raw }'
    folder = project(
        events=events % dataset,
        t=TABLE + 'select origin from ${ref("events_*")}',
        airflow_yaml="environments: {prod: {vars: {raw: live}}, dev: {dataset_suffix: dev, vars: {raw: copy}}}",
    )
    for origin in ("live", "copy"):
        raw = f"{dataset}_{origin}"
        rows(bigquery, f"create schema {raw}; create table {raw}.events_1 as select '{origin}' as origin")
        assert cli("show", folder, "t", "--env", "dev", "--defer-to", "prod", "--json").json() == [{"origin": origin}]


def test_a_new_assertion_checks_a_deferred_table_that_requires_a_filter(cli, project):
    table = """config { type: "table", bigquery: {partitionBy: "day", requirePartitionFilter: true}, %s }
        select date '2026-01-01' as day, 1 as id"""
    folder = project(t=table % "", airflow_yaml=ENVIRONMENTS)
    cli("run", folder, "--env", "prod")
    project(t=table % 'assertions: {nonNull: ["id"]}')
    deferring = ("run", folder, "--actions", "*rowConditions", "--env", "dev", "--defer-to", "prod", "--json")
    for flags in (["--dry-run"], []):
        (check,) = cli(*deferring, *flags).json()["actions"]
        assert (check["status"], "`day` IS NULL" in check["sql"]) == ("succeeded", True), check


def test_a_path_or_a_change_selects_just_its_own_actions(project, listed):
    query = TABLE + "select 1 as n"
    folder = project(**dict.fromkeys(("a", "stg_a", "marts/b", "marts/old/c"), query))
    assert listed(folder, "--actions", "definitions/*.sqlx") == ["a", "stg_a"]
    assert listed(folder, "--actions", "definitions/m*") == ["b", "c"]
    assert listed(folder, "--actions", "**/marts/**/?.sqlx") == ["b", "c"]
    commit(folder)
    # With the prefix, `a` builds a table that has the other action's name.
    assert listed(folder, "--changed-since", "HEAD", "--table-prefix", "stg") == []
    project(a=query + " + 1")
    for flags in (("--actions", "definitions/a.sqlx"), ("--changed-since", "HEAD")):
        assert listed(folder, *flags, "--table-prefix", "stg") == ["a"]
