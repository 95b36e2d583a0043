"""Arrow arrays as the flat buffers that kernels take."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from geodist.kernels.jit import ArrowBytes, ArrowOffsets, Flags, Ints, Longs
from geodist.kernels.keys.gather import (
    SPARE_BYTES,
    WIDTHS,
    add_lengths,
    copy_bits,
    copy_fixed,
    copy_values,
    place_values,
)

WORTH_A_KERNEL = 2048  # rows
VARYING = pa.large_binary(), pa.large_string()


def single(values: pa.ChunkedArray) -> pa.Array:
    """One array. `combine_chunks` would copy even a lone chunk."""
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def present(column: pa.Array) -> Flags:
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count == 0, np.uint8)
    validity = _bytes_of(column.buffers()[0])
    return np.unpackbits(validity, count=column.offset + len(column), bitorder="little")[column.offset :]


def byte_offsets(column: pa.Array) -> Longs:
    """Of a large string or large binary array."""
    if len(column) == 0:
        return np.zeros(1, np.int64)
    return np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)


def byte_buffers(column: pa.Array) -> tuple[ArrowBytes, ArrowOffsets, Flags]:
    return _bytes_of(column.buffers()[2]), byte_offsets(column), present(column)


def taken(column: pa.Array, rows: Ints) -> pa.Array:
    kind = column.type
    is_fixed = (pa.types.is_primitive(kind) or pa.types.is_decimal(kind)) and kind.bit_width // 8 in WIDTHS
    if len(rows) < WORTH_A_KERNEL or not (is_fixed or kind in VARYING):
        return column.take(rows)
    rows = _checked(rows, column)
    validity = pa.allocate_buffer(-(-len(rows) // 8)) if column.null_count else None
    if validity is not None:
        copy_bits(_bytes_of(column.buffers()[0]), column.offset, rows, _bytes_of(validity))
    values = _fixed(column, rows) if is_fixed else _varying(column, rows)
    return pa.Array.from_buffers(kind, len(rows), [validity, *values])


def add_value_bytes(column: pa.Array, rows: Ints | None, sizes: Longs) -> None:
    """Of a large string or large binary array."""
    if rows is None:
        sizes += np.diff(byte_offsets(column))
    else:
        add_lengths(byte_offsets(column), _checked(rows, column), sizes)


def bytes_between(column: pa.Array, bounds: Longs) -> Longs:
    """Of the rows from each bound to the next."""
    if column.type in VARYING:
        return np.diff(byte_offsets(column)[bounds] + 8 * bounds)
    if pa.types.is_nested(column.type):
        return np.array([column[start:stop].nbytes for start, stop in pairwise(bounds.tolist())])
    return np.diff(bounds * int(column.nbytes) // len(column))


def _checked(rows: Ints, column: pa.Array) -> Ints:
    rows = np.require(rows, np.int32, ["C", "W"])
    if len(rows) and rows.view(np.uint32).max() >= len(column):
        raise IndexError(f"A row number is beyond a column of {len(column)} rows.")
    return rows


def _fixed(column: pa.Array, rows: Ints) -> list[pa.Buffer]:
    width = column.type.byte_width
    data = pa.allocate_buffer(width * len(rows))
    copy_fixed(_bytes_of(column.buffers()[1])[width * column.offset :], width, rows, _bytes_of(data))
    return [data]


def _varying(column: pa.Array, rows: Ints) -> list[pa.Buffer]:
    sources, offsets = np.empty(len(rows), np.int64), pa.allocate_buffer(8 * len(rows) + 8)
    targets = np.frombuffer(offsets, np.int64)
    place_values(byte_offsets(column), rows, sources, targets)
    data = pa.allocate_buffer(targets[-1] + SPARE_BYTES)
    copy_values(_bytes_of(column.buffers()[2]), sources, targets, _bytes_of(data))
    return [offsets, data[: targets[-1]]]


def _bytes_of(buffer: pa.Buffer | None) -> Flags:
    return np.frombuffer(buffer or b"", np.uint8)
