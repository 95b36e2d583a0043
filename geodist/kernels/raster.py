"""Draws rows into pixels. What a pixel holds does not depend on the order of the rows."""

from typing import NamedTuple

from geodist.kernels.index.boxes import box_at, overlap
from geodist.kernels.index.shapes import AREAS, POINTS, Shapes, span
from geodist.kernels.jit import Box, Flags, Floats, Ints, inline, kernel, routine
from geodist.kernels.memory import unchecked, wide

_OUTLINED = 12  # Pixels across, from which on an area shows its edge.


class Canvas(NamedTuple):
    window: Box
    width: int
    height: int
    radius: int  # Of a point, in pixels.
    counts: Ints  # The rows in each pixel, from the lower left on.
    values: Floats  # The greatest of their values.
    edges: Flags
    last_rows: Ints  # So that a row counts once in a pixel.
    crossings: Flags  # Zero between rows.


@inline
def _in_pixels(canvas: Canvas, x: float, y: float) -> tuple[float, float]:
    xmin, ymin, xmax, ymax = canvas.window
    return (x - xmin) * (canvas.width / (xmax - xmin)), (y - ymin) * (canvas.height / (ymax - ymin))


@inline
def _clamped(at: float, size: int) -> int:
    return wide(min(max(at, 0.0), float(size)))


@inline
def _paint(canvas: Canvas, x: float, y: float, row: int, value: float, is_edge: bool) -> None:
    if 0 <= x < canvas.width and 0 <= y < canvas.height:
        pixel = wide(y) * canvas.width + wide(x)
        canvas.counts[pixel] += canvas.last_rows[pixel] != row
        canvas.last_rows[pixel] = row
        canvas.values[pixel] = value if value > canvas.values[pixel] else canvas.values[pixel]
        canvas.edges[pixel] |= is_edge


@routine
def _stroke(canvas: Canvas, edge: Box, row: int, value: float, is_edge: bool, is_ring: bool) -> None:
    """One pixel in each column or line that the edge passes. A ring also marks where it crosses each line's middle."""
    (ax, ay), (bx, by) = _in_pixels(canvas, edge[0], edge[1]), _in_pixels(canvas, edge[2], edge[3])
    is_steep = abs(by - ay) > abs(bx - ax)
    _paint(canvas, ax, ay, row, value, is_edge)
    for line in range(_clamped(min(ay, by) + 0.5, canvas.height), _clamped(max(ay, by) + 0.5, canvas.height)):
        x = ax + (line + 0.5 - ay) * ((bx - ax) / (by - ay))
        if is_steep:
            _paint(canvas, x, line + 0.5, row, value, is_edge)
        if is_ring and x + 0.5 < canvas.width:
            canvas.crossings[line * canvas.width + _clamped(x + 0.5, canvas.width)] ^= 1
    for column in range(_clamped(min(ax, bx) + 0.5, canvas.width), _clamped(max(ax, bx) + 0.5, canvas.width)):
        if not is_steep:
            _paint(canvas, column + 0.5, ay + (column + 0.5 - ax) * ((by - ay) / (bx - ax)), row, value, is_edge)


@kernel
def draw_rows(all_shapes: Shapes, rows: Ints, values: Floats, first: int, target: Canvas) -> None:
    """`first` is the number of rows drawn before."""
    shapes, canvas = unchecked(all_shapes), unchecked(target)
    paths, radius = shapes.paths, canvas.radius
    for i, row in enumerate(rows):
        box, number, value = box_at(shapes.boxes, wide(row)), first + i, values[i]
        if not overlap(box, canvas.window):
            continue
        (left, bottom), (right, top) = _in_pixels(canvas, box[0], box[1]), _in_pixels(canvas, box[2], box[3])
        size, has_rings = max(right - left, top - bottom), False
        if size < 1 and shapes.kinds[row] != POINTS:
            _paint(canvas, (left + right) / 2, (bottom + top) / 2, number, value, False)
            continue
        for path in range(wide(paths.row_starts[row]), wide(paths.row_starts[row + 1])):
            (start, stop), is_ring = span(paths.starts, path), paths.roles[path] >= AREAS
            has_rings |= is_ring
            x, y = _in_pixels(canvas, paths.x[start], paths.y[start])
            for up in range(-radius, radius + 1 if stop - start == 1 else -radius):
                for across in range(-radius, radius + 1):
                    if up * up + across * across <= radius * (radius + 1):
                        _paint(canvas, x + across, y + up, number, value, False)
            for vertex in range(start, stop - 1):
                edge = paths.x[vertex], paths.y[vertex], paths.x[vertex + 1], paths.y[vertex + 1]
                _stroke(canvas, edge, number, value, is_ring and size >= _OUTLINED, is_ring)
        for line in range(_clamped(bottom, canvas.height), _clamped(top + 1, canvas.height) if has_rings else 0):
            inside = wide(0)
            for column in range(_clamped(left - 1, canvas.width), _clamped(right + 2, canvas.width)):
                inside ^= canvas.crossings[line * canvas.width + column]
                canvas.crossings[line * canvas.width + column] = 0
                if inside:
                    _paint(canvas, column + 0.5, line + 0.5, number, value, False)
