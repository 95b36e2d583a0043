import datetime as dt
import json
from decimal import Decimal

import duckdb
import geopandas
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely

import geodist as gd

SUFFIXES = [".parquet", ".gpkg", ".fgb", ".geojson", ".shp", ".csv"]


def places(rows=300, crs=25832):
    x, y = np.random.default_rng(0).uniform(0, 1e3, (2, rows))
    names = [None if i % 7 == 0 else f'Hörde "{i}",\n東京' for i in range(rows)]
    return geopandas.GeoDataFrame({"n": np.arange(rows), "name": names}, geometry=shapely.points(x, y), crs=crs)


def store(db, wkts=("POINT (1 2)",), crs=4326, **columns):
    geometry = geopandas.GeoSeries.from_wkt(list(wkts), crs=crs).to_frame("geometry").to_arrow()
    table = pa.table(geometry)
    for name, values in columns.items():
        table = table.append_column(name, pa.array(values))
    return db.create_table("t", table, replace=True)


def read(path):
    if path.suffix == ".csv":
        frame = duckdb.read_csv(str(path)).df()
        return geopandas.GeoDataFrame(frame, geometry=shapely.from_wkt(frame.pop("geometry")), crs=25832)
    return geopandas.read_parquet(path) if path.suffix in ("", ".parquet") else pyogrio.read_dataframe(path)


@pytest.fixture
def out(tmp_path):
    folder = tmp_path / "out! ü;#?"
    folder.mkdir()
    return folder


def test_each_format_keeps_rows_and_their_order(anywhere, tmp_path):
    frame = places()
    table = anywhere.create_table("places", frame, partition=gd.AdaptiveGrid(5)).sort("n", descending=True)
    for suffix in [*SUFFIXES, "/"]:
        table.to_file(f"{tmp_path}/places{suffix}", crs=frame.crs)
        back = read(tmp_path / f"places{suffix}")
        assert back["n"].tolist() == frame["n"].tolist()[::-1], suffix
        assert back["name"].fillna("-").tolist() == frame["name"].fillna("-").tolist()[::-1], suffix
        assert back.geometry.to_wkb().tolist() == frame.geometry.to_wkb().tolist()[::-1], suffix
        assert back.crs == frame.crs, suffix


def test_rows_on_cell_borders_are_written_once(db, tmp_path):
    frame = places()
    table = db.create_table("discs", frame.set_geometry(frame.buffer(90)), partition=gd.AdaptiveGrid(9))
    for name in ("discs", "discs.parquet", "discs.fgb"):
        table.to_file(f"{tmp_path}/{name}{'/' * ('.' not in name)}")
        assert sorted(read(tmp_path / name)["n"]) == list(range(300))
    assert pyogrio.read_info(tmp_path / "discs.fgb")["capabilities"]["fast_spatial_filter"]


@pytest.mark.parametrize("suffix", [*SUFFIXES, "/"])
def test_an_empty_table_gives_a_readable_file(db, tmp_path, suffix):
    db.create_table("places", places()).filter("n < 0").to_file(f"{tmp_path}/none{suffix}")
    back = read(tmp_path / f"none{suffix}")
    assert len(back) == 0
    assert suffix == ".geojson" or set(back.columns) == {"n", "name", "geometry"}


def test_geoparquet_has_boxes_types_and_an_extent(db, tmp_path):
    wkts = ["POINT (1 2)", None, "POLYGON EMPTY", "LINESTRING Z (3 4 0, 5 9 1)"]
    store(db, wkts, n=range(4), bbox=list("abcd")).sort("n").to_parquet(path := tmp_path / "t.parquet")
    described = json.loads(pq.read_metadata(path).metadata[b"geo"])["columns"]["geometry"]
    assert described["bbox"] == [1, 2, 5, 9]
    assert described["geometry_types"] == ["LineString Z", "Point", "Polygon"]
    assert duckdb.sql(f"SELECT bbox_.ymax FROM '{path}'").fetchall() == [(2,), (None,), (None,), (9,)]
    assert geopandas.read_parquet(path, bbox=(4, 4, 6, 6))["bbox"].tolist() == ["d"]
    assert db.create_table("back", path).sort("n").to_arrow() == db["t"].sort("n").to_arrow()


