"""Prints rows, or writes them to a file."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from wcwidth import wcswidth

from geodist.api.table import Table
from geodist.cli.terminal import visible
from geodist.errors import GeodistError
from geodist.export.text_streams import Batches, csv_chunks, json_line_chunks, regrouped
from geodist.expressions.texts import as_text
from geodist.formats.geoarrow import geometry_columns
from geodist.geometry.schema import Column, Schema

_TERMINAL_ROWS = 100
_WIDEST = 60  # Geometry is cut here. Other text stays whole, but does not widen its column.
_SHOWN_BYTES = 1 << 20


@dataclass
class Printer:
    form: str
    raw: bool = False
    max_rows: int | None = None

    def print_table(self, table: Table) -> None:
        most = self.max_rows
        if most is None and self.form == "table" and sys.stdout.isatty():
            most = _TERMINAL_ROWS
        # One more row tells whether any are left out.
        shown = table if most is None else table.limit(most + 1 if self.form == "table" else most)
        with shown.cursor(timeout=None) as cursor:
            batches = cursor.batches()
            self._print(batches, batches.schema, most)

    def print_rows(self, rows: pa.Table) -> None:
        self._print(rows.to_batches(), rows.schema, None)

    def _print(self, batches: Batches, fields: pa.Schema, most: int | None) -> None:
        geometries = geometry_columns(fields)
        schema = Schema(tuple(Column(field.name, field.type, field.name in geometries) for field in fields), None)
        if self.form == "table":
            chunks = (text.encode(sys.stdout.encoding, "backslashreplace") for text in _aligned(batches, schema, most))
            _send(chunks, is_safe=True)
        elif self.form == "csv":
            _send(csv_chunks(batches, schema, spreadsheet=not self.raw))
        else:
            lines = json_line_chunks(batches, schema)
            _send(lines if self.form == "jsonl" else _json_array(lines))


def write_file(table: Table, path: str, layer: str | None, overwrite: bool, raw: bool, crs: str | None = None) -> None:
    suffix = Path(path).suffix.lower()
    if raw and (suffix != ".csv" or layer):
        raise GeodistError("--raw is only for CSV.")
    if raw:
        (table if crs is None else table.to_crs(crs)).to_csv(path, overwrite=overwrite, spreadsheet=False)
    else:
        table.to_file(path, layer=layer, overwrite=overwrite, crs=crs)


def _send(chunks: Iterable[bytes], is_safe: bool = False) -> None:
    """Another program gets the exact bytes."""
    escapes = sys.stdout.isatty() and not is_safe
    for chunk in chunks:
        sys.stdout.buffer.write(visible(chunk.decode(), keep="\n").encode() if escapes else chunk)
        sys.stdout.buffer.flush()


def _json_array(chunks: Iterator[bytes]) -> Iterator[bytes]:
    before = b"["
    for lines in chunks:
        yield before + lines[:-1].replace(b"\n", b",\n ")
        before = b",\n "
    yield b"[]\n" if before == b"[" else b"]\n"


def _aligned(batches: Batches, schema: Schema, most: int | None) -> Iterator[str]:
    """The first rows set the widths, so that any number can follow."""
    tables = regrouped(batches, schema, _SHOWN_BYTES)
    table = next(tables, schema.arrow.empty_table())
    header, rows, count = [visible(name) for name in schema.names], _cells(table, schema), 0
    widths = [min(max(map(wcswidth, column)), _WIDEST) for column in zip(header, *rows[:most], strict=True)]
    numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    to_right = [any(test(column.type) for test in numbers) for column in schema.columns]

    def line(cells: list[str]) -> str:
        gaps = (" " * (width - wcswidth(cell)) for cell, width in zip(cells, widths, strict=True))
        padded = (gap + cell if right else cell + gap for cell, gap, right in zip(cells, gaps, to_right, strict=True))
        return "  ".join(padded).rstrip() + "\n"

    yield line(header) + line(["-" * width for width in widths])
    while rows:
        yield "".join(map(line, rows if most is None else rows[: most - count]))
        count += len(rows)
        if most is not None and count > most:
            yield f"(The first {most:,} rows. There are more; see --max-rows, or .rows in the shell.)\n"
            return
        rows = _cells(next(tables, table[:0]), schema)
    yield f"({count:,} {'row' if count == 1 else 'rows'})\n"


def _cells(table: pa.Table, schema: Schema) -> list[list[str]]:
    texts = as_text(table, [column for column in schema.columns if column.type != pa.large_string()])
    columns = []
    for column, values in zip(schema.columns, texts.columns, strict=True):
        if column.is_geometry:
            values = pc.replace_substring_regex(values, f"^(.{{{_WIDEST - 3}}}).{{4,}}", r"\1...")
        columns.append(["NULL" if text is None else visible(text) for text in values.to_pylist()])
    return [list(row) for row in zip(*columns, strict=True)]
