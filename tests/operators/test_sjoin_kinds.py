"""Every kind of spatial join equals brute force, under every pair of partitionings and every strategy."""

import itertools
import re

import geopandas as gpd
import numpy as np
import pyarrow as pa
import pyproj
import pytest
import shapely
from geometries import PARTITIONINGS, awkward, brute_force, frame, on_the_globe, with_lone_rows
from relations import rows_of, unordered
from scripts import run

import geodist as gd
from examples.synthetic_town import write_town
from geodist.geometry.joins.predicates import PREDICATES
from geodist.logical.join_nodes import HOWS


def ids(joined):
    return unordered(rows_of(joined.select([name for name in ("id", "id_right") if name in joined.columns])))


@pytest.fixture(scope="module")
def stored():
    left, right = awkward(0, 25, invalid=True), awkward(7, 15, invalid=True)[::-1]
    left, right = (shapes[shapely.area(shapes) != 4e6] for shapes in (left, right))  # That one meets everything.
    with gd.connect() as db:

        def tables(name, shapes):
            numbers = np.arange(len(shapes))
            rows = frame(
                shapes, kind=np.where(numbers % 5, numbers % 2, np.nan), r=np.where(numbers % 7, numbers % 4, np.nan)
            )
            return [db.create_table(f"{name}{i}", rows, partition=each) for i, each in enumerate(PARTITIONINGS)]

        yield left, right, tables("a", left), tables("b", right)


@pytest.mark.parametrize("how", HOWS)
def test_every_pair_of_partitionings(stored, how, tune):
    left, right, lefts, rights = stored
    apart = shapely.distance(left[:, None], right[None, :])
    conditions = [({"predicate": predicate}, brute_force(left, right, predicate)) for predicate in PREDICATES]
    conditions += [({"predicate": "dwithin", "distance": d}, np.argwhere(apart <= d).tolist()) for d in (0, 1, 700)]
    numbers = np.arange(len(left))
    by_row = np.argwhere(apart <= np.where(numbers % 7, numbers % 4, np.nan)[:, None]).tolist()
    conditions += [({"predicate": "dwithin", "distance": "r"}, by_row)]
    cases = itertools.cycle(itertools.product(conditions, (False, True, False)))
    for turn, (a, b) in enumerate(itertools.product(lefts, rights)):
        tune(join_task_bytes=1 if turn % 2 else 1 << 20)
        alike = a.partitioning == b.partitioning and isinstance(a.partitioning, gd.CellGrid)
        for strategy in ("broadcast", "repartition", *["copartitioned"] * alike):
            (options, pairs), keyed = next(cases)
            pairs = [(i, j) for i, j in pairs if not keyed or (i % 5 and j % 5 and i % 2 == j % 2)]
            joined = a.sjoin(b, how, on_attribute="kind" if keyed else None, strategy=strategy, **options)
            expected = with_lone_rows(pairs, how, len(left), len(right))
            assert ids(joined) == expected, (a.partitioning, b.partitioning, strategy, options, keyed)
        assert joined.count() == len(expected)


def test_chains_filters_and_computed_geometry(stored):
    left, right, lefts, rights = stored
    a, b = lefts[0], rights[1]
    touching, apart = brute_force(left, right, "intersects"), shapely.distance(left[:, None], right[None, :])
    rows = with_lone_rows(touching, "outer", len(left), len(right))
    assert a.sjoin(b, "outer").filter("id IS NULL").count() == sum(i[0] for i, _ in rows)
    assert a.sjoin(b, "left").filter("id_right IS NULL").count() == a.sjoin(b, "anti").count() > 0
    assert a.sjoin(b, "right").filter_bbox((-9e9, -9e9, 9e9, 9e9)).count() == len(touching)

    # Rows that the first join repeats, each with a distance of its own.
    chained = a.sjoin(b).sjoin(b, predicate="dwithin", distance=gd.col("id_right") / 10)
    assert chained.columns[-3:] == ["id_right_right", "kind_right_right", "r_right_right"]
    assert chained.count() == sum((apart[i] <= j / 10).sum() for i, j in touching)
    assert b.sjoin(a.sjoin(b), "semi").count() == len({j for _, j in touching})

    centres = b.assign(geometry="ST_Centroid(geometry)")
    expected = brute_force(left, shapely.centroid(right), "intersects")
    assert ids(a.sjoin(centres, "outer")) == with_lone_rows(expected, "outer", len(left), len(right))
    for nothing in (b.filter("false"), b.filter_bbox((5e9, 5e9, 6e9, 6e9))):
        counts = [a.sjoin(nothing, how).count() for how in HOWS]
        assert counts == [0, len(left), 0, len(left), 0, len(left)]
        assert nothing.sjoin(a, "right").to_geopandas().geometry.isna().all()


