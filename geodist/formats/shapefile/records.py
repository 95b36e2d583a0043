"""Works on a shapefile's records without parsing their shapes: to index them, and to pick those near a box."""

import struct
from pathlib import Path

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geodist.errors import GeodistError
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.wkb import is_no_data
from geodist.kernels.jit import Box, Longs

HEADER_BYTES = 100
_POINT_TYPES = (1, 11, 21)
_DELETED = ord("*")

Bytes = NDArray[np.uint8]


def write_index(shapes: Path, size: int, target: Path, origin: str) -> None:
    """The .shx file that belongs to a .shp file of this size."""
    content = np.asarray(np.memmap(shapes, np.uint8, "r", shape=size))
    starts = numba.njit(nogil=True)(_record_starts)(content)
    if starts[-1] != size:
        raise GeodistError(f"{origin} has no .shx file, and its row {max(len(starts) - 2, 0)} is corrupt.")
    _write_index(target, content, np.diff(starts))


def records_near(shapes: Path, index: Path, rows: range, box: Box) -> tuple[Mask, Longs, Longs] | None:
    """Which records may meet the box, and where all start and stop. None if they do not lie in order in the file.

    Those without a shape or a plausible box count as near, so that they are still counted or refused.
    """
    entries = np.memmap(index, ">u4", "r", HEADER_BYTES + 8 * rows.start, (len(rows), 2))
    starts, lengths = 2 * entries.astype(np.int64).T
    stops, content = starts + 8 + lengths, np.memmap(shapes, np.uint8, "r")
    if stops[-1] > len(content) or (starts[1:] < stops[:-1]).any():
        return None
    # A record is its number, its length, its type, and then a point or a box.
    head = np.lib.stride_tricks.sliding_window_view(content, 36)[np.minimum(starts + 8, len(content) - 36)]
    kinds, corners = head[:, 0], np.ascontiguousarray(head[:, 4:]).view("<f8")
    is_point = np.isin(kinds, _POINT_TYPES)
    xmin, ymin = corners[:, :2].T
    xmax, ymax = np.where(is_point[:, None], corners[:, :2], corners[:, 2:]).T
    is_plausible = (kinds != 0) & (starts + 44 <= len(content)) & (lengths >= np.where(is_point, 20, 44))
    is_plausible &= (xmin <= xmax) & (ymin <= ymax) & (is_point | (xmin < xmax) | (ymin < ymax))
    is_plausible &= ~is_no_data(xmin)
    is_far = (xmax < box[0]) | (ymax < box[1]) | (xmin > box[2]) | (ymin > box[3])
    return ~(is_plausible & is_far), starts, stops


def copy_shapes(shapes: Path, starts: Longs, stops: Longs, target: Path) -> None:
    """Write those records as a .shp file and its .shx file."""
    content = np.memmap(shapes, np.uint8, "r")
    bounds = pa.py_buffer(np.column_stack([starts, stops]).ravel())
    with_gaps = pa.Array.from_buffers(pa.large_binary(), 2 * len(starts) - 1, [None, bounds, pa.py_buffer(content)])
    size = int((stops - starts).sum())
    with target.open("wb") as file:
        file.write(_header(content, size))
        file.write(with_gaps.take(np.arange(0, len(with_gaps), 2)).buffers()[2][:size])
    _write_index(target.with_suffix(".shx"), content, stops - starts)


def copy_attributes(attributes: Path, rows: range, kept: Mask, target: Path) -> int:
    """Write those records as a .dbf file. Returns how many of the others are marked as deleted."""
    content = np.memmap(attributes, np.uint8, "r")
    header, width = struct.unpack("<8xHH", content[:12].tobytes())
    records = content[header + width * rows.start : header + width * rows.stop].reshape(len(rows), width)
    with target.open("wb") as file:
        file.write(content[:4].tobytes() + struct.pack("<I", kept.sum()) + content[8:header].tobytes())
        file.write(records[kept].tobytes())
    return int((records[~kept, :1] == _DELETED).sum())


def _header(content: Bytes, size: int) -> bytes:
    return content[:24].tobytes() + struct.pack(">I", (HEADER_BYTES + size) // 2) + content[28:HEADER_BYTES].tobytes()


def _write_index(target: Path, content: Bytes, sizes: Longs) -> None:
    entries = np.column_stack([HEADER_BYTES + sizes.cumsum() - sizes, sizes - 8]) // 2
    target.write_bytes(_header(content, 8 * len(sizes)) + entries.astype(">u4").tobytes())


def _record_starts(content: Bytes) -> Longs:
    """Ends with where the last record stops."""
    starts = np.empty(len(content) // 8 + 1, np.int64)
    count, position = 0, HEADER_BYTES
    while position + 8 <= len(content):
        words = 0
        for i in range(position + 4, position + 8):
            words = 256 * words + int(content[i])
        starts[count] = position
        count, position = count + 1, position + 8 + 2 * words
    starts[count] = position
    return starts[: count + 1].copy()
