"""Decides between partners that are equally good."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch
from geodist.expressions import engine
from geodist.geometry.buffers import single
from geodist.kernels.jit import Longs


def ranks_of(batch: Batch, names: Iterable[str]) -> Longs:
    """A hash of each row's values. Unlike a position, it is the same under every partitioning."""
    columns = {f"c{i}": _readable(batch.array(name)) for i, name in enumerate(names)}
    sql = f"SELECT (hash({', '.join(columns)}) >> 2)::BIGINT FROM rows"
    return np.array(single(engine.run(sql, columns, batch.length, {}, "Cannot order tied rows")[0]))


def _readable(column: pa.Array) -> pa.Array:
    """As plain bits if DuckDB lacks the type, or some of its values."""
    kind = column.type
    is_odd = pa.types.is_float16(kind) or pa.types.is_decimal256(kind) or pa.types.is_duration(kind)
    return column.view(pa.binary(kind.byte_width)) if is_odd else column
