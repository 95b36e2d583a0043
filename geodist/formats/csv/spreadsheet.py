"""Reads a sheet of an Excel or OpenDocument workbook with calamine. GDAL drops the time from some dates."""

import datetime
import logging
import re
import zipfile
import zlib
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError, explained
from geodist.formats.archives import check_zip
from geodist.formats.csv.headers import SAMPLE_ROWS, column_names, find_header
from geodist.formats.options import Reading
from geodist.formats.source import Source, choose_layer
from geodist.formats.type_inference import STORED, TEXT, cell_source, spill_cells

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MOST_CELLS = 100_000_000

_MAYBE_ROUNDED = r"^-?(?:0|\d+\.\d{1,9})$"
_NO_DAY = datetime.date(1899, 12, 31)
_FAR_COLUMN = re.compile(rb'c r="([A-Z]{2,3})\d+"[^<>/]*>')
_FAR_ROW = re.compile(rb'c r="[A-Z]+(\d{4,10})"[^<>/]*>')

# Of each empty column it warns that it cannot tell the type, which Python prints if no handler is set.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


def open_sheet(path: Path, origin: str, reading: Reading) -> Source:
    import fastexcel

    options = reading.options
    options.refuse(origin, "encoding", "delimiter")
    check_zip(path, reading.disk)
    _check_reach(path, origin)
    with explained(f"{origin} is corrupt, locked with a password or not a workbook", fastexcel.FastExcelError):
        book, most = fastexcel.read_excel(path), SAMPLE_ROWS + (options.skip_rows or 0)
        names = book.sheet_names if options.layer is None else [choose_layer(origin, book.sheet_names, options.layer)]
        tops = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, n_rows=most, dtypes="string") for name in names
        }
        name = choose_layer(origin, [name for name, top in tops.items() if top.width] or names[:1], None)
        top = tops[name].to_arrow()
        rows = list(zip(*(column.fill_null("").to_pylist() for column in top.columns), strict=True))
        header = find_header(rows, origin, options.skip_rows)
        body = top.slice(0, 0)
        if header + 1 < tops[name].total_height:
            load = partial(book.load_sheet, name, header_row=None, skip_rows=header + 1)
            body = load(schema_sample_rows=None).to_arrow()
            texts = [i for i, field in enumerate(body.schema) if field.type == pa.string()]
            if mixed := [i for i in texts if pc.match_substring_regex(body[i], _MAYBE_ROUNDED).true_count]:
                numbers = load(dtypes="float").to_arrow()
                for i in mixed:
                    body = body.set_column(i, body.schema.names[i], _unrounded(body[i], numbers[i]))
    labels, unnamed = column_names(rows[header], body.num_columns, origin)
    cells = spill_cells(pa.table(list(map(_as_text, body.columns)), labels), reading.scratch)
    # A cell that holds a number has no thousands separator.
    numeric = {label for label, field in zip(labels, body.schema, strict=True) if pa.types.is_floating(field.type)}
    fits = {
        n: fit._replace(kinds=fit.kinds - {","} | {".", STORED}) if n in numeric else fit
        for n, fit in cells.fits.items()
    }
    return cell_source(origin, [cells._replace(fits=fits)], unnamed, may_group_with_points=False)


def _check_reach(path: Path, origin: str) -> None:
    """calamine holds all cells up to the last that is filled, so one stray value far out would end the process."""
    if not zipfile.is_zipfile(path):
        return
    with explained(f"{origin} is corrupt", zipfile.BadZipFile, zlib.error, RuntimeError), zipfile.ZipFile(path) as book:
        for sheet in (book.read(name) for name in book.namelist() if "worksheets/" in name):
            if names := set(_FAR_COLUMN.findall(sheet)):
                columns = max(sum((letter - 64) * 26**i for i, letter in enumerate(name[::-1])) for name in names)
                if columns * (rows := max(map(int, _FAR_ROW.findall(sheet)), default=0)) > MOST_CELLS:
                    raise GeodistError(
                        f"A sheet of {origin} reaches to row {rows:,} and column {columns:,}, which is over "
                        f"{MOST_CELLS:,} cells. Delete any stray values, or save it as CSV."
                    )


def _unrounded(texts: pa.Array, numbers: pa.Array) -> pa.Array:
    """In a column that also has text, numbers come rounded to nine places."""
    rounded = pc.if_else(pc.match_substring_regex(texts, _MAYBE_ROUNDED), texts, None).cast(pa.float64())
    return pc.if_else(pc.not_equal(rounded, numbers).fill_null(False), numbers.cast(pa.string()), texts)


def _as_text(values: pa.Array) -> pa.Array:
    """Sheets know neither integers nor days, and often hold numbers as text, so they get their types as CSV does."""
    if pa.types.is_timestamp(values.type) and not pc.not_equal(values.cast(pa.date32()), _NO_DAY).true_count:
        values = pc.round_temporal(values, unit="second").cast(pa.timestamp("s")).cast(pa.time32("s"))
    elif pa.types.is_timestamp(values.type) and values.equals(pc.floor_temporal(values, unit="day")):
        values = values.cast(pa.date32())
    elif pa.types.is_floating(values.type) and values.equals(pc.floor(values)):
        is_small = (pc.max(pc.abs(values)).as_py() or 0) <= 2**53
        values = values.cast(pa.int64()) if is_small else values
    elif pa.types.is_duration(values.type):
        values = pc.divide(values.cast(pa.duration("ms")).cast(pa.int64()), 1000.0)
    return values.cast(TEXT)