@pytest.mark.parametrize("compression", ["zstd", None])
def test_one_parquet_file_is_joined_from_many_parts(db, tmp_path, compression):
    n = np.arange(3000)
    columns = {
        "n": n,
        "even": n % 2 == 0,
        "nested": [{"a": [i, None], "b": None} for i in range(3000)],
        "time": pa.array(n, pa.timestamp("us", "UTC")),
        **{f"x{i}": -n / 7 for i in range(16)},
    }
    table = db.create_table("t", pa.table(columns), partition=gd.Range("n", 40))
    table.to_parquet(path := tmp_path / "t.parquet", compression=compression)
    expected = table.to_arrow()
    assert pq.read_metadata(path).num_row_groups == 40
    assert pq.read_table(path) == expected
    assert polars.read_parquet(path).equals(polars.DataFrame(expected))
    assert duckdb.sql(f"SELECT n, nested.a[1] FROM '{path}' WHERE n = 2900").fetchall() == [(2900, 2900)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_nothing_is_overwritten_unasked_or_by_a_failed_export(db, out, suffix):
    table, path = db.create_table("places", places(), partition=gd.Range("n", 3)), out / f"a.b!{suffix}"
    table.to_file(path)
    path.chmod(0o600)
    before = {file: file.read_bytes() for file in out.iterdir()}
    with pytest.raises(gd.GeodistError, match="exists.*overwrite"):
        table.limit(2).to_file(path)
    with pytest.raises(gd.GeodistError, match="late"):
        table.assign(n="CAST(CASE WHEN n = 299 THEN 'late' ELSE '1' END AS INT)").to_file(path, overwrite=True)
    assert {file: file.read_bytes() for file in out.iterdir()} == before
    table.limit(2).to_file(path, overwrite=True)
    assert set(out.iterdir()) == set(before)
    assert path.read_bytes() != before[path]
    assert path.stat().st_mode & 0o777 == 0o600


def test_four_files_and_then_two(db, tmp_path):
    folder = tmp_path / "parts"
    db.create_table("four", places(), partition=gd.RoundRobin(4)).to_parquet(folder)
    assert len(list(folder.iterdir())) == 4
    two = db.create_table("two", places(10), partition=gd.RoundRobin(2))
    with pytest.raises(gd.GeodistError, match="overwrite"):
        two.to_parquet(folder)
    two.to_parquet(folder, overwrite=True)
    assert len(list(folder.iterdir())) == 2
    assert duckdb.sql(f"SELECT count(*) FROM '{folder}/*.parquet'").fetchall() == [(10,)]
    (folder / "thesis.txt").write_text("mine")
    with pytest.raises(gd.GeodistError, match="thesis.txt"):
        two.to_parquet(folder, overwrite=True)


def test_bad_targets_and_options_are_refused(db, tmp_path):
    table = store(db)
    for call, cause in [
        (lambda: table.to_parquet(db.path, overwrite=True), "is a database"),
        (lambda: table.to_file(db.path / "t.csv"), "is a database"),
        (lambda: table.to_file(tmp_path / "no" / "t.csv"), "no folder"),
        (lambda: table.to_file(tmp_path / "t.gpkh"), "Did you mean '.gpkg'"),
        (lambda: table.to_file(tmp_path / "t.csv", layer="a"), "layer="),
        (lambda: table.to_csv(tmp_path / "t.csv", overwrite="no"), "True or False"),
        (lambda: table.to_csv(None), "path"),
        (lambda: table.to_parquet(tmp_path / "t.parquet", compression="zip"), "compression"),
        (lambda: table.select(a="1").to_file(tmp_path / "t.shp"), "geometry column"),
    ]:
        with pytest.raises(gd.GeodistError, match=cause):
            call()
    assert list(tmp_path.iterdir()) == [db.path]


def test_a_geopackage_takes_more_layers(db, tmp_path):
    table, path = db.create_table("places", places()), tmp_path / "all.gpkg"
    table.to_file(path)
    table.select("n").limit(3).to_file(path, layer='a "list"')
    with pytest.raises(gd.GeodistError, match="has a layer 'all'"):
        table.to_file(path, layer="ALL")
    table.limit(5).to_file(path, layer="ALL", overwrite=True)
    sizes = {name: (kind, pyogrio.read_info(path, name)["features"]) for name, kind in pyogrio.list_layers(path)}
    assert sizes == {"all": ("Point", 5), 'a "list"': (None, 3)}


def test_a_layer_that_another_writer_adds_meanwhile_is_not_lost(db, tmp_path, monkeypatch):
    table, path, write = store(db), tmp_path / "t.gpkg", pyogrio.write_arrow
    table.to_file(path)

    def write_beside_another(*arguments, **options):
        places().to_file(path, layer="theirs", use_arrow=False)
        write(*arguments, **options)

    monkeypatch.setattr(pyogrio, "write_arrow", write_beside_another)
    with pytest.raises(gd.GeodistError, match="changed"):
        table.to_file(path, layer="ours")
    assert {name for name, _ in pyogrio.list_layers(path)} == {"t", "theirs"}


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet"])
def test_any_mix_of_geometries_without_a_crs(db, tmp_path, suffix):
    wkts = ["POINT ZM (1 2 3 4)", "LINESTRING M (0 0 1, 1 1 2)", "GEOMETRYCOLLECTION (POINT (0 0))", "POLYGON EMPTY"]
    store(db, wkts, crs=None, n=range(4)).sort("n").to_file(path := tmp_path / f"t{suffix}")
    if suffix == ".gpkg":
        details, back = pyogrio.read_arrow(path)
        assert details["crs"] is None
    else:
        back = pq.read_table(path)
    assert shapely.to_wkt(shapely.from_wkb(back["geometry"].to_pylist())).tolist() == wkts


@pytest.mark.filterwarnings("ignore:Several features with id")
@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".geojson", ".shp"])
def test_values_that_gdal_has_no_type_for_become_text(db, tmp_path, suffix):
    columns = {
        "fid": [7, 7],
        "id": [5, 5],
        "exact": [2**53 + 1, None],
        "huge": pa.array([2**64 - 1, 1], pa.uint64()),
        "price": [Decimal("1.10"), None],
        "long": [Decimal("12345678901234567.891"), None],
        "fine": [dt.datetime(2020, 1, 2, 3, 4, 5, 678101), None],
        "day": [dt.date(2020, 1, 2), None],
        "flag": [True, None],
        "tags": [["a", "b"], None],
        "code": ["[1]", "00601"],
        "nothing": [None, None],
    }
    table = store(db, ["POINT (1 2)"] * 2, **columns).assign(other="geometry").sort("exact")
    table.to_file(path := tmp_path / f"t{suffix}")
    details, back = pyogrio.read_arrow(path)
    first, second = back.to_pylist()
    assert first.pop(details["geometry_name"] or "wkb_geometry") == shapely.Point(1, 2).wkb
    assert (second["fid"], second["id"], second["code"]) == (7, 5, "00601")
    assert str(first.pop("day")).startswith("2020-01-02")
    assert first.pop("tags") in ('["a","b"]', ["a", "b"])
    assert str(first.pop("fine")).startswith("2020-01-02 03:04:05.678")
    assert (first.pop("huge"), first.pop("long")) == (str(2**64 - 1), "12345678901234567.891")
    assert (first.pop("other"), first.pop("nothing"), first.pop("code")) == ("POINT (1 2)", None, "[1]")
    assert first == {"fid": 7, "id": 5, "exact": 2**53 + 1, "price": 1.1, "flag": True}


