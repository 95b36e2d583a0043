"""Overlays equal geopandas', under every partitioning."""

import warnings

import geopandas as gpd
import pytest
import shapely
from geometries import PARTITIONINGS, awkward, frame

import geodist as gd
from geodist.logical.spatial_nodes import Overlay


def pieces(result, left, right):
    keys = result.reindex(columns=[left, right]).astype("float64").fillna(-1).to_numpy().tolist()
    return dict(zip(map(tuple, keys), result.geometry, strict=True))


def assert_same(found, expected, tolerance):
    ours, theirs = pieces(found, "id", "id_right"), pieces(expected, "id" if "id" in expected else "id_1", "id_2")
    assert len(ours) == len(found)
    for key in ours.keys() | theirs.keys():
        a, b = (each.get(key, shapely.Polygon()) for each in (ours, theirs))
        if a.area or b.area:
            # Slivers of rounding size come and go with the order of operations.
            assert a.symmetric_difference(b).area < tolerance, key
        else:
            assert a.length == pytest.approx(b.length), key
            assert a.hausdorff_distance(b) < 1e-9, key


@pytest.mark.parametrize("how", Overlay.hows)
@pytest.mark.parametrize("dimensions", [(2, 2), (1, 2), (2, 1), (0, 2)])
def test_equals_geopandas(db, how, dimensions, tune):
    tune(join_task_bytes=1)
    seed = Overlay.hows.index(how)
    left, right = (awkward(seed + 6 * i, 40)[:43] for i in range(2))
    left, right = (
        frame(g[(shapely.get_dimensions(g) == d) & ~shapely.is_empty(g)])
        for g, d in zip((left, right), dimensions, strict=True)
    )
    a = db.create_table("a", left, partition=PARTITIONINGS[seed % len(PARTITIONINGS)])
    b = db.create_table("b", right, partition=PARTITIONINGS[sum(dimensions) % len(PARTITIONINGS)])
    for keep, strategy in (True, None), (False, "repartition"):
        joined = a.overlay(b, how, keep, strategy=strategy)
        found = joined.to_geopandas()
        assert_same(found, left.overlay(right, how, keep), 1e-9)
        assert joined.count() == len(found)
        assert not found.is_empty.any()
        assert not keep or set(shapely.get_dimensions(found.geometry)) <= {dimensions[0]}


def test_invalid_and_missing_geometry(db):
    bow_tie = shapely.from_wkt("POLYGON ((0 0, 8 8, 8 0, 0 8, 0 0))")
    a = db.create_table(
        "a", frame([bow_tie, None, shapely.Polygon(), shapely.box(9, 0, 10, 1)]), partition=PARTITIONINGS[0]
    )
    b = db.create_table("b", frame([shapely.box(4, 0, 9, 8)]))
    for left in (a, a.filter("id < 9")):
        with pytest.warns(UserWarning, match="1 invalid geometr.* overlay"):
            found = left.overlay(b, "union").to_geopandas()
        areas = {key: piece.area for key, piece in pieces(found, "id", "id_right").items()}
        assert areas == {(0, 0): 16, (0, -1): 16, (3, -1): 1, (-1, 0): 24}
    assert a.to_geopandas().set_index("id").geometry[0] == bow_tie
    assert b.overlay(b.filter("false"), "union").count() == b.filter("false").overlay(b, "union").count() == 1
    assert b.overlay(b).filter_bbox((0, 0, 5, 5)).columns == ["id", "geometry", "id_right"]
    with pytest.raises(gd.GeodistError, match="Unknown kind of overlay 'inner'"):
        a.overlay(b, "inner")


@pytest.mark.parametrize(
    ("extract", "layers", "how"),
    [("bbbike-guelph", ("landuse", "natural"), "union"), ("bbbike-odintsovo", ("buildings", "landuse"), "identity")],
)
def test_real_extracts(db, data, extract, layers, how):
    frames = [frame(gpd.read_file(data / extract, layer=layer).geometry.array[:4000], 4326) for layer in layers]
    a, b = (db.create_table(str(i), each, partition=gd.AdaptiveGrid(5 + i)) for i, each in enumerate(frames))
    with warnings.catch_warnings(action="ignore"):
        assert_same(a.overlay(b, how).to_geopandas(), frames[0].overlay(frames[1], how), 1e-14)


def test_long_edges_of_results_stay_on_the_map(db):
    band = db.create_table("band", frame([shapely.box(-180, -60, 180, 60)], 4326))
    notch = db.create_table("notch", frame([shapely.box(100, 59, 101, 61)], 4326))
    ends = db.create_table("ends", frame([shapely.MultiPoint([(-100, -60), (100, 60)])], 4326))

    def share(table, geometry="geometry"):
        areas = [t.agg(a=f"sum(ST_Area({g}))").to_pandas()["a"][0] for t, g in [(table, geometry), (band, "geometry")]]
        return areas[0] / areas[1]

    assert share(band.overlay(notch, "difference")) == pytest.approx(1, abs=1e-3)
    assert share(band.clip((-100, -70, 100, 70))) == pytest.approx(200 / 360)
    assert share(ends, "ST_Envelope(geometry)") == pytest.approx(200 / 360)
