"""Checks a nearest join against all distances."""

import numpy as np
import pytest
from relations import rows_of


def check(joined, apart, k, tolerance=1e-12):
    """`apart` is NaN for pairs that are ruled out."""
    rows = rows_of(joined.select("id", "id_right", "d"))
    assert len(set(rows)) == len(rows)
    assert [d for *_, d in rows] == pytest.approx([apart[i, j] for i, j, _ in rows], abs=tolerance)
    for i, row in enumerate(apart):
        expected = np.sort(row[~np.isnan(row)])[:k]
        assert sorted(d for ours, _, d in rows if ours == i) == pytest.approx(expected, abs=tolerance), i
    return sorted(rows)
