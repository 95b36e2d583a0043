"""The intended differences from PostGIS. docs/functions.md lists the same ones."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import shapely

from geodist.geometry.cut import single_parts
from geodist.geometry.functions.registry import SECTIONS

# What PostGIS says for the names that it lacks.
SPELLINGS = {
    "st_geomfromwkt": "ST_GeomFromText({})",
    "st_aswkt": "ST_AsText({})",
    "st_aswkb": "ST_AsBinary({})",
    "st_hasz": "ST_Zmflag({}) >= 2",
    "st_hasm": "ST_Zmflag({}) % 2 = 1",
    "st_minimumboundingradius": "(ST_MinimumBoundingRadius({})).radius",
    **dict.fromkeys(["st_union_agg", "st_union_aggr"], "ST_Union({})"),
    "st_collect_agg": "ST_Collect({})",
    **dict.fromkeys(["st_extent_agg", "st_envelope_agg", "st_envelope_aggr"], "ST_Extent({})"),
}


def _names(*sections):
    return {name for section in sections for function in SECTIONS[section] for name in function.names.lower().split()}


SET_OPERATIONS = _names("Set operations") | {"st_union_agg", "st_union_aggr"}
NEED_VALID = _names("Predicates") | SET_OPERATIONS | {"st_triangulatepolygon", "st_reduceprecision", "st_concavehull"}
NEED_VALID |= {
    "st_expand",
    "st_xmax",
    "st_ymax",
    "st_convexhull",
    "st_minimumboundingradius",
    "st_minimumboundingcircle",
}
NEED_VALID |= {"st_isvalidreason", "st_node", "st_linelocatepoint", "st_forcepolygoncw", "st_forcepolygonccw"}
THROUGH_GEOS = SET_OPERATIONS | _names("Derived geometry") - {"st_envelope", "st_expand", "st_shortestline"}
THROUGH_GEOS |= {"st_boundary", "st_makevalid", "st_reduceprecision", "st_linemerge", "st_normalize", "st_snap"}
THROUGH_GEOS |= {"st_simplifypreservetopology"}


class Case(NamedTuple):
    name: str
    given: list  # The geometry arguments that are not null.
    number: float  # The first number among the arguments.
    ours: object
    theirs: object

    @property
    def both(self):
        return self.ours, self.theirs

    @property
    def are_shapes(self):
        return isinstance(self.ours, shapely.Geometry) and isinstance(self.theirs, shapely.Geometry)


def empty_results(case):
    """Their type may differ."""
    return case.are_shapes and case.ours.is_empty and case.theirs.is_empty


def empty_members(case):
    """They are passed over, and where a geometry is empty, so is what would be found along it."""
    if case.name in ("st_isclosed", "st_startpoint", "st_segmentize", "st_removerepeatedpoints", "st_asgeojson"):
        return any(shapely.is_empty(shapely.get_parts(shape)).any() and not shape.is_empty for shape in case.given)
    return case.name == "st_linelocatepoint" and case.ours is None and shapely.is_empty(case.given).any()


def invalid_arguments(case):
    if case.name in ("st_simplify", "st_segmentize"):
        return case.given[0].geom_type == "Polygon" and shapely.make_valid(case.given[0]).area == 0
    return case.name in NEED_VALID and not shapely.is_valid(case.given).all()


def z_and_m_through_geos(case):
    """They may stay where PostGIS loses them, and go where it makes them up for an argument that has none."""
    if case.name == "st_expand" and case.given[0].has_m:  # PostGIS passes over the M of holes.
        return shapely.get_num_interior_rings(case.given[0]) > 0 and case.ours.equals(case.theirs)
    if not (case.are_shapes and case.name in THROUGH_GEOS) or _flavour(case.ours) == _flavour(case.theirs):
        return False
    is_mixed = len({shape.has_z for shape in case.given}) > 1
    flat = case._replace(ours=shapely.force_2d(case.ours), theirs=shapely.force_2d(case.theirs))
    is_fair = is_mixed or _flavour(case.ours) > _flavour(case.theirs)
    return is_fair and "NaN" not in case.ours.wkt and any(is_intended(flat) for is_intended in INTENDED)


def order_of_parts_and_vertices(case):
    if not (case.are_shapes and case.name in THROUGH_GEOS) or _flavour(case.ours) != _flavour(case.theirs):
        return False
    sizes = [[len(single_parts(np.array([shape]))[0]), shape.area, shape.length] for shape in case.both]
    return case.ours.geom_type == case.theirs.geom_type and np.allclose(*sizes) and _apart(*case.both) < 1e-6


def the_same_points_in_other_parts(case):
    """PostGIS gives a list of one as it is, and may cut a line that it unites with itself at each vertex."""
    if case.name == "st_linesubstring":
        return case.are_shapes and case.ours.geom_type == "MultiPoint" and _apart(*case.both) < 1e-9
    is_one = case.name.startswith("st_union") and len(set(case.given)) == 1
    return is_one and case.are_shapes and case.ours.equals(shapely.union_all(case.theirs))


def equally_good_answers(case):
    if not case.are_shapes:
        return False
    if case.name in ("st_closestpoint", "st_shortestline"):
        start, end = shapely.points(shapely.get_coordinates(case.ours)[[0, -1]])
        reach = case.ours.length + end.distance(case.given[1])
        return start.distance(case.given[0]) < 1e-9 and np.isclose(reach, shapely.distance(*case.given))
    if case.name == "st_removerepeatedpoints" and case.ours.geom_type == "MultiPoint":
        parts = shapely.get_parts(case.ours)
        least = min((a.distance(b) for a, b in combinations(parts, 2)), default=np.inf)
        return least > case.number and _apart(case.ours, case.given[0]) <= case.number
    return False


def newer_algorithms(case):
    """GEOS has changed these since Debian's, so each is held to what it promises."""
    if not case.are_shapes:
        return False
    given, ours, theirs = case.given[0], case.ours, case.theirs
    match case.name:
        case "st_orientedenvelope":
            return ours.area <= theirs.area + 1e-9 and ours.buffer(1e-9).covers(given.convex_hull)
        case "st_concavehull" if shapely.get_dimensions(given) == 2:
            return ours.covers(shapely.union_all(given)) and given.convex_hull.buffer(1e-9).covers(ours)
        case "st_simplifypreservetopology":
            return ours.is_valid >= given.is_valid and _apart(ours, given) <= 2 * case.number
        case "st_delaunaytriangles":
            return np.isclose(ours.area, given.convex_hull.area) and ours.area > theirs.area
        case "st_offsetcurve":
            if ours.is_empty:  # The older one may come too near to the line.
                return theirs.distance(given) < 0.98 * abs(case.number)
            apart = shapely.distance(shapely.points(shapely.get_coordinates(ours))[:, None], shapely.get_parts(given))
            return np.isclose(apart, abs(case.number), rtol=0.02).any(axis=1).all()
    return False


