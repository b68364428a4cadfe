"""Tables that fit the screen, and never cut an id.

Rich's own tables take a millisecond a row, which is longer than it takes to plan one.
"""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from zonal_ri.text import printable

_UNBOUNDED = 10_000
_NARROWEST_WRAPPED_COLUMN = 30
_GAPS = (2, 1)  # between columns, as the screen allows
_MOST_ON_A_SCREEN = 50

Rows = Sequence[Sequence[str]]


def is_a_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def screen_width(*, in_a_pipe_too: bool) -> int:
    """A pipe usually has no limit, so that a row or a sentence stays on one line for grep."""
    return shutil.get_terminal_size().columns if in_a_pipe_too or is_a_terminal() else _UNBOUNDED


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, in_a_pipe_too: bool = False
) -> None:
    """A header that starts with > is right-aligned. A terminal gets only the first rows of a long table."""
    cells = [["-" if cell is None else printable(cell) for cell in row] for row in rows]
    shown = cells[:_MOST_ON_A_SCREEN] if is_a_terminal() else cells
    print("\n".join(_fitted(list(map(printable, headers)), shown, screen_width(in_a_pipe_too=in_a_pipe_too))))
    if len(shown) < len(cells):
        print(f"And {len(cells) - len(shown):,} more rows. To see them, pipe this to less, or pass -o json.")


def _fitted(headers: Sequence[str], rows: Rows, screen: int) -> Iterator[str]:
    widths = _widths(headers, rows)
    for gap in _GAPS:
        if sum(widths) + gap * (len(widths) - 1) <= screen:
            return _lines(headers, rows, gap)
    room = screen - sum(widths[:-1]) - _GAPS[0] * (len(widths) - 1)
    if room >= _NARROWEST_WRAPPED_COLUMN:
        return _lines(headers, list(_last_column_wrapped(rows, room)), _GAPS[0])
    return _stacked(headers, rows, screen)


def _last_column_wrapped(rows: Rows, width: int) -> Iterator[Sequence[str]]:
    for *first, last in rows:
        head, *rest = textwrap.wrap(last, width, break_long_words=False, break_on_hyphens=False) or [""]
        yield [*first, head]
        yield from ([*[""] * len(first), line] for line in rest)


def _stacked(headers: Sequence[str], rows: Rows, screen: int) -> Iterator[str]:
    """As df does with a long name: it gets a line of its own, above the rest of its row."""
    indented = [["", *row[1:]] for row in rows]
    room = screen - sum(_widths(headers, indented)[:-1]) - _GAPS[0] * (len(headers) - 1)
    parts = [list(_last_column_wrapped([row], max(room, _NARROWEST_WRAPPED_COLUMN))) for row in indented]
    lines = _lines(headers, [line for part in parts for line in part], _GAPS[0])
    yield next(lines)
    yield next(lines)
    for row, part in zip(rows, parts, strict=True):
        yield row[0]
        yield from (next(lines) for _ in part)


def _lines(headers: Sequence[str], rows: Rows, gap: int) -> Iterator[str]:
    widths = _widths(headers, rows)
    padders = [str.rjust if header.startswith(">") else str.ljust for header in headers]

    def line(cells: Sequence[str]) -> str:
        padded = [
            pad(cell, width if cell.isascii() else width + len(cell) - _width(cell))
            for pad, cell, width in zip(padders, cells, widths, strict=True)
        ]
        return (" " * gap).join(padded).rstrip()

    yield line([header.lstrip(">") for header in headers])
    yield "─" * (sum(widths) + gap * (len(widths) - 1))
    yield from map(line, rows)


def _widths(headers: Sequence[str], rows: Rows) -> list[int]:
    titles = [header.lstrip(">") for header in headers]
    return [max(map(_width, column)) for column in zip(titles, *rows, strict=True)]


def _width(text: str) -> int:
    """In a terminal's cells, of which a Chinese character or an emoji takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
