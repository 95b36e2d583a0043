"""Buffers in the plane, and in metres on the globe.

On the globe, a small feature is buffered in a plane about its centre. A larger one is cut into short runs of edges,
each with a plane of its own, and their buffers are united.
"""

from typing import Any

import numpy as np
import shapely

from geodist.errors import GeodistError, explained, unknown
from geodist.geometry.cut import parts_of_dimension, repaired, single_parts
from geodist.geometry.extents import extent_of
from geodist.geometry.functions.edits import densified, moved
from geodist.geometry.functions.signatures import Flat
from geodist.geometry.functions.vertices import edges_of, subdivided
from geodist.geometry.globe.antimeridian import require_lonlat, wrapped
from geodist.geometry.globe.local_planes import LocalPlanes
from geodist.geometry.union import united
from geodist.geometry.units import LONGEST_DEGREE, Distance
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats, Longs

MOST_METRES = 5_000_000
_SEGMENTS, _MOST_SEGMENTS = 8, 10_000  # For a quarter of a circle.
_FINE_SEGMENTS = 72  # Its chords stay within 0.006% of the radius.
_RUN_DEGREES = 0.5  # Within a plane of this size, the scale is off by less than 0.002%.
_STRAY = 2e-5  # How far, in radii, a straight edge on the globe may be from the one in a plane.
_LEAST_STRAY = 1e-4  # In metres.
_POLAR_RADII = 20
_POLAR_RUN = 1 / 32  # In radii. A run this short hardly bends, and its buffer has no hole.
_STYLES: dict[str, tuple[str, dict[str, Any]]] = {
    "endcap": ("cap_style", {"round": "round", "flat": "flat", "butt": "flat", "square": "square"}),
    "join": ("join_style", {"round": "round", "mitre": "mitre", "miter": "mitre", "bevel": "bevel"}),
}


def buffered(geometry: Flat, radius: Distance, style: int | str = _SEGMENTS) -> Objects:
    options, geometries = _options(style), geometry.objects()
    if not radius.on_globe:
        return np.asarray(shapely.buffer(geometries, radius.amount, **options))
    require_lonlat(extent_of(geometry.boxes()))
    radii = np.broadcast_to(radius.amount, len(geometries))
    if (abs(radii) > MOST_METRES).any():
        raise ValueError(f"on longitude and latitude, a buffer may be {MOST_METRES // 1000:,} km wide")
    plain = repaired(wrapped(shapely.force_2d(geometries)))[0]
    west, south, east, north = shapely.bounds(plain).T
    is_idle = np.isnan(west) | (radii == 0) | ((radii < 0) & (shapely.get_dimensions(plain) < 2))
    is_small = ~is_idle & (np.maximum(east - west, north - south) <= _RUN_DEGREES)
    is_small &= ~_is_polar(np.maximum(north, -south), radii)
    is_large = ~is_idle & ~is_small

    results = np.full(len(plain), None)
    results[is_idle] = shapely.buffer(plain[is_idle], 0)
    results[is_small] = _in_own_planes(densified(plain[is_small], _step(radii[is_small])), radii[is_small], options)
    if is_large.any():
        if any(value != "round" for name, value in options.items() if name.endswith("_style")):
            raise ValueError(
                f"on longitude and latitude, a feature that spans over {_RUN_DEGREES} degrees or lies near a pole "
                "can only have round caps and joins. Use ST_Transform first"
            )
        segments = max(options["quad_segs"], _FINE_SEGMENTS)
        results[is_large] = _in_runs(plain[is_large], radii[is_large], segments)
    return results


def _options(style: int | str) -> dict[str, Any]:
    options: dict[str, Any] = {"quad_segs": _SEGMENTS if isinstance(style, str) else style}
    for word in style.lower().split() if isinstance(style, str) else ():
        name, _, value = word.partition("=")
        if name in _STYLES:
            option, choices = _STYLES[name]
            if value not in choices:
                raise unknown(name, value, choices)
            options[option] = choices[value]
        elif name in ("quad_segs", "mitre_limit", "miter_limit"):
            with explained(f"Cannot read the buffer style {word!r}", ValueError):
                options[name.replace("miter", "mitre")] = int(value) if name == "quad_segs" else float(value)
        else:
            raise unknown("buffer style", name, ("quad_segs", *_STYLES, "mitre_limit"))
    if not 1 <= options["quad_segs"] <= _MOST_SEGMENTS:
        raise GeodistError(f"A quarter of a circle has 1 to {_MOST_SEGMENTS:,} segments, not {options['quad_segs']}.")
    return options


def _is_polar(latitudes: Floats, radii: Floats) -> Any:
    return (90 - abs(latitudes)) * LONGEST_DEGREE < _POLAR_RADII * abs(radii)


def _tolerance(radii: Floats) -> Floats:
    return np.maximum(_STRAY * abs(radii), _LEAST_STRAY)


def _step(radii: Floats) -> Floats:
    """In degrees. An edge bends by at most a quarter of its length times the radians of longitude that it spans."""
    return np.sqrt(_tolerance(radii) * 4 / float(np.radians(LONGEST_DEGREE)))


def _planes(geometries: Objects) -> LocalPlanes:
    west, south, east, north = shapely.bounds(geometries).T
    return LocalPlanes((west + east) / 2, (south + north) / 2)


def _in_own_planes(geometries: Objects, radii: Floats, options: dict[str, Any]) -> Objects:
    planes = _planes(geometries)
    return repaired(wrapped(planes.leave(shapely.buffer(planes.enter(geometries), radii, **options))))[0]