def test_shared_attributes_appear_once_and_integers_stay_exact(db):
    big = 2**53 + 1
    a = db.create_table("a", frame([shapely.Point(0, 0)], k=np.int32([1])))
    b = db.create_table("b", frame([shapely.Point(0, 0)] * 2, k=[1, big]))
    joined = a.sjoin(b, "outer", on_attribute="k", right_geometry="other").sort("k").to_arrow()
    assert joined.column_names == ["id", "k", "geometry", "id_right", "other"]
    assert joined.select(["id", "k"]).equals(pa.table({"id": [0, None], "k": [1, big]}))


@pytest.mark.parametrize("strategy", [None, "repartition"])
def test_largest_overlap(stored, strategy):
    left, right, lefts, rights = stored
    touching, areas = brute_force(left, right, "intersects"), np.zeros((len(left), len(right)))
    i, j = np.transpose(touching)
    areas[i, j] = shapely.area(shapely.intersection(shapely.make_valid(left[i]), shapely.make_valid(right[j])))
    answers = []
    for a, b in zip(lefts, rights[::-1], strict=True):
        joined = a.sjoin(b, "left", match="largest_overlap", strategy=strategy)
        answers.append(sorted(rows_of(joined.select("id", "id_right"))))
    assert answers == answers[:1] * len(answers)
    assert [i for i, _ in answers[0]] == list(range(len(left)))
    for i, j in answers[0]:
        partners = [partner for row, partner in touching if row == i]
        assert j is None if not partners else areas[i, j] == pytest.approx(areas[i, partners].max())
    inner = lefts[0].sjoin(rights[0], match="largest_overlap")
    assert inner.filter("id_right > 20").count() == sum((j or 0) > 20 for _, j in answers[0])


@pytest.mark.parametrize("distance", [0, 30_000, 900_000, 15_000_000, 30_000_000])
def test_metres_all_over_the_globe(db, distance):
    left, right = on_the_globe(0, 150), on_the_globe(1, 120)
    (ax, ay), (bx, by) = (shapely.get_coordinates(each).T for each in (left, right))
    metres = pyproj.Geod(ellps="WGS84").inv(*np.broadcast_arrays(ax[:, None], ay[:, None], bx, by))[2]
    a = db.create_table("a", frame(left, 4326), partition=gd.AdaptiveGrid(9))
    b = db.create_table("b", frame(right, 4326), partition=gd.AdaptiveGrid(5))
    pairs = np.argwhere(metres <= distance + 1e-6).tolist()
    for how in HOWS:
        joined = a.sjoin(b, how, "dwithin", f"{distance / 1000 + 1e-9} km")
        assert ids(joined) == with_lone_rows(pairs, how, len(left), len(right))


@pytest.mark.parametrize("distance", [0, 3, 25, 1e300])
@pytest.mark.parametrize("rows", [(1, 1), (120, 120), (120, 121), (121, 120), (5, 120)])
def test_a_distance_beyond_the_size_of_shapes_whichever_side_is_larger(db, rows, distance):
    rng = np.random.default_rng(0)
    left, right = (shapely.points(rng.uniform(0, 60, (count, 2))) for count in rows)
    right = shapely.buffer(right, 1, quad_segs=1)
    tables = [db.create_table(name, frame(shapes)) for name, shapes in (("a", left), ("b", right))]
    for (a, ours), (b, theirs) in itertools.product(zip(tables, (left, right), strict=True), repeat=2):
        expected = np.argwhere(shapely.distance(ours[:, None], theirs) <= distance).tolist()
        assert ids(a.sjoin(b, "inner", "dwithin", distance)) == with_lone_rows(
            expected, "inner", len(ours), len(theirs)
        )


def test_a_line_across_the_antimeridian(db):
    line = db.create_table("line", frame([shapely.LineString([(179.5, 10), (-179.5, 10)])], 4326))
    places = [(180, 10.001), (-179.9, 9.999), (0, 10), (179, 10)]
    points = db.create_table("points", frame(shapely.points(places), 4326), partition=gd.AdaptiveGrid(4))
    assert sorted(points.sjoin(line, predicate="dwithin", distance="200 m").to_pandas()["id"]) == [0, 1]
    assert sorted(line.sjoin(points, predicate="dwithin", distance="200 m").to_pandas()["id_right"]) == [0, 1]


def test_units(db):
    feet = db.create_table("feet", frame(shapely.points([(1e6, 2e5), (1e6 + 1000, 2e5)]), "EPSG:2263"))
    degrees = db.create_table("degrees", frame(shapely.points([(7, 51), (7.01, 51)]), 4326, r=[705, 695]))

    def near(table, distance):
        return table.sjoin(table, predicate="dwithin", distance=distance).count() - 2

    assert [near(feet, d) for d in (999, 1000, "304 m", "305 metres", "0.19 mi", "1000 ft", "1001ft")] == [
        0,
        2,
        0,
        2,
        2,
        0,
        2,
    ]
    assert [near(degrees, d) for d in ("700 m", "0.703 km", "0.009 deg", "0.011 deg", "r")] == [0, 2, 0, 2, 1]


