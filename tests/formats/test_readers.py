"""Files as people have them: other spatial formats, archives, URLs, OSM's own format, and regions read in part."""

import gzip
import http.server
import json
import shutil
import sqlite3
import threading
import zipfile
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely
from geometries import frame
from pyproj import Geod
from sources import lines, ordered, patch

import geodist as gd


@pytest.fixture
def small_chunks(tune):
    tune(smallest_chunk_rows=7, chunk_bytes=4000)


@pytest.fixture
def served(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/short.csv":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
            return self.wfile.write(b"a,b\n1,2\n")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["t.gpkg", "T.FGB", "t.geojson", "t.geojsonl", "t.gml", "t.gdb"])
def test_formats(db, tmp_path, small_chunks, name):
    original = lines(name=["Hörde", "00601"] * 25).astype({"id": "int32"})
    path = tmp_path / "Städte !\t1" / name
    (tmp_path / "made").mkdir()
    original.to_file(tmp_path / "made" / name.lower(), driver="OpenFileGDB" if name == "t.gdb" else None)
    (tmp_path / "made").rename(path.parent)
    path.with_name(name.lower()).rename(path)
    result = ordered(db.create_table("t", path))
    assert (result["name"].tolist(), result.crs) == (original["name"].tolist(), 4326)
    assert shapely.equals_exact(shapely.line_merge(result.geometry), original.geometry, 1e-6).all()
    some = ordered(db.create_table("some", path, region=(9.5, 9.5, 12.5, 12.5), columns=["id"]))
    assert (list(some), some["id"].tolist()) == (["id", "geometry"], [9, 10, 11, 12])


@pytest.mark.parametrize("name", ["t;1.gpkg", "t;1.shp", "t!1.shp", "t\t1.geojson"])
def test_names_that_mean_something_in_a_url(db, tmp_path, name):
    db.create_table("t", lines()).to_file(tmp_path / name)
    assert db.create_table("u", tmp_path / name).count() == 50


@pytest.mark.parametrize(("corner", "message"), [([2], "cannot be read"), ([2, None], "null"), ([None, None], "null")])
def test_geojson_loses_no_ring(db, tmp_path, corner, message):
    def load(kind, coordinates):
        shape = {"type": kind, "coordinates": coordinates}
        feature = {"type": "Feature", "properties": {"counts": [1, None]}, "geometry": shape}
        (tmp_path / "t.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}, indent=2))
        return db.create_table("t", tmp_path / "t.geojson")

    with pytest.raises(gd.GeodistError, match=message):
        load("Polygon", [[[0, 0], [9, 0], [0, 9], [0, 0]], [[1, 1], corner, [1, 2], [1, 1]]])
    assert load("Point", [None, None]).to_arrow()["geometry"].to_pylist() == [None]


def test_geopackage_layers_keys_and_gaps(anywhere, tmp_path, small_chunks):
    path = tmp_path / "t.gpkg"
    lines().assign(id=np.arange(50) ** 3 + 1).to_file(path, layer='a "b"', FID="id", SPATIAL_INDEX="NO")
    pyogrio.write_dataframe(pd.DataFrame({"v": [1]}), path, layer="plain")
    with pytest.raises(gd.GeodistError, match='several layers.*a "b", plain'):
        anywhere.create_table("t", path)
    assert ordered(anywhere.create_table("t", path, layer='a "b"'))["id"].tolist() == list(np.arange(50) ** 3 + 1)
    assert anywhere.create_table("u", path, layer="plain").to_arrow().to_pydict() == {"v": [1]}
    with sqlite3.connect(path) as connection:
        connection.execute("UPDATE gpkg_geometry_columns SET srs_id = 0")
    connection.close()
    assert anywhere.create_table("v", path, layer='a "b"', crs=25832).crs == 25832


def test_geojson_values(db, tmp_path):
    def load(*features, **options):
        text = json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False)
        (tmp_path / "t.json").write_bytes(text.encode("cp1252"))
        return db.create_table("t", tmp_path / "t.json", replace=True, **options).to_pandas()

    def feature(coordinates=(1, 2), **properties):
        point = {"type": "Point", "coordinates": coordinates}
        return {"type": "Feature", "id": 77, "properties": properties, "geometry": point}

    row = load(feature(geometry=2**53 + 1, tags={"a": 1})).iloc[0]
    assert (row["id"], row["geometry_"], json.loads(row["tags"])) == (77, 2**53 + 1, {"a": 1})
    assert load(feature(name="Hörde"), encoding="cp1252")["name"].tolist() == ["Hörde"]
    assert load().empty
    assert load(feature(), feature())["id"].tolist() == [77, 77]
    with pytest.raises(gd.GeodistError, match="encoding="):
        load(feature(name="Hörde"))
    with pytest.raises(gd.GeodistError, match="geometry that cannot be read"):
        load(feature([1]))


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".geojson", ".geojsonl"])
def test_a_truncated_file_is_refused(db, tmp_path, suffix):
    lines(500).to_file(path := tmp_path / f"t{suffix}")
    path.write_bytes(path.read_bytes()[:-5010])
    with pytest.raises(gd.GeodistError, match="corrupt"):
        db.create_table("t", path)


