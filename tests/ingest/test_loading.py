"""Shapefiles, GeoParquet and regions."""

import shutil
import struct
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from geometries import awkward, frame
from sources import lines, ordered, patch

import geodist as gd


def wkb_table(*values):
    field = pa.field("geometry", pa.binary(), metadata={"ARROW:extension:name": "geoarrow.wkb"})
    return pa.table([list(values)], schema=pa.schema([field]))


@pytest.fixture
def roads(tmp_path):
    folder = tmp_path / "an extract é"
    folder.mkdir()
    lines(name=["Hörde"] * 50).to_file(folder / "roads.shp")
    return folder / "roads.shp"


def test_layer_names_parts_and_report(db, tmp_path):
    source = tmp_path / "files"
    source.mkdir()
    holed = lines(10)
    holed.loc[[2, 3], "geometry"] = None
    for name in ["gis_osm_roads_free_1", "gis_osm_roads_free_2", "gis.osm_buildings_a_free_1", "gis_osm_pois_a_free_1"]:
        holed.to_file(source / f"{name}.shp")
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for file in source.iterdir():
            archive.write(file, f"town/shape/{file.name}")
            archive.writestr(f"__MACOSX/town/shape/._{file.name}", "junk")
    report = db.load_osm(tmp_path / "x.zip", region=(0, 0, 5.5, 5.5))
    assert db.tables == ["buildings", "pois_a", "roads"]
    assert report["roads"] == gd.LayerReport(read=20, no_geometry=4, kept=8, repaired=0)
    assert str(report).splitlines()[3].split() == ["roads", "20", "4", "8"]
    assert db["roads"].partitioning == db["pois_a"].partitioning == report.partitioning
    with pytest.raises(gd.GeodistError, match="'buildings' already exists"):
        db.load_osm(source)
    assert list(db.load_osm(source, layers=["roads"], replace=True).layers) == ["roads"]
    assert (db["roads"].count(), db["buildings"].count()) == (16, 4)
    assert db.create_table("kept", tmp_path / "x.zip", layer="gis_osm_roads_free_1").count() == 10
    assert db.create_table("globbed", source / "*roads*.shp").count() == 20


def test_regions(db, roads, tmp_path):
    triangle = shapely.Polygon([(10, 5), (20.5, 20.5), (5, 10)])
    expected = np.flatnonzero(lines().intersects(triangle)).tolist()
    projected = gpd.GeoDataFrame(geometry=[triangle.segmentize(0.01)], crs="EPSG:4326").to_crs("EPSG:3857")
    projected.to_file(tmp_path / "region.gpkg")
    projected.to_parquet(tmp_path / "region.parquet")
    stored = db.create_table("region", projected)
    for region in (triangle, projected, stored, tmp_path / "region.gpkg", str(tmp_path / "region.parquet")):
        table = db.create_table("t", roads, region=region, replace=True)
        assert ordered(table).geometry.tolist() == lines().geometry[expected].tolist()
    assert table.filter_geometry(stored.to_crs(table.crs)).count() == table.count()
    with pytest.warns(UserWarning, match="No row lies in the region"):
        db.create_table("none", roads, region=(-9, -9, -8, -8))
    cut = db.create_table("cut", roads, region=(0.5, 0, 2, 9), cut=True)
    assert ordered(cut).geometry.to_wkt().tolist() == ["LINESTRING (0.5 0.5, 1 1)", "LINESTRING (1 1, 2 2)"]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:25832", "EPSG:3035", "EPSG:3857"])
