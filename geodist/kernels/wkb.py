"""Checks and decodes well-known binary. No later kernel checks bounds, so nothing in the input is trusted here."""

from typing import NamedTuple

import numpy as np

from geodist.kernels.index.boxes import INFINITY, NO_BOX, Boxes, blank_boxes, encloses, grown, store_box
from geodist.kernels.index.shapes import AREAS, EMPTY, HOLE, IRREGULAR, LINES, POINTS, Paths
from geodist.kernels.jit import ArrowBytes, ArrowOffsets, Box, Flags, Ints, Longs, inline, kernel
from geodist.kernels.lanes import LANES
from geodist.kernels.memory import read_float64, read_uint32, unchecked, wide

MAX_NESTING = 32

# A row's faults, in rising order. Rows with the first two can be mended.
SOUND, NONSTANDARD, TOO_FEW_POINTS, NO_SHELL, NOT_FINITE, TOO_DEEP, UNSUPPORTED, CORRUPT = range(8)

_POINT, _LINE, _POLYGON, _COLLECTION = 1, 2, 3, 7
_EXTENDED_Z, _EXTENDED_M, _EXTENDED_SRID = 0x80000000, 0x40000000, 0x20000000


class Survey(NamedTuple):
    """What one pass over the bytes tells of each row."""

    kinds: Flags
    boxes: Boxes
    faults: Flags
    type_codes: Ints


def survey(data: ArrowBytes, offsets: ArrowOffsets, present: Flags) -> Survey:
    return _decode(data, offsets, present, False, np.empty(0, int))[0]