def lines_through_other_geometry(case):
    """Polygons are refused, all lines count, and there is no line of fewer than two vertices."""
    if case.name != "st_makeline":
        return False
    is_short = case.ours is None and (isinstance(case.theirs, bytes) or case.theirs.is_empty)
    return is_short or any(shape.geom_type not in ("Point", "MultiPoint", "LineString") for shape in case.given)


def lines_keep_their_direction(case):
    if case.name != "st_forcepolygonccw" or not case.are_shapes:
        return False
    ours, theirs = (single_parts(np.array([shape]))[0] for shape in case.both)
    theirs = np.where(shapely.get_dimensions(theirs) == 1, shapely.reverse(theirs), theirs)
    return shapely.equals_identical(ours, theirs).all()


def _flavour(shape):
    return {name for name, has in [("Z", shape.has_z), ("M", shape.has_m)] if has}


def _apart(a, b):
    """How far a vertex of one lies from the other, at most."""
    ways = [shapely.distance(shapely.points(shapely.get_coordinates(x)), y) for x, y in [(a, b), (b, a)]]
    return np.concatenate(ways).max(initial=0)


INTENDED = [
    empty_results,
    empty_members,
    invalid_arguments,
    z_and_m_through_geos,
    order_of_parts_and_vertices,
    the_same_points_in_other_parts,
    equally_good_answers,
    newer_algorithms,
    lines_through_other_geometry,
    lines_keep_their_direction,
]
