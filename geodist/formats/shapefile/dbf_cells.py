"""Numbers and dates in a .dbf file are text, which GDAL reads as far as it can: 'n/a' as 0 and '1,5' as 1."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodist.formats.shapefile.dbf_text import recoded
from geodist.formats.source import converted
from geodist.formats.type_inference import TEXT, cell_values
from geodist.kernels.jit import Flags, Longs

_DESCRIPTOR_BYTES = 32
_NO_NUMBER = r"^[-.]$|#QNAN|#IND"  # A dash, or NaN as Windows prints it.


@dataclass(frozen=True)
class DbfCells:
    """The cells of one field in some records."""

    cells: Flags  # A row of bytes for each record.
    first_row: int

    @classmethod
    def of(cls, path: Path, field: int, records: Longs) -> "DbfCells":
        content = np.memmap(path, np.uint8, "r")
        header, width = content[8:12].view("<u2").tolist()
        sizes = content[_DESCRIPTOR_BYTES + 16 :: _DESCRIPTOR_BYTES][: field + 1].tolist()
        start = header + 1 + sum(sizes[:-1])
        cells = np.ndarray(records[-1] + 1, f"V{sizes[-1]}", content, start, (width,))[records]
        return cls(cells.view(np.uint8).reshape(len(records), -1), int(records[0]))

    def texts(self) -> pa.Array:
        """Without their padding, and null if that is all."""
        buffers = [None, pa.py_buffer(self.cells)]
        raw = pa.Array.from_buffers(pa.binary(self.cells.shape[1]), len(self.cells), buffers).cast(pa.binary())
        texts = pc.utf8_trim_whitespace(recoded(pc.replace_substring(raw, b"\0", b""), "latin-1")).cast(TEXT)
        return pc.if_else(pc.match_substring_regex(texts, r"^\**$"), None, texts)

    def checked(self, values: pa.Array, name: str, origin: str) -> pa.Array:
        """GDAL's values if they are what the cells say, and otherwise the right ones or an error."""
        kind = values.type
        if self._has_same_dates(values) if pa.types.is_date(kind) else self._has_plain_numbers(values):
            return values
        texts = cell_values(self.texts())
        if pa.types.is_date(kind):
            texts = pc.if_else(pc.match_substring_regex(texts, "^0+$"), None, texts)
            texts = pc.replace_substring_regex(texts, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        else:
            texts = pc.if_else(pc.match_substring_regex(texts, _NO_NUMBER), None, texts)
            spare = r"^\+|\.0*$" if pa.types.is_integer(kind) else r"^\+"
            texts = pc.replace_substring_regex(pc.replace_substring(texts, ",", "."), spare, "")

        def parsed(some: pa.Array) -> pa.Array:
            if pa.types.is_floating(kind):  # GDAL takes a field of over 18 digits for floats, which would round an id.
                some.filter(pc.match_substring_regex(some, r"^-?\d+$")).cast(pa.int64()).cast(kind)
            return some.cast(kind)

        problem = f"has a value that does not fit the type of {name!r}. Mend it, or give as_text=[{name!r}]"
        return converted(parsed, texts, origin, self.first_row, problem)

    def _has_plain_numbers(self, values: pa.Array) -> bool:
        cells, numbers = self.cells.ravel(), abs(values.fill_null(1).to_numpy())
        is_plain = cells - np.uint8(ord("0")) < 10
        for mark in b" -*\0.e+" if pa.types.is_floating(values.type) else b" -*\0":
            is_plain |= cells == mark
        is_exact = pa.types.is_integer(values.type) or numbers.max() < 2**53
        zeros = self.cells[numbers == 0] == ord("0")  # GDAL gives 0 for a cell without digits.
        return bool(is_exact and is_plain.all() and zeros.any(axis=1).all())

    def _has_same_dates(self, dates: pa.Array) -> bool:
        if self.cells.shape[1] != 8:
            return False
        year, month, day = (part(dates).fill_null(0).to_numpy() for part in (pc.year, pc.month, pc.day))
        digits = np.where(self.cells == ord(" "), 0, self.cells - np.uint8(ord("0")))
        return bool((digits @ 10 ** np.arange(7, -1, -1) == 10_000 * year + 100 * month + day).all())
