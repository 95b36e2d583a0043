"""Gives types to the text in the cells of CSV files and sheets, by all values of each column."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError
from geodist.formats.options import ReadOptions
from geodist.formats.source import Place, Source, attribute, has_column
from geodist.geometry.buffers import byte_buffers, single
from geodist.geometry.schema import Column, Schema
from geodist.storage.spill import Segment, spill
from geodist.storage.stores.base import Scratch

TEXT = pa.large_string()
STORED = "stored"  # Among a fit's kinds: the cells hold true numbers, which say nothing of how the others are typed.
_SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
# These mean "no value" only in a column whose other values are not text.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "None", r"\N", *_SHEET_ERRORS)
TIMES = ("day", "moment", "instant")
_MISSING = pa.array(MISSING, TEXT)
_MANY_VALUES = 4096
_SPACERS = " '’\xa0\u202f"
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = _DAY + r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?"


def _number(mark: str, grouping: str) -> str:
    """A code with leading zeros, a telephone number, and digits that a float cannot hold are no numbers."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}{_SPACERS}]\d{{3}}){{1,4}}"
    fraction = rf"\+?(?:0|[1-9]\d*|{grouped})?[{mark}]\d+(?:[eE][-+]?\d{{1,3}})?"
    return rf"[-−]?(?:0|[1-9]\d{{0,14}}|{grouped}|{fraction}|\d[eE][-+]\d{{1,3}}|[iI]nf(?:inity)?)"


# In order of preference. "." and "," are numbers with that decimal mark, which the "whole" ones do not use.
_KINDS: dict[str, tuple[str, pa.DataType]] = {
    "integer": (r"0|-?[1-9]\d{0,18}", pa.int64()),
    ".": (_number(".", ","), pa.float64()),
    ",": (_number(",", "."), pa.float64()),
    "whole.": (rf"[-−]?[\d,{_SPACERS}]+", pa.int64()),
    "whole,": (rf"[-−]?[\d.{_SPACERS}]+", pa.int64()),
    "boolean": ("(?i:true|false)", pa.bool_()),
    "day": (_DAY, pa.date32()),
    "moment": (f"{_DAY}|{_MOMENT}", pa.timestamp("us")),
    "instant": (_MOMENT + r"(?:Z|[-+]\d\d(?::?\d\d)?)", pa.timestamp("us", "UTC")),
}


class Fit(NamedTuple):
    """The kinds that all values of a column fit."""

    kinds: frozenset[str]
    example: str | None  # A value, with a point or comma if one was seen. None if all are missing.


class Cells(NamedTuple):
    segment: Segment
    bytes: int
    schema: pa.Schema
    fits: dict[str, Fit]  # For each column that is not all empty.


@dataclass(frozen=True)
class CellChunk:
    cells: Cells
    may_group_with_points: bool
    place: Place
    kinds: dict[str, str] | None = None

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        table, kinds = self.cells.segment.read(), self.kinds or {}
        columns = {name: single(table[name]) for name in names if has_column(table, name)}
        yield pa.table(
            {name: _converted(v, kinds[name]) if name in kinds else v for name, v in columns.items()}
            or {"": pa.nulls(len(table))}
        )


def spill_cells(table: pa.Table, scratch: Scratch) -> Cells:
    """Takes columns of text, and leaves out the rows in which all are empty."""
    if len(table) and _is_blank(table.column(0)).true_count:
        table = table.filter(pc.invert(reduce(pc.and_, map(_is_blank, table.columns))))
    filled = [name for name in table.column_names if table[name].null_count < len(table)]
    fits = {name: _fit(single(table[name])) for name in filled}
    return Cells(spill(table, scratch), table.nbytes, table.schema, fits)


def cell_source(origin: str, parts: Sequence[Cells], unnamed: Sequence[str], may_group_with_points: bool) -> Source:
    """All columns are text until `with_types`. Those with neither a name nor values are left out."""
    idle = {name for name in unnamed if not any(name in part.fits for part in parts)}
    chunks, first_row = [], 0
    for part in parts:
        chunks.append(CellChunk(part, may_group_with_points, Place(origin, first_row, part.segment.rows, part.bytes)))
        first_row += part.segment.rows
    columns = tuple(attribute(field) for field in parts[0].schema if field.name not in idle)
    return Source(origin, Schema(columns, None), tuple(chunk for chunk in chunks if chunk.place.rows) or (chunks[0],))


def has_cells(source: Source) -> bool:
    return bool(source.chunks) and all(isinstance(chunk, CellChunk) for chunk in source.chunks)


