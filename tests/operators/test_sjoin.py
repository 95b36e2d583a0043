"""A spatial join's rows depend on neither partitioning nor strategy."""

from collections import Counter

import geopandas as gpd
import numpy as np
import pytest
import shapely
from geometries import awkward, brute_force, frame, pairs

import geodist as gd
from geodist.geometry.joins.predicates import PREDICATES

TILINGS = [
    gd.CellGrid(0, 0, 1, 1, 12, 5),
    gd.CellGrid(2, 2, 4, 4, 2, 4),
    gd.CellGrid(0.1, 0.1, 0.3, 0.7, 40, 8),
    gd.CellGrid(100, 100, 1, 1, 3),
    gd.AdaptiveGrid(7),
    gd.AdaptiveGrid(33),
]


@pytest.mark.parametrize("seed", range(len(TILINGS)))
def test_tilings_and_strategies(db, seed):
    left, right = awkward(seed, 50, invalid=True), awkward(seed + 6, 30, invalid=True)
    a = db.create_table("a", frame(left), partition=TILINGS[seed])
    same = db.create_table("same", frame(right), partition=a.partitioning)
    other = db.create_table("other", frame(right), partition=TILINGS[seed - 1])
    assert sorted(a.to_geopandas()["id"]) == list(range(len(left)))
    for predicate in ("intersects", *PREDICATES[1 + seed :: len(TILINGS)]):
        expected, converse = brute_force(left, right, predicate), brute_force(right, left, predicate)
        for b, strategy in [(same, "copartitioned"), (other, "broadcast"), (other, "repartition")]:
            assert pairs(a.sjoin(b, predicate=predicate, strategy=strategy)) == expected, (predicate, strategy)
            assert pairs(b.sjoin(a, predicate=predicate, strategy=strategy)) == converse, (predicate, strategy)
        assert a.sjoin(other, predicate=predicate).count() == len(expected)


@pytest.mark.parametrize("strategy", [None, "broadcast", "repartition"])
def test_joins_of_joins(db, strategy, tune):
    tune(batch_pairs=500)
    shapes = awkward(1, 12)
    table = db.create_table("t", frame(shapes), partition=TILINGS[0])
    once = brute_force(shapes, shapes, "intersects")
    partners = Counter(row for row, _ in once)
    joined = table.sjoin(table)
    twice = joined.sjoin(joined, strategy=strategy)
    assert twice.columns == ["id", "geometry", "id_right", "id_right_right", "id_right_right_right"]
    assert Counter(pairs(twice, "id", "id_right_right")) == {(i, j): partners[i] * partners[j] for i, j in once}
    assert table.sjoin(joined, strategy=strategy).count() == sum(partners[j] for _, j in once)


@pytest.mark.parametrize("strategy", ["copartitioned", "broadcast", "repartition"])
def test_filters_around_a_join(db, strategy):
    left, right = awkward(0), awkward(1)
    a = db.create_table("a", frame(left), partition=TILINGS[0])
    b = db.create_table("b", frame(right), partition=TILINGS[0])
    window = shapely.box(2, 3, 5, 9)
    near = shapely.intersects(left, window)
    expected = [(i, j) for i, j in brute_force(left, right, "intersects") if near[i] and j % 3 and i + j > 40]
    before = a.filter_geometry(window).sjoin(b.filter("id % 3 <> 0"), strategy=strategy)
    after = a.sjoin(b, strategy=strategy).filter("id_right % 3 <> 0").filter_geometry(window)
    for joined in (before, after):
        assert pairs(joined.filter("id + id_right > 40")) == expected


def test_box_at_the_far_end_of_a_joined_road(db):
    grid = gd.CellGrid(0, 0, 1, 1, 10, 10)
    roads = db.create_table("roads", frame([shapely.LineString([(0.5, 0.5), (9.5, 0.5)])]), partition=grid)
    rivers = db.create_table("rivers", frame([shapely.LineString([(3.5, 0), (3.5, 0.9)])]), partition=grid)
    assert roads.sjoin(rivers).filter_bbox((9, 0, 10, 1)).count() == 1
    assert roads.sjoin(rivers).filter("id = id_right").filter_bbox((9, 0, 10, 1)).count() == 1


@pytest.mark.parametrize("strategy", [None, "broadcast", "repartition"])
def test_nothing_to_join_keeps_the_schema(db, strategy):
    full = db.create_table("full", frame(awkward(0, 5)), partition=TILINGS[0])
    empty = db.create_table("empty", frame([]))
    for nothing in (empty, full.filter_bbox((5e9, 5e9, 6e9, 6e9)), full.filter("false")):
        for joined in (full.sjoin(nothing, strategy=strategy), nothing.sjoin(full, strategy=strategy)):
            result = joined.to_geopandas()
            assert (list(result), len(result), result.crs) == (["id", "geometry", "id_right"], 0, "EPSG:25832")
            assert joined.count() == 0
            assert np.isnan(joined.total_bounds).all()
            assert "Spatial join" in joined.explain()


