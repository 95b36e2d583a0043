"""Copies chosen values, several times as fast as pyarrow: it sizes the result first and asks for values early."""

from geodist.kernels.jit import ArrowBytes, ArrowOffsets, Flags, Ints, Longs, kernel
from geodist.kernels.memory import copy_bytes, prefetch, unchecked, wide

SPARE_BYTES = 32  # So many are copied in two instructions, so a short value brings some that are not its own.

WIDTHS = 4, 8, 16  # Bytes, of the fixed-width values that are copied here.

_AHEAD = 12


@kernel
def copy_fixed(data: ArrowBytes, width: int, rows: Ints, out: Flags) -> None:
    for i in range(len(rows)):
        row = wide(unchecked(rows)[i])
        # Each is spelled out, since only a copy of a constant size is one instruction.
        if width == 8:
            copy_bytes(out, 8 * i, data, 8 * row, 8)
        elif width == 4:
            copy_bytes(out, 4 * i, data, 4 * row, 4)
        else:
            copy_bytes(out, 16 * i, data, 16 * row, 16)


@kernel
def copy_bits(bits: ArrowBytes, offset: int, rows: Ints, out: Flags) -> None:
    for first in range(0, len(rows), 8):
        byte = wide(0)
        for i in range(first, min(first + 8, len(rows))):
            at = offset + wide(unchecked(rows)[i])
            byte |= (unchecked(bits)[at >> 3] >> (at & 7) & 1) << (i - first)
        out[first >> 3] = byte


@kernel
def place_values(offsets: ArrowOffsets, rows: Ints, sources: Longs, targets: Longs) -> None:
    """Where each value starts now, and where it will."""
    known, end = unchecked(offsets), wide(0)
    for i in range(len(rows)):
        row = wide(rows[i])
        unchecked(sources)[i], unchecked(targets)[i] = known[row], end
        end += known[row + 1] - known[row]
    targets[len(rows)] = end


@kernel
def add_lengths(offsets: ArrowOffsets, rows: Ints, sizes: Longs) -> None:
    for i in range(len(rows)):
        row = wide(rows[i])
        unchecked(sizes)[i] += unchecked(offsets)[row + 1] - unchecked(offsets)[row]


@kernel
def copy_values(data: ArrowBytes, sources: Longs, targets: Longs, out: Flags) -> None:
    old, new = unchecked(sources), unchecked(targets)
    for i in range(len(sources)):
        prefetch(data, old[min(i + _AHEAD, len(sources) - 1)])
        if (new[i + 1] - new[i] <= SPARE_BYTES) & (old[i] + SPARE_BYTES <= len(data)):
            copy_bytes(out, new[i], data, old[i], SPARE_BYTES)
        else:
            copy_bytes(out, new[i], data, old[i], new[i + 1] - new[i])
