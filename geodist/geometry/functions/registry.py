"""The ST_ functions. One table gives each one's arguments, result, implementation and line in the manual."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import shapely

from geodist.geometry import cut
from geodist.geometry.functions import accessors, constructors, edits, hulls, linear, parsing
from geodist.geometry.functions.buffering import buffered
from geodist.geometry.functions.signatures import (
    BOOLEAN,
    BYTES,
    CRS,
    DISTANCE,
    FLAT,
    GEOMETRIES,
    GEOMETRY,
    INTEGER,
    NUMBER,
    OFFSET,
    TEXT,
    Flat,
    Parameter,
    Space,
)
from geodist.geometry.functions.signatures import Function as F
from geodist.geometry.globe import geography
from geodist.geometry.joins.predicates import fit_pattern, matrices
from geodist.geometry.reprojection import transformed
from geodist.geometry.union import union_of_lists
from geodist.geometry.wkb import is_valid

_ONE, _TWO = (Parameter("geom", GEOMETRY),), (Parameter("a", GEOMETRY), Parameter("b", GEOMETRY))
_FLAT, _FLATS = (Parameter("geom", FLAT),), (Parameter("a", FLAT), Parameter("b", FLAT))
_LINE, _LIST = Parameter("line", FLAT), (Parameter("list", GEOMETRIES),)
_NTH, _TEXT = (*_ONE, Parameter("n", INTEGER)), (Parameter("text", TEXT),)
_BYTES = (Parameter("bytes", BYTES),)
_CRS = Parameter("crs", CRS, is_constant=True)
_ANY_CRS = _CRS._replace(is_optional=True)
_TOLERANCE = Parameter("tolerance", DISTANCE)
_IN_PLANE, _ASIDE = _TOLERANCE._replace(is_planar=True), Parameter("distance", OFFSET, is_planar=True)
_drawn, _reader = partial(F, draws_edges=True), partial(F, reads_crs=True)
_PLANE, _MEASURED = Space.PLANE, Space.MEASURED
_PREDICATES = {
    "intersects": "Whether they have any point in common",
    "within": "Whether `a` lies in `b`, and not only on its boundary",
    "contains": "Whether `b` lies in `a`, and not only on its boundary",
    "covers": "Whether no point of `b` lies outside `a`",
    "covered_by": "Whether no point of `a` lies outside `b`",
    "crosses": "Whether lines cross at points, or one runs both in and out of a shape of higher dimension",
    "touches": "Whether they meet, but their interiors do not",
    "overlaps": "Whether they share a part of the dimension that both have, and neither covers the other",
    "contains_properly": "Whether `b` lies in `a` without reaching its boundary",
    "equals": "Whether they cover the same points",
    "disjoint": "Whether they have no point in common",
}


def _numbers(names: str) -> tuple[Parameter, ...]:
    return tuple(Parameter(name, NUMBER) for name in names.split())


def _option(name: str, kind: str) -> Parameter:
    return Parameter(name, kind, is_constant=True, is_optional=True)


def _solid(operation: Callable[..., Any]) -> Callable[..., Any]:
    return partial(edits.on_solid_parts, operation)


def _relates(predicate: str, a: Flat, b: Flat) -> object:
    return a.relates(b, predicate)


# fmt: off
SECTIONS = {
    "Making geometry": [
        F("ST_Point", (*_numbers("x y"), _ANY_CRS), GEOMETRY, lambda x, y, *_: constructors.points(x, y), "A point"),
        F("ST_MakePoint", _numbers("x y"), GEOMETRY, constructors.points, "A point"),
        F("ST_MakePoint ST_PointZ", _numbers("x y z"), GEOMETRY, constructors.points, "A point with Z"),
        F("ST_MakeLine", _FLATS, GEOMETRY, constructors.line_between, "A line through two points or lines"),
        F("ST_MakeLine", _LIST, GEOMETRY, constructors.line_through, "A line through all; null below two vertices"),
        F("ST_MakeEnvelope", (*_numbers("xmin ymin xmax ymax"), _ANY_CRS), GEOMETRY,
          hulls.rectangles, "A rectangle", Space.NAMED),
        F("ST_MakePolygon", _ONE, GEOMETRY, constructors.polygons, "The polygon inside a closed line"),
        F("ST_Collect", _FLATS, GEOMETRY, lambda a, b: constructors.collected(constructors.paired(a, b)),
          "Both, unchanged, in a multi-geometry or a collection. If one is null, the other", skips_nulls=True),
        F("ST_Collect", _LIST, GEOMETRY, constructors.collected, "The same for all that are not null"),
        F("ST_Multi", _FLAT, GEOMETRY, constructors.as_multi, "A single geometry as a multi-geometry"),
    ],
    "Text and bytes": [
        _reader("ST_GeomFromText ST_GeomFromWKT", (*_TEXT, _ANY_CRS), GEOMETRY, parsing.from_text,
          "From WKT, EWKT or hexadecimal WKB"),
        _reader("ST_GeomFromEWKT", _TEXT, GEOMETRY, parsing.from_text, "The same"),
        _reader("ST_GeomFromWKB", (*_BYTES, _ANY_CRS), GEOMETRY, None,
          "From WKB or EWKB. The index of a stored column stays resident"),
        _reader("ST_GeomFromEWKB", _BYTES, GEOMETRY, None, "The same"),
        _reader("ST_GeomFromGeoJSON", _TEXT, GEOMETRY, partial(parsing.parsed, shapely.from_geojson),
          "From GeoJSON, in EPSG:4326 unless its `crs` member names another", Space.LONLAT),
        F("ST_AsText ST_AsWKT", (*_ONE, _option("decimals", INTEGER)), TEXT, accessors.wkt, "WKT"),
        F("ST_AsBinary ST_AsWKB", _ONE, BYTES, partial(shapely.to_wkb, flavor="iso"), "ISO WKB"),
        F("ST_AsGeoJSON", _ONE, TEXT, accessors.geojson,
          "GeoJSON, with the coordinates as they are, and with the EPSG code if that is not 4326", Space.NAMED),
    ],
    "Reference systems": [
        F("ST_SRID", _FLAT, INTEGER, accessors.srid, "The EPSG code, or 0", Space.NAMED),
        F("ST_SetSRID", (*_FLAT, _CRS), GEOMETRY, None, "The same coordinates under this CRS; 0 for none"),
        F("ST_Transform", (*_FLAT, _CRS), GEOMETRY, lambda geom, target, crs: transformed(geom, crs, target),
          "Each vertex in another CRS", Space.KNOWN),
        F("ST_Transform", (*_FLAT, _CRS._replace(name="source"), _CRS), GEOMETRY, transformed,
          "The same, from the given CRS"),
    ],
    "Properties": [
        F("ST_X", _FLAT, NUMBER, partial(accessors.point_side, 0), "A point's x; null for other geometry"),
        F("ST_Y", _FLAT, NUMBER, partial(accessors.point_side, 1), "A point's y"),
        F("ST_Z", _ONE, NUMBER, partial(accessors.ordinate, shapely.get_z), "A point's z"),
        F("ST_M", _ONE, NUMBER, partial(accessors.ordinate, shapely.get_m), "A point's m"),
        *(F(f"ST_{name}", _FLAT, NUMBER, partial(accessors.side, number), f"The {name.lower()} of the bounding box")
          for number, name in enumerate(["XMin", "YMin", "XMax", "YMax"])),
        F("ST_GeometryType", _FLAT, TEXT, accessors.type_names, "`ST_Point`, `ST_MultiPolygon` and so on"),
        F("ST_Dimension", _ONE, INTEGER, lambda geom: np.maximum(shapely.get_dimensions(geom), 0),
          "0 for points, 1 for lines, 2 for polygons"),
        F("ST_CoordDim ST_NDims", _ONE, INTEGER, shapely.get_coordinate_dimension, "The numbers in each vertex"),
        F("ST_HasZ", _ONE, BOOLEAN, shapely.has_z, "Whether it has Z"),
        F("ST_HasM", _ONE, BOOLEAN, shapely.has_m, "Whether it has M"),
        F("ST_NPoints", _FLAT, INTEGER, lambda geom: geom.vertex_counts(), "The number of vertices"),
        F("ST_NumPoints", _ONE, INTEGER, partial(accessors.count_in, 1, shapely.get_num_points),
          "The same for a line; null for other geometry"),
        F("ST_NumGeometries", _ONE, INTEGER, lambda geom: shapely.get_num_geometries(geom) * ~shapely.is_empty(geom),
          "The number of members; 0 if it is empty"),
        F("ST_NRings", _ONE, INTEGER, accessors.ring_counts, "The number of shells and holes"),
        F("ST_NumInteriorRings ST_NumInteriorRing", _ONE, INTEGER,
          partial(accessors.count_in, 3, shapely.get_num_interior_rings), "A polygon's holes; null for other geometry"),
        F("ST_IsEmpty", _FLAT, BOOLEAN, lambda geom: np.isnan(geom.boxes().xmin), "Whether it has no vertex"),
        F("ST_IsValid", _ONE, BOOLEAN, is_valid, "Whether it is valid by the OGC's rules"),
        F("ST_IsValidReason", _ONE, TEXT, shapely.is_valid_reason, "`Valid Geometry`, or the fault and its place"),
        F("ST_IsSimple", _ONE, BOOLEAN, accessors.is_simple, "Whether it neither crosses nor touches itself"),
        F("ST_IsClosed", _ONE, BOOLEAN, accessors.is_closed, "Whether each of its lines ends where it starts"),
        F("ST_IsRing", _ONE, BOOLEAN, shapely.is_ring, "Whether it is a closed, simple line"),
    ],
    "Parts": [
        F("ST_GeometryN", _NTH, GEOMETRY, partial(accessors.nth, shapely.get_geometry), "A member, from 1"),
        F("ST_PointN", _NTH, GEOMETRY, accessors.nth_point, "A line's vertex, from 1, or back from -1"),
        F("ST_StartPoint", _ONE, GEOMETRY, accessors.first_vertices, "The first vertex"),
        F("ST_EndPoint", _ONE, GEOMETRY, lambda geom: shapely.get_point(geom, -1), "A line's last vertex"),
        F("ST_ExteriorRing", _ONE, GEOMETRY, shapely.get_exterior_ring, "A polygon's shell, as a line"),
        F("ST_InteriorRingN", _NTH, GEOMETRY, partial(accessors.nth, shapely.get_interior_ring), "A hole, from 1"),
        F("ST_Boundary", _ONE, GEOMETRY, accessors.boundaries, "The rings of polygons, or the ends of lines"),
        F("ST_Points", _ONE, GEOMETRY, accessors.vertices, "All vertices, as a multipoint"),
        F("ST_CollectionExtract", (*_ONE, _option("type", INTEGER)), GEOMETRY, accessors.extracted,
          "The points (1), lines (2) or polygons (3) of a collection as a multi-geometry; by default the highest"),
    ],
    "Measures": [
        F("ST_Area", _FLAT, NUMBER, lambda geom, on_globe: geom.areas(on_globe), "The area of polygons", _MEASURED,
          on_geography=geography.areas),
        F("ST_Length", _FLAT, NUMBER, lambda geom, on_globe: geom.lengths(on_globe),
          "The length of lines; 0 for polygons", _MEASURED, on_geography=partial(geography.lengths, 1)),
        F("ST_Perimeter", _FLAT, NUMBER, lambda geom, on_globe: geom.perimeters(on_globe),
          "The length of all rings; 0 for lines", _MEASURED, on_geography=partial(geography.lengths, 2)),
        F("ST_Distance", _FLATS, NUMBER, lambda a, b, on_globe: a.distances(b, on_globe),
          "The least distance; null if one is empty", _MEASURED),
        F("ST_DistanceSphere", _FLATS, NUMBER, geography.distances_on_sphere,
          "The least distance in metres on a sphere, as geography. One of the two must be a point"),
        F("ST_Azimuth", _FLATS, NUMBER, linear.azimuths,
          "The direction from point to point, in radians clockwise from north", _MEASURED),
        F("ST_HausdorffDistance", _TWO, NUMBER, shapely.hausdorff_distance,
          "The farthest that a vertex of one is from the other", _PLANE),
        F("ST_FrechetDistance", _TWO, NUMBER, shapely.frechet_distance, "The discrete Fréchet distance", _PLANE),
        F("ST_MinimumClearance", _ONE, NUMBER, shapely.minimum_clearance,
          "How far a vertex must move to make it invalid", _PLANE),
        F("ST_MinimumBoundingRadius", _ONE, NUMBER, shapely.minimum_bounding_radius,
          "The radius of the smallest circle around it", _PLANE),
    ],
    "Predicates": [
        *(F("ST_" + name.title().replace("_", ""), _FLATS, BOOLEAN, partial(_relates, name), meaning)
          for name, meaning in _PREDICATES.items()),
        F("ST_DWithin", (*_FLATS, Parameter("distance", DISTANCE)), BOOLEAN,
          lambda a, b, distance: a.is_within(b, distance), "Whether they are at most that far apart"),
        F("ST_OrderingEquals", _TWO, BOOLEAN, shapely.equals_identical, "Whether all vertices are equal, in order"),
        F("ST_Relate", _TWO, TEXT, _solid(matrices), "The DE-9IM matrix"),
        F("ST_Relate", (*_TWO, Parameter("pattern", TEXT, is_constant=True)), BOOLEAN,
          _solid(fit_pattern), "Whether the matrix fits the pattern"),
    ],
    "Set operations": [
        _drawn("ST_Intersection", _TWO, GEOMETRY, partial(edits.overlaid, cut.intersection), "What is in both"),
        _drawn("ST_Union", _TWO, GEOMETRY, partial(edits.combined, shapely.union), "What is in either"),
        F("ST_Union", _LIST, GEOMETRY, union_of_lists, "What is in any"),
        _drawn("ST_Difference", _TWO, GEOMETRY, partial(edits.subtracted, cut.difference), "What is in `a` alone"),
        _drawn("ST_SymDifference", _TWO, GEOMETRY, partial(edits.combined, cut.symmetric_difference),
          "What is in only one"),
        F("ST_UnaryUnion", _ONE, GEOMETRY, partial(edits.overlaid, lambda g: shapely.union_all(g[:, None], axis=1)),
          "The union of its own parts"),
        F("ST_Split", _TWO, GEOMETRY, _solid(edits.split), "The pieces into which `b` cuts `a`"),
        F("ST_SharedPaths", _TWO, GEOMETRY, _solid(shapely.shared_paths),
          "What two lines share, forwards and backwards"),
    ],
    "Derived geometry": [
        F("ST_Buffer", (*_FLAT, Parameter("radius", OFFSET), _option("segments", INTEGER)), GEOMETRY, buffered,
          "All within the radius, with 8 segments for a quarter of a circle by default"),
        F("ST_Buffer", (*_FLAT, Parameter("radius", OFFSET), Parameter("style", TEXT, is_constant=True)), GEOMETRY,
          buffered, "The same, with a style such as `'quad_segs=4 endcap=flat join=mitre mitre_limit=2'`"),
        F("ST_OffsetCurve", (*_ONE, _ASIDE), GEOMETRY, partial(edits.with_amount, shapely.offset_curve),
          "A parallel line, on the left if the distance is positive"),
        F("ST_Centroid", _FLAT, GEOMETRY, lambda geom: shapely.centroid(geom.objects()), "The centre of mass",
          on_geography=geography.centroids),
        F("ST_PointOnSurface", _ONE, GEOMETRY, accessors.points_on_surface, "A point that lies in it"),
        _drawn("ST_Envelope", _ONE, GEOMETRY, hulls.envelopes, "The bounding box; a line or a point if it has no area"),
        _drawn("ST_Expand", (*_ONE, _ASIDE), GEOMETRY, partial(edits.with_amount, hulls.expanded),
          "The bounding box, grown on each side"),
        _drawn("ST_OrientedEnvelope", _ONE, GEOMETRY, shapely.oriented_envelope,
               "The smallest rectangle, at any angle"),
        F("ST_MinimumBoundingCircle", _ONE, GEOMETRY, hulls.bounding_circles,
          "A polygon of 192 edges around the smallest circle that covers it"),
        F("ST_ConvexHull", _FLAT, GEOMETRY, hulls.convex_hulls, "The convex hull", Space.NAMED),
        _drawn("ST_ConcaveHull", (*_ONE, Parameter("ratio", NUMBER, is_constant=True), _option("holes", BOOLEAN)),
          GEOMETRY, hulls.concave_hulls,
          "A hull that covers it, from the tightest (0) to the convex one (1)"),
        _drawn("ST_DelaunayTriangles", _ONE, GEOMETRY, shapely.delaunay_triangles, "Triangles between the vertices"),
        F("ST_TriangulatePolygon", _ONE, GEOMETRY, partial(edits.overlaid, shapely.constrained_delaunay_triangles),
          "Triangles that fill it"),
        _drawn("ST_VoronoiPolygons", _ONE, GEOMETRY, shapely.voronoi_polygons, "The area nearest to each vertex"),
        F("ST_BuildArea", _ONE, GEOMETRY, lambda geom: accessors.or_null(shapely.build_area(geom), geom),
          "The area that its lines enclose; null if there is none"),
        F("ST_Node", _ONE, GEOMETRY, _solid(edits.noded), "Its lines, split where they meet"),
        F("ST_ClosestPoint", _FLATS, GEOMETRY, linear.closest_points, "The point of `a` nearest to `b`", _MEASURED),
        F("ST_ShortestLine", _FLATS, GEOMETRY, linear.shortest_lines, "The shortest line from `a` to `b`", _MEASURED),
    ],
    "Along lines": [
        F("ST_LineInterpolatePoint", (_LINE, *_numbers("fraction")), GEOMETRY, linear.interpolated,
          "The point at a fraction of the length", _MEASURED),
        F("ST_LineLocatePoint", (_LINE, Parameter("point", FLAT)), NUMBER, linear.located,
          "The fraction at which the line is nearest to the point", _MEASURED),
        F("ST_LineSubstring", (_LINE, *_numbers("start end")), GEOMETRY, linear.substrings,
          "The stretch between two fractions", _MEASURED),
        F("ST_LineMerge", (*_ONE, _option("directed", BOOLEAN)), GEOMETRY, edits.merged_lines,
          "Its lines, joined end to end"),
    ],
    "Edits": [
        F("ST_MakeValid", _ONE, GEOMETRY, shapely.make_valid, "A valid geometry with all its vertices"),
        F("ST_Simplify", (*_ONE, _TOLERANCE), GEOMETRY, edits.simplified,
          "By Douglas-Peucker. Lines and rings that collapse are dropped, and it is null if all do"),
        F("ST_SimplifyPreserveTopology", (*_ONE, _TOLERANCE), GEOMETRY, edits.simplified_safely,
          "The same, but no ring collapses or crosses another"),
        F("ST_Segmentize", (*_ONE, Parameter("length", DISTANCE)), GEOMETRY, edits.segmentized,
          "With no edge longer than that", on_geography=geography.segmentized),
        F("ST_Snap", (*_TWO, _IN_PLANE), GEOMETRY, edits.snapped,
          "`a`, drawn to the near vertices of `b`"),
        F("ST_ReducePrecision", (*_ONE, _IN_PLANE._replace(name="grid")), GEOMETRY, edits.rounded,
          "Rounded to a grid, and still valid"),
        F("ST_RemoveRepeatedPoints", (*_ONE, _IN_PLANE._replace(is_optional=True)), GEOMETRY, edits.without_repeats,
          "Without vertices that repeat the one before, and points that repeat another"),
        F("ST_Reverse", _ONE, GEOMETRY, shapely.reverse, "With its vertices in reverse"),
        F("ST_Normalize", _ONE, GEOMETRY, shapely.normalize, "With parts and vertices in a standard order"),
        F("ST_ForcePolygonCCW", _ONE, GEOMETRY, shapely.orient_polygons, "With shells anticlockwise"),
        F("ST_ForcePolygonCW", _ONE, GEOMETRY, partial(shapely.orient_polygons, exterior_cw=True),
          "With shells clockwise"),
        F("ST_Force2D", _ONE, GEOMETRY, shapely.force_2d, "Without Z and M"),
        F("ST_Force3D ST_Force3DZ", (*_ONE, Parameter("z", NUMBER, is_optional=True)), GEOMETRY, edits.with_z,
          "With this Z, or 0, if it has none, and without M"),
        F("ST_FlipCoordinates", _ONE, GEOMETRY, lambda geom: edits.moved(geom, lambda x, y, _: (y, x)),
          "With x and y swapped"),
        F("ST_Translate", (*_ONE, *_numbers("dx dy")), GEOMETRY,
          lambda geom, dx, dy: edits.affine(geom, 1, 0, 0, 1, dx, dy), "With these added to its coordinates"),
        F("ST_Scale", (*_ONE, *_numbers("fx fy")), GEOMETRY,
          lambda geom, fx, fy: edits.affine(geom, fx, 0, 0, fy, 0, 0), "With its coordinates multiplied"),
        F("ST_Rotate", (*_ONE, *_numbers("radians")), GEOMETRY, edits.rotated, "Turned anticlockwise about (0, 0)"),
        F("ST_Rotate", (*_ONE, *_numbers("radians x y")), GEOMETRY, edits.rotated, "The same, about (x, y)"),
        F("ST_Affine", (*_ONE, *_numbers("a b d e dx dy")), GEOMETRY, edits.affine,
          "With each vertex at `(a*x + b*y + dx, d*x + e*y + dy)`"),
    ],
}
# fmt: on


def _by_name() -> dict[str, list[F]]:
    overloads = defaultdict(list)
    for function in (function for section in SECTIONS.values() for function in section):
        for name in function.names.lower().split():
            overloads[name].append(function)
    return dict(overloads)


FUNCTIONS = _by_name()
# These give the vertices of geography as the user gave them. All others follow its edges over the globe.
BY_VERTICES = {
    function.name
    for section in ("Text and bytes", "Reference systems", "Properties", "Parts")
    for function in SECTIONS[section]
}