@pytest.mark.parametrize(
    "region",
    [
        "POLYGON ((7 51, 8 52, 8 51, 7 52, 7 51))",
        "MULTIPOLYGON (((7 51, 8 51, 8 52, 7 52, 7 51)), ((7.05 51.4, 7.5 51.4, 7.5 51.6, 7.05 51.6, 7.05 51.4)))",
        "POLYGON Z ((-170 -60 7, 170 -60 7, 170 75 7, -170 75 7, -170 -60 7))",
        "POLYGON ((-180 -90, 180 -90, 180 90, -180 90, -180 -90))",
    ],
)
def test_invalid_and_world_wide_regions_lose_nothing(db, crs, region):
    points = frame(shapely.points([(7.1, 51.5), (7.9, 51.5)]), "EPSG:4326").to_crs(crs)
    table = db.create_table("t", points, region=gpd.GeoSeries.from_wkt([region], crs="EPSG:4326"), cut=True)
    assert ordered(table).geometry.tolist() == points.geometry.tolist()


def test_a_region_that_would_fold_over_is_refused(db):
    points = frame([shapely.Point(400_000, 5_700_000)], "+proj=tmerc +lon_0=9 +x_0=500000 +ellps=GRS80")
    with pytest.raises(gd.GeodistError, match="reaches too far"):
        db.create_table("t", points, region=gpd.GeoSeries([shapely.box(-170, -60, 170, 75)], crs="EPSG:4326"))


def test_odd_paths_and_field_names(db, tmp_path):
    lines(2, aa1=[1, 2], xx1=[3, 4], geometrx=[5, 6]).to_file(tmp_path / "t.shp")
    dbf = tmp_path / "t.dbf"
    dbf.write_bytes(dbf.read_bytes().replace(b"xx1", b"AA1").replace(b"geometrx", b"geometry"))
    folder = tmp_path / "a!b [1]"
    folder.mkdir()
    for file in tmp_path.glob("t.*"):
        file.rename(folder / f"x!{file.name}")
    table = db.create_table("t", folder / "*.shp", columns=["aa1", "geometry_"], region=folder / "x!t.shp")
    assert table.sort("aa1").drop("geometry").to_arrow().to_pydict() == {"aa1": [1, 2], "geometry_": [5, 6]}


def test_a_column_in_folder_names_is_not_lost_silently(db, tmp_path):
    pq.write_to_dataset(pa.table({"k": [1, 2], "v": [3, 4]}), tmp_path / "hive", partition_cols=["k"])
    for path in (tmp_path / "hive", tmp_path / "hive/*/*.parquet"):
        with pytest.raises(gd.GeodistError, match="folders such as 'k=1'"):
            db.create_table("t", path)


def test_odd_columns(db):
    original = lines(2, bins=pd.cut([1, 9], [0, 5, 10]), nested=[{"n": 2**53 + 1}, {"n": None}])
    original.insert(0, "other", original.geometry.to_crs("EPSG:3857"))
    table = db.create_table("again", db.create_table("t", original).to_arrow())
    assert (str(table.crs), table.total_bounds.tolist()) == ("EPSG:4326", [0, 0, 2, 2])
    assert ordered(table)[["bins", "nested"]].iloc[0].tolist() == ["(0, 5]", {"n": 2**53 + 1}]
    with pytest.raises(gd.GeodistError, match="cannot store"):
        db.create_table("views", pa.table({"v": pa.array([["a"]], pa.list_(pa.string_view()))}))


def test_cutting_repairs_and_leaves_no_stray_parts(db):
    shapes = shapely.from_wkt(
        [
            "POLYGON ((-2 0, 2 4, 2 0, -2 4, -2 0))",
            "POLYGON ((-1 5, 0 5, 0 6, -1 6, -1 5))",
            "MULTIPOLYGON (((-1 5, 0 5, 0 6, -1 5)), ((1 7, 2 7, 2 8, 1 7)))",
            "POLYGON ((4 1, 6 3, 6 1, 4 3, 4 1))",
        ]
    )
    with pytest.warns(UserWarning, match="1 invalid geometries were repaired"):
        result = ordered(db.create_table("t", frame(shapes), region=(0, -1, 9, 9), cut=True))
    assert result["id"].tolist() == [0, 2, 3]
    assert result.geom_type.str.endswith("Polygon").all()
    assert result.area.tolist()[:2] == [4, 0.5]
    assert result.geometry[2] == shapes[3]


