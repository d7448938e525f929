"""Makes a random project twice, with `skip_unchanged` and without, and the same random changes to both."""

import random

SOURCES = ("s0", "s1", "s2")
KINDS = ("table", "table", "table", "view", "merge", "watermark")


class Twins:
    """Two shops with the same models. Views and routines outside the project lie between those and the sources."""

    def __init__(self, skipping, plain, seed):
        self.shops, self.random, self.log, self.next_id = (skipping, plain), random.Random(seed), [], 10
        self.kinds = {f"m{n}": self.random.choice(KINDS) for n in range(6)}
        self.bodies = {}
        self.skipped = 0
        skipping.write({"airflow.yaml": "skip_unchanged: true"})
        self.execute(
            ";".join(f"CREATE TABLE {{ds}}.{name} AS SELECT {n} AS id, 1 AS n" for n, name in enumerate(SOURCES))
        )
        for change in (self.function, self.inner_view, self.table_function, self.outer_view):
            change()
        for name in self.kinds:
            self.model(name)

    def play(self, rounds):
        """Run both, compare their tables, and change something, so many times."""
        changes = (
            *(self.source, self.source, self.function, self.inner_view, self.table_function, self.outer_view),
            *(self.model, self.description, self.hand_edit, self.partial_run),
        )
        for _ in range(rounds):
            self.run()
            found, wanted = ({name: shop.rows(name) for name in self.kinds} for shop in self.shops)
            assert found == wanted, "\n".join(self.log)
            for change in self.random.sample(changes, self.random.choice((0, 1, 1, 2))):
                change()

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
        return self.random.randint(1, 3)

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
        value = self.random.choice((self.number(), f"(SELECT MAX(n) FROM {self.any_source()})"))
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
        for name in self.random.sample([name for name, kind in self.kinds.items() if kind != "view"] or SOURCES, 1):
            self.execute(f"UPDATE {{ds}}.{name} SET n = n + 100 WHERE TRUE")

    def partial_run(self):
        self.run("--actions", self.random.choice(list(self.kinds)))
