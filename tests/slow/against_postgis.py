"""Runs every ST_ function, in every overload, in geodist and in a real PostGIS: `make test-postgis`."""

import re
from itertools import product

import numpy as np
import postgis_server
import pyarrow as pa
import pytest
import shapely
from geometries import INVALID, ODDITIES, awkward
from postgis_differences import INTENDED, SPELLINGS, Case

import geodist as gd
from geodist.expressions.syntax import SPATIAL_AGGREGATES
from geodist.geometry.functions.registry import SECTIONS

PAIRED = [
    None,
    "POINT EMPTY",
    "LINESTRING EMPTY",
    "POLYGON EMPTY",
    "GEOMETRYCOLLECTION EMPTY",
    "POINT (2 0)",
    "POINT Z (1 2 3)",
    "POINT M (3 1 4)",
    "MULTIPOINT ((0 0), (1 2), (1 2), (10 1))",
    "LINESTRING (0 0, 3 0, 3 5)",
    "LINESTRING (4 4, 4 4)",
    "LINESTRING ZM (-1 1 5 6, 2 1 7 8, 6 3 9 20)",
    "MULTILINESTRING ((3 0, 4 0))",
    "MULTILINESTRING ((0 3, 5 3), (2 -1, 2 6))",
    "POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0))",
    "POLYGON ((0 0, 4 4, 4 0, 0 4, 0 0))",
    "MULTIPOLYGON (((1 1, 9 1, 9 8, 1 9, 1 1), (2 2, 2 3, 3 3, 2 2)))",
    "GEOMETRYCOLLECTION (POINT (7 7), LINESTRING (0 0, 6 0), POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0)))",
    "GEOMETRYCOLLECTION (POLYGON ((1 1, 5 1, 5 5, 1 1)), POLYGON ((2 0, 6 0, 6 3, 2 3, 2 0)))",
]
SINGLE = [
    *dict.fromkeys([*PAIRED, *ODDITIES, *INVALID]),
    *(f"{kind} EMPTY" for kind in ("MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "POINT Z", "LINESTRING M")),
    "MULTIPOINT ((1 1))",
    "MULTIPOINT ZM ((5 1 2 3), (1 1 4 5), (5 1 2 3))",
    "LINESTRING (2 -1, 2 5)",
    "LINESTRING (0 0, 4 4, 4 0, 0 4)",
    "LINESTRING (0 0, 1 0.1, 2 0, 2.2 0.1, 5 3, 5.1 3)",
    "LINESTRING M (0 0 1, 1 0.1 2, 4 0 3, 4 0 4, 4 3 9)",
    "LINESTRING Z (0 0 0, 4 0 1, 4 4 2, 0 0 3)",
    "LINESTRING ZM (0 0 1 2, 4 0 3 4, 4 4 5 6, 0 0 1 2)",
    "MULTILINESTRING (EMPTY, (0 0, 3 0))",
    "MULTILINESTRING ((0 0, 1 1), (2 0, 1 1), (2 0, 7 0))",
    "MULTILINESTRING M ((0 0 1, 1 1 2), (1 1 2, 5 0 3))",
    "POLYGON ((0 0, 10 0, 10 10, 0 10, 0 0), (1 1, 1 2, 2 2, 2 1, 1 1))",
    "POLYGON ((2 0, 4 0, 4 4, 2 1, 0 4, 0 0, 2 0))",
    "POLYGON Z ((0 0 1, 0 5 2, 6 5 3, 6 0 4, 0 0 1))",
    "POLYGON M ((0 0 1, 6 0 2, 6 5 3, 0 0 1), (3 1 7, 5 1 8, 5 3 9, 3 1 7))",
    "MULTIPOLYGON (((0 0, 4 0, 4 4, 0 4, 0 0)))",
    "MULTIPOLYGON (((0 0, 9 0, 9 9, 0 0)), ((20 0, 20.1 0, 20 0.1, 20 0)))",
    "GEOMETRYCOLLECTION (POINT (1 1))",
    "GEOMETRYCOLLECTION (LINESTRING (0 0, 1 1))",
    "GEOMETRYCOLLECTION (POINT (1 1), POLYGON EMPTY)",
    "GEOMETRYCOLLECTION (LINESTRING (0 0, 4 4, 4 0, 0 4), POLYGON ((0 0, 4 4, 4 0, 0 4, 0 0)))",
    "GEOMETRYCOLLECTION (GEOMETRYCOLLECTION (MULTIPOINT ((1 1), (2 5))), LINESTRING (0 0, 2 1, 1 3, 0 0))",
    "GEOMETRYCOLLECTION ZM (POINT ZM (1 1 2 3), LINESTRING ZM (0 0 1 2, 5 1 3 4))",
    *(shape.wkt for shape in awkward(5, 12)[:12] if shapely.get_num_coordinates(shape) < 300),
]
ON_THE_GLOBE = [
    None,
    "POLYGON EMPTY",
    *(f"POINT ({place})" for place in ["-22.6 64", "179 0.5", "180 5", "-180 5", "0 90", "70 90", "3 52", "100 -85"]),
    "MULTIPOINT ((178 3), (-177 -2))",
    "LINESTRING (-118.4 33.9, 2.6 49)",
    "LINESTRING (170 10, -170 40, -160 -30)",
    "LINESTRING (-40 -30, 40 30)",
    "LINESTRING (10 80, -170 75)",
    "LINESTRING Z (7 51 1, 7.01 51.001 2, 7.3 51 3)",
    "POLYGON ((170 -10, -170 -10, -170 10, 170 10, 170 -10), (175 -5, -175 -5, -175 -1, 175 -5))",
    "POLYGON ((-20 51, 20 51, 20 60, -20 60, -20 51))",
    "POLYGON ((0 70, 120 72, -120 74, 0 70))",
    "POLYGON ((10 -60, -100 -65, 140 -70, 10 -60))",
    "POLYGON ((60 10, 110 10, 0 90, 60 10))",
    "POLYGON ((0 -90, 150 -70, -160 -75, 0 -90))",
    "MULTIPOLYGON (((7 51, 7.001 51, 7.001 51.001, 7 51)), ((8 50, 9 50, 9 50.5, 8 50)))",
    "GEOMETRYCOLLECTION (POINT (1 1), LINESTRING (-60 50, 30 55))",
]
TABLES = {
    "one": [(a, a) for a in SINGLE],
    "two": list(product(PAIRED, repeat=2)),
    "globe": list(product(ON_THE_GLOBE, repeat=2)),
}

# The arguments to try, by the name of the parameter or else by its kind.
SAMPLES = {
    "number": ["1.5"],
    "boolean": ["true", "false"],
    "distance": ["0.5", "3.5"],
    "signed distance": ["1", "0", "-1"],
    "list of geometries": ["ARRAY[a, b]", "ARRAY[a]"],
    "bytes": ["ST_AsBinary(a)"],
    "text": ["wkt"],
    "CRS": ["3857"],
    "source": ["'EPSG:25832'"],
    "y": ["-2"],
    "xmin": ["-1", "1.5"],
    "ymax": ["7"],
    "n": ["1", "2", "0", "-1"],
    "type": ["0", "1", "2", "3"],
    "decimals": ["0", "3"],
    "segments": ["2"],
    "style": ["'endcap=flat join=mitre mitre_limit=2'", "'quad_segs=3 endcap=square join=bevel'"],
    "pattern": ["'T********'", "'t*f**f***'"],
    "ratio": ["0.3", "1"],
    "fraction": ["0", "0.3", "1"],
    "start": ["0", "0.25"],
    "end": ["0.25", "1"],
    "tolerance": ["0", "0.5", "3.5"],
}
INSTEAD = {
    "ST_GeomFromGeoJSON(wkt)": "ST_GeomFromGeoJSON(ST_AsGeoJSON(a))",
    "ST_Transform(a, 3857)": "ST_Transform(ST_SetSRID(a, 25832), 3857)",
}
OTHER_CALLS = {
    "ST_AsGeoJSON": ["ST_AsGeoJSON(ST_SetSRID(a, 25832))"],
    "ST_SRID": ["ST_SRID(ST_SetSRID(a, 25832))", "ST_SRID('SRID=3857;POINT (1 2)'::geometry)"],
    "ST_MakeLine": ["ST_MakeLine(ARRAY[b, a, a])"],
}


def calls():
    """Each call, with the table that it reads."""
    for function in (function for section in SECTIONS.values() for function in section):
        if function.name == "ST_DistanceSphere":  # It is among the calls on geography.
            continue
        shapes = iter("ab")
        samples = [
            [next(shapes)] if p.shown_kind == "geometry" else SAMPLES.get(p.name) or SAMPLES[p.kind]
            for p in function.parameters
        ]
        least = sum(not parameter.is_optional for parameter in function.parameters)
        for name, count in product(function.names.split(), range(least, len(samples) + 1)):
            for arguments in product(*samples[:count]):
                call = f"{name}({', '.join(arguments)})"
                yield INSTEAD.get(call, call)
        yield from OTHER_CALLS.get(function.name, ())


def aggregates():
    for name, kind in SPATIAL_AGGREGATES.items():
        yield f"{name}(a ORDER BY place)" if kind in ("line", "collect") else f"{name}(a)"


@pytest.fixture(scope="module")
def both():
    with postgis_server.running() as server, gd.connect(threads=1) as db:
        for name, rows in TABLES.items():
            texts = pa.table({"id": range(len(rows)), "wkt": [a for a, _ in rows], "other": [b for _, b in rows]})
            db.create_table(f"{name}_texts", texts)
            listed = ", ".join(f"({i}, {a!r}, {b!r})".replace("None", "NULL") for i, (a, b) in enumerate(rows))
            server.run(f"CREATE TABLE {name}_texts AS SELECT * FROM (VALUES {listed}) v(id, wkt, other)")
        for statement in [
            *(f"{t} AS SELECT id, wkt, other, wkt::geometry AS a, other::geometry AS b FROM {t}_texts" for t in TABLES),
            "groups AS SELECT id, 1 AS place, a FROM two UNION ALL SELECT id, 2, b FROM two",
        ]:
            db.sql(f"CREATE TABLE {statement}")
            server.run(f"CREATE TABLE {statement}")
        yield db, server


def our_answers(db, call, table, ids):
    """Halves the rows until those that are refused stand alone."""
    grouping = "GROUP BY id" if table == "groups" else ""
    query = f"SELECT {call} FROM {table} WHERE id BETWEEN {ids[0]} AND {ids[-1]} {grouping} ORDER BY id"
    try:
        return db.sql(query).to_arrow()[0].to_pylist()
    except gd.GeodistError as error:
        if len(ids) == 1:
            return [error]
    return [answer for half in np.array_split(ids, 2) for answer in our_answers(db, call, table, half)]


def read(kind, text):
    if text is None or kind == "text":
        return text
    if kind in ("geometry", "geography", "box2d", "bytea"):
        return bytes.fromhex(text.removeprefix("\\x"))
    return text == "true" if kind == "boolean" else float(text)


def as_shape(value):
    """Rings are closed. What GEOS still cannot read, such as a line of one vertex, stays bytes."""
    shape = shapely.from_wkb(value, on_invalid="fix") if isinstance(value, bytes) else None
    return value if shape is None else shape


def agree(ours, theirs):
    """To nine digits, but in the same types, dimensions and order of vertices. Writers differ in their spaces."""
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return ours == pytest.approx(theirs, rel=1e-9, abs=1e-9)
    ours, theirs = (re.split(r"(-?\b\d+\.?\d*(?:e[-+]?\d+)?\b)", str(value)) for value in (ours, theirs))
    numbers = [[float(number) for number in words[1::2]] for words in (ours, theirs)]
    rest = ["|".join(words[::2]).replace(" ", "") for words in (ours, theirs)]
    return rest[0] == rest[1] and np.allclose(*numbers, rtol=1e-9, atol=1e-9)


def differences(both, call, table):
    """Where PostGIS refuses a row, geodist may refuse it too or give an answer."""
    db, server = both
    name, _, arguments = call.partition("(")
    rows = TABLES.get(table, TABLES["two"])
    number = float([*re.findall(r", (-?[\d.]+)", arguments), 0][0])
    spelled = SPELLINGS.get(name.lower(), name + "({})").format(arguments[:-1])
    theirs = server.answers(spelled, table, range(len(rows)))
    assert any(kind != "error" for kind, _ in theirs), f"PostGIS refuses every row: {theirs[-1]}"
    for row, found, (kind, text) in zip(rows, our_answers(db, call, table, range(len(rows))), theirs, strict=True):
        if kind != "error":
            given = shapely.from_wkt([each for each in row[: 1 if table == "one" else 2] if each]).tolist()
            case = Case(name.lower(), given, number, as_shape(found), as_shape(read(kind, text)))
            if not agree(case.ours, case.theirs) and not any(is_intended(case) for is_intended in INTENDED):
                yield f"{' | '.join(map(str, dict.fromkeys(row)))}\n    ours {case.ours}\n  theirs {case.theirs}"


@pytest.mark.parametrize("call", dict.fromkeys(calls()))
def test_function(both, call):
    found = list(differences(both, call, "two" if re.search(r"\bb\b", call) else "one"))
    assert not found, "\n".join(found)


@pytest.mark.parametrize("call", list(aggregates()))
def test_aggregate(both, call):
    found = list(differences(both, call, "groups"))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("call", "share", "margin"),
    [
        ("ST_Distance({a}, {b})", 2e-5, 1),
        ("ST_Distance({a}, 'LINESTRING (-170 60, 150 20)')", 2e-5, 1),
        ("ST_Distance({a}, 'POINT (100 20)', false)", 1e-6, 1),
        ("ST_DistanceSphere({a}::geometry, 'SRID=4326;POINT (-30 -5)')", 1e-6, 1),
        ("ST_DWithin({a}, {b}, 600000)", 0, 0),
        ("ST_DWithin({a}, {b}, 600000, true)", 0, 0),
        ("ST_Intersects({a}, {b})", 0, 0),
        ("ST_Covers({a}, CASE WHEN other LIKE 'POINT%5%' AND wkt LIKE 'POLYGON%' THEN {b} END)", 0, 0),
        ("ST_Length({a})", 1e-6, 0),
        ("ST_Perimeter(CASE WHEN wkt NOT LIKE 'GEO%' THEN {a} END)", 1e-6, 0),
        ("ST_Area({a})", 1e-5, 0),
        ("ST_Azimuth({a}, CASE WHEN ST_Distance({a}, {b}) > 1 THEN {b} END)", 1e-9, 1e-9),
        ("ST_NPoints(ST_Segmentize({a}, 100000)::geometry)", 0, 0),
        ("ST_NPoints({a}::geometry)", 0, 0),
        ("ST_Distance(ST_Centroid(CASE WHEN wkt NOT LIKE 'POLYGON ((60%' THEN {a} END), 'POINT (100 20)')", 0.01, 0),
        ("ST_Area(ST_Buffer(CASE WHEN wkt LIKE 'POINT%' THEN {a} END, 5000))", 0.01, 0),
    ],
)
def test_geography(both, call, share, margin):
    """Left out: the lines that PostGIS counts in a collection's perimeter, and its rough centroid of a vast polygon."""
    db, server = both
    call, rows = call.format(a="a::geography", b="b::geography"), TABLES["globe"]
    theirs, ours = server.answers(call, "globe", range(len(rows))), our_answers(db, call, "globe", range(len(rows)))
    assert sum(kind != "error" for kind, _ in theirs) > 50
    found = [
        f"{row}: {answer} and not {text}"
        for row, answer, (kind, text) in zip(rows, ours, theirs, strict=True)
        if kind != "error" and answer != (text and pytest.approx(read(kind, text), rel=share, abs=margin))
        # PostGIS can take a polygon at a pole to hold what lies on the far side of the globe.
        if not (call.startswith("ST_Distance") and text == "0" and answer > 9e6)
    ]
    assert not found, "\n".join(found)
