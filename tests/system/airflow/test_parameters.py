"""Run parameters under a live scheduler."""


def test_a_var_that_is_closed_or_outside_its_rule_is_refused_before_any_write(airflow, bigquery, dataset, column):
    files = {
        "airflow.yaml": "vars: {region: eu, secret: s, days: 1}\nrun_vars: {region: string, days: integer}",
        "definitions/t.sqlx": "config { type: 'table' } select '${dataform.projectConfig.vars.region}' as region",
    }
    airflow.deploy(dataset, files, dataset)
    for name, value in (("secret", "x"), ("days", "many"), ("region", "eu' --")):
        run = airflow.run(dataset, {"vars": {name: value}})
        assert run.states == {
            "plan": "failed",
            f"{dataset}.t": "upstream_failed",
            "finish": "success",
            "done": "success",
        }
        assert run.state == "failed"
        assert repr(name) in run.log("plan")
    assert dataset not in [found.dataset_id for found in bigquery.list_datasets()]
    assert airflow.run(dataset, {"vars": {"region": "us-east1"}}).state == "success"
    assert column("t") == ["us-east1"]
    log = airflow.runs(dataset)[-1].log(f"{dataset}.t")
    assert all(part in log for part in ("create (it does not exist yet)", "select 'us-east1'", "rows written: 1,"))


def test_a_partial_run_keeps_its_order_and_starts_no_unchosen_task(airflow, dataset, column):
    script = """
        ["left", "right"].forEach(side => publish(`${side}_in`, {type: "incremental"}).query("select 1 as n"));
        publish("between")
          .query(ctx => `select n from ${ctx.ref("left_in")} union all select n from ${ctx.ref("right_in")}`);
        publish("last", {type: "table"}).query(ctx => `select count(*) as n from ${ctx.ref("between")}`);
        publish("below").query(ctx => `select n from ${ctx.ref("last")}`);
        publish("apart").query("select 1 as n");
    """
    airflow.deploy(dataset, {"definitions/all.js": script}, dataset)
    airflow.run(dataset)
    run = airflow.run(dataset, {"actions": ["*_in", "last"]})
    assert (run.state, column("last")) == ("success", ["4"])
    unstarted = {task_id for task_id, task in run.tasks.items() if not task["try_number"]} - {"done"}
    assert unstarted == {f"{dataset}.{name}" for name in ("between", "below", "apart")}

    assert run.clear(f"{dataset}.apart").finish().states[f"{dataset}.apart"] == "skipped"
