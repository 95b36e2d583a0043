"""Finds the column names among the first rows of a CSV file or a sheet."""

import re
from collections.abc import Sequence
from itertools import pairwise

from geodist.errors import GeodistError
from geodist.formats.source import unique_names
from geodist.formats.type_inference import MISSING

SAMPLE_ROWS = 200
MOST_COLUMNS = 16_384

_MOST_TITLES = 20
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")
_YEAR = re.compile(r"(?:1[5-9]|2[01])\d\d")
_WKT = re.compile(r"(?:MULTI)?(?:POINT|LINESTRING|POLYGON) ?\(")

Rows = Sequence[Sequence[str]]


def reach(row: Sequence[str]) -> int:
    """How many cells there are up to the last that is filled."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def find_header(rows: Rows, origin: str, skip_rows: int | None) -> int:
    """Titles and notes above the header are told from it by being much narrower than the table."""
    filled = [i for i, row in enumerate(rows) if reach(row) and i >= (skip_rows or 0)]
    if not filled:
        raise GeodistError(f"{origin} is empty: it has no header.")
    if skip_rows is not None:
        return filled[0]
    margin = min(next(j for j, cell in enumerate(rows[i]) if cell.strip()) for i in filled)
    reaches = {i: reach(rows[i]) - margin for i in filled}
    width = max(sorted(reaches.values())[len(filled) * 3 // 4], min(2, max(reaches.values())))

    def is_title(i: int) -> bool:
        is_set_apart = i + 1 not in reaches and i != filled[-1]
        return 2 * reaches[i] <= width or (reaches[i] < width and is_set_apart)

    header = next(i for i in filled if not is_title(i))
    cells = [cell.strip() for cell in rows[header] if cell.strip()]
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    titles = filled.index(header)
    # Even numbers that are common as names are a sign of data below what may have been the header.
    is_data = len(numbers) == len(cells) or (bool(numbers) and titles > 0 and reaches[filled[0]] > 1)
    is_data |= titles > _MOST_TITLES or (titles > 0 and header == filled[-1])
    is_series = numbers == ["0"] and not rows[header][0]  # As pandas writes one that has no name.
    if is_data or not (is_series or _may_be_names(numbers)) or any(map(_WKT.match, cells)):
        raise GeodistError(
            f"Row {header + 1} of {origin} looks like data, not column names: {', '.join(cells)[:200]}. "
            f"Add a header row, or give the number of rows above the header, as skip_rows={header} if this is it."
        )
    above = sum(bool(cell.strip()) for cell in rows[header - 1]) if titles else 0
    is_list = 2 * sum(reaches[i] == 1 for i in filled[titles:]) > len(filled) - titles
    if above > 1 or (above and is_list):
        raise GeodistError(
            f"Row {header} of {origin} may be a note above the header, or a header that leaves columns unnamed. "
            f"Give skip_rows={header} for a note, or skip_rows={header - 1} for a header."
        )
    if len(below := [rows[i] for i in filled if i > header]) > 1 and _has_second_row(rows[header], below, margin):
        second = filled[titles + 1]
        raise GeodistError(
            f"Row {header + 1} of {origin} may be the header, or hold titles for groups of the names in row "
            f"{second + 1}. Give skip_rows={second} if the names are in row {second + 1}, or else skip_rows={header}."
        )
    return header


def _has_second_row(header: Sequence[str], below: Rows, margin: int) -> bool:
    """A title that spans columns leaves gaps or is repeated, and the row below it looks more like names than values."""
    names = [cell.strip() for cell in below[0]]
    titles = [cell.strip() for cell in [*header, *[""] * len(names)][: len(names)]]
    gaps = [i for i, name in enumerate(names) if name and (not titles[i] or (i and titles[i] == titles[i - 1]))]
    if not gaps or not _may_be_names([name for name in names if _NUMBER.fullmatch(name)]):
        return False
    for i, name in enumerate(names):
        values = [row[i].strip() for row in below[1:] if i < len(row) and row[i].strip() not in MISSING]
        if name not in MISSING and not _NUMBER.fullmatch(name) and values and all(map(_NUMBER.fullmatch, values)):
            return True
    # With nothing to tell by, one gap is taken for a column that lacks its name.
    return sum(i > margin for i in gaps) > 1


def _may_be_names(numbers: Sequence[str]) -> bool:
    """Years, or a count in even steps, such as months or ages."""
    others = [number for number in numbers if not _YEAR.fullmatch(number)]
    if len(others) < 2 or not all(map(str.isdecimal, others)) or max(map(len, others)) > 8:
        return not others
    steps = {int(b) - int(a) for a, b in pairwise(others)}
    return len(steps) == 1 and (steps == {1} or len(others) > 2)


def column_names(header: Sequence[str], width: int, origin: str) -> tuple[list[str], list[str]]:
    """All names, and those that had to be made up."""
    if width > MOST_COLUMNS:
        raise GeodistError(f"{origin} has more than {MOST_COLUMNS:,} columns.")
    given = [cell.strip() for cell in [*header, *[""] * width][:width]]
    names = unique_names([name or f"column{i + 1}" for i, name in enumerate(given)])
    return names, [name for name, cell in zip(names, given, strict=True) if not cell]
