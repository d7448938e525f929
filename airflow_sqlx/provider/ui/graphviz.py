"""Lays out a graph with Graphviz's `dot`. Graphviz receives only node numbers, never a user's text."""

import subprocess
import sys
from functools import lru_cache
from importlib.util import find_spec

import msgspec

from airflow_sqlx.errors import SqlxError

_BOX = (164, 44)
_POINTS_PER_INCH = 72
_TIMEOUT_SECONDS = 20
# Graphviz holds the GIL, is not thread-safe and cannot be interrupted, so it gets a process of its own.
_RUN_DOT = "import sys, pygraphviz; pygraphviz.AGraph(string=sys.stdin.read()).draw(sys.stdout.buffer, 'json0', 'dot')"
_STYLE = f"""
    graph [rankdir=LR, ranksep=0.5, nodesep=0.18, nslimit=10];
    node [label="", shape=box, fixedsize=true, width={_BOX[0] / _POINTS_PER_INCH}, height={_BOX[1] / _POINTS_PER_INCH}];
    edge [dir=none, tailport=e, headport=w];
"""

Point = tuple[float, ...]


class Route(msgspec.Struct):
    """The curve of an edge between two numbered nodes."""

    source: int
    target: int
    # A start, then three points for each cubic Bézier segment.
    points: list[Point]


class Layout(msgspec.Struct):
    """The positions of a graph's nodes and edges, in points. Every node has the size `box`."""

    size: Point
    box: Point
    centres: list[Point]
    routes: list[Route]


@lru_cache(maxsize=128)
def lay_out(node_count: int, edges: tuple[tuple[int, int], ...]) -> Layout:
    """Return a left-to-right layout of the nodes numbered 0 to `node_count - 1`."""
    statements = [*map(str, range(node_count)), *(f"{source} -> {target}" for source, target in edges)]
    drawn = msgspec.json.decode(_run_dot(f"digraph {{ {_STYLE} {'; '.join(statements)} }}"))
    return Layout(
        size=_point(drawn["bb"])[2:],
        box=_BOX,
        centres=[_point(node["pos"]) for node in drawn.get("objects", [])],
        routes=[
            Route(edge["tail"], edge["head"], [*map(_point, edge["pos"].split())]) for edge in drawn.get("edges", [])
        ],
    )


def _run_dot(source: str) -> bytes:
    if find_spec("pygraphviz") is None:
        raise SqlxError("To draw the graph, install airflow-sqlx[page] where the UI runs. The list below is complete.")
    command = [sys.executable, "-P", "-c", _RUN_DOT]
    try:
        return subprocess.run(
            command, input=source.encode(), stdout=subprocess.PIPE, timeout=_TIMEOUT_SECONDS, check=True
        ).stdout
    except subprocess.SubprocessError:
        raise SqlxError("Graphviz could not draw this graph. The list below is complete.") from None


def _point(text: str) -> Point:
    return tuple(map(float, text.split(",")))