def test_a_file_cannot_point_to_others(db, tmp_path):
    lines().to_file(tmp_path / "private.gpkg")
    source = f"<SrcDataSource>{tmp_path}/private.gpkg</SrcDataSource>"
    (tmp_path / "t.geojson").write_text(
        f'<OGRVRTDataSource><OGRVRTLayer name="private">{source}</OGRVRTLayer></OGRVRTDataSource>'
    )
    with pytest.raises(gd.GeodistError, match="only points to other files"):
        db.create_table("t", tmp_path / "t.geojson")


def test_archives_and_globs(db, tmp_path, tune):
    for number in range(3):
        lines(5).to_file(tmp_path / f"{number}.geojson")
    assert db.create_table("glob", tmp_path / "*.geojson").count() == 15
    lines(4).to_file(tmp_path / "t.gpkg", layer="a")
    lines(6).to_file(tmp_path / "t.gpkg", layer="b")
    with zipfile.ZipFile(tmp_path / "t.ZIP", "w") as archive:
        archive.write(tmp_path / "t.gpkg", "inner/T.GPKG")
        archive.writestr("inner/readme.txt", "Notes")
        archive.writestr("codes.csv", "a,b\nx,y\n")
    assert db.create_table("b", tmp_path / "t.ZIP", layer="b").count() == 6
    assert db.create_table("codes", tmp_path / "t.ZIP", layer="codes").count() == 1
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"x,y\n" * 500_000))
    assert db.create_table("gz", tmp_path / "t.csv.gz").count() == 500_000
    with zipfile.ZipFile(tmp_path / "dense.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", "a\n" * 1_000_000)
    shutil.copy(tmp_path / "dense.zip", tmp_path / "dense.xlsx")
    tune(always_unpacked_bytes=0)
    for name in ("t.csv.gz", "dense.zip", "dense.xlsx"):
        with pytest.raises(gd.GeodistError, match="over 500 times its size"):
            db.create_table("t", tmp_path / name)


def test_urls(db, tmp_path, served):
    lines(name=["Hörde"] * 50).to_file(tmp_path / "große roads.shp")
    (tmp_path / "große roads.cpg").unlink()
    frame([shapely.box(0, 0, 2.5, 2.5)], "EPSG:4326").to_file(tmp_path / "region.geojson")
    result = ordered(db.create_table("t", f"{served}/große roads.shp?key=1", region=f"{served}/region.geojson"))
    assert (result["name"].tolist(), result.crs) == (["Hörde"] * 3, 4326)
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for file in tmp_path.glob("große*"):
            archive.write(file, f"roads{file.suffix}")
    assert db.load_osm(f"{served}/x.zip")["roads"].kept == 50
    for name, message in [("none.csv?token=secret", "404"), ("short.csv", "broke off"), ("", "web page")]:
        with pytest.raises(gd.GeodistError, match=message) as caught:
            db.create_table("u", f"{served}/{name}")
        assert "secret" not in str(caught.value)


