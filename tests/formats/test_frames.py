"""What a frame holds besides plain columns: its index, the order of its categories, and shapely's objects."""

import datetime as dt

import geopandas as gpd
import pandas as pd
import pytest
import shapely

import geodist as gd

SIZES = pd.Categorical(["large", "small", None, "it's medium"], ["small", "it's medium", "large"], ordered=True)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([5, 3]), {}),
        (pd.Index([5, 3], dtype=object), {}),
        (pd.Index([1, 2], name="n"), {}),
        (pd.Index([5, 3], name="n"), {"n_": [5, 3]}),
        (pd.Index(["x", "y"]), {"index": ["x", "y"]}),
        (pd.Index([0, "total"]), {"index": ["0", "total"]}),
        (pd.date_range("2024", periods=2), {"index": [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 2)]}),
        (pd.MultiIndex.from_tuples([("x", 0, 0.5), ("x", 1, 1.5)]), {"index": ["x", "x"], "index_": [0.5, 1.5]}),
    ],
)
def test_an_index_that_holds_data_is_kept(db, index, expected):
    table = db.create_table("t", pd.DataFrame({"n": [1, 2]}, index=index))
    assert table.sort("n").to_arrow().to_pydict() == expected | {"n": [1, 2]}


def test_a_series_is_a_column_beside_its_index(db):
    counts = pd.Series(list("aab"), name="letter").value_counts()
    assert db.create_table("t", counts).sort("letter").to_arrow().to_pydict() == {"letter": ["a", "b"], "count": [2, 1]}


@pytest.mark.parametrize("as_file", [False, True])
def test_ordered_categories_keep_their_order(anywhere, tmp_path, as_file):
    frame = pd.DataFrame({"size": SIZES, "bin": pd.cut([50, 5, 500, 5], [2, 10, 100, 1000]), "n": range(4)})
    frame.drop(columns="bin").to_parquet(path := tmp_path / "t.parquet", row_group_size=1)
    table = anywhere.create_table("t", path if as_file else frame, partition=gd.Hash("size", 3))
    assert table.sort("size").to_pandas()["n"].tolist() == frame.sort_values("size")["n"].tolist()
    assert table.agg(most="max(size)").to_pandas()["most"].tolist() == [frame["size"].max()]
    assert table.lookup(["small"]).count() == table.filter("upper(size) = 'SMALL'").count() == 1
    if not as_file:
        assert table.sort(["bin", "n"]).to_pandas()["n"].tolist() == [1, 3, 0, 2]
    assert table.append(table.to_pandas()) == 4


def test_ordered_categories_meet_plain_text_and_other_categories(db, tmp_path):
    frame, other = pd.DataFrame({"size": SIZES}), pd.DataFrame({"size": pd.Categorical(["huge"], ordered=True)})
    plain = db.create_table("plain", frame.astype("string"), partition=gd.Hash("size", 3))
    assert plain.append(frame) == 4
    ordered = db.create_table("ordered", frame, partition=plain.partitioning)
    assert plain.join(ordered, on="size").count() == 6
    assert ordered.union_all(plain).count() == 12
    assert ordered.append(pd.DataFrame({"size": pd.Categorical(["small"], ordered=True)})) == 1
    with pytest.raises(gd.GeodistError, match="huge"):
        ordered.append(other)
    frame.to_parquet(tmp_path / "a.parquet")
    other.to_parquet(tmp_path / "b.parquet")
    both = db.create_table("both", tmp_path / "*.parquet").sort("size")
    assert both.to_arrow()["size"].to_pylist() == ["huge", "it's medium", "large", "small", None]


def test_shapely_objects_state_their_srid(db):
    place = shapely.set_srid(shapely.Point(400_000, 5_700_000), 25832)
    assert db.create_table("a", gpd.GeoDataFrame(geometry=[None, place])).crs == 25832
    assert db.create_table("b", pd.DataFrame({"shape": [None, place]})).crs == 25832
    assert db.create_table("c", gpd.GeoDataFrame(geometry=[place], crs=32632)).crs == 32632
    lonlat = db["a"].to_crs(4326)
    assert db.create_table("d", lonlat, region=place.buffer(10)).count() == 1
    with pytest.raises(gd.GeodistError, match="CRS mismatch"):
        lonlat.filter("ST_Intersects(geometry, ?)", [place])
    with pytest.raises(gd.GeodistError, match="different SRIDs"):
        db.create_table("e", gpd.GeoDataFrame(geometry=[place, shapely.set_srid(place, 3857)]))


def test_keys_beyond_63_bits(db):
    table = db.create_table("t", pd.DataFrame({"cell": [1, 2**64 - 1, 2**64 - 2]}), partition=gd.Hash("cell", 3))
    assert table.lookup([2**64 - 1, 1]).sort("cell").to_arrow()["cell"].to_pylist() == [1, 2**64 - 1]


def test_a_long_integer_keeps_its_digits(db):
    digits = "1234567890" * 5
    table = db.sql(f"SELECT v + v AS v FROM (SELECT '{digits}'::BIGNUM AS v)")
    assert table.to_pandas()["v"].tolist() == [str(2 * int(digits))]


@pytest.mark.parametrize("value", ["DATE 'infinity'", "TIME '24:00:00'", "'01:00:00.000000001'::TIME_NS"])
def test_a_value_that_pandas_cannot_hold(db, value):
    with pytest.raises(gd.GeodistError, match="pandas cannot hold the column 'v'"):
        db.sql(f"SELECT {value} AS v").to_pandas()
