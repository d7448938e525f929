"""The guides, followed step by step."""

import shlex
import shutil

import pytest

from tests.support.manual import EXAMPLES, examples
from tests.support.warehouse import connect, rows


@pytest.fixture
def follow(cli, emulator):
    """Gives the commands of one of a page's blocks, each of which must succeed."""

    def give(page, block, *more):
        for line in examples("sh", page)[block].splitlines():
            done = cli(*shlex.split(line)[1:], *more)
            assert done.code == 0, done
        return done.out

    return give


@pytest.fixture
def shop(tmp_path, monkeypatch, dataset, warehouse_url):
    """The example project as the working folder, in a Google Cloud project of the test's own."""
    folder, name = shutil.copytree(EXAMPLES / "shop", tmp_path / "shop"), dataset.replace("_", "-")
    settings = folder / "workflow_settings.yaml"
    settings.write_text(settings.read_text().replace("demo-shop", name))
    monkeypatch.chdir(folder)
    return connect(warehouse_url, name)


def test_the_first_project(follow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "/pricing" in follow("first-project.md", 0)
    (tmp_path / "my_project/definitions/top_page.sqlx").write_text(examples("sql", "first-project.md")[0])
    assert "top_page" in follow("first-project.md", 1).partition("Wrote in")[2]


def test_moving_from_dataform(follow, cli, shop):
    assert cli("run").code == 0
    assert "nothing was written" in follow("moving.md", 0)
    follow("moving.md", 1)
    assert rows(shop, "select count(*) from shop_trial.orders") == rows(shop, "select count(*) from shop.orders")


def test_development_and_production(follow, cli, shop, tmp_path):
    (tmp_path / "shop/airflow.yaml").write_text(examples("yaml", "environments.md")[0])
    assert cli("run", "--env", "prod").code == 0
    written = shop.get_table("shop.customers").modified
    follow("environments.md", 0)
    assert shop.get_table("shop.customers").modified == written
    assert rows(shop, "select count(*) from shop_dev.customers") == rows(shop, "select count(*) from shop.customers")
    assert "orders" not in [table.table_id for table in shop.list_tables("shop_dev")]


def test_late_data_and_recovering(follow, project, bigquery, dataset, monkeypatch):
    source = f'config {{ type: "declaration", schema: "{dataset}" }}'
    folder = project(
        orders=examples("sql", "late-data.md")[0],
        checkout_export=source,
        airflow_yaml=examples("yaml", "late-data.md")[0],
    )
    export, orders = f"{dataset}.checkout_export", f"select order_id, amount from {dataset}.orders order by 1"
    days = "select n as order_id, date '2025-12-31' + n as order_date, 10 as amount from unnest([1, 2, 3]) as n"
    rows(bigquery, f"create schema {dataset}; create table {export} as {days}")
    monkeypatch.chdir(folder)
    follow("late-data.md", 0)
    rows(bigquery, f"update {export} set amount = 20 where true")
    follow("late-data.md", 1)
    assert rows(bigquery, orders) == [(1, 10), (2, 20), (3, 10)]
    follow("late-data.md", 2)
    assert rows(bigquery, orders) == [(1, 20), (2, 20), (3, 20)]
    monkeypatch.chdir(folder.rename(folder.with_name("my_project")).parent)
    follow("recovering.md", 0, "--yes")
    assert rows(bigquery, orders) == [(1, 10), (2, 20), (3, 10)]