def test_shapefiles_with_odd_or_missing_companions(db, tmp_path):
    lines(name=["Hörde"] * 50).to_file(tmp_path / "t.shp")
    (tmp_path / "t.shx").unlink()
    for old, new in {"t.shp": "T.Shp", "t.dbf": "t.DBF", "t.prj": "T.Prj"}.items():
        (tmp_path / old).rename(tmp_path / new)
    result = ordered(db.create_table("t", tmp_path / "T.Shp"))
    assert (result.geometry.tolist(), result["name"][0], result.crs) == (lines().geometry.tolist(), "Hörde", 4326)
    assert not list(tmp_path.glob("*.shx"))
    patch(tmp_path / "T.Shp", 100 + 3 * 88 + 4, b"\x7f")
    with pytest.raises(gd.GeodistError, match="row 3 is corrupt"):
        db.create_table("u", tmp_path / "T.Shp")
    (tmp_path / "T.Shp").unlink()
    assert db.create_table("u", tmp_path / "t.DBF").columns == ["id", "name"]


@pytest.mark.parametrize("radius", [0, 4])
@pytest.mark.filterwarnings("ignore:No row lies")
def test_a_region_reads_less_and_keeps_the_same(db, tmp_path, small_chunks, radius):
    random = np.random.default_rng(radius)
    shapes = shapely.points(np.sort(random.integers(0, 100, 400)), random.integers(0, 100, 400))
    original = frame(shapely.buffer(shapes, radius, quad_segs=1) if radius else shapes)
    original.loc[::37, "geometry"] = None
    original.to_file(tmp_path / "roads.shp")
    original.to_file(tmp_path / "t.gpkg")
    original.to_parquet(tmp_path / "t.parquet", write_covering_bbox=True, row_group_size=20)
    for box in [(10, 20, 30, 40), (50, 0, 50, 100), (200, 200, 300, 300), (0, 0, 90, 90)]:
        expected = original[original.intersects(shapely.multipoints([box[:2], box[2:]]).envelope)]
        for name in ("t.gpkg", "t.parquet"):
            table = db.create_table("t", tmp_path / name, region=box, replace=True)
            assert ordered(table)["id"].tolist() == expected["id"].tolist()
        (folder := tmp_path / "extract").mkdir(exist_ok=True)
        for file in tmp_path.glob("roads.*"):
            shutil.copy(file, folder)
        assert db.load_osm(folder, region=box, replace=True)["roads"] == gd.LayerReport(400, 11, len(expected), 0)
        assert ordered(db["roads"])["id"].tolist() == expected["id"].tolist()


def test_margin_and_reprojection(db):
    angles = np.arange(0, 360, 7.0)
    metres = np.where(np.arange(len(angles)) % 2, 2002.0, 1999.99)
    x, y, _ = Geod(ellps="WGS84").fwd(np.full(len(angles), 7.4), np.full(len(angles), 51.5), angles, metres)
    ring = frame(shapely.points(x, y), "EPSG:4326").assign(other=lambda rows: rows.geometry)
    result = ordered(db.create_table("t", ring, region=shapely.Point(7.4, 51.5), margin="2 km", to_crs=25832))
    expected = ring[::2].to_crs(25832).geometry.tolist()
    assert (result.geometry.tolist(), result["other"].tolist()) == (expected, expected)
    assert (result.active_geometry_name, result.crs) == ("geometry", 25832)
    with pytest.raises(gd.GeodistError, match="needs a unit"):
        db.create_table("u", ring, region=(7, 51, 8, 52), margin=5)
    with pytest.raises(gd.GeodistError, match="Declare it with crs="):
        db.create_table("u", pd.DataFrame({"a": [1], "b": [2]}), x="a", y="b", to_crs=4326)


