"""Seeded awkward geometries, and the brute-force answers for them."""

import geopandas as gpd
import numpy as np
import shapely
from relations import unordered

import geodist as gd

PARTITIONINGS = [gd.CellGrid(0, 0, 3, 3, 4, 5), gd.AdaptiveGrid(7), gd.Hash("id", 3), gd.Random(2), gd.Replicated()]

ODDITIES = [
    None,
    "POINT EMPTY",
    "LINESTRING EMPTY",
    "POLYGON EMPTY",
    "GEOMETRYCOLLECTION EMPTY",
    "MULTIPOINT (EMPTY, (4 4))",
    "MULTIPOINT ((3 3), (3 3))",
    "LINESTRING (4 4, 4 4)",
    "LINESTRING (2 2, 2 2, 6 2, 6 2, 6 6)",
    "LINESTRING (1 1, 5 1, 5 5, 1 1)",
    "LINESTRING Z (0 4 1, 12 4 2)",
    "POINT ZM (4 8 1 2)",
    "POLYGON ((-1000 -1000, 1000 -1000, 1000 1000, -1000 1000, -1000 -1000))",
    "POLYGON ((0 0, 12 0, 12 12, 0 12, 0 0), (2 2, 2 10, 10 10, 10 2, 2 2))",
    "MULTIPOLYGON (((0 0, 9 0, 9 9, 0 9, 0 0), (1 1, 1 8, 8 8, 8 1, 1 1)), ((3 3, 6 3, 6 6, 3 6, 3 3)))",
    "POINT (-500 -500)",
    "POINT (1e9 4)",
    "GEOMETRYCOLLECTION (POINT (1 9), LINESTRING (0 0, 4 4), POLYGON ((6 6, 9 6, 9 9, 6 6)))",
]
INVALID = [
    "POLYGON ((0 0, 8 8, 8 0, 0 8, 0 0))",
    "POLYGON ((1 1, 7 1, 4 1, 1 1))",
    "POLYGON ((9 9, 2 9, 2 2, 2 9, 9 9))",
    "POLYGON ((5 5, 5 5, 5 5, 5 5))",
    "POLYGON ((0 0, 9 0, 0 9, 0 0), (6 6, 8 6, 8 8, 6 6))",
    "POLYGON ((0 0, 3 0, 0 3, 0 0), (6 6, 8 6, 8 8, 6 6))",
    "POLYGON ((0 0, 12 0, 12 12, 0 12, 0 0), (1 1, 9 1, 9 9, 1 9, 1 1), (3 3, 7 3, 7 7, 3 7, 3 3))",
    "MULTIPOLYGON (((0 0, 8 0, 8 8, 0 8, 0 0)), ((3 3, 11 3, 11 11, 3 11, 3 3)))",
]


def star(rng, centre, radius, corners):
    angles = np.sort(rng.uniform(0, 2 * np.pi, corners))
    return centre + radius * rng.uniform(0.5, 1, (corners, 1)) * np.c_[np.cos(angles), np.sin(angles)]


def random_geometry(rng, snap, detail):
    centre, radius = rng.uniform(0, 12, 2), rng.choice([0.7, 2, 6])
    kind, parts = rng.integers(3), rng.choice([1, 1, 1, 3, 20])
    made = []
    for _ in range(parts):
        middle = centre + (rng.uniform(-radius, radius, 2) if parts > 1 else 0)
        size, corners = radius / np.sqrt(parts), rng.integers(3, detail)
        if kind == 0:
            made.append(shapely.Point(snap(middle)))
        elif kind == 1:
            made.append(shapely.LineString(snap(star(rng, middle, size, corners)[: rng.integers(2, corners + 1)])))
        else:
            holes = [snap(star(rng, middle, size / 2.5, corners))] if rng.random() < 0.3 else []
            made.append(shapely.Polygon(snap(star(rng, middle, size, corners)), holes))
    return made[0] if parts == 1 else (shapely.multipoints, shapely.multilinestrings, shapely.multipolygons)[kind](made)


