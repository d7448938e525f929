"""What only the scheduler knows about a run, written into the run's conf for its tasks to read."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

CONF_KEY = "_sqlx"
REFRESH_PARAMETERS = ("full_refresh", "full_refresh_tables")


class BackfillPlace(msgspec.Struct, frozen=True):
    id: int
    first_run_id: str
    first_run_key: str
    # True for the first run, until a later one has succeeded.
    may_rebuild: bool
    # From the backfill's conf. A reprocessed run's own conf may be left over from an earlier backfill.
    refresh: dict[str, Any] = {}
    # How many of its dates got no run, because they had one already.
    passed_over: int = 0


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    run_id: str
    started: datetime
    run_key: str
    may_overlap: bool = False
    # DAG id and run id of the runs that must end before this one writes.
    ahead: tuple[tuple[str, str], ...] = ()
    backfill: BackfillPlace | None = None

    def added_to(self, conf: Mapping[str, Any] | None) -> dict[str, Any]:
        return {**(conf or {}), CONF_KEY: msgspec.to_builtins(self)}


def read_stamp(conf: Mapping[str, Any] | None, run_id: str) -> Stamp | None:
    """Nothing where the conf has no stamp, or was copied from another run."""
    try:
        stamp = msgspec.convert((conf or {}).get(CONF_KEY), Stamp)
    except msgspec.ValidationError:
        return None
    return stamp if stamp.run_id == run_id else None