def test_dask_frames(anywhere):
    plain = pd.DataFrame({"id": range(20), "lon": np.arange(20) / 2, "lat": 5.0, "name": "a"})
    parts = dd.from_pandas(plain, npartitions=4)
    result = ordered(anywhere.create_table("t", parts[parts["id"] > 6], x="lon", y="lat"))
    assert (result.geometry.x.tolist(), result.crs) == (plain["lon"][7:].tolist(), 4326)


def test_parquet_geometry_type_without_geoparquet_metadata(db, tmp_path):
    class Wkb(pa.ExtensionType):
        def __arrow_ext_serialize__(self):
            return self.details

        @classmethod
        def __arrow_ext_deserialize__(cls, *_):
            raise NotImplementedError

    for details, crs in [(b'{"crs": "OGC:CRS84"}', "OGC:CRS84"), (b'{"crs": "EPSG:25832"}', "EPSG:25832")]:
        Wkb.details = details
        shapes = pa.ExtensionArray.from_storage(Wkb(pa.binary(), "geoarrow.wkb"), pa.array(lines().geometry.to_wkb()))
        pq.write_table(pa.table({"g": shapes}), tmp_path / "t.parquet", store_schema=False, row_group_size=5)
        table = db.create_table("t", tmp_path / "t.parquet", region=(9.5, 9.5, 12.5, 12.5), replace=True)
        assert (table.crs, table.count()) == (crs, 4)


def test_pbf_has_the_layout_of_the_shapefiles(db, data, tmp_path):
    path = data / "osm-pbf/rutland-latest.osm.pbf"
    db.load_osm(path)
    with gd.connect() as other:
        other.load_osm(data / "geofabrik-rutland/rutland-latest-free.shp.zip")
        assert db.tables == other.tables
        for name in db.tables:
            ours, theirs = db[name].to_arrow(), other[name].to_arrow()
            assert (ours.column_names, ours.schema.types) == (theirs.column_names, theirs.schema.types)
            # The two extracts are of different days.
            columns = [column for column in ours.column_names if column not in ("geometry", "name")]
            rows = [set(zip(*table.select(columns).to_pydict().values(), strict=True)) for table in (ours, theirs)]
            assert len(rows[1] - rows[0]) <= 1 + len(rows[1]) // 20, name
    (tmp_path / "cut.osm.pbf").write_bytes(path.read_bytes()[:-100_000])
    with pytest.raises(gd.GeodistError, match="corrupt"):
        db.load_osm(tmp_path / "cut.osm.pbf", layers=["roads"], replace=True)


def test_a_header_with_unnamed_columns_is_not_taken_for_a_title(db, tmp_path):
    (path := tmp_path / "t.csv").write_text("name,kind,,,\na,b,c,d,e\nf,g,h,i,j\nk,l,m,n,o\n")
    with pytest.raises(gd.GeodistError, match="skip_rows=1 for a note, or skip_rows=0 for a header"):
        db.create_table("t", path)
    assert db.create_table("t", path, skip_rows=0).count() == 3


