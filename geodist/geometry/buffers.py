"""Arrow arrays as the flat buffers that kernels take."""

import numpy as np
import pyarrow as pa

from geodist.kernels.jit import ArrowBytes, ArrowOffsets, Flags, Longs


def single(values: pa.ChunkedArray) -> pa.Array:
    """One array. `combine_chunks` would copy even a lone chunk."""
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def present(column: pa.Array) -> Flags:
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count == 0, np.uint8)
    validity = np.frombuffer(column.buffers()[0], np.uint8)
    return np.unpackbits(validity, count=column.offset + len(column), bitorder="little")[column.offset :]


def byte_offsets(column: pa.Array) -> Longs:
    """Of a large string or large binary array."""
    if len(column) == 0:
        return np.zeros(1, np.int64)
    return np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)


def byte_buffers(column: pa.Array) -> tuple[ArrowBytes, ArrowOffsets, Flags]:
    return np.frombuffer(column.buffers()[2] or b"", np.uint8), byte_offsets(column), present(column)
