"""Notes and progress go to standard error; results go to standard output."""

import sys
from collections.abc import Iterable, Sequence
from unicodedata import east_asian_width


def printable(text: str) -> str:
    """Names come from users' files, and must not reach the terminal as control sequences."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    )


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The first column is aligned left, and the others right."""

    def width(text: str) -> int:
        return sum(1 + (east_asian_width(character) in "WF") for character in text)

    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (full - width(cell)) for cell, full in zip(row, widths, strict=True)]
        lines.append(
            "  ".join(
                [
                    row[0] + gaps[0],
                    *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)),
                ]
            )
        )
    return "\n".join(lines)
