"""Fuzzes the lexer for crashes, hangs and more than linear time.

python -m tests.compiler.fuzz_lexer MINUTES [SEED]
"""

import faulthandler
import random
import sys
import time

from airflow_sqlx.compiler.diagnostics import SourceError
from airflow_sqlx.compiler.syntax.codegen import generate, source_line
from airflow_sqlx.compiler.syntax.lexer import lex

TOKENS = [
    *"'\"`\\{}$#/*-[](),=;\n\t aé🧦",
    *["${", "'''", '"""', "--", "---", "---\n", "/*", "*/", "//", "\\d", "return", "String.raw`", "${a}", '"a",'],
    *["config {", "js{", "pre_operations {", "post_operations\n{", "incremental_where {", 'input "a" {', "input "],
]
MAX_NESTING = 100
REPEATS, GROWTH = 1000, 16
# Quadratic time would grow 256 times.
SLOWEST_GROWTH = 4 * GROWTH


def random_text(rng, longest=40):
    return "".join(rng.choices(TOKENS, k=rng.randint(0, longest)))


def check_one(text):
    """Whether the text lexes. If so, its pieces must lie in order inside it; if not, the error must have a line."""
    lines = range(1, text.count("\n") + 2)
    try:
        file = lex(text, MAX_NESTING)
    except SourceError as error:
        if error.line not in lines:
            raise
        return False
    for statements in (file.statements, *(block.statements for block in file.blocks)):
        offsets = [0]
        for piece in (piece for statement in statements for piece in statement):
            offsets += [piece.start, *(offset for span in piece.placeholders for offset in span), piece.end]
        assert [*offsets, len(text)] == sorted([*offsets, len(text)])
    assert source_line(file, generate(file).code.count("\n") + 1) in lines
    return True


def seconds(text):
    started = time.process_time()
    check_one(text)
    return time.process_time() - started


def check_growth(start, repeated, end):
    def is_linear():
        small, large = (seconds(start + repeated * times + end) for times in (REPEATS, REPEATS * GROWTH))
        return large < max(small, 0.0005) * SLOWEST_GROWTH

    assert is_linear() or is_linear() or is_linear(), f"Not linear: {(start, repeated, end)!r}"


def main(minutes, seed=0):
    rng, end, rounds = random.Random(seed), time.monotonic() + 60 * float(minutes), 0
    while time.monotonic() < end:
        faulthandler.dump_traceback_later(300, exit=True)
        for text in (random_text(rng) for _ in range(200)):
            try:
                check_one(text)
            except Exception as error:
                error.add_note(repr(text))
                raise
        check_growth(random_text(rng, 3), random_text(rng, 4), random_text(rng, 3))
        rounds += 1
    print(f"{rounds * 200:,} texts and {rounds:,} checks of growth passed in {time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main(*sys.argv[1:])
