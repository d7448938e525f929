"""Whether a very large project is parsed in good time, in each shape of graph."""

from collections.abc import Iterator

from benchmarks import airflows
from benchmarks.bench import Bench
from benchmarks.models import SHAPES
from benchmarks.table import Row, Target, judged, megabytes, seconds

# The default of Airflow's `[core] dagbag_import_timeout`.
_IMPORT_TIMEOUT = 30


def scale(bench: Bench) -> Iterator[Row]:
    files = bench.sizes.huge
    costs = (airflows.ours(bench, files, shape, cache=False).parse_in_processor(repeats=1) for shape in SHAPES)
    slowest = max(costs, key=lambda cost: cost.seconds)
    work, against = f"The slowest parse of {files:,} files, no cache", f"Airflow's import timeout: {_IMPORT_TIMEOUT} s"
    shown = f"{seconds(slowest.seconds)}, {megabytes(slowest.megabytes)}"
    yield judged(work, shown, against, slowest.seconds / _IMPORT_TIMEOUT, " of it", Target("<", 0.33))