def with_types(source: Source, options: ReadOptions, coordinates: Sequence[str], in_degrees: bool) -> Source:
    """Takes a source that `has_cells`, of one file or several."""
    chunks = cast(tuple[CellChunk, ...], source.chunks)
    texts = {*(source.schema.select(options.as_text).names if options.as_text else ()), *options.known_texts}
    fits = {}
    for name in source.schema.names:
        seen = [chunk.cells.fits[name] for chunk in chunks if name in chunk.cells.fits]
        if name not in texts and (examples := [fit.example for fit in seen if fit.example is not None]):
            fits[name] = Fit(frozenset.intersection(*(fit.kinds for fit in seen)), max(examples, key=_has_mark))
    typed = [fit for fit in fits.values() if STORED not in fit.kinds]
    marks = {mark for fit in typed if len(only := fit.kinds & {".", ","}) == 1 for mark in only}
    marks = {options.decimal} if options.decimal else marks
    may_group_with_points = any(chunk.may_group_with_points for chunk in chunks)

    kinds = {}
    for name, (fitting, example) in fits.items():
        if "integer" not in fitting and {".", ","} <= fitting and _has_mark(example):
            if len(marks) == 1 and (options.decimal or not (in_degrees and name in coordinates)):
                fitting = frozenset(marks)
            elif name in coordinates:
                fitting &= set(str(example))
            elif may_group_with_points or "," in str(example):
                raise GeodistError(
                    f"In the column {name!r} of {source.origin}, {example} may be a fraction or have a thousands "
                    f"separator. Name the decimal mark with decimal='.' or decimal=',', or give as_text=[{name!r}]."
                )
        elif options.decimal and STORED not in fitting:
            fitting -= {".", ","} - marks
        elif "." in marks and not may_group_with_points:
            fitting -= {","}  # Among numbers with points, "1,2" is a list.
        if kind := next((kind for kind in _KINDS if kind in fitting and not kind.startswith("whole")), None):
            kinds[name] = f"whole{kind}" if f"whole{kind}" in fits[name].kinds else kind
    columns = tuple(Column(c.name, _KINDS[kinds[c.name]][1]) if c.name in kinds else c for c in source.schema.columns)
    return Source(source.origin, Schema(columns, None), tuple(replace(chunk, kinds=kinds) for chunk in chunks))


def fitting_kinds(texts: pa.Array, kinds: Sequence[str]) -> list[str]:
    """Those of the kinds whose `kind_type` all the values can be cast to as they are. Takes no nulls."""
    return [
        kind for kind in kinds if _all_match(texts[:64], kind) and _all_match(texts, kind) and _converts(texts, kind)
    ]


def kind_type(kind: str) -> pa.DataType:
    return _KINDS[kind][1]


def cell_values(texts: pa.Array) -> pa.Array:
    """Without the spaces around them, and null where they say that there is no value."""
    trimmed = pc.utf8_trim_whitespace(texts)
    missing = pc.is_in(trimmed, _MISSING)
    return pc.if_else(missing, None, trimmed) if missing.true_count else trimmed


def _has_mark(example: str | None) -> bool:
    return re.search("[.,]", example or "") is not None


def _is_blank(texts: pa.ChunkedArray) -> pa.Array:
    return pc.utf8_is_space(single(texts)).fill_null(True)


def _fit(texts: pa.Array) -> Fit:
    few = cell_values(texts[:64]).drop_null()
    likely = [kind for kind in _KINDS if _all_match(few, kind)]
    candidates = [kind for kind in likely if kind.removeprefix("whole") in likely]  # "whole." only refines ".".
    if not candidates:
        return Fit(frozenset(), few[0].as_py()[:40])
    values, best = texts.drop_null(), candidates[0]
    if not (fits_best := _all_match(values, best)):  # Most files need no cleaning.
        fits_best = _all_match(values := cell_values(values).drop_null(), best)
    if not len(values):
        return Fit(frozenset(_KINDS), None)
    if best == "integer" and fits_best:
        is_exact_as_float = pc.max(pc.binary_length(values)).as_py() <= 15
        kinds = (
            ["integer", ".", ",", "whole.", "whole,"]
            if is_exact_as_float
            else ["integer"] * _converts(values, "integer")
        )
        return Fit(frozenset(kinds), values[0].as_py())
    matching = [best] * fits_best + [kind for kind in candidates[1:] if _all_match(values, kind)]
    kinds = [kind for kind in matching if kind[-1] in ".," or _converts(values, kind)]
    marked = values.filter(pc.match_substring_regex(values, "[.,]")) if {".", ","} <= set(kinds) else values
    return Fit(frozenset(kinds), (marked if len(marked) else values)[0].as_py()[:40])


def _all_match(values: pa.Array, kind: str) -> bool:
    """Takes no nulls. Many values are matched as the lines of one text, which is three times as quick."""
    pattern = _KINDS[kind][0]
    if len(values) < _MANY_VALUES:
        return not pc.match_substring_regex(values, f"^(?:{pattern})$").false_count
    data, offsets, _ = byte_buffers(values := values.cast(TEXT))
    if (data[offsets[0] : offsets[-1]] == ord("\n")).any():
        return False
    lines = pc.binary_join(pa.LargeListArray.from_arrays([0, len(values)], values), pa.scalar("\n", TEXT))
    return bool(pc.match_substring_regex(lines, f"^(?:{pattern})(?:\n(?:{pattern}))*$").true_count)


def _converts(values: pa.Array, kind: str) -> bool:
    """A pattern lets the 30th of February pass, and integers beyond 64 bits."""
    with suppress(pa.ArrowInvalid):
        values.cast(_KINDS[kind][1])
        return True
    return False


def _converted(texts: pa.Array, kind: str) -> pa.Array:
    target = _KINDS[kind][1]
    if kind == "integer" or kind == ".":
        with suppress(pa.ArrowInvalid):  # Most files need no cleaning.
            numbers = texts.cast(target)
            if kind == "integer" or not pc.is_nan(numbers).true_count:
                return numbers
    values = cell_values(texts)
    if (mark := kind[-1]) in ".,":
        values = pc.replace_substring_regex(values, f"[{_SPACERS}{'.,'.replace(mark, '')}]", "")
        values = pc.replace_substring(pc.replace_substring(values, ",", "."), "−", "-")
    return values.cast(target)