def test_row_ranges_with_deleted_records(db, roads, tune):
    tune(chunk_bytes=1000, shapefile_batch_rows=2)
    header, record = struct.unpack("<8xHH", roads.with_suffix(".dbf").read_bytes()[:12])
    deleted = [0, *range(7, 25), 49]
    for row in deleted:
        patch(roads.with_suffix(".dbf"), header + row * record, b"*")
    assert ordered(db.create_table("t", roads))["id"].tolist() == sorted(set(range(50)) - set(deleted))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shp: shp.unlink(), "does not exist"),
        (lambda shp: shp.write_bytes(shp.read_bytes()[:-30]), r"\.shp file.*truncated"),
        (lambda shp: shp.write_bytes(b""), r"\.shp file.*truncated"),
        (lambda shp: shp.write_bytes(b"<html>" * 100), "not that of a shapefile"),
        (lambda shp: (dbf := shp.with_suffix(".dbf")).write_bytes(dbf.read_bytes()[:-200]), r"\.dbf file.*truncated"),
        (lambda shp: (shx := shp.with_suffix(".shx")).write_bytes(shx.read_bytes()[:-8]), r"\.shx file.*truncated"),
        (lambda shp: patch(shp.with_suffix(".dbf"), 4, struct.pack("<I", 40)), "50 shapes, but 40 records"),
        (lambda shp: patch(shp, 100 + 3 * 88 + 48, struct.pack("<I", 10**9)), "row 3 cannot be read"),
        (lambda shp: patch(shp, 100 + 3 * 88, bytes(88)), "row 3 cannot be read"),
        (lambda shp: patch(shp, 100 + 3 * 88 + 56, struct.pack("<d", np.nan)), "row 3 of.*NaN or infinite"),
        (lambda shp: shp.with_suffix(".prj").write_text("GEOGCS[oops"), r"\.prj file.*no known CRS"),
        (lambda shp: shp.with_suffix(".cpg").write_text("klingon"), "Unknown text encoding 'klingon'"),
    ],
)
def test_damaged_shapefiles(db, roads, damage, message):
    damage(roads)
    with pytest.raises(gd.GeodistError, match=message):
        db.create_table("t", roads)
    assert db.tables == []


def test_damaged_and_ambiguous_extracts(db, roads, tmp_path):
    archive = tmp_path / "x.zip"
    shutil.make_archive(tmp_path / "x", "zip", roads.parent)
    with zipfile.ZipFile(archive) as opened:
        middle = opened.getinfo("roads.shp").header_offset + 200
    with pytest.raises(gd.GeodistError, match="Unknown layer 'road'. Did you mean 'roads'"):
        db.load_osm(archive, layers=["road"])
    patch(archive, middle, b"garbage")
    with pytest.raises(gd.GeodistError, match="Cannot unpack roads.shp"):
        db.load_osm(archive)
    archive.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(gd.GeodistError, match="truncated, corrupt or not a zip"):
        db.load_osm(archive)
    shutil.copytree(roads.parent, roads.parent / "another town")
    with pytest.raises(gd.GeodistError, match="'roads' more than once"):
        db.load_osm(roads.parent)
    (roads.parent / "another town" / "roads.dbf").unlink()
    with pytest.raises(gd.GeodistError, match=r"\.dbf file.*missing"):
        db.load_osm(roads.parent / "another town")


def test_encodings(db, roads, tmp_path):
    def names(path, **options):
        return db.create_table("t", path, replace=True, **options).to_pandas().iloc[:, 1].dropna().unique().tolist()

    roads.with_suffix(".cpg").unlink()
    assert names(roads) == ["Hörde"]
    legacy = tmp_path / "legacy.shp"
    lines(3, имя=["Одинцово", None, "x"]).to_file(legacy, encoding="cp1251")
    legacy.with_suffix(".cpg").write_text("ANSI 1251\r\n")
    assert sorted(names(legacy)) == ["x", "Одинцово"]
    assert db["t"].columns == ["id", "имя", "geometry"]
    legacy.with_suffix(".cpg").unlink()
    with pytest.raises(gd.GeodistError, match="encoding="):
        names(legacy)
    assert sorted(names(legacy, encoding="windows-1251")) == ["x", "Одинцово"]