def test_a_region_file_is_found_as_any_other_file(db, tmp_path):
    points = frame(shapely.points([(1, 1), (5, 5)]))
    region = frame([shapely.box(0, 0, 2, 2)], Fläche=4)
    (inner := tmp_path / "packed" / "inner").mkdir(parents=True)
    region.to_file(inner / "r.shp", encoding="cp1252")
    for suffix in ("shx", "cpg"):
        (inner / f"r.{suffix}").unlink()
    shutil.make_archive(tmp_path / "r", "zip", inner.parent)
    db.create_table("region", region).to_parquet(tmp_path / "parts")
    region.to_file(tmp_path / "r.gpkg")
    pyogrio.write_dataframe(pd.DataFrame({"style": ["red"]}), tmp_path / "r.gpkg", layer="layer_styles")
    (tmp_path / "r.geojson.gz").write_bytes(gzip.compress(region.to_json().encode()))
    for name in (inner / "r.shp", "r.zip", "parts", "r.gpkg", "r.geojson.gz"):
        assert db.create_table("t", points, region=tmp_path / name, replace=True).count() == 1
    region.to_file(tmp_path / "r.gpkg", layer="other")
    with pytest.raises(gd.GeodistError, match="has the layers r, other"):
        db.create_table("u", points, region=tmp_path / "r.gpkg")


@pytest.mark.parametrize("other", ["b.gpkg", "b.json", "b.parquet"])
def test_a_zip_with_several_kinds_of_spatial_file(db, tmp_path, other):
    (folder := tmp_path / "files").mkdir()
    lines(3).to_file(folder / "a.shp")
    (folder / "about.json").write_text('{"licence": "free"}')
    assert db.create_table("one", shutil.make_archive(tmp_path / "one", "zip", folder)).count() == 3
    db.create_table("b", lines(5)).to_file(folder / other)
    archive = shutil.make_archive(tmp_path / "two", "zip", folder)
    with pytest.raises(gd.GeodistError, match="several layers.*a, b"):
        db.create_table("t", archive)
    with pytest.raises(gd.GeodistError, match=f"also {other}"):
        db.load_osm(archive)
    assert [db.create_table(f"{name}2", archive, layer=name).count() for name in "ab"] == [3, 5]


@pytest.mark.parametrize(
    "head",
    [
        "Place,,Position,\nname,visitors,lon,lat\n",
        "Place,Place,Position,Position\nname,visitors,lon,lat\n",
        ",,Position,\nname,visitors,lon,lat\n",
        "Place,Visitors,Position,\n,,lon,lat\n",
    ],
)
def test_titles_for_groups_of_columns(db, tmp_path, head):
    (path := tmp_path / "t.csv").write_text(head + "Mill,12,7.5,51.5\nHall,30,7.6,51.6\n")
    with pytest.raises(gd.GeodistError, match="skip_rows=1"):
        db.create_table("t", path)
    assert db.create_table("t", path, skip_rows=1).total_bounds.tolist() == [7.5, 51.5, 7.6, 51.6]


@pytest.mark.parametrize("suffix", [".tsv", ".psv", ".csv", ".txt"])
def test_one_column_of_wkt_without_quotes(db, tmp_path, suffix):
    wkts = ["LINESTRING (0 0, 1 1)", "LINESTRING (2 2, 3 3, 4 4)"]
    (path := tmp_path / f"t{suffix}").write_text("\n".join(["wkt", *wkts]))
    assert sorted(db.create_table("t", path).to_geopandas().geometry.to_wkt()) == wkts


@pytest.mark.parametrize(
    ("row", "message"), [(b"1,2,3", "Line 150002 "), (b"1,\xf6", "Line 150002 "), (b"east,2", "Row 150000 ")]
)
def test_an_error_in_a_csv_file_names_its_place(db, tmp_path, row, message):
    (path := tmp_path / "t.csv").write_bytes(b"lon,lat\r\n" + b"7.125,51.25\r\n" * 150_000 + row + b"\r\n1,2\r\n")
    with pytest.raises(gd.GeodistError, match=message):
        db.create_table("t", path)


def test_infinity_and_a_sheets_errors_among_the_numbers_of_a_csv_file(db, tmp_path):
    (path := tmp_path / "t.csv").write_text("n,v\n0,1.5\n1,-inf\n2,#DIV/0!\n")
    assert db.create_table("t", path).sort("n").to_arrow()["v"].to_pylist() == [1.5, -np.inf, None]