def test_refusals(db):
    a = db.create_table("a", frame([shapely.Point(7, 51)], 4326, r=[-1], name=["x"]))
    plain = db.create_table("plain", frame([shapely.Point(7, 51)], None))
    wrong = db.create_table("wrong", frame([shapely.Point(390_000, 5_700_000)], 4326))

    def within(distance, left=a, right=a):
        return lambda: left.sjoin(right, predicate="dwithin", distance=distance).count()

    for call, message in [
        (within(500), "needs a unit.*'500 m'.*'500 deg'"),
        (within("-1 m"), "not negative"),
        (within("very near"), "Cannot read the distance 'very near'"),
        (within("rr"), "Unknown column of distances.*Did you mean 'r'"),
        (within("5 parsecs"), "Unknown unit 'parsecs'"),
        (within(float("nan"), plain, plain), "finite"),
        (within("5 m", plain, plain), "no meaning under no CRS"),
        (within(None), "go together"),
        (within("r"), "not negative, and one row's is -1"),
        (within("name"), "holds numbers"),
        (within("5 m", wrong), "longitude and latitude, but"),
        (within("5 m", a, wrong), "longitude and latitude, but"),
        (lambda: a.sjoin(a, distance="5 m"), "go together"),
        (lambda: a.sjoin(a, on_attribute="nmae"), "Did you mean 'name'"),
        (lambda: a.sjoin(a.rename({"r": "name", "name": "r"}), on_attribute="name"), "string.*int64"),
        (lambda: a.sjoin(a, "outer", match="largest_overlap"), "each left row"),
        (lambda: a.sjoin(a, "semi", right_geometry="g"), "only the left columns"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()


def test_one_partner_is_enough_in_a_crowd(db):
    rng = np.random.default_rng(0)
    left, right = shapely.points(rng.uniform(0, 100, (3000, 2))), shapely.points(rng.uniform(0, 50, (3000, 2)))
    a, b = db.create_table("a", frame(left)), db.create_table("b", frame(right))
    expected = np.flatnonzero(~shapely.dwithin(left, shapely.multipoints(right), 20)).tolist()
    assert sorted(a.sjoin(b, "anti", "dwithin", 20).to_pandas()["id"]) == expected


def test_a_bow_tie_overlaps_by_its_repaired_area(db):
    a = db.create_table("a", frame(shapely.from_wkt(["POLYGON ((0 0, 10 10, 10 0, 0 10, 0 0))"])))
    b = db.create_table("b", frame([shapely.box(9, 4, 12, 6), shapely.box(-5, -5, 15, 15)], half=np.float16([1, 2])))
    assert rows_of(a.sjoin(b, match="largest_overlap").select("id_right")) == [(1,)]


def test_a_lookup_table_stays_in_place_for_its_lone_rows(client):
    left, right = awkward(2, 30), awkward(3, 20)[:20]
    with gd.connect(cluster=client) as db:
        a = db.create_table("a", frame(left, k=np.arange(len(left)) % 2), partition=gd.Replicated())
        b = db.create_table("b", frame(right, k=np.arange(len(right)) % 2), partition=gd.AdaptiveGrid(5))
        matches = [(i, j) for i, j in brute_force(left, right, "intersects") if i % 2 == j % 2]
        for how in HOWS:
            forth, back = a.sjoin(b, how, on_attribute="k"), b.sjoin(a, how, on_attribute="k")
            assert ids(forth) == with_lone_rows(matches, how, len(left), len(right))
            assert ids(back) == with_lone_rows([(j, i) for i, j in matches], how, len(right), len(left))
            assert "resident left side" in forth.explain()
            assert "resident right side" in back.explain()
        assert a.sjoin(b.filter("false"), "anti", "dwithin", 1).count() == len(left)


def test_on_worker_processes(client):
    left, right = awkward(2, 30), awkward(3, 20)

    def answers(db):
        a = db.create_table("a", frame(left), partition=gd.AdaptiveGrid(5))
        b = db.create_table("b", frame(right), partition=PARTITIONINGS[0])
        joins = [a.sjoin(b, "outer", "dwithin", 0.5), a.sjoin(b, "anti", "within"), a.sjoin(b, match="largest_overlap")]
        joins += [a.sjoin_nearest(b, 3, "left", distance_col="d"), a.overlay(b, "union")]
        return [sorted(rows_of(joined), key=repr) for joined in joins]

    with gd.connect() as embedded, gd.connect(cluster=client) as db:
        assert answers(db) == answers(embedded)


def test_the_example(tmp_path):
    write_town(tmp_path, scale=0.01)
    buildings, points = (gpd.read_file(tmp_path / f"{name}.shp").to_crs(25832) for name in ("buildings", "points"))
    metres = buildings.distance(points[points["type"] == "bus_stop"].union_all())
    remote = int(re.search(r"stop: ([\d,]+) of", run("examples/districts.py", tmp_path).stdout)[1].replace(",", ""))
    assert (metres > 500.5).sum() <= remote <= (metres > 499.5).sum()