def test_a_name_cut_inside_a_character(db, tmp_path):
    path = tmp_path / "cut.shp"
    lines(1, name=["Köö"]).to_file(path, layer_options={"RESIZE": "YES"})
    dbf = path.with_suffix(".dbf")
    dbf.write_bytes(dbf.read_bytes().replace("Köö".encode(), "Kxöö".encode()[:5]))
    assert db.create_table("t", path).to_pandas()["name"].tolist() == ["Kxö"]


@pytest.mark.parametrize("options", [{"row_group_size": 7}, {"write_covering_bbox": True}])
def test_geoparquet(db, tmp_path, options):
    original = frame(awkward(0, 20)[:21], kind=pd.Categorical(["a", "b", "c"] * 7))
    original.to_parquet(tmp_path / "t.parquet", **options)
    result = ordered(db.create_table("t", tmp_path / "t.parquet"))
    assert (list(result), result.crs) == (["id", "kind", "geometry"], original.crs)
    assert result.geometry.tolist() == original.geometry.tolist()
    assert result["kind"].tolist() == original["kind"].tolist()
    assert db.create_table("few", tmp_path / "t.parquet", columns=["kind"]).columns == ["kind", "geometry"]
    with pytest.raises(gd.GeodistError, match="CRS mismatch"):
        db.create_table("other", tmp_path / "t.parquet", crs="EPSG:4326")
    (tmp_path / "t.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-50])
    with pytest.raises(gd.GeodistError, match="truncated, corrupt"):
        db.create_table("other", tmp_path / "t.parquet")


def test_dialects_of_wkb(db):
    shape = shapely.set_srid(shapely.from_wkt("MULTILINESTRING Z ((0 0 1, 1 1 2))"), 4326)
    open_ring = struct.pack("<BIII6d", 1, 3, 1, 3, 0, 0, 1, 0, 1, 1)
    values = [shapely.to_wkb(shape, byte_order=0, flavor="iso"), shapely.to_wkb(shape, include_srid=True), open_ring]
    table = db.create_table("t", wkb_table(*values), crs="EPSG:4326")
    assert sorted(table.to_geopandas().geometry.to_wkt()) == [shape.wkt, shape.wkt, "POLYGON ((0 0, 1 0, 1 1, 0 0))"]
    assert table.filter_geometry(shapely.Point(0.5, 0.5)).count() == 3


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"", "corrupt"),
        (struct.pack("<BII", 1, 2, 2**32 - 1), "corrupt"),
        (struct.pack("<BII", 1, 3, 2**32 - 1), "corrupt"),
        (struct.pack("<BII", 1, 6, 1) + shapely.Point(0, 0).wkb, "corrupt"),
        (struct.pack("<BII", 1, 7, 1) * 100_000 + shapely.Point(0, 0).wkb, "more than 32 deep"),
        (struct.pack("<BII", 1, 16, 0), "unsupported geometry type"),
        (struct.pack("<BIIII2d", 1, 3, 2, 0, 1, 0, 0), "no outer ring"),
        (struct.pack("<BI2d", 1, 1, np.inf, 0), "infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_wkb(db, value, message):
    with pytest.raises(gd.GeodistError, match=f"row 1 of the data.*{message}"):
        db.create_table("t", wkb_table(shapely.Point(0, 0).wkb, value))


@pytest.mark.parametrize(
    ("extract", "layer", "file"),
    [
        ("geofabrik-malta-roads", "roads", "gis.osm_roads_free_1.shp"),
        ("geofabrik-old-bengaluru-roads", "roads", "roads.shp"),
        ("geofabrik-monaco-buildings/monaco-shapefile.zip", "buildings", ""),
        ("bbbike-odintsovo", "landuse", "landuse.shp"),
    ],
)
def test_real_extracts(db, data, extract, layer, file):
    db.load_osm(data / extract, layers=[layer])

    def rows(table):
        cells = table.to_wkb().astype(object)
        return sorted(map(repr, cells.where(cells.notna(), None).itertuples(index=False, name=None)))

    expected, found = gpd.read_file(data / extract / file, encoding="UTF-8"), db[layer].to_geopandas()
    assert rows(found) == rows(expected.astype(found.dtypes))


def test_measures_survive(db, data, tmp_path):
    for source in data.glob("conf-shapefile/mbostock/*m.shp"):
        content = source.read_bytes()
        index, offset = b"", 100
        while offset < len(content):
            (words,) = struct.unpack_from(">i", content, offset + 4)
            index, offset = index + struct.pack(">ii", offset // 2, words), offset + 8 + 2 * words
        (tmp_path / source.name).write_bytes(content)
        header = content[:24] + struct.pack(">i", 50 + len(index) // 2) + content[28:100]
        (tmp_path / source.name).with_suffix(".shx").write_bytes(header + index)
        shapes = db.create_table(source.stem, tmp_path / source.name).to_geopandas().geometry.dropna()
        assert shapely.has_m(shapes).all()
    assert len(db.tables) == 4
    assert db.create_table("z", data / "conf-shapefile/shapelib/brklinz.shp").to_geopandas().has_z.all()
    with pytest.raises(gd.GeodistError, match="multipatch"):
        db.create_table("patch", data / "conf-shapefile/shapelib/multipatch.shp")


def test_geoparquet_specification_files(db, data):
    files = sorted(data.glob("conf-geoparquet/*/data-*.parquet"))
    assert files
    for file in files:
        expected = pd.read_csv(file.with_name(file.name.split("-encoding")[0] + "-wkt.csv"))["geometry"]
        result = db.create_table("t", file, replace=True).to_geopandas().sort_values("col")
        assert result.geometry.to_wkt().fillna("").tolist() == expected.fillna("").tolist(), file
    for file in data.glob("conf-geoparquet/*/example.parquet"):
        assert db.create_table("t", file, replace=True).count() == 5


def test_plain_columns_as_geometry(db):
    line = shapely.LineString([(0, 0), (1, 2)])
    plain = pa.table({"id": [0, 1, 2], "a": [line.wkb, None, line.wkb], "b": [line.wkb_hex, " ", "POINT (5 5)"]})
    table = db.create_table("t", plain, geometry=["b", "a"], crs=3857, columns=["id"])
    result = ordered(table)
    assert (result.active_geometry_name, result["a"].crs, result["b"].crs) == ("b", 3857, 3857)
    assert (result["a"].tolist(), result["b"].tolist()) == ([line, None, line], [line, None, shapely.Point(5, 5)])
    with pytest.raises(gd.GeodistError, match="int64, not WKB or WKT"):
        db.create_table("u", plain, geometry="id")
    for text in ("Dortmund", "GEOMETRYCOLLECTION (" * 100_000):
        with pytest.raises(gd.GeodistError, match="not WKT"):
            db.create_table("u", pa.table({"g": [text]}), geometry="g")


@pytest.mark.parametrize(
    "options",
    [
        {"replace": "no"},
        {"region": (0, 0, 1, 1), "cut": "no"},
        {"skip_rows": True},
        {"skip_rows": 10**30},
        {"decimal": np.array([1, 2])},
        {"encoding": "idna"},
        {"columns": {"lon": "x"}},
    ],
)
def test_mistaken_options_change_nothing(db, tmp_path, options):
    (tmp_path / "t.csv").write_text("lon,lat\n1,2\n")
    db.create_table("t", lines(3))
    with pytest.raises(gd.GeodistError, match=[*options][-1]):
        db.create_table("t", tmp_path / "t.csv", **{"replace": True} | options)
    assert db["t"].count() == 3
