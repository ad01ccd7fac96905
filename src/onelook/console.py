"""Text for the terminal. Notes go to standard error, and results to standard output."""

import sys
from collections.abc import Iterable, Sequence
from unicodedata import east_asian_width


def note(message: str) -> None:
    """Tell the user something that is not a result."""
    if sys.stderr is not None:  # else `print` would fall back on standard output
        print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Escape control characters. Names come from users' files, and must not steer the terminal."""
    if text.isprintable():
        return text
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return ascii(character).strip("'")


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out a table, with the first column aligned left and the others right."""
    table = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(_display_width, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        cells = []
        for column, cell in enumerate(row):
            padding = " " * (widths[column] - _display_width(cell))
            cells.append(cell + padding if column == 0 else padding + cell)
        lines.append("  ".join(cells))
    return "\n".join(lines)


def _display_width(text: str) -> int:
    """Count terminal columns. Chinese, Japanese and Korean characters take two."""
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
