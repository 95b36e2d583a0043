"""Draws a table with matplotlib. The workers make the pixels, so no rows come to the client."""

from collections.abc import Sequence
from math import cos, radians
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgba
from matplotlib.patches import Patch

from geodist.errors import GeodistError, explained
from geodist.expressions.builder import col, func
from geodist.geometry.crs import Crs, require_same_crs
from geodist.geometry.extents import parse_box
from geodist.geometry.globe.antimeridian import is_geographic
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Box
from geodist.partitioning.keys import kind_of
from geodist.plotting.pixels import Draw

if TYPE_CHECKING:
    from geodist.api.table import Table

MOST_PIXELS = 4096  # Along each side.
_MOST_CLASSES = 18
_MARGIN = 0.02
_LEAST_OPACITY = 0.55
_EDGE_SHADE = 0.55
_GREY = (0.7, 0.7, 0.7, 1.0)
_drawn_in: WeakKeyDictionary[Axes, Crs] = WeakKeyDictionary()


def plot(
    table: "Table",
    column: str | None,
    ax: Axes | None,
    bounds: Sequence[float] | None,
    color: Any,
    cmap: Any,
    alpha: float,
    markersize: int | None,
    legend: bool,
    figsize: tuple[float, float],
) -> Axes:
    schema = table._newest.schema
    geometry = schema.require_geometry("plot")
    with explained("Cannot use that colour", ValueError, KeyError):
        shade, colours = to_rgba(color), None if cmap is None else plt.get_cmap(cmap)
    values, labels = _values(table, schema, column)
    ax = ax or plt.subplots(figsize=figsize, layout="constrained")[1]
    if ax.images and (earlier := _drawn_in.get(ax)):
        require_same_crs(earlier, schema.crs or earlier, "the picture", "the table")
    _drawn_in[ax] = schema.crs
    extent = parse_box(bounds) if bounds is not None else tuple(table.total_bounds.tolist())
    if np.isnan(extent).any():
        return ax
    window = _padded(parse_box(extent), 0 if bounds is not None else _MARGIN)
    aspect = aspect_of(schema, window)
    spans = np.array([window[2] - window[0], (window[3] - window[1]) * aspect])
    room = np.minimum(np.array(ax.get_window_extent().size) * 0.9, MOST_PIXELS)
    width, height = np.maximum(spans * (room / spans).min(), 1).astype(int).tolist()

    rows = values.filter_bbox(window)
    if markersize is None:
        few = rows.limit(20_001).count()
        markersize = 7 if few <= 500 else 3 if few <= 20_000 else 1
    sink = Draw(geometry, column and "value", window, width, height, min(markersize, 99) // 2)
    counts, top, edges = np.zeros(width * height), np.full(width * height, -np.inf), np.zeros(width * height, np.uint8)
    for pixels in table._session.run("plot", rows._newest, tuple(rows.columns), sink):
        counts[pixels.places] += pixels.counts
        top[pixels.places] = np.maximum(top[pixels.places], pixels.values)
        edges[pixels.places] |= pixels.edges

    image = np.tile(shade, (len(counts), 1))
    if column is None:
        crowds = np.log(np.maximum(counts, 1)) / np.log(max(counts.max(), 2))
        image[:, 3] *= _LEAST_OPACITY + (1 - _LEAST_OPACITY) * crowds if counts.max() > 1 else 0.8
    else:
        scale = _scale(ax, column, top[counts > 0], labels, colours, legend)
        image = np.where(np.isfinite(top)[:, None], scale.to_rgba(top), _GREY)
    image[edges != 0, :3] *= _EDGE_SHADE
    image[:, 3] *= (counts > 0) * alpha
    shown = ax.get_xlim() + ax.get_ylim() if ax.has_data() and bounds is None else None
    sides = (window[0], window[2], window[1], window[3])
    ax.imshow(image.reshape(height, width, 4), origin="lower", extent=sides, aspect=aspect, zorder=1)
    if shown is not None:
        ax.set(xlim=(min(shown[0], sides[0]), max(shown[1], sides[1])))
        ax.set(ylim=(min(shown[2], sides[2]), max(shown[3], sides[3])))
    return ax


def aspect_of(schema: Schema, window: Box) -> float:
    """A degree of longitude is shorter than one of latitude."""
    return 1 / max(cos(radians((window[1] + window[3]) / 2)), 0.1) if is_geographic(schema.crs) else 1.0


def as_text(label: object, longest: int = 60) -> str:
    """matplotlib would read what stands between dollar signs as mathematics."""
    return str(label)[:longest].replace("$", r"\$")


def _padded(box: Box, margin: float) -> Box:
    if not np.isfinite(box).all():
        raise GeodistError(f"A picture's bounds must be finite, not {box}.")
    size = max(box[2] - box[0], box[3] - box[1]) or 1.0
    x, y = (margin * size if high > low else _MARGIN * size for low, high in (box[::2], box[1::2]))
    return box[0] - x, box[1] - y, box[2] + x, box[3] + y


def _values(table: "Table", schema: Schema, column: str | None) -> tuple["Table", list[str] | None]:
    """A number for each row, and the classes if it stands for one. Rarer classes are greater, and so stay visible."""
    assert schema.geometry is not None

    if column is None:
        return table.select(schema.geometry), None
    table = table.select(schema.geometry, value=col(schema[column].name))
    if schema[column].is_geometry:
        raise GeodistError(f"A picture is coloured by an attribute, and {column!r} is a geometry column.")
    if kind_of(schema[column].type) == "number":
        return table.assign(value=col("value").cast("DOUBLE")), None
    named = table.assign(value=col("value").cast("VARCHAR"))
    classes = named.filter("value IS NOT NULL").group_by("value").agg(rows="count(*)")
    labels = classes.sort(["rows", "value"], [True, False]).limit(_MOST_CLASSES).to_arrow()["value"].to_pylist()
    return named.assign(value=func("list_position", labels or [""], col("value")) - 1), labels


def _scale(ax: Axes, column: str, top: Any, labels: list[str] | None, colours: Any, legend: bool) -> ScalarMappable:
    if labels is None:
        known = top[np.isfinite(top)]
        scale = ScalarMappable(Normalize(*((known.min(), known.max()) if len(known) else (0, 1))), colours)
        if legend:
            ax.figure.colorbar(scale, ax=ax, label=as_text(column), shrink=0.6)
        return scale
    count = max(len(labels), 1)
    distinct = plt.get_cmap("tab20")([i for i in (*range(0, 20, 2), *range(1, 20, 2)) if i // 2 != 7])  # No grey.
    shades = distinct[:count] if colours is None else colours(np.linspace(0, 1, count))
    if legend:
        names = [*map(as_text, labels), *["other, or none"] * (not np.isfinite(top).all())]
        patches = [Patch(color=shade) for shade in (*shades[: len(labels)], _GREY)][: len(names)]
        ax.legend(patches, names, title=as_text(column), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ScalarMappable(Normalize(-0.5, count - 0.5), ListedColormap(shades))
