"""What a run knows about itself that decides how an action is written."""

from enum import StrEnum

from msgspec import Struct

from airflow_sqlx.graph.model import Assertion, Table, Target
from airflow_sqlx.planning.dates import DAY, Ranges


class RunDate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The date that a run loads. Moments and lengths are in seconds."""

    moment: int
    # A digest of the date vars' values. It is empty if the project has no date var.
    key: str = ""
    # The time between two runs of the schedule. It is at least a day unless a date var holds a time.
    period: int = DAY
    # How far the earliest date among the vars lies from `moment`, as with `ds_add(ds, -1)`.
    offset: int = 0
    # For one table: the latest date among the vars that its SQL holds, or 0.
    reach: int = 0
    # For one table: the earliest and the latest date among those of its vars that are not steady, or 0.
    own_day: int = 0
    last_own_day: int = 0
    # The date vars that the schedule's date before or after shares, such as a month's start beside a day.
    steady_vars: tuple[str, ...] = ()
    # By var, a digest of its distance from the run's date. For one table, only of its own vars.
    lags: dict[str, str] = {}
    # For one table: whether it goes by the logical date, although its own day was set by hand.
    set_back: bool = False
    # The time since the schedule's date before, where that is shorter than `period`, as on a Friday. Else 0.
    gap: int = 0
    # The time until its next date, where a change of the clocks makes that shorter than `period`. Else 0.
    short_period: int = 0
    on_schedule: bool = False
    # Whether the run replaced a date var's template with a value of its own.
    set_by_hand: bool = False
    # If so, its logical date. That is the date of the tables that go by a var which it has left alone.
    logical: int = 0

    @property
    def loaded(self) -> int:
        """The date that its vars hold."""
        return self.moment + self.offset


class Novelty(StrEnum):
    """Whether a refreshing backfill is a new one. Airflow shows a cleared run and a reprocessed one alike."""

    NEW = "new"
    CONTINUED = "continued"
    UNCLEAR = "unclear"


class Backfill(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The backfill that a run belongs to. Without a refresh, nothing more needs to be known of it."""

    key: str = ""
    # The key and the start of an earlier backfill with the same parameters and dates.
    earlier_key: str = ""
    earlier_started: int = 0
    # In milliseconds since the epoch. A table that was built later than this is not rebuilt.
    started: int = 0
    novelty: Novelty = Novelty.CONTINUED
    # The periods that it loads, and those inside or next to its range that it does not.
    periods: Ranges = ()
    left_out: Ranges = ()
    # The dates whose runs have had their turn before this one, from the earliest to the latest.
    gone_by: Ranges = ()
    # The periods whose runs Airflow may have passed over: those in its gaps, and unbroken rows of runs at its ends.
    passed_over: Ranges = ()
    drop_other_dates: bool = False
    # Whether the run has ended and been cleared since it was planned, so that the other runs have gone on without it.
    run_was_cleared: bool = False


class Load(Struct, frozen=True, kw_only=True):
    """The circumstances of one try of one action.

    The fronts work these out, and the warehouse combines them with the table's record and the task's earlier jobs. The
    defaults describe a first try in a project that has no date var.
    """

    date: RunDate
    refresh: bool = False
    backfill: Backfill | None = None
    # A digest of the run's parameters, by which a task recognises a refresh that it has handled before.
    request: str = ""
    # The same on a retry, and different after a clear.
    clearing: str = ""
    # Whether the task has run before, so long ago that BigQuery may have forgotten its jobs.
    history_lost: bool = False
    # For a task that runs many actions: whether an earlier try may have finished this one, which is then not repeated,
    # and the time of the task's last success marker, in milliseconds since the epoch.
    may_be_done: bool = False
    marked_at: int = 0
    # When that task last wrote anything upstream. An earlier try's build or check from before then is out of date.
    upstream_written_at: int = 0

    # Whether the action's rows depend on the run's date.
    dated: bool = False
    # Whether a task ahead of the project may load each date's data where the action reads it.
    follows_other_work: bool = False
    # The tables and views that it reads and that each run replaces for its own date, with the task that does.
    dated_inputs: dict[Target, str] = {}
    # The tables that it replaces for the run's date.
    dated_outputs: tuple[Target, ...] = ()
    # Its `reloads` setting.
    always_append: bool = False
    replace_by: tuple[str, ...] = ()
    # Whether its pre-operations may share a transaction with its write.
    transactions: bool = True
    # Whether it is left alone if nothing has changed, and whether a refresh overrides that.
    skip_unchanged: bool = False
    forced: bool = False
    # For a plan that is only shown: the tables that the run would write before this one.
    written_first: frozenset[Target] = frozenset()
    # Why it is not left alone, and the labels in which its jobs say what they were built from.
    why: str = ""
    job_labels: dict[str, str] = {}
    # The assertions that must pass before its new rows are visible.
    gate: tuple[Assertion, ...] = ()
    # For how long its rows are kept after a rebuild, and the command that puts them back, less the copy's name.
    keep_seconds: int = 0
    restore_command: str = ""
    # The project's folder, from which an error quotes the user's line.
    folder: str = ""
    # The tables and views upstream, each after its inputs. A load time may come from any of them.
    upstream: tuple[Table, ...] = ()
    # Texts that identify the run and not its rows: its id, and the time on JavaScript's clock.
    run_marks: tuple[str, ...] = ()
    # The vars that differ between runs for one date, such as a region.
    varying_vars: tuple[str, ...] = ()
