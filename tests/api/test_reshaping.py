import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from geometries import awkward, brute_force, frame, pairs

import geodist as gd

BOW_TIE = shapely.from_wkt("POLYGON ((0 0, 8 8, 8 0, 0 8, 0 0))")
PARTITIONS = [gd.AdaptiveGrid(1), gd.AdaptiveGrid(9), gd.CellGrid(0, 0, 5, 5, 8, 5), gd.Hash("id", 3)]


@pytest.fixture
def many_rounds(tune):
    tune(union_task_bytes=500)


def assert_alike(found, expected):
    assert found.is_valid
    assert found.area == pytest.approx(expected.area, rel=1e-9)
    assert found.length == pytest.approx(expected.length, rel=1e-9)
    assert shapely.get_num_geometries(found) == shapely.get_num_geometries(expected)
    assert found.symmetric_difference(expected).area <= 1e-9 * expected.area


def scattered(seed, count=240):
    """Boxes that touch, overlap or lie alone; lines on a lattice; and points that repeat."""
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 40, (count, 2))
    ends = corners + rng.integers(1, 6, (count, 2))
    kinds = rng.choice(["area", "area", "line", "point"], count)
    made = {"area": shapely.box(*corners.T, *ends.T), "line": shapely.linestrings(np.stack([corners, ends], axis=1))}
    shapes = np.select([kinds == kind for kind in made], list(made.values()), shapely.points(corners // 4))
    return frame(shapes, kind=kinds, size=rng.integers(0, 9, count), key=pd.array(rng.choice([1, 2, None], count)))


@pytest.mark.parametrize("partition", PARTITIONS)
def test_dissolve_equals_geopandas(db, many_rounds, partition):
    data = scattered(partition.slots).astype({"key": "Int64"})
    table = db.create_table("t", data, partition=partition)
    for by, options in [
        ("kind", {}),
        (["kind", "key"], {"aggfunc": {"size": "sum", "id": "last"}, "dropna": False}),
        (["kind", "key"], {"aggfunc": "mean"}),
    ]:
        found = table.dissolve(by, **options).sort(by).to_geopandas()
        expected = data.dissolve(by, as_index=False, **options)
        assert (found.columns.tolist(), found.crs) == (expected.columns.tolist(), data.crs)
        attributes = (each.drop(columns="geometry").convert_dtypes() for each in (found, expected))
        pd.testing.assert_frame_equal(*attributes, check_dtype=False)
        for each in zip(found.geometry, expected.geometry, strict=True):
            assert_alike(*each)
    [whole] = table.filter("kind <> 'line'").dissolve().to_geopandas().geometry
    assert_alike(whole, data[data["kind"] != "line"].union_all())


def test_small_clusters_unite_to_the_same_bytes_under_any_partitioning(db):
    discs = frame(shapely.buffer(shapely.points(np.random.default_rng(0).uniform(0, 40, (200, 2))), 1.3, quad_segs=2))
    tables = (db.create_table(f"t{i}", discs, partition=partition) for i, partition in enumerate(PARTITIONS))
    assert len({table.dissolve().to_arrow()["geometry"][0].as_py() for table in tables}) == 1


def test_a_union_takes_several_rounds_on_a_cluster(tmp_path, client, many_rounds):
    data = scattered(5, 600).query("kind == 'area'")
    with gd.connect(tmp_path / "db", cluster=client) as db:
        whole = db.create_table("t", data, partition=gd.AdaptiveGrid(16)).dissolve()
        assert "Unite neighbours in 16 partitions" in whole.explain() and "in 4 partitions" in whole.explain()
        assert_alike(whole.to_geopandas().geometry[0], data.union_all())


def test_unions_of_heaps_of_nothing_and_of_invalid_rows(db):
    heap = shapely.buffer(shapely.points(np.random.default_rng(0).random((300, 2))), 5, quad_segs=2)
    shapes = [*heap, *[shapely.Point(1, 1)] * 300, BOW_TIE, None, shapely.Polygon(), None]
    keys = ["heap"] * 300 + ["point"] * 300 + ["tie", "null", "empty", "empty"]
    table = db.create_table("t", frame(shapes, key=keys), partition=gd.AdaptiveGrid(2))
    with pytest.warns(UserWarning, match="1 invalid"):
        found = table.dissolve("key").to_geopandas().set_index("key").geometry
    assert_alike(found["heap"], shapely.union_all(heap))
    assert (found["point"], found["tie"].area, found["null"]) == (shapely.Point(1, 1), 32, None)
    assert found["empty"].is_empty
    nothing = table.filter("id < 0")
    assert nothing.dissolve().count() == nothing.dissolve("key").to_arrow().num_rows == 0
    all_three = nothing.agg(a="ST_Union(geometry)", b="ST_Collect(geometry)", c="ST_Extent(geometry)")
    assert all_three.to_arrow().to_pylist() == [dict.fromkeys("abc")]


@pytest.mark.parametrize("partition", PARTITIONS[1::2])
def test_spatial_aggregates_mix_with_others(db, partition):
    data = scattered(0, 90)
    table = db.create_table("t", data.drop(columns="key"), partition=partition)
    grouped = table.group_by("kind").agg(
        small="ST_Union_Agg(geometry) FILTER (size < 4)",
        zone="ST_Area(ST_Union(ST_Buffer(geometry, 1))) / count(*)",
        middle="median(size)",
        all="ST_Collect(array_agg(geometry))",
        ordered="ST_Collect_Agg(geometry ORDER BY id)",
        box="ST_Extent(geometry) FILTER (size > 2)",
        path="ST_MakeLine(ST_Centroid(geometry) ORDER BY id)",
    )
    found = grouped.to_geopandas().set_index("kind")
    assert {found[name].crs for name in ("small", "all", "ordered", "box", "path")} == {data.crs}
    for kind, rows in data.groupby("kind"):
        row = found.loc[kind]
        assert_alike(row["small"], rows[rows["size"] < 4].union_all())
        assert row["zone"] == pytest.approx(rows.buffer(1, 8).union_all().area / len(rows))
        assert row["middle"] == rows["size"].median()
        assert list(row["all"].geoms) == sorted(rows.geometry, key=shapely.to_wkb)
        assert list(row["ordered"].geoms) == list(rows.geometry)
        assert row["box"].equals(shapely.box(*rows[rows["size"] > 2].total_bounds))
        assert row["path"] == shapely.LineString(rows.centroid.tolist())


@pytest.mark.parametrize("partition", PARTITIONS[1:])
def test_clip_equals_shapely(db, partition):
    shapes = awkward(partition.slots, 40)
    shapes = shapes[shapely.is_valid(shapes) | shapely.is_missing(shapes)]
    table = db.create_table("t", frame(shapes), partition=partition)
    halves = frame([shapely.box(2, 2, 6, 9), shapely.box(6, 2, 9, 7)])
    mask, stored = halves.union_all(), db.create_table("mask", halves)
    inside = shapely.intersection(shapes, mask)
    met = shapely.intersects(shapes, mask)
    alike = met & (
        (shapely.get_dimensions(inside) == shapely.get_dimensions(shapes)) | (shapely.get_type_id(shapes) == 7)
    )
    for given, keeps in [(mask, True), (halves, False), (stored, True)]:
        found = table.clip(given, keep_geom_type=keeps).sort("id").to_geopandas()
        rows = np.flatnonzero(alike if keeps else met)
        assert (found.columns.tolist(), found["id"].tolist()) == (["id", "geometry"], rows.tolist())
        np.testing.assert_allclose(found.area, shapely.area(inside[rows]))
        untouched = shapely.covered_by(shapes[rows], mask)
        assert shapely.equals_identical(found.geometry[untouched].array, shapes[rows][untouched]).all()
    assert table.clip(stored.filter("id < 0")).count() == table.clip((5000, 0, 5001, 1)).count() == 0


def test_clip_leaves_no_strays_and_counts_repairs(db):
    hook = shapely.box(2, 0, 9, 1).union(shapely.box(8, 0, 9, 4)).union(shapely.box(4, 3, 9, 4))
    table = db.create_table("t", frame([shapely.box(4, 0, 5, 1), shapely.box(4, 4, 5, 5), hook, BOW_TIE]))
    with pytest.warns(UserWarning, match="1 invalid"):
        found = table.clip((0, 0, 4, 4)).sort("id").to_geopandas()
    assert (found["id"].tolist(), found.area.tolist()) == ([2, 3], [2, 8])
    assert found.geom_type.str.endswith("Polygon").all()
    assert table.filter("id = 3").to_geopandas().geometry[0] == BOW_TIE


def test_a_buffered_or_transformed_table_joins_by_its_new_place(db):
    points = shapely.points(np.random.default_rng(0).uniform(0, 12, (60, 2)))
    table = db.create_table("t", frame(points), partition=gd.CellGrid(0, 0, 2, 2, 6, 36))
    grown = table.assign(geometry="ST_Buffer(geometry, '3 m')")
    expected = brute_force(shapely.buffer(points, 3, quad_segs=8), points, "intersects")
    assert pairs(grown.sjoin(table)) == pairs(grown.to_crs(4326).sjoin(table.to_crs("OGC:CRS84"))) == expected


def test_to_crs_equals_geopandas(db):
    shapes = shapely.from_wkt(["POINT Z (7 51 80)", None, "POINT EMPTY", "POLYGON ((7 51, 8 51, 8 52, 7 51))"])
    data = frame(shapes, 4326)
    found = db.create_table("t", data).to_crs(epsg=31467).sort("id").to_geopandas()
    assert found.crs == "EPSG:31467" and found.geometry[0].z == 80
    assert found.to_wkt(rounding_precision=4).equals(data.to_crs(31467).to_wkt(rounding_precision=4))


def test_set_crs_and_set_geometry(db):
    table = db.create_table("t", frame(shapely.points(range(20), 0), None), partition=gd.AdaptiveGrid(4))
    both = table.set_crs(3857).assign(far="ST_Translate(geometry, 100, 0)").set_geometry("far")
    assert both.crs == "EPSG:3857" and both.to_geopandas().active_geometry_name == "far"
    assert both.filter_bbox((100, 0, 104, 0)).count() == 5
    assert db.create_table("both", both).total_bounds.tolist() == [100, 0, 119, 0]
    assert both.dissolve().to_geopandas()["geometry"].crs == "EPSG:3857"


def test_refusals(db):
    table = db.create_table("t", frame([shapely.Point(7, 951)], 4326, tags=[[1]]))
    bare = table.set_crs(None, allow_override=True)
    for call, message in [
        (lambda: bare.to_crs(3857), "no CRS.*set_crs"),
        (lambda: table.to_crs("nonsense"), "Unknown CRS"),
        (lambda: table.to_crs(), "one CRS"),
        (lambda: table.to_crs(25832).to_arrow(), r"Cannot transform \(7.0, 951.0\)"),
        (lambda: table.set_crs(3857), "allow_override"),
        (lambda: table.set_geometry("id"), "not geometry"),
        (lambda: table.clip(frame([BOW_TIE])), r"table.to_crs\('EPSG:4326'\)"),
        (lambda: table.clip(table.drop("geometry")), "needs a geometry"),
        (lambda: table.dissolve("id", "fist"), "Did you mean 'first'"),
        (lambda: table.dissolve("id", {"id": "sum"}), "is a key"),
        (lambda: table.dissolve("geometry"), "cannot be one of its keys"),
        (lambda: table.dissolve("tags"), "cannot be a key"),
        (lambda: table.agg(x="ST_Union(id)"), "aggregates geometry"),
        (lambda: table.agg(x="ST_MakeLine(geometry)"), "ORDER BY"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:.*invalid")
@pytest.mark.parametrize("layer", ["landuse", "waterways"])
def test_real_extracts_dissolve_as_in_geopandas(db, data, layer):
    rows = gpd.read_file(data / "bbbike-guelph" / f"{layer}.shp", columns=["type"]).to_crs(32617)
    table = db.create_table("t", rows, partition=gd.AdaptiveGrid(6))
    expected = rows.set_geometry(rows.make_valid(method="structure", keep_collapsed=False)).dissolve("type").geometry
    found = table.dissolve("type").sort("type").to_geopandas()
    assert found["type"].tolist() == expected.index.tolist()
    for each in zip(found.geometry, expected, strict=True):
        assert_alike(*each)
