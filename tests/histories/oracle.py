"""Says what a table may hold after a try of its task, and when that task may be red.

It knows the source's rows, what the user's SQL means, and what the user asked for. It reads nothing that the product
records, and imports none of it.
"""

from collections import Counter
from dataclasses import dataclass, field

OTHER_VERSION = "another version of a date's rows, and no `reloads`"
OTHER_STAGING = "staging built for another date"
NO_STAGING = "staging never built"
DROPS_DATE = "a refresh would drop a date inside or next to its range"
LOOK_ALIKE = "a clear and a new backfill look alike"
BAD_ROW = "the gate kept a bad row out"
INJECTED = "an injected failure"
# What the error must say, so that the user is sent the right way.
_WORDS = {
    OTHER_VERSION: "another version",
    OTHER_STAGING: "last built for",
    NO_STAGING: "Not found",
    DROPS_DATE: "would drop",
    BAD_ROW: "the gate kept",
    LOOK_ALIKE: "whether the run was cleared",
}
NOT_REBUILT = "a refresh looked like a clear or an old conf, and warned in place of rebuilding"


class Violation(AssertionError):
    """The product has broken the rule for rows."""


@dataclass(eq=False)
class Refresh:
    """A user's request for one rebuild: a trigger, or a whole backfill."""

    # due, made, or optional: it may have been made, or a later rebuild has served its purpose.
    state: str = "due"
    # Of a backfill: the dates that the user named, and those of them that got a run.
    named: frozenset = frozenset()
    loaded: frozenset = frozenset()
    may_drop: bool = False
    # Whether Airflow shows the backfill just as it would show a clear of its runs.
    like_a_clear: bool = False
    # Whether a backfill with no conf has since reprocessed a run of it.
    left_over: bool = False


@dataclass
class Try:
    """One try of a table's task, with what the user asked of its run."""

    date: int
    # Stands for the date var, in which two runs of one hour may differ.
    var: object
    green: bool
    error: str
    injected: bool
    # Whether its run has warned that it does not rebuild, and was planned among backfill runs with another conf.
    warned: bool
    like_left_over: bool
    refresh: Refresh | None
    # Whether it is a backfill's run with a refresh in its conf, which has run with that conf before.
    repeats_backfill: bool
    # The dates of the runs that have yet to write the table, and of all that Airflow has on the schedule.
    coming: set = field(default_factory=set)
    in_airflow: set = field(default_factory=set)

    @property
    def may_skip_rebuild(self):
        """Whether Airflow shows the run just as it shows one that must not rebuild, and the user has been told."""
        return self.warned and self.refresh is not None and (self.refresh.like_a_clear or self.like_left_over)