@pytest.mark.parametrize(
    ("suffix", "given", "cause"),
    [
        (".shp", {"a_long_column": [1]}, "a_long_column"),
        (".shp", {"text": ["ö" * 128]}, "254 bytes in 'text'"),
        (".shp", {"text": ["a "]}, "spaces"),
        (".shp", {"n": [2**62]}, "digits"),
        (".shp", {"n": [1e-20]}, "below"),
        (".shp", {"a:b": [1]}, "a:b"),
        (".shp", {"wkts": ["POINT (0 0)", "LINESTRING (0 0, 1 1)"]}, "LineString and Point"),
        (".shp", {"wkts": ["POINT (0 0)", "POINT Z (0 0 1)"]}, "Point Z"),
        (".fgb", {"wkts": ["POINT (0 0)", "POINT Z (0 0 1)"]}, "Z values"),
        (".geojson", {"wkts": ["POINT M (0 0 1)"]}, "M values"),
        (".geojson", {"n": [float("inf")]}, "infinite"),
        (".kml", {"text": ["a\1b"]}, "control"),
        (".kml", {"a<b": [1]}, "a<b"),
        (".gpkg", {"text": ["a\0b"]}, "NUL"),
    ],
)
def test_a_format_refuses_what_it_would_lose(db, out, suffix, given, cause):
    with pytest.raises(gd.GeodistError, match=cause):
        store(db, **given).to_file(out / f"t{suffix}")
    assert not list(out.iterdir())


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".geojson", ".shp"])
def test_heights_digits_and_null_geometries_are_kept(db, tmp_path, suffix):
    wkt = "LINESTRING Z (0.00012345678901234567 0.12345678901234568 5, 7.123456789012346 51.49876543219876 6)"
    store(db, [None, wkt, None], n=range(3)).sort("n").to_file(path := tmp_path / f"t{suffix}")
    assert read(path).geometry.to_wkb().tolist() == [None, shapely.from_wkt(wkt).wkb, None]