def awkward(seed, count=60, invalid=False):
    """By seed: on a lattice, with shared vertices and collinear edges; on one that floats cannot hold; or free."""
    rng = np.random.default_rng(seed)
    snap, detail = [(np.round, 8), (lambda xy: np.round(xy, 1), 14), (lambda xy: xy, 120)][seed // 2 % 3]
    made = np.array([random_geometry(rng, snap, detail) for _ in range(count)])
    if not invalid:
        made = shapely.make_valid(made, method="structure", keep_collapsed=False)
    odd = shapely.from_wkt(ODDITIES + INVALID * invalid)
    return np.concatenate([made, made[:3], odd])


def near_edges(geometries, seed):
    """Points, and lines that end, within rounding of the geometries' edges."""
    rng = np.random.default_rng(seed)
    areas = geometries[(shapely.get_type_id(geometries) == 3) & ~shapely.is_empty(geometries)]
    points = shapely.line_interpolate_point(shapely.boundary(areas), rng.random(len(areas)), normalized=True)
    xy = shapely.get_coordinates(points)
    return np.concatenate([points, shapely.linestrings(np.stack([xy, xy + rng.normal(size=xy.shape)], axis=1))])


def frame(geometries, crs="EPSG:25832", **columns):
    return gpd.GeoDataFrame({"id": np.arange(len(geometries)), **columns}, geometry=list(geometries), crs=crs)


def related(predicate, a, b):
    """shapely's answer, but for one fault: it denies that a collection with a point elsewhere covers a polygon."""
    a, b = np.broadcast_arrays(np.asarray(a), np.asarray(b))
    test = getattr(shapely, predicate)
    holds = test(a, b)
    if predicate not in ("intersects", "disjoint", "touches", "crosses", "equals"):
        for at in map(tuple, np.argwhere((shapely.get_type_id(a) == 7) & (shapely.get_dimensions(b) == 2))):
            if (area := _covering_part(a[at], b[at])) is not None:
                holds[at] = test(area, b[at]) and predicate not in ("within", "covered_by")
        for at in map(tuple, np.argwhere((shapely.get_type_id(b) == 7) & (shapely.get_dimensions(a) == 2))):
            if (area := _covering_part(b[at], a[at])) is not None:
                holds[at] = test(a[at], area) and predicate in ("within", "covered_by")
    return holds


def _covering_part(collection, shape):
    return next((part for part in collection.geoms if len(collection.geoms) > 1 and part.covers(shape)), None)


def brute_force(left, right, predicate):
    """Sorted (left, right) positions, where null and empty geometries match nothing."""
    left, right = np.asarray(left), np.asarray(right)
    holds = related(predicate, left[:, None], right[None, :])
    holds &= ~shapely.is_empty(left)[:, None] & ~shapely.is_empty(right)[None, :]
    return sorted(map(tuple, np.argwhere(holds).tolist()))


def pairs(table, left="id", right="id_right"):
    found = table.select(left, right).to_arrow()
    return sorted(zip(found[left].to_pylist(), found[right].to_pylist(), strict=True))


def with_lone_rows(matches, how, left_rows, right_rows):
    """What a join of this kind makes of the matching pairs."""
    lefts, rights = {i for i, _ in matches}, {j for _, j in matches}
    if how in ("semi", "anti"):
        return unordered((i,) for i in range(left_rows) if (i in lefts) == (how == "semi"))
    lone_left = [(i, None) for i in range(left_rows) if i not in lefts and how in ("left", "outer")]
    lone_right = [(None, j) for j in range(right_rows) if j not in rights and how in ("right", "outer")]
    return unordered([*matches, *lone_left, *lone_right])


def on_the_globe(seed, count):
    """Points anywhere, and crowds at the antimeridian and the poles."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-180, 180, count), rng.uniform(-90, 90, count)
    x[::3], y[::3] = np.copysign(180, x[::3]) - x[::3] / 300, y[::3] / 100
    y[1::3] = np.copysign(90, y[1::3]) - y[1::3] / 200
    return shapely.points(np.r_[x, 180, -180, 0, 77, 200], np.r_[y, 5, 5, 90, 90, -3])
