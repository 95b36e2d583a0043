"""Small tables for people, as text and as HTML."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple


class Listing(NamedTuple):
    """Numbers are aligned to the right. The first row is the heading."""

    title: str
    rows: Sequence[Sequence[str | int]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        forms = [f"{'<>'[is_number]}{width}" for is_number, width in zip(self._numbers(), widths, strict=True)]
        lines = ["  ".join(map(format, row, forms)).rstrip() for row in cells]
        return "\n".join(filter(None, [self.title, *lines, *self.notes]))

    def html(self) -> str:
        styles = [f' style="text-align: {"right" if is_number else "left"}"' for is_number in self._numbers()]
        rows = [
            "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for cell, style in zip(row, styles, strict=True))
            for number, row in enumerate(self._cells())
            for tag in ["td" if number else "th"]
        ]
        table = f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        return "".join([f"<p>{escape(self.title)}</p>", table, *(f"<p>{escape(note)}</p>" for note in self.notes)])

    def _cells(self) -> list[list[str]]:
        return [[f"{cell:,}" if isinstance(cell, int) else _printable(cell) for cell in row] for row in self.rows]

    def _numbers(self) -> list[bool]:
        return [isinstance(cell, int) for cell in self.rows[-1]]


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
