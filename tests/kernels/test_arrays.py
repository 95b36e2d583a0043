"""The kernels that move and order values agree with pyarrow and numpy."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from geodist.geometry.buffers import WORTH_A_KERNEL, taken
from geodist.kernels.keys.words import count_below, sort_words

KINDS = [pa.int16(), pa.int32(), pa.float64(), pa.timestamp("us", "UTC"), pa.large_string(), pa.bool_()]


@pytest.mark.parametrize("share_of_nulls", [0, 0.3, 1])
@pytest.mark.parametrize("kind", [*KINDS, pa.decimal128(15, 5)], ids=str)
def test_taken_rows(kind, share_of_nulls):
    rng = np.random.default_rng(0)
    numbers = pa.array(rng.integers(-99, 99, 500), mask=rng.random(500) < share_of_nulls)
    if pa.types.is_decimal(kind):
        numbers = pa.array([None if n is None else Decimal(n) for n in numbers.to_pylist()], kind)
    column, rows = numbers.cast(kind)[13:], rng.integers(0, 487, WORTH_A_KERNEL + 3).astype(np.int32)
    found = taken(column, rows)
    found.validate(full=True)
    assert found.equals(column.take(rows))
    for wrong in (-1, 487):
        with pytest.raises(IndexError):
            taken(column, np.append(rows, np.int32(wrong)))


@pytest.mark.parametrize("size", [0, 1, 2, 3, 1000])
def test_sorted_words(size):
    words = np.random.default_rng(size).integers(0, size // 2 + 1, size).astype(np.uint64) + np.uint64(2**63)
    order, starts, stops = sort_words(words)
    assert order.tolist() == np.argsort(words, kind="stable").tolist()
    _, firsts, counts = np.unique(words[order], return_index=True, return_counts=True)
    assert (starts.tolist(), stops.tolist()) == (firsts[counts > 1].tolist(), (firsts + counts)[counts > 1].tolist())
    bounds = np.append(np.sort(words[::7]), ~np.uint64(0))
    assert count_below(bounds, words).tolist() == bounds.searchsorted(words).tolist()