def test_half_of_all_rows_at_one_point(db, tune):
    tune(partition_bytes=1)
    rng = np.random.default_rng(0)
    points = shapely.points(np.concatenate([np.full((3000, 2), 5.0), rng.uniform(0, 10, (3000, 2))]))
    table = db.create_table("t", frame(points), partition=gd.CellGrid(0, 0, 5, 5, 2, 4))
    heaped = db.create_table("heaped", table, partition=gd.AdaptiveGrid(8))
    assert len(list(db.path.glob("data/*/home/*.parquet"))) > 4 + 8
    assert heaped.sjoin(heaped).count() == table.sjoin(heaped).count() == 3000**2 + 3000


def test_columns_of_the_result(db):
    point = [shapely.Point(0, 0)]
    a = db.create_table("a", frame(point, name=["a"], name_right=["taken"]).rename_geometry("shape"))
    b = db.create_table("b", frame(point, name=["b"], shape=["round"], size=[3]))
    assert a.sjoin(b).to_geopandas().drop(columns="shape").iloc[0].to_dict() == {
        "id": 0,
        "name": "a",
        "name_right": "taken",
        "id_right": 0,
        "name_right_right": "b",
        "shape_right": "round",
        "size": 3,
    }


def test_explain_shows_the_strategy(db):
    a = db.create_table("a", frame(awkward(0)), partition=TILINGS[0])
    b = db.create_table("b", frame(awkward(1, 5)), partition=TILINGS[4])
    assert "intersects: copartitioned" in a.sjoin(a).explain()
    assert "broadcast of the right side" in a.sjoin(b).explain()
    assert "broadcast of the left side" in b.sjoin(a).explain()
    assert "repartition of the right side" in a.sjoin(b, strategy="repartition").explain()
    assert "repartition of both sides" in a.sjoin(a).sjoin(b.sjoin(b), strategy="repartition").explain()


def test_refusals(db):
    shapes = [shapely.Point(7, 51)]
    tables = {
        crs: db.create_table(str(crs), frame(shapes, crs), partition=gd.AdaptiveGrid(slots))
        for slots, crs in enumerate(["EPSG:4326", "OGC:CRS84", "EPSG:25832", None], start=1)
    }
    a = tables["EPSG:4326"]
    assert a.sjoin(tables["OGC:CRS84"]).count() == 1
    for call, message in [
        (lambda: a.sjoin(tables["EPSG:25832"]), "CRS mismatch.*EPSG:4326.*EPSG:25832.*to_crs"),
        (lambda: a.sjoin(tables[None]), "CRS mismatch.*no CRS.*crs="),
        (lambda: a.sjoin(a, predicate="intersect"), "Unknown predicate 'intersect'. Did you mean 'intersects'"),
        (lambda: a.sjoin(a, strategy="fast"), "Unknown strategy"),
        (lambda: a.sjoin(a, how="sideways"), "sideways"),
        (lambda: a.sjoin(a.select("id")), "right side of sjoin needs a geometry"),
        (lambda: a.sjoin(frame(shapes)), "takes a Table"),
        (lambda: a.sjoin(tables["OGC:CRS84"], strategy="copartitioned").count(), "one tiling"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()
    with pytest.raises(TypeError, match="op"):
        a.sjoin(a, op="within")


@pytest.mark.parametrize(
    "extract", ["bbbike-guelph", "bbbike-odintsovo", "geofabrik-rutland/rutland-latest-free.shp.zip"]
)
def test_real_extracts_equal_geopandas(db, data, extract):
    layers = ["buildings", "landuse", "natural", "roads", "waterways", "pois" if "rutland" in extract else "points"]
    db.load_osm(data / extract, layers=layers, partition=gd.AdaptiveGrid(9))

    def read(layer):
        name = f"gis_osm_{layer}{'_a' * (layer in ('buildings', 'landuse'))}_free_1" if "rutland" in extract else layer
        return gpd.read_file(data / extract, layer=name)

    frames = {layer: read(layer) for layer in layers}
    for left, right in [
        ("roads", "waterways"),
        ("buildings", "landuse"),
        ("landuse", "buildings"),
        (layers[-1], "landuse"),
        ("waterways", "natural"),
        ("landuse", "landuse"),
    ]:
        for predicate in PREDICATES[:-1]:
            joined = frames[left].sjoin(frames[right], predicate=predicate)
            expected = sorted(zip(joined["osm_id_left"], joined["osm_id_right"], strict=True))
            if left == right and predicate in ("within", "contains", "covers"):
                # geopandas prepares each polygon, and some invalid ones then fail to contain themselves.
                missed = frames[left].drop(joined.index[joined.index == joined["index_right"]])
                assert not missed.is_valid.any()
                assert getattr(missed, predicate)(missed).all()
                expected = sorted([*expected, *zip(missed["osm_id"], missed["osm_id"], strict=True)])
            found = pairs(db[left].sjoin(db[right], predicate=predicate), "osm_id", "osm_id_right")
            assert found == expected, (left, predicate, right)


def test_an_empty_hole_is_no_hole(db):
    shapes = shapely.from_wkt(["POLYGON ((0 0, 1 0, 1 1, 0 0), EMPTY)", "POLYGON ((0 0, 2 0, 2 -2, 0 0))"])
    table = db.create_table("t", frame(shapes))
    assert pairs(table.sjoin(table, predicate="touches")) == [(0, 1), (1, 0)]
