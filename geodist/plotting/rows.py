"""Draws a table with matplotlib. The workers make the pixels, so no rows come to the client."""

from collections.abc import Sequence
from math import cos, radians
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgba
from matplotlib.patches import Patch

from geodist.errors import GeodistError, explained
from geodist.execution.results import collect, count_rows, extent_of
from geodist.execution.session import Session
from geodist.expressions.builder import col, func
from geodist.geometry.crs import Crs, require_same_crs
from geodist.geometry.extents import parse_box
from geodist.geometry.globe.antimeridian import is_geographic
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Box
from geodist.logical import nodes
from geodist.logical.building.arguments import aggregated, computed, filtered
from geodist.partitioning.keyed import SortOrder
from geodist.partitioning.keys import kind_of
from geodist.plotting.pixels import Draw

MOST_PIXELS = 4096  # Along each side.
_MOST_CLASSES = 18
_MARGIN = 0.02
_LEAST_OPACITY = 0.55
_EDGE_SHADE = 0.55
_GREY = (0.7, 0.7, 0.7, 1.0)
_drawn_in: WeakKeyDictionary[Axes, Crs] = WeakKeyDictionary()


def plot(
    session: Session,
    plan: nodes.Node,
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
    schema = plan.schema
    geometry = schema.require_geometry("plot")
    with explained("Cannot use that colour", ValueError, KeyError):
        shade, colours = to_rgba(color), None if cmap is None else plt.get_cmap(cmap)
    value = f"{geometry} value"
    values, labels = (plan, None) if column is None else _values(session, plan, column, value)
    ax = ax or plt.subplots(figsize=figsize, layout="constrained")[1]
    if ax.images and (earlier := _drawn_in.get(ax)):
        require_same_crs(earlier, schema.crs or earlier, "the picture", "the table")
    _drawn_in[ax] = schema.crs
    extent = parse_box(bounds) if bounds is not None else extent_of(session, plan)
    if extent is None or np.isnan(extent).any():
        return ax
    window = _padded(parse_box(extent), 0 if bounds is not None else _MARGIN)
    aspect = aspect_of(schema, window)
    spans = np.array([window[2] - window[0], (window[3] - window[1]) * aspect])
    room = np.minimum(np.array(ax.get_window_extent().size) * 0.9, MOST_PIXELS)
    width, height = np.maximum(spans * (room / spans).min(), 1).astype(int).tolist()

    rows = nodes.BoxFilter(values, window, "intersects")
    if markersize is None:
        few = count_rows(session, nodes.Limit(rows, 20_001))
        markersize = 7 if few <= 500 else 3 if few <= 20_000 else 1
    sink = Draw(geometry, column and value, window, width, height, markersize // 2)
    counts, top, edges = np.zeros(width * height), np.full(width * height, -np.inf), np.zeros(width * height, np.uint8)
    for pixels in session.run("plot", rows, (geometry,) if column is None else (geometry, value), sink):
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


def _values(session: Session, plan: nodes.Node, column: str, name: str) -> tuple[nodes.Node, list[str] | None]:
    """A number for each row, and the classes if it stands for one. Rarer classes are greater, and so stay visible."""
    given, kept = plan.schema[column], [plan.geometry]
    if given.is_geometry:
        raise GeodistError(f"A picture is coloured by an attribute, and {column!r} is a geometry column.")
    if kind_of(given.type) == "number":
        return computed(plan, kept, {name: col(given.name).cast("DOUBLE")}), None
    named = computed(plan, kept, {name: col(given.name).cast("VARCHAR")})
    classes = aggregated(filtered(named, col(name).is_not_null(), None), [name], {"rows": "count(*)"})
    commonest = nodes.Limit(nodes.Sort(classes, SortOrder(("rows", name), descending=(True, False))), _MOST_CLASSES)
    labels = collect(session, commonest)[name].to_pylist()
    return computed(named, kept, {name: func("list_position", labels or [""], col(name)) - 1}), labels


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
        names = list(map(as_text, labels if np.isfinite(top).all() else [*labels, "other, or none"]))
        patches = [Patch(color=shade) for shade in (*shades[: len(labels)], _GREY)][: len(names)]
        ax.legend(patches, names, title=as_text(column), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ScalarMappable(Normalize(-0.5, count - 0.5), ListedColormap(shades))
