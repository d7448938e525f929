"""Shows a run as it goes: a line for each finished action and, on a terminal, those in flight."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from textwrap import indent
from typing import TextIO

from rich.console import Console, Group
from rich.filesize import decimal
from rich.live import Live
from rich.text import Text

from airflow_sqlx.cli.selection_flags import Chosen
from airflow_sqlx.cli.terminal import counted, printable
from airflow_sqlx.graph.outline import Kind
from airflow_sqlx.runs.scheduling import Outcome, Status
from airflow_sqlx.warehouse.report import Report

_STYLES: dict[Status, str] = {
    "succeeded": "green",
    "warned": "yellow",
    "failed": "bold red",
    "skipped": "dim",
    "cancelled": "dim",
}
_STATUS_WIDTH = max(map(len, _STYLES)) + 2
_MAX_ID_WIDTH = 60


class Progress:
    def __init__(self, stream: TextIO, chosen: Chosen, started: Mapping[str, float]) -> None:
        self._console = Console(file=stream, soft_wrap=True, markup=False, emoji=False)
        self._chosen = chosen
        self._id_width = min(max(map(len, chosen.steps), default=0), _MAX_ID_WIDTH)
        self._started = started
        self._outcomes: list[Outcome] = []

    def follow(self, outcomes: Iterable[Outcome]) -> list[Outcome]:
        with Live(console=self._console, get_renderable=self._in_flight, transient=True):
            for outcome in outcomes:
                self._outcomes.append(outcome)
                self._console.print(self._line(outcome))
        return self._outcomes

    def _in_flight(self) -> Group:
        now = time.monotonic()
        lines = [
            f"{'running':<{_STATUS_WIDTH}}{action_id:<{self._id_width}}  {now - since:.0f} s"
            for action_id, since in list(self._started.items())
        ]
        lines.append(f"{len(self._outcomes)} of {len(self._chosen.steps)} done")
        return Group(*(Text(self._safe(line), "cyan", no_wrap=True, overflow="ellipsis") for line in lines))

    def _line(self, outcome: Outcome) -> Text:
        if outcome.status in ("skipped", "cancelled") and not outcome.report:
            details, explanation = outcome.message, ""
        else:
            details = _details(outcome.report, self._chosen.outline[outcome.id].kind) if outcome.report else ""
            explanation = outcome.message and "\n" + indent(outcome.message, " " * _STATUS_WIDTH)
        rest = f"{outcome.id:<{self._id_width}}  {details}".rstrip() + explanation
        return Text.assemble((f"{outcome.status:<{_STATUS_WIDTH}}", _STYLES[outcome.status]), self._safe(rest))

    def _safe(self, text: str) -> str:
        return printable(text, self._console.encoding)


def _details(report: Report, kind: Kind) -> str:
    figures = [f"{report.seconds:.1f} s"]
    if report.rows_written is not None:
        figures.append(counted(report.rows_written, "row"))
    if report.bytes_billed:
        figures.append(f"{decimal(report.bytes_billed)} billed")
    # Other actions are written the same way on every run.
    reason = f"  ({report.reason})" if kind == "incremental" or not report.wrote else ""
    return f"{report.mode:<13}{', '.join(figures)}{reason}"


def summary(outcomes: Collection[Outcome], seconds: float) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    tally = ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status]) or "Nothing to run"
    lines = [f"{tally} in {seconds:.1f} s; {decimal(bytes_billed(outcomes))} billed."]
    if failed := [outcome.id for outcome in outcomes if outcome.status == "failed"]:
        lines.append(f"Failed: {', '.join(failed)}")
    return "\n".join(lines)


def bytes_billed(outcomes: Iterable[Outcome]) -> int:
    return sum(outcome.report.bytes_billed or 0 for outcome in outcomes if outcome.report)
