"""Plays seeded histories, prints those that break the rule for rows, and tallies why tasks were red."""

import argparse
import os
import sys
import time
from collections import defaultdict

from airflow_sqlx.warehouse.local import local_warehouse
from tests.histories.events import draw
from tests.histories.oracle import INJECTED
from tests.histories.player import describe, play

# The local warehouse slows down as its job history grows.
_HISTORIES_PER_WAREHOUSE = 40


def shrunk(history, outcome, url):
    """Return the history without the events that its violation does not need, and its outcome."""
    for index in reversed(range(len(history.events))):
        shorter = history._replace(events=history.events[:index] + history.events[index + 1 :])
        if (result := play(shorter, url)).violation[:25] == outcome.violation[:25]:
            history, outcome = shorter, result
    return history, outcome


def headings(outcome):
    """Return the lines of the tally under which a history counts."""
    overall = "had a task that stopped itself" if outcome.reds - {INJECTED} else "had only injected reds"
    reds, notes = (f"red: {reason}" for reason in outcome.reds), (f"note: {note}" for note in outcome.notes)
    return [overall if outcome.reds else "had no red task", *reds, *notes]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.histories", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first history's seed; each next one is 1 higher")
    parser.add_argument("--count", type=int, default=1, help="how many to play; a single one is always printed")
    parser.add_argument("--one-task", action="store_true", help="play them under `granularity: project`")
    parser.add_argument("--shrink", action="store_true", help="drop the events that a violation does not need")
    arguments = parser.parse_args()
    os.environ |= {"NO_GCE_CHECK": "true", "AIRFLOW__SQLX__CACHE_DIR": os.environ["AIRFLOW_HOME"] + "/compiled"}

    seeds = range(arguments.seed, arguments.seed + arguments.count)
    tally, wrong, began = defaultdict(list), [], time.monotonic()
    for start in range(0, len(seeds), _HISTORIES_PER_WAREHOUSE):
        with local_warehouse() as url:
            for seed in seeds[start : start + _HISTORIES_PER_WAREHOUSE]:
                history = draw(seed, one_task=arguments.one_task)
                outcome = play(history, url)
                for heading in headings(outcome):
                    tally[heading].append(seed)
                if outcome.violation:
                    wrong.append(seed)
                    history, outcome = shrunk(history, outcome, url) if arguments.shrink else (history, outcome)
                if outcome.violation or len(seeds) == 1:
                    print(f"--seed {seed}\n{describe(history, outcome)}\n", flush=True)
    print(f"{len(seeds)} histories, {(time.monotonic() - began) / len(seeds):.1f} s each")
    for heading, found in sorted(tally.items()):
        print(f"{len(found):6} {heading} (such as {', '.join(map(str, found[:4]))})")
    print(f"{len(wrong):6} broke the rule for rows{f': seeds {wrong}' if wrong else ''}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
