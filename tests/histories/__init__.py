"""A seeded model test of the rule for rows. Run `python -m tests.histories --help`.

`events` draws a history over one of the `idioms`. `player` plays it with the real operators, a `simulated_airflow` and
the local `warehouse`. After every try of a task, the `oracle` judges the table by the source's rows and by what the
user asked for.
"""

# This sets Airflow's environment, which must come before any import of Airflow.
import tests.provider.conftest  # noqa: F401
