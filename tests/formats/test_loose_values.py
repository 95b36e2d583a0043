"""Cells that do not fit their column's type, times with UTC offsets, and text in a code page."""

import datetime as dt
import sqlite3
import zipfile
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pytest
import shapely

import geodist as gd

DAY, NOON = dt.date(2024, 1, 31), dt.datetime(2024, 1, 31, 12, tzinfo=dt.UTC)


def places(count, **columns):
    return gpd.GeoDataFrame({"n": range(count), **columns}, geometry=shapely.points(range(count), 1), crs=25832)


def column(db, path, name, **options):
    return db.create_table("t", path, replace=True, **options).sort("n").to_arrow()[name].to_pylist()


def package(path, declared, values):
    options = {"SPATIAL_INDEX": "NO", "FID": "key"} if path.suffix == ".gpkg" else {"driver": "SQLite"}
    places(len(values)).to_file(path, layer="t", **options)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f'ALTER TABLE t ADD COLUMN "a b" {declared}')
        connection.executemany('UPDATE t SET "a b" = ? WHERE n = ?', [(v, n) for n, v in enumerate(values)])
    return path


@pytest.mark.parametrize("name", ["t.gpkg", "t.sqlite"])
@pytest.mark.parametrize(
    ("declared", "values", "expected"),
    [
        ("INTEGER", [None, "n/a", "", 7], [None, None, None, 7]),
        ("INTEGER", [1, 0.1 + 0.2], [1.0, 0.1 + 0.2]),
        ("INTEGER", [1, "12 m"], ["1", "12 m"]),
        ("INTEGER", [2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ("SMALLINT", [1, 2**40], [1, 2**40]),
        ("BOOLEAN", [1, 2], [1, 2]),
        ("BOOLEAN", ["true", "false"], [True, False]),
        ("REAL", [1.5, "1,5"], ["1.5", "1,5"]),
        ("FLOAT", [0.5, 51.123456789], [0.5, 51.123456789]),
        ("DATE", ["2024-01-31", "31.01.2024"], ["2024-01-31", "31.01.2024"]),
        ("DATE", ["2024-02-30"], ["2024-02-30"]),
        ("DATE", ["2024/01/31", ""], [DAY, None]),
        ("DATE", ["2024-01-31", 2024], ["2024-01-31", "2024"]),
        ("DATETIME", ["2024-01-31T13:00:00.000001+01:00", ""], [NOON.replace(microsecond=1), None]),
        ("DATETIME", ["2024-01-31T12:00:00Z", "soon"], ["2024-01-31T12:00:00Z", "soon"]),
    ],
)
def test_sqlite_cells(db, tmp_path, name, declared, values, expected):
    assert column(db, package(tmp_path / name, declared, values), "a b") == expected
    assert (db["t"].crs, db["t"].total_bounds.tolist()) == (25832, [0, 1, len(values) - 1, 1])
    assert ("key" in db["t"].columns) == (name == "t.gpkg")


@pytest.mark.parametrize(
    ("declared", "values", "expected"),
    [
        ("BIGINT", [None, 2**60 + 1], [None, 2**60 + 1]),
        ("VARCHAR(20)", [None, " n/a", "007", ""], [None, " n/a", "007", ""]),
        ("DECIMAL(10,2)", [1, 1.25], [1.0, 1.25]),
        ("DOUBLE PRECISION", [None], [None]),
        ("TIMESTAMP", ["2024-01-31 12:00:00"], [NOON]),
        ("JSON", ['{"a": 1}', 2], ['{"a": 1}', "2"]),
    ],
)
def test_a_column_of_a_type_that_geopackage_lacks(db, tmp_path, declared, values, expected):
    path = package(tmp_path / "t.gpkg", declared, values)
    assert column(db, path, "a b") == expected
    assert column(db, path, "a b", region=(-1, 0, 0.5, 2)) == expected[:1]
    assert db["t"].columns == ["key", "n", "a b", "geometry"]


def kml(values):
    fields = '<SimpleField name="n" type="int"/><SimpleField type="double" name="v"/>'
    mark = (
        '<Placemark><ExtendedData><SchemaData schemaUrl="#s"><SimpleData name="n">{}</SimpleData>'
        '<SimpleData name="v">{}</SimpleData></SchemaData></ExtendedData>'
        "<Point><coordinates>1,2</coordinates></Point></Placemark>"
    )
    marks = "".join(mark.format(*each) for each in enumerate(values))
    return f'<kml><Document><Schema name="s" id="s">{fields}</Schema>{marks}</Document></kml>'


@pytest.mark.parametrize("name", ["t.kml", "t.kmz"])
def test_kml_numbers(db, tmp_path, name):
    def saved(*values):
        path = tmp_path / name
        path.write_text(kml(values))
        if name == "t.kmz":
            with zipfile.ZipFile(path, "w") as packed:
                packed.writestr("doc.kml", kml(values))
        return path

    assert column(db, saved("", 0, " ", 1.5), "v") == [None, 0, None, 1.5]
    with pytest.raises(gd.GeodistError, match=r"Row 2 of .*'1,5'"):
        column(db, saved(1, "", "1,5", 2), "v")


def test_gml_numbers(db, tmp_path):
    places(3, whole=[7, 8, 9], part=[1.5, 2.5, 3.5]).to_file(path := tmp_path / "t.gml")
    text = path.read_text().replace(">7<", ">+07.0<").replace(">2.5<", "> <").replace(">3.5<", ">.0<")
    path.write_text(text.replace(">8<", ">n/a<").replace(">1.5<", ">1E5<"))
    assert column(db, path, "whole") == [7, None, 9]
    assert column(db, path, "part") == [1e5, None, 0]
    path.write_text(text.replace(">9<", ">9 m<"))
    with pytest.raises(gd.GeodistError, match=r"Row 2 of .*'whole'.*'9 m'"):
        column(db, path, "whole")


@pytest.mark.parametrize("other", ["more.zip", "more.geojson.gz"])
def test_an_archive_in_a_zip_is_not_passed_over(db, tmp_path, other):
    places(2).to_file(tmp_path / "t.gpkg")
    with zipfile.ZipFile(path := tmp_path / "all.zip", "w") as packed:
        packed.write(tmp_path / "t.gpkg", "t.gpkg")
        packed.writestr(other, b"")
    with pytest.raises(gd.GeodistError, match=other):
        db.create_table("t", path)
    assert column(db, path, "n", layer="t") == [0, 1]


def test_a_value_that_fits_no_common_type_names_its_row(db, tmp_path):
    pd.DataFrame({"v": [1, 2, 2**53 + 1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"v": [0.5]}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(gd.GeodistError, match=r"Row 2 of .*a\.parquet has a value in 'v'"):
        db.create_table("t", tmp_path / "*.parquet")


def test_a_loose_cell_in_a_late_range_of_rows(anywhere, tmp_path, tune):
    tune(smallest_chunk_rows=7)
    path = package(tmp_path / "t.gpkg", "INTEGER", values := [*range(39), 0.5])
    assert column(anywhere, path, "a b") == values
    assert column(anywhere, path, "a b", region=(37.5, 0, 50, 2)) == [38, 0.5]


def test_dbase_cells(db, tmp_path):
    days = [DAY, dt.date(2024, 1, 12), None]
    places(3, whole=[777, 888, 999], part=[1.25, -2.5, None], day=days).to_file(tmp_path / "t.shp", use_arrow=True)
    sound = (tmp_path / "t.dbf").read_bytes()

    def read(name, old, new, **options):
        (tmp_path / "t.dbf").write_bytes(sound.replace(old, new))
        return column(db, tmp_path / "t.shp", name, **options)

    assert read("whole", b"888", b"n/a") == [777, None, 999]
    assert read("whole", b"888", b"  -") == [777, None, 999]
    assert read("part", b"1.250000000000000", b"1.2500000000e+002") == [125, -2.5, None]
    assert read("whole", b"888", b"8.0") == [777, 8, 999]
    assert read("part", b"1.25", b"1,25") == [1.25, -2.5, None]
    assert read("day", b"20240112", b"       0") == [DAY, None, None]
    for name, old, new in [
        ("whole", b"888", b"8.5"),
        ("part", b"-2.500000000000000", b"600000000000000001"),
        ("day", b"20240112", b"20240230"),
        ("day", b"20240112", b"31.01.24"),
    ]:
        with pytest.raises(gd.GeodistError, match=f"Row 1 of .*as_text=\\['{name}'\\]"):
            read(name, old, new)
        assert read(name, old, new, as_text=[name])[1] == new.decode()


def test_many_sound_dbase_cells(db, tmp_path):
    days = [DAY + dt.timedelta(n - 40_000) if n % 9 else None for n in range(70_000)]
    places(len(days), day=days).to_file(tmp_path / "t.shp", use_arrow=True)
    assert column(db, tmp_path / "t.shp", "day") == days


@pytest.mark.parametrize("name", ["t.fgb", "t.gml", "t.sqlite", "t.gpkg", "t.gdb"])
def test_times_keep_their_instant(db, tmp_path, name):
    times = pd.to_datetime(["1960-01-01 10:00Z", "2024-07-01 10:00Z", None]).tz_convert("Europe/Berlin")
    driver = {"t.sqlite": "SQLite", "t.gdb": "OpenFileGDB"}.get(name)
    places(3, time=times).astype({"n": "int32"}).to_file(tmp_path / name, driver=driver)
    assert column(db, tmp_path / name, "time") == [*times[:2], None]
    assert column(db, tmp_path / name, "time", region=(0.5, 0, 1.5, 2)) == [times[1]]


def test_times_without_an_offset(db, tmp_path):
    def kml(*times):
        mark = (
            "<Placemark><TimeStamp><when>{}</when></TimeStamp><Point><coordinates>1,1</coordinates></Point></Placemark>"
        )
        (tmp_path / "t.kml").write_text(f"<kml><Document>{''.join(map(mark.format, times))}</Document></kml>")
        table = db.create_table("t", tmp_path / "t.kml", replace=True).to_arrow()
        assert pa.types.is_timestamp(table["begin"].type)
        return set(table["timestamp"].to_pylist())

    assert kml("2024-01-31T12:00:00") == {NOON.replace(tzinfo=None)}
    assert kml("2024-01-31T13:00:00+01:00", "2024-01-31T12:00:00Z") == {NOON}
    assert kml(*(mixed := {"2024-01-31T13:00:00+01:00", "2024-01-31T12:00:00"})) == mixed
    points = "".join(f'<wpt lat="1" lon="1"><time>2024-01-31T{t}</time></wpt>' for t in ("12:00:00", "07:00:00-05:00"))
    (tmp_path / "t.gpx").write_text(f'<?xml version="1.0"?><gpx version="1.1" creator="x">{points}</gpx>')
    assert db.create_table("u", tmp_path / "t.gpx", layer="waypoints").to_arrow()["time"].to_pylist() == [NOON] * 2


def test_a_number_in_kml_is_not_read_in_part(db, tmp_path):
    (tmp_path / "t.kml").write_text(
        '<kml><Document><Schema name="s" id="s"><SimpleField name="v" type="float"/></Schema><Placemark><ExtendedData>'
        '<SchemaData schemaUrl="#s"><SimpleData name="v">1,5</SimpleData></SchemaData></ExtendedData></Placemark>'
        "</Document></kml>"
    )
    with pytest.raises(gd.GeodistError, match="'1,5'"):
        db.create_table("t", tmp_path / "t.kml")


@pytest.mark.parametrize(
    ("text", "codec", "mark"),
    [
        ("€ Köln", "cp1252", 0x57),
        ("Łódź", "cp852", 0x64),
        ("Одинцово", "cp866", 0x26),
        ("서울", "cp949", 0x4E),
        ("Köln", "utf-8", 0x57),
    ],
)
def test_the_code_page_in_the_dbase_header(db, tmp_path, text, codec, mark):
    places(1, name=[text]).to_file(tmp_path / "t.shp", encoding=codec)
    content = bytearray((tmp_path / "t.dbf").read_bytes())
    content[29] = 0xC8
    (tmp_path / "t.dbf").write_bytes(content)
    assert column(db, tmp_path / "t.shp", "name") == [text]
    content[29] = mark
    (tmp_path / "t.dbf").write_bytes(content)
    (tmp_path / "t.cpg").unlink()
    assert column(db, tmp_path / "t.shp", "name") == [text]


@pytest.mark.parametrize("name", ["t.tab", "t.mif", "t.gpkg", "t.fgb"])
def test_the_encoding_that_an_error_asks_for_is_taken(db, tmp_path, name):
    driver = "MapInfo File" if name in ("t.tab", "t.mif") else None
    texts, shapes = np.array(["a", "KQQln"], object), shapely.to_wkb(shapely.points([1, 2], 1))
    options = {"driver": driver, "geometry_type": "Point", "crs": "EPSG:4326"}
    pyogrio.raw.write(tmp_path / name, shapes, [np.arange(2, dtype="i4"), texts], ["n", "name"], **options)
    for file in tmp_path.glob("t.*"):
        file.write_bytes(file.read_bytes().replace(b"QQ", "ö€".encode("cp1252")))
    with pytest.raises(gd.GeodistError, match="Row [01] .*encoding="):
        column(db, tmp_path / name, "name")
    assert column(db, tmp_path / name, "name", encoding="cp1252") == ["a", "Kö€ln"]


@pytest.mark.parametrize("name", ["t.kml", "t.gpx"])
def test_times_in_xml_in_any_spelling_of_iso_8601(db, tmp_path, name):
    def loaded(time):
        mark = f"<Placemark><TimeStamp><when>{time}</when></TimeStamp><Point><coordinates>1,1</coordinates></Point>"
        (tmp_path / "t.kml").write_text(f"<kml><Document>\n{mark}</Placemark></Document></kml>")
        (tmp_path / "t.gpx").write_text(f'<gpx version="1.1">\n<wpt lat="1" lon="1"><time>{time}</time></wpt></gpx>')
        layer, column = ("waypoints", "time") if name == "t.gpx" else (None, "timestamp")
        return db.create_table("t", tmp_path / name, layer=layer, replace=True).to_arrow()[column][0].as_py()

    for time in ("2024-01-31T14:00:00+0200", "2024-01-31T12:00Z", "2024-01-31 12:00:00Z"):
        assert loaded(time) == NOON
    assert loaded("1997").isoformat().startswith("1997-01-01T00:00")
    with pytest.raises(gd.GeodistError, match="Line 2 .* '31.01.2024'"):
        loaded("31.01.2024")