def _in_runs(plain: Objects, radii: Floats, segments: int) -> Objects:
    areas, grows = repaired(parts_of_dimension(plain, np.full(len(plain), 2)))[0], radii > 0
    parts, owners = single_parts(np.where(grows, plain, _shores(areas)))
    paths, within = single_parts(np.where(shapely.get_dimensions(parts) == 2, shapely.boundary(parts), parts))
    runs, rows, is_polar = _runs(paths, owners[within], radii)
    widths, bands = abs(radii[rows]), np.full(len(runs), None)
    bands[~is_polar] = _in_own_planes(runs[~is_polar], widths[~is_polar], {"quad_segs": segments})
    if is_polar.any():
        bands[is_polar] = _near_a_pole(runs[is_polar], widths[is_polar], segments)
    margins = united(bands, rows.astype(np.int32), len(plain))
    margins[shapely.is_missing(margins)] = shapely.Polygon()
    margins[grows] = shapely.union(areas[grows], margins[grows])
    margins[~grows] = shapely.difference(areas[~grows], margins[~grows])
    return margins


def _shores(areas: Objects) -> Objects:
    """The boundary on the globe. An area goes on across the antimeridian if it lies on both sides, and over a pole."""
    shores = np.asarray(shapely.boundary(areas))
    west, _, east, _ = shapely.bounds(areas).T
    is_cut = (west <= -180) & (east >= 180)
    eastern = shapely.intersection(areas[is_cut], shapely.LineString([(180, -90), (180, 90)]))
    western = shapely.intersection(areas[is_cut], moved(eastern, lambda x, y, _: (-x, y)))
    seams = parts_of_dimension(western, np.ones(len(western), np.int64))
    poles = shapely.MultiLineString([[(-180, y), (180, y)] for y in (-90, 90)])
    for inner in (seams, moved(seams, lambda x, y, _: (-x, y)), poles):
        shores[is_cut] = shapely.difference(shores[is_cut], inner)
    return shores


def _runs(paths: Objects, rows: Longs, radii: Floats) -> tuple[Objects, Longs, Any]:
    """Short lines that make up the paths, the row of each, and whether it is near a pole."""
    vertices, owners = shapely.get_coordinates(paths, return_index=True)
    edges = edges_of(vertices, owners)
    across, up = abs(edges).T
    widest = np.cos(np.radians(np.maximum(abs(vertices[:, 1] + edges[:, 1] / 2) - up / 2, 0)))
    strays = np.hypot(across * widest, up) * LONGEST_DEGREE * np.radians(across) / 4
    counts = np.maximum(np.sqrt(strays / _tolerance(radii[rows[owners]])), np.maximum(across, up) / _RUN_DEGREES)
    vertices, sources = subdivided(vertices, edges, counts)
    owners = owners[sources]
    firsts = np.searchsorted(owners, owners)
    is_last = np.diff(owners, append=-1) != 0
    starts = np.flatnonzero(~is_last | (firsts == np.arange(len(owners))))  # A point is an edge of no length.
    ends, owners = starts + ~is_last[starts], owners[starts]
    is_polar = _is_polar(np.maximum(abs(vertices[starts, 1]), abs(vertices[ends, 1])), radii[rows[owners]])
    polar_most = np.clip(abs(radii[rows[owners]]) * _POLAR_RUN / LONGEST_DEGREE, 1e-12, _RUN_DEGREES)
    most = np.where(is_polar, polar_most, _RUN_DEGREES)
    # Whole numbers add up exactly, so a path is cut alike whatever comes before it.
    shares = np.minimum(abs(vertices[ends] - vertices[starts]).max(axis=1) / most, 1)
    sizes = np.ceil(shares * 2**20).astype(np.int64)
    before = sizes.cumsum() - sizes
    stretches = (before - before[np.searchsorted(owners, owners)]) >> 20
    opens = np.diff([owners, stretches, is_polar], prepend=-1).any(axis=0)
    numbers = opens.cumsum() - 1
    run_of = np.concatenate([numbers[opens], numbers])
    order = np.argsort(run_of, kind="stable")
    runs = np.full(opens.sum(), None)
    if len(runs):
        shapely.linestrings(vertices[np.concatenate([starts[opens], ends])[order]], indices=run_of[order], out=runs)
    return runs, rows[owners[opens]], is_polar[opens]


def _near_a_pole(runs: Objects, radii: Floats, segments: int) -> Objects:
    """Meridians fan out here, so the outline is halved until straight lines in longitude and latitude follow it."""
    planes, tolerances = _planes(runs), _tolerance(radii)
    parts, owners = single_parts(shapely.buffer(planes.enter(runs), radii, quad_segs=segments))
    largest = np.lexsort((-shapely.area(parts), owners))[np.searchsorted(owners, np.arange(len(runs)))]
    flat, rows = shapely.get_coordinates(shapely.get_exterior_ring(parts[largest]), return_index=True)
    places = np.column_stack(planes.to_globe(flat[:, 0], flat[:, 1], rows))
    while True:
        turns = np.radians(abs((np.diff(places[:, 0]) + 180) % 360 - 180))
        strays = np.hypot(*np.diff(flat, axis=0).T) * turns / 4
        ends = 1 + np.flatnonzero((strays > tolerances[rows[1:]]) & (np.diff(rows) == 0))
        if not len(ends):
            return repaired(wrapped(shapely.polygons(shapely.linearrings(places, indices=rows))))[0]
        middles = (flat[ends - 1] + flat[ends]) / 2
        added = np.column_stack(planes.to_globe(middles[:, 0], middles[:, 1], rows[ends]))
        flat, places = np.insert(flat, ends, middles, axis=0), np.insert(places, ends, added, axis=0)
        rows = np.insert(rows, ends, rows[ends])
