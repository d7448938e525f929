"""Makes a random project twice, with `skip_unchanged` and without, and the same random changes to both."""

import random

SOURCES = ("s0", "s1", "s2")
KINDS = ("table", "table", "table", "view", "merge", "watermark")


class Twins:
    """Two shops with the same models. Views and routines outside the project lie between those and the sources."""

    def __init__(self, skipping, plain, seed):
        self.shops, self.random, self.log, self.next_id = (skipping, plain), random.Random(seed), [], 10
        self.kinds = {"m0": "table"} | {f"m{n}": self.random.choice(KINDS) for n in range(1, 5)}
        self.bodies, self.function_reads = {}, ""
        self.skipped = 0
        skipping.write({"airflow.yaml": "skip_unchanged: true"})
        self.execute(
            ";".join(f"CREATE TABLE {{ds}}.{name} AS SELECT {n} AS id, 1 AS n" for n, name in enumerate(SOURCES))
        )
        for change in (self.function, self.inner_view, self.table_function, self.outer_view):
            change()
        for name in self.kinds:
            self.model(name)

    def play(self):
        """Make each kind of change, in any order and mostly alone, so that one does not hide another."""
        changes = [self.source, self.function, self.inner_view, self.table_function, self.outer_view]
        changes += [self.model, self.description, self.hand_edit]
        self.run_and_compare()
        for change in self.random.sample(changes, len(changes)):
            change()
            if self.random.random() < 0.25:
                self.random.choice([*changes, self.partial_run, self.partial_run])()
            self.run_and_compare()

    def run_and_compare(self):
        self.run()
        rows = " UNION ALL ".join(f"SELECT '{name}', id, n FROM {{ds}}.{name}" for name in self.kinds)
        found, wanted = (sorted(shop.execute(rows), key=repr) for shop in self.shops)
        assert found == wanted, "\n".join(self.log)

    def run(self, *flags):
        self.log.append(f"run {flags}")
        for shop in self.shops:
            shop.run("--json", *flags)
        self.skipped += sum(each["mode"] == "unchanged" for each in self.shops[0].json()["actions"])

    def execute(self, sql):
        self.log.append(sql)
        for shop in self.shops:
            shop.execute(sql)

    def number(self):
        # From few values, so that a definition often comes back, or is replaced by its like.
        return self.random.randint(1, 5)

    def any_source(self):
        return "{ds}." + self.random.choice(SOURCES)

    def source(self):
        name, self.next_id = self.any_source(), self.next_id + 1
        statements = (
            f"INSERT INTO {name} VALUES ({self.next_id}, {self.number()})",
            f"UPDATE {name} SET n = n + 1 WHERE TRUE",
            f"DELETE FROM {name} WHERE id >= 10 AND MOD(id, 2) = 0",
            f"CREATE OR REPLACE TABLE {name} AS SELECT {self.next_id} AS id, {self.number()} AS n",
        )
        self.execute(self.random.choice(statements))

    def function(self):
        # Mostly only its arithmetic changes, which no table's metadata shows.
        if not self.function_reads or self.random.random() < 0.25:
            self.function_reads = self.random.choice(("0", f"(SELECT MAX(n) FROM {self.any_source()})"))
        value = f"{self.number()} + {self.function_reads}"
        self.execute(f"CREATE OR REPLACE FUNCTION {{ds}}.f(x INT64) AS (x + {value})")

    def table_function(self):
        source = self.random.choice((self.any_source(), "{ds}.inner_view"))
        self.execute(f"CREATE OR REPLACE TABLE FUNCTION {{ds}}.rows_of(k INT64) AS SELECT id, n + k AS n FROM {source}")

    def inner_view(self):
        value = self.random.choice((f"n * {self.number()}", "{ds}.f(n)"))
        self.execute(f"CREATE OR REPLACE VIEW {{ds}}.inner_view AS SELECT id, {value} AS n FROM {self.any_source()}")

    def outer_view(self):
        self.execute(
            f"CREATE OR REPLACE VIEW {{ds}}.outer_view AS SELECT id, n + {self.number()} AS n FROM {{ds}}.inner_view"
        )

    def model(self, name=None):
        name = name or self.random.choice(list(self.kinds))
        earlier = [f'${{ref("{other}")}}' for other in self.kinds if other < name]
        inputs = self.random.sample(
            [self.any_source(), "{ds}.outer_view", "{ds}.rows_of(1)", *earlier], self.random.randint(1, 2)
        )
        rows = " UNION ALL ".join(f"SELECT id, n FROM {each}" for each in inputs)
        value = self.random.choice((f"n * {self.number()}", "{ds}.f(n)"))
        value = "{ds}.f(n)" if name == "m0" else value
        new = "${when(incremental(), `WHERE id > (SELECT IFNULL(MAX(id), -1) FROM ${self()})`)}"
        where = new if self.kinds[name] == "watermark" else ""
        self.bodies[name] = (
            f"SELECT id, CAST(SUM(v) AS INT64) AS n FROM (SELECT id, {value} AS v FROM ({rows}) {where}) GROUP BY id"
        )
        self.description(name)

    def description(self, name=None):
        name = name or self.random.choice(list(self.kinds))
        types = {"merge": '"incremental", uniqueKey: ["id"]', "watermark": '"incremental"'}
        kind = types.get(self.kinds[name], f'"{self.kinds[name]}"')
        source = f'config {{ type: {kind}, columns: {{ n: "Version {self.number()}" }} }}\n{self.bodies[name]}'
        self.log.append(f"{name}: {source}")
        for shop in self.shops:
            shop.write(**{name: source})

    def hand_edit(self):
        name = self.random.choice([name for name, kind in self.kinds.items() if kind not in ("view", "watermark")])
        self.execute(f"UPDATE {{ds}}.{name} SET n = n + 100 WHERE TRUE")

    def partial_run(self):
        self.run("--actions", self.random.choice(list(self.kinds)))
