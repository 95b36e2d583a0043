"""CSV in UTF-8, with all text in quotes."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from geodist.geometry.buffers import byte_buffers, single

_FORMULA = r"^([\t\r]|\s*[=+\-@])"
_FIRST_BYTES = list(b"=+-@ \t\n\f\r")
_NO_HEADER = pyarrow.csv.WriteOptions(include_header=False, batch_size=1 << 13)


def is_plain(kind: pa.DataType) -> bool:
    """Whether values of this type need no spelling out first."""
    tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_date, pa.types.is_large_string)
    return kind in (pa.float32(), pa.float64()) or any(test(kind) for test in tests)


def csv_header(names: Sequence[str], spreadsheet: bool) -> pa.Buffer:
    return csv_rows(pa.table({name: [name] for name in names}), names if spreadsheet else ())


def csv_rows(table: pa.Table, guarded: Collection[str]) -> pa.Buffer:
    """In the guarded columns, text that a spreadsheet would run as a formula gets an apostrophe before it."""
    columns = [_guard(table[name]) if name in guarded else table[name] for name in table.column_names]
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, table.column_names), sink, _NO_HEADER)
    return sink.getvalue()


def _guard(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    data, offsets, _ = byte_buffers(single(texts).cast(pa.large_string()))
    starts = offsets[:-1][offsets[:-1] < offsets[1:]]
    if not np.isin(data[starts], _FIRST_BYTES, kind="table").any():  # Far quicker than replacing nothing.
        return texts
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1", max_replacements=1)
