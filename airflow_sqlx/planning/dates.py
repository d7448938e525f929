"""Sets of run dates, small enough to store in a table's label."""

from collections.abc import Iterable
from datetime import UTC, datetime

DAY = 86_400
# The first and the last moment of a range, in seconds since the epoch.
Range = tuple[int, int]
Ranges = tuple[Range, ...]


def joined(ranges: Iterable[Range], most: int) -> Ranges:
    """Return at most `most` sorted ranges that hold all of `ranges`. To get there, the smallest gaps are filled."""
    result: list[Range] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1]:
            result[-1] = (result[-1][0], max(last, result[-1][1]))
        else:
            result.append((first, last))
    while len(result) > most:
        index = min(range(len(result) - 1), key=lambda index: result[index + 1][0] - result[index][1])
        result[index : index + 2] = [(result[index][0], result[index + 1][1])]
    return tuple(result)


def common(left: Iterable[Range], right: Ranges) -> Ranges:
    """Return the parts that both have."""
    pairs = ((max(one[0], other[0]), min(one[1], other[1])) for one in left for other in right)
    return tuple((first, last) for first, last in pairs if first <= last)


def holds(outer: Ranges, inner: Iterable[Range]) -> bool:
    """Return whether each range of `inner` lies inside one of `outer`."""
    return all(any(start <= first and last <= end for start, end in outer) for first, last in inner)


def show(moment: int, period: int = DAY) -> str:
    """Return a date as users write it, with its time if runs are more frequent than daily."""
    return f"{datetime.fromtimestamp(moment, UTC):{'%Y-%m-%d' if period >= DAY else '%Y-%m-%dT%H:%M'}}"


def show_ranges(ranges: Ranges, period: int) -> str:
    """Return ranges as a list in words."""
    return ", ".join(" to ".join(dict.fromkeys(show(moment, period) for moment in each)) for each in ranges)