class Oracle:
    """Follows the table `t` through a history."""

    def __init__(self, idiom, source):
        self.notes = set()
        self._idiom = idiom
        self._source = source
        self._rows = None
        self._refreshes = []
        # The table as it was before the last rebuild.
        self.before_rebuild = None
        # The dates that have run since the last rebuild, and ever.
        self._ran, self._ever_ran = set(), set()
        # The dates whose tries were cut off since then. Nothing tells a later task that their jobs were never sent.
        self._began = set()
        # The staging table's rows, and for what it may last have been built: each var, with its date.
        self._staging, self._staged_for = None, {}

    def ask_for_refresh(self, **facts):
        self._refreshes.append(Refresh(**facts))
        return self._refreshes[-1]

    def snapshot(self):
        return self._rows, set(self._ran), set(self._began)

    def judge_restore(self, snapshot, rows):
        """Check that the table is as it was at a snapshot, and go on from there."""
        if rows != snapshot[0]:
            raise Violation(f"The table is wrong after a restore. {_difference(snapshot[0], rows)}")
        self._rows, self._ran, self._began = rows, set(snapshot[1]), set(snapshot[2])
        for refresh in self._refreshes:
            refresh.state = "made" if refresh.state == "made" else "optional"

    def judge_staging(self, attempt, rows):
        """Check a try of the staging table's task, and return why it is red, if it is."""
        built = Counter(row for row in self._source if row.date == attempt.date)
        if not (attempt.green or attempt.injected):
            raise Violation(f"The staging table's task is red: {attempt.error}")
        if rows != built and (attempt.green or rows != self._staging):
            raise Violation(f"The staging table is wrong. {_difference(built, rows)}")
        if rows == built:
            unsure = not attempt.green and rows == self._staging
            self._staged_for = {attempt.var: attempt.date} | (self._staged_for if unsure else {})
        self._staging = rows
        return None if attempt.green else INJECTED

    def judge(self, attempt, rows):
        """Check a try of the table's task and the rows that it left, and return why it is red, if it is."""
        before, reason = self._rows, None
        if _has_bad_row(rows):
            raise Violation(f"A bad row has passed the gate. {_difference(before, rows)}")
        if attempt.green:
            self._judge_green(attempt, rows)
        elif attempt.injected:
            reason = INJECTED
            self._judge_interrupted(attempt, rows)
        elif rows != before and BAD_ROW in self._excuses(attempt) and _WORDS[BAD_ROW] in attempt.error:
            # The build has passed, and the rows of the run's own date that it left out have not.
            reason = BAD_ROW
            self._judge_interrupted(attempt, rows)
        elif rows != before:
            raise Violation(f"A red task changed the table. {_difference(before, rows)} {attempt.error}")
        elif not (reason := next((each for each in self._excuses(attempt) if _WORDS[each] in attempt.error), None)):
            raise Violation(f"A task is red, but the rows could have settled it: {attempt.error}")
        self._rows = rows
        return reason

    def _judge_green(self, attempt, rows):
        if self._idiom.staging and attempt.date not in self._staged_for.values():
            if rows != self._rows or attempt.date not in self._ran:
                raise Violation(f"A task is green with another date's staging. {_difference(self._rows, rows)}")
            return
        must, refresh = self._must_rebuild(attempt), attempt.refresh
        if must and refresh and attempt.may_skip_rebuild and rows == self._written(attempt.date):
            differs = rows != self._rebuilt(attempt.date)
            self.notes.add(NOT_REBUILT + (", and a rebuild would have left other rows" if differs else ""))
            refresh.state, must = "made", False
        if not must and rows == self._written(attempt.date):
            self._has_run(attempt.date)
        elif self._may_rebuild(attempt) and rows == self._rebuilt(attempt.date):
            self._was_rebuilt(attempt)
            self._has_run(attempt.date)
        else:
            right = self._rebuilt(attempt.date) if must else self._written(attempt.date)
            raise Violation(
                f"The table is wrong after a green {'rebuild' if must else 'write'}. {_difference(right, rows)}"
            )

    def _judge_interrupted(self, attempt, rows):
        """Accept a try that did nothing, all, or only the build. Its date counts as run if its rows have arrived."""
        date = attempt.date
        rebuilt = self._may_rebuild(attempt) and rows in (self._built(date), self._rebuilt(date))
        if rows == self._rows:
            if rebuilt and attempt.refresh and attempt.refresh.state == "due":
                attempt.refresh.state = "optional"
            self._ever_ran.add(date)
            self._began.add(date)
        elif not self._must_rebuild(attempt) and rows == self._written(date):
            self._has_run(date)
        elif rebuilt:
            self._was_rebuilt(attempt)
            self._has_run(date)
        else:
            raise Violation(f"A failure left the table half written. {_difference(self._rows, rows)}")

    def _excuses(self, attempt):
        """Yield the reasons for which the task may stop."""
        idiom, date, refresh = self._idiom, attempt.date, attempt.refresh
        if idiom.staging and self._staging is None:
            yield NO_STAGING
        elif idiom.staging and set(self._staged_for) != {attempt.var}:
            yield OTHER_STAGING
        if _has_bad_row(self._written(date)) or (self._may_rebuild(attempt) and _has_bad_row(self._rebuilt(date))):
            yield BAD_ROW
        if self._rows is None:
            return
        if refresh and refresh.named and not refresh.may_drop and self._may_rebuild(attempt):
            reloaded = {date} | attempt.coming & refresh.loaded
            in_range = _may_be_in_range(reloaded | refresh.loaded, attempt.in_airflow)
            if self._dropped(date) & (self._ever_ran | attempt.in_airflow) & in_range - reloaded:
                yield DROPS_DATE
        if attempt.repeats_backfill and (self._ran | self._began) - attempt.coming - {date}:
            yield LOOK_ALIKE
        may_append = not self._must_rebuild(attempt) or attempt.may_skip_rebuild
        if idiom.write == "append" and not idiom.replace_by and may_append and self._rows - self._written(date):
            yield OTHER_VERSION

    def _must_rebuild(self, attempt):
        return self._rows is None or (attempt.refresh is not None and attempt.refresh.state == "due")

    def _may_rebuild(self, attempt):
        """Return whether a rebuild is asked for, or repeats one and loses no date that has run since."""
        if self._rows is None or attempt.refresh is None:
            return self._rows is None
        # A run that comes alone or last with its old conf cannot be told from a clear, which asks for the rebuild.
        unwanted = attempt.refresh.left_over and attempt.like_left_over
        return (attempt.refresh.state != "made" and not unwanted) or self._ran <= {attempt.date, *attempt.coming}

    def _was_rebuilt(self, attempt):
        refresh = attempt.refresh
        if refresh and refresh.named and not refresh.may_drop:
            loaded = refresh.loaded if refresh.state == "due" else {attempt.date} | attempt.coming & refresh.loaded
            # A date whose own try was cut off is red, and loads when that is cleared.
            loaded |= self._began & refresh.loaded
            near = {min(loaded) - 1, max(loaded) + 1, *(refresh.named if refresh.state == "due" else ())}
            if lost := self._dropped(attempt.date) & (self._ran | attempt.in_airflow) & near - loaded - attempt.coming:
                raise Violation(f"A backfill dropped dates inside or next to its range: {sorted(lost)}")
        if refresh and refresh.left_over and self._dropped(attempt.date) & self._ran - attempt.coming:
            raise Violation("Reprocessing with no conf made a rebuild that had failed before.")
        for other in self._refreshes:
            other.state = "made" if other is refresh or other.state == "made" else "optional"
        self.before_rebuild = self.snapshot()
        self._ran, self._began = set(), set()

    def _has_run(self, date):
        self._ran.add(date)
        self._ever_ran.add(date)

    def _dropped(self, date):
        """Return the dates that the table has and a rebuild for this date has not."""
        return {row.date for row in self._rows or ()} - {row.date for row in self._rebuilt(date)}

    @property
    def _input(self):
        return list((self._staging or Counter()).elements()) if self._idiom.staging else self._source

    def _built(self, date):
        return self._idiom.select(self._input, self._idiom.built_dates(self._input, date))

    def _rebuilt(self, date):
        return self._built(date) | self._idiom.select(self._input, {date})

    def _written(self, date):
        held = self._rows or Counter()
        if self._idiom.write == "watermark":
            mark = max(((row.date, row.minute) for row in held), default=(-1, 0))
            return held + Counter(row for row in self._built(date).elements() if (row.date, row.minute) > mark)
        others = Counter(row for row in held.elements() if row.date != date)
        return others + self._idiom.select(self._input, {date})


def _may_be_in_range(dates, in_airflow):
    """Return the dates inside or next to the widest range for which Airflow would have run only these."""
    first, last = min(dates) - 1, max(dates) + 1
    while first in in_airflow:
        first -= 1
    while last in in_airflow:
        last += 1
    return set(range(first, last + 1))


def _has_bad_row(rows):
    return any(row.amount < 0 for row in rows or ())


def _difference(right, found):
    right, found = right or Counter(), found or Counter()
    return f"Missing: {sorted((right - found).elements())}. Surplus: {sorted((found - right).elements())}."