def test_a_replaced_shapefile_keeps_none_of_its_old_files(db, tmp_path):
    store(db).to_file(path := tmp_path / "t.shp")
    path.with_suffix(".qix").touch()
    store(db, crs=None).to_file(path, overwrite=True)
    assert {file.suffix for file in tmp_path.glob("t.*")} == {".shp", ".shx", ".dbf", ".cpg"}


def test_text_stays_text_in_a_spreadsheet(db, tmp_path):
    texts = ["=1+1", "+49", " -2", "@a", "00601", "a=b", "", None]
    table = db.create_table("t", pa.table({"=n": range(-8, 0), "text": texts})).sort("=n")
    table.to_csv(path := tmp_path / "t.csv")
    expected = '\ufeff"\'=n","text"\n-8,"\'=1+1"\n-7,"\'+49"\n-6,"\' -2"\n-5,"\'@a"\n-4,"00601"\n-3,"a=b"\n-2,""\n-1,\n'
    assert path.read_text() == expected
    table.to_csv(path, spreadsheet=False, overwrite=True)
    assert polars.read_csv(path, infer_schema=False)["text"].to_list() == texts


def test_duckdb_and_polars_read_the_arrow_stream(anywhere):
    table = anywhere.create_table("places", places(), partition=gd.AdaptiveGrid(4))
    found = duckdb.sql("SELECT sum(n), count(ST_AsText(geometry)) FROM query_table('table')").fetchall()
    assert found == [(299 * 150, 300)]
    assert polars.DataFrame(table.drop("geometry").sort("n"))["n"].to_list() == list(range(300))


def test_to_dask(anywhere):
    frame = places().assign(day=dt.date(2020, 1, 2))
    table = anywhere.create_table("places", frame, partition=gd.AdaptiveGrid(4))
    lazy, plain = table.to_dask(), table.sort("n").select("n", "day").to_dask()
    assert (lazy.npartitions, lazy.crs) == (4, frame.crs)
    assert lazy.geometry.x.sum().compute(scheduler="sync") == pytest.approx(frame.geometry.x.sum())
    pd.testing.assert_frame_equal(plain.compute(scheduler="sync").reset_index(drop=True), frame[["n", "day"]])
    assert len(table.filter("n < 0").to_dask().compute(scheduler="sync")) == 0
    anywhere.close()
    with pytest.raises(gd.GeodistError, match="database open"):
        lazy.compute(scheduler="sync")