def short_paths(data: ArrowBytes, offsets: ArrowOffsets, present: Flags) -> Longs:
    """A row for each path with too few points: where its last point ends, a point's bytes, and where its count is."""
    shorts = np.zeros(3 * (int(offsets[-1] - offsets[0]) // 16), int)
    _decode(data, offsets, present, False, shorts)
    return shorts[shorts > 0].reshape(-1, 3)


def decode(data: ArrowBytes, offsets: ArrowOffsets, present: Flags) -> tuple[Survey, Paths]:
    return _decode(data, offsets, present, True, np.empty(0, int))


def _decode(
    data: ArrowBytes, offsets: ArrowOffsets, present: Flags, keep_paths: bool, shorts: Longs
) -> tuple[Survey, Paths]:
    rows = len(present)
    found = Survey(np.empty(rows, np.uint8), blank_boxes(rows), np.empty(rows, np.uint8), np.zeros(rows, np.int32))
    # A vertex takes at least 16 bytes. Pages past the true count are never touched, and are given back below.
    most = int(offsets[-1] - offsets[0]) // 16 if keep_paths else 0
    row_starts, starts = np.zeros(rows + 1, np.int32), np.zeros(most + 1, np.int32)
    paths = Paths(row_starts, starts, np.empty(most, np.uint8), np.empty(most), np.empty(most))
    stack = np.empty(2 * MAX_NESTING, int)
    path_count, vertex_count = _read(data, offsets, present, found, paths, keep_paths, stack, shorts)
    if keep_paths:
        paths.starts.resize(path_count + 1, refcheck=False)
        paths.roles.resize(path_count, refcheck=False)
        paths.x.resize(vertex_count + LANES, refcheck=False)
        paths.y.resize(vertex_count + LANES, refcheck=False)
        paths = paths._replace(x=paths.x[:vertex_count], y=paths.y[:vertex_count])
    return found, paths


@inline
def _read_path(
    data: ArrowBytes, position: int, count: int, stride: int, swapped: bool, paths: Paths, vertex: int, keep: bool
) -> tuple[Box, bool]:
    """The path's box, and whether all its coordinates are finite."""
    box, finite = NO_BOX, True
    for i in range(count):
        x = read_float64(data, position + i * stride, swapped)
        y = read_float64(data, position + i * stride + 8, swapped)
        box = grown(box, (x, y, x, y))
        finite &= (abs(x) < INFINITY) & (abs(y) < INFINITY)
        if keep:
            paths.x[vertex + i] = x
            paths.y[vertex + i] = y
    return box, finite


@inline
def _xy(data: ArrowBytes, position: int, swapped: bool) -> tuple[float, float]:
    return read_float64(data, position, swapped), read_float64(data, position + 8, swapped)


@inline
def _is_blank(point: tuple[float, float]) -> bool:
    """WKB spells the empty point as NaN NaN."""
    return point[0] != point[0] and point[1] != point[1]


@kernel
def _read(
    data: ArrowBytes,
    offsets: ArrowOffsets,
    present: Flags,
    found: Survey,
    out: Paths,
    keep: bool,
    stack: Longs,
    shorts: Longs,
) -> tuple[int, int]:
    """`stack` holds, for each open collection, the members still to come and the type that they must have."""
    paths, rows = unchecked(out), unchecked(found)
    path = vertex = short = wide(0)
    for row in range(len(present)):
        position, end = offsets[row], offsets[row + 1]
        box, shell, kind, fault = NO_BOX, NO_BOX, wide(EMPTY), wide(SOUND)
        irregular = False
        depth, pending, required = 0, wide(present[row] != 0), 0
        while pending > 0 and fault < TOO_DEEP:
            pending -= 1
            if position + 9 > end or data[position] > 1:
                fault = CORRUPT
                break
            swapped = data[position] == 0
            code = wide(read_uint32(data, position + 1, swapped))
            position += 9 if code & _EXTENDED_SRID else 5
            iso = code & 0x1FFFFFFF
            shape, flavour = iso % 1000, iso // 1000
            if code != iso:
                fault = max(fault, NONSTANDARD)
                flavour |= (1 if code & _EXTENDED_Z else 0) | (2 if code & _EXTENDED_M else 0)
            if depth == 0:
                rows.type_codes[row] = iso
            if shape < _POINT or shape > _COLLECTION or flavour > 3:
                fault = UNSUPPORTED
                break
            if position + 4 > end or (required != 0 and shape != required):
                fault = CORRUPT
                break
            stride = 16 + 8 * (flavour & 1) + 8 * (flavour >> 1)
            members = wide(1)
            if shape >= _POLYGON:
                members = wide(read_uint32(data, position, swapped))
                position += 4
                irregular |= members == 0 or shape == _COLLECTION

            if shape > _POLYGON:
                if depth == MAX_NESTING:
                    fault = TOO_DEEP
                    break
                stack[2 * depth], stack[2 * depth + 1] = pending, required
                depth, pending, required = depth + 1, members, 0 if shape == _COLLECTION else shape - 3
                members = 0
            for ring in range(members):
                count = wide(1)
                if shape != _POINT:
                    count = wide(read_uint32(data, position, swapped)) if position + 4 <= end else 0
                    position += 4
                if position + count * stride > end:
                    fault = CORRUPT
                    break
                start, position = position, position + count * stride
                if ring == 0:
                    shell = NO_BOX
                if count == 0 or (shape == _POINT and _is_blank(_xy(data, start, swapped))):
                    irregular = True
                    continue
                bounds, finite = _read_path(data, start, count, stride, swapped, paths, vertex, keep)
                if not finite:
                    fault = max(fault, NOT_FINITE)
                is_short = shape == _LINE and count == 1
                if shape == _POLYGON:
                    closed = _xy(data, start, swapped) == _xy(data, position - stride, swapped)
                    if not closed:
                        fault = max(fault, NONSTANDARD)
                    is_short = count < 2 + closed
                    if ring > 0 and shell[0] == INFINITY:
                        fault = max(fault, NO_SHELL)
                    # GEOS may take a ring of four edges that doubles back for the rectangle that it lies on.
                    for corner in range(start, start + 2 * stride if count == 5 else start, stride):
                        irregular |= _xy(data, corner, swapped) == _xy(data, corner + 2 * stride, swapped)
                if is_short:
                    fault = max(fault, TOO_FEW_POINTS)
                    if short < len(shorts):
                        shorts[short], shorts[short + 1] = position, stride
                        shorts[short + 2] = start - 1 if swapped else start - 4  # The count's lowest byte.
                        short += 3
                if ring == 0:
                    shell = bounds
                irregular |= not encloses(shell, bounds)
                irregular |= shape != _POINT and bounds[0] == bounds[2] and bounds[1] == bounds[3]
                box = grown(box, bounds)
                kind = POINTS if shape == _POINT else LINES if shape == _LINE else AREAS
                if keep:
                    paths.roles[path] = HOLE if ring > 0 else kind
                    paths.starts[path + 1] = vertex + count
                path, vertex = path + 1, vertex + count
            while pending == 0 and depth > 0:
                depth -= 1
                pending, required = stack[2 * depth], stack[2 * depth + 1]

        if kind != EMPTY:
            store_box(rows.boxes, row, box)
        rows.kinds[row] = IRREGULAR if irregular and kind != EMPTY else kind
        rows.faults[row] = fault
        paths.row_starts[row + 1] = path
    return path, vertex
