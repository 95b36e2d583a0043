"""Reads a CSV file as text, in ranges of bytes that tasks parse side by side."""

import csv
import io
import mmap
import re
import uuid
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from geodist.errors import GeodistError, explained
from geodist.formats.archives import in_utf8
from geodist.formats.csv.headers import SAMPLE_ROWS, column_names, find_header, reach
from geodist.formats.options import Reading
from geodist.formats.source import Source
from geodist.formats.type_inference import Cells, cell_source, spill_cells
from geodist.settings import settings
from geodist.storage.stores.base import Scratch

SUFFIXES = (".csv", ".tsv", ".txt", ".psv")

_DELIMITERS = "\t;|,"
_OWN_DELIMITERS = {".tsv": "\t", ".psv": "|"}
_BARE_WKT = re.compile(r"(?i)(?:SRID=\d+;)?[A-Z ]+(?:\([^\t;|]*\)|EMPTY)\s*")
_SAMPLE_BYTES = 1 << 20
_LARGEST_BLOCK = (1 << 31) - 1
_LINE_END = re.compile(rb"\r\n?|\n")
_ENCODING_HINT = "Name its encoding, as in encoding='cp1252' or encoding='utf-16'"


@dataclass(frozen=True)
class _Text:
    path: Path
    origin: str
    delimiter: str
    names: list[str]
    is_spaced: bool  # A space follows each delimiter.

    def parse(self, start: int, stop: int, scratch: Scratch) -> Cells | GeodistError:
        """An error is returned, since it counts only if the range did begin at the start of a row."""
        # pyarrow lets a quote that is never closed swallow all later rows. It would swallow this last row too.
        end, odd = uuid.uuid4().hex, []

        def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(self.delimiter + " \t\x1a"):
                odd.append(row)
            return "error" if odd else "skip"

        with self.path.open("rb") as file:
            file.seek(start)
            data = file.read(stop - start) + f"\n{end}{self.delimiter * (len(self.names) - 1)}\n".encode()
        try:
            whole = pa.Array.from_buffers(
                pa.large_string(), 1, [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)]
            )
            whole.validate(full=True)
        except pa.ArrowInvalid:
            raise _not_utf8(self.path, self.origin, start, data) from None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=min(len(data), _LARGEST_BLOCK), column_names=self.names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_odd_row
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(self.names, pa.large_string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            if not odd:
                return GeodistError(f"Cannot read {self.origin}: {error}")
            if end not in odd[0].text:
                found = re.search(rb"(?<![^\r\n])" + re.escape(odd[0].text.encode()) + rb"[\r\n]", data)
                line = _line_at(self.path, start + (found.start() if found else 0))
                return GeodistError(
                    f"Line {line} of {self.origin} has {odd[0].actual_columns} fields between {self.delimiter!r}, "
                    f"and the table has {len(self.names)}: {odd[0].text[:200]!r}. "
                    "Mend it, or check delimiter= and skip_rows=."
                )
        else:
            if table.num_rows and table.column(0)[-1].as_py() == end:
                if self._has_runaway_quote(data, whole, table.num_rows):
                    return GeodistError(
                        f"{self.origin} has a quote that is not closed in its row, and runs on into a later one."
                    )
                columns = [_unspaced(column) if self.is_spaced else column for column in table[:-1].columns]
                return spill_cells(pa.table(columns, self.names), scratch)
        return GeodistError(f"{self.origin} is truncated, or has a quote that is never closed.")

    def _has_runaway_quote(self, data: bytes, whole: pa.Array, rows: int) -> bool:
        """pyarrow lets any later quote end it. A true value of several lines ends where its field does."""
        if b'"' not in data or data.count(b"\n") <= rows + 1:
            return False
        ends = rf"\x{ord(self.delimiter):02x}\r\n"
        field = rf'"(?:[^"]|"")*" *|(?:"(?:[^"\n]|"")*")?(?:[^"{ends}][^{ends}]*)?'
        return not pc.match_substring_regex(whole, f"^(?:(?:{field})[{ends}])*$").true_count


def open_delimited(path: Path, origin: str, reading: Reading) -> Source:
    path = in_utf8(path, origin, reading)
    text, unnamed, start = _read_header(path, origin, reading)
    cuts = _cuts(path, start, reading)
    parts = reading.run_all([partial(text.parse, *span, reading.scratch) for span in pairwise(cuts)])
    failed = next((i for i, part in enumerate(parts) if isinstance(part, GeodistError)), len(parts))
    if failed < len(parts) - 1 and "never closed" in str(parts[failed]):
        # A stray quote, as in 5" pipe, led to a cut within a value of several lines.
        parts[failed:] = reading.run_all([partial(text.parse, cuts[failed], cuts[-1], reading.scratch)])
    for part in parts:
        if isinstance(part, GeodistError):
            raise part
    return cell_source(origin, parts, unnamed, may_group_with_points=text.delimiter == ";")


def _read_header(path: Path, origin: str, reading: Reading) -> tuple[_Text, list[str], int]:
    """Also gives the columns that have no name, and the byte at which the rows start."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            sample = file.read(_SAMPLE_BYTES)
    except UnicodeError:
        with path.open("rb") as binary:
            raise _not_utf8(path, origin, 0, binary.read(5 * _SAMPLE_BYTES)) from None
    if "\0" in sample:
        raise GeodistError(f"{origin} is not text in UTF-8. {_ENCODING_HINT}.")
    lines = io.StringIO(sample, newline="").readlines()
    # The WKT of a border is longer than the fields that Python's reader takes by default.
    csv.field_size_limit(max(csv.field_size_limit(), _SAMPLE_BYTES))
    plain = lines.copy() or [""]
    plain[0] = plain[0].lstrip("\ufeff")
    skip_rows, delimiter = reading.options.skip_rows, reading.options.delimiter
    if stated := re.fullmatch(r'"?sep=([ -~\t])"?\s*', plain[0]):  # Excel's way to name the delimiter.
        plain[0], delimiter = "\n", delimiter or stated[1]
    if delimiter is None and _is_one_column(plain[skip_rows:], path.suffix.lower()):
        delimiter = _OWN_DELIMITERS.get(path.suffix.lower(), "\t")
    most = SAMPLE_ROWS + (skip_rows or 0)
    with explained(f"Cannot read the first rows of {origin}", csv.Error):
        delimiter = delimiter or max(_DELIMITERS, key=lambda each: _fit(_rows(plain, each, most)[skip_rows:]))
        rows = _rows(plain, delimiter, most)
        header = find_header(rows, origin, skip_rows)
        reader = csv.reader(plain, delimiter=delimiter)
        list(islice(reader, header + 1))
    if len(sample) == _SAMPLE_BYTES:
        if reader.line_num == len(lines):
            raise GeodistError(f"The header of {origin} does not end within {_SAMPLE_BYTES:,} characters.")
        rows = rows[:-1]
    # A delimiter at the end of the header, or of each row, adds a column that has no name and no values.
    below = [row for row in rows[header + 1 :] if reach(row)]
    width = len(rows[header])
    if below and reach(below[0]) <= width and reach(rows[header]) <= len(below[0]):
        width = len(below[0])
    is_spaced = width > 1 and all(cell.startswith(" ") for cell in rows[header][1:])
    cells = _unspaced(pa.array(rows[header])).fill_null("").to_pylist() if is_spaced else rows[header]
    names, unnamed = column_names(cells, width, origin)
    return _Text(path, origin, delimiter, names, is_spaced), unnamed, len("".join(lines[: reader.line_num]).encode())


def _is_one_column(lines: list[str], suffix: str) -> bool:
    """Whether the commas below a lone name belong to the values, as they do in WKT and in a .tsv file."""
    header, *rows = [line for line in lines[:SAMPLE_ROWS] if line.strip()] or [""]
    if any(mark in header for mark in _DELIMITERS):
        return False
    if suffix in _OWN_DELIMITERS:
        return not any("\t" in row or _OWN_DELIMITERS[suffix] in row for row in rows)
    return bool(rows) and all(map(_BARE_WKT.fullmatch, rows[:-1] or rows))


def _not_utf8(path: Path, origin: str, start: int, data: bytes) -> GeodistError:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        start += error.start
    return GeodistError(f"Line {_line_at(path, start)} of {origin} has text that is not UTF-8. {_ENCODING_HINT}.")


def _line_at(path: Path, position: int) -> int:
    """As an editor counts."""
    with path.open("rb") as file:
        blocks = (
            file.read(min(settings.chunk_bytes, position - start)) for start in range(0, position, settings.chunk_bytes)
        )
        return 1 + sum(block.count(b"\n") or block.count(b"\r") for block in blocks)


def _unspaced(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """After a space, pyarrow takes quotes for a part of the value."""
    bare = pc.replace_substring_regex(texts, '^ +(?:"([^"]*)"$)?', r"\1")
    return pc.if_else(pc.equal(bare, ""), None, bare)


def _rows(lines: list[str], delimiter: str, most: int) -> list[list[str]]:
    return list(islice(csv.reader(lines, delimiter=delimiter), most))


def _fit(rows: list[list[str]]) -> tuple[int, int, bool]:
    """How well a delimiter cuts rows into a table: the rows of its usual width, and that width."""
    widths = Counter(len(row) for row in rows if reach(row))
    count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
    return (count, width, False) if 2 * count > widths[1] or (width > 2 and count > 1) else (0, 0, len(widths) == 1)


def _cuts(path: Path, start: int, reading: Reading) -> list[int]:
    """Line ends after an even number of quotes, which in a well-formed file are the ends of rows."""
    size = path.stat().st_size
    step = max(
        min(settings.chunk_bytes // 4, reading.batch_bytes // 4, (size - start) // reading.threads + 1),
        settings.smallest_csv_chunk_bytes,
    )
    cuts = [start]
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        while (seen := cuts[-1] + step) < size:
            quotes = np.count_nonzero(np.frombuffer(content, np.uint8, step, cuts[-1]) == ord('"'))
            if not (first := _LINE_END.search(content, seen)):
                break
            cut = first.end()
            for stop in [end.end() for end in islice(_LINE_END.finditer(content, seen), 1000)]:
                quotes, seen = quotes + content[seen:stop].count(b'"'), stop
                if quotes % 2 == 0:
                    cut = stop
                    break
            cuts.append(cut)
    return [*cuts, size]
