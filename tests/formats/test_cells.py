"""CSV files and sheets, as people and their programs save them."""

import csv
import datetime as dt
import random

import openpyxl
import pandas as pd
import pytest
import shapely

import geodist as gd
from geodist.formats import type_inference as cells

CLEAN = "name,zip,pupils,lat,lon\nHörde,00601,1200,51.49,7.5\nNA,44263,,51.5123,-7.25\n"
ROWS = [("Hörde", "00601", 1200, 51.49, 7.5), ("NA", "44263", None, 51.5123, -7.25)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(db, tmp_path):
    def load(content, name="t.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return db.create_table("t", tmp_path / name, replace=True, **options)

    return load


def rows(table):
    columns = [name for name in table.columns if name != "geometry"]
    return sorted(zip(*table.select(*columns).to_arrow().to_pydict().values(), strict=True), key=str)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\ufeffsep=;\r\n" + GERMAN,
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("00601", '"00601"'),
        "Schools, 2024\n\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
        "Schools;;;;\nAs of:;May;;;\n;;;;\n" + GERMAN,
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("lon,", "lon"),
        CLEAN.replace("lat,lon", " Lat,LON "),
        CLEAN.replace("1200", '"1,200"').replace(",,", ",NULL,"),
        GERMAN.replace("1200", "1.200"),
    ],
)
def test_the_same_table_however_it_was_saved(load, text):
    table = load(text)
    assert ([name.lower() for name in table.columns], rows(table)) == ([*CLEAN.split()[0].split(","), "geometry"], ROWS)
    assert table.to_arrow()["pupils"].type == "int64"
    assert (table.crs, table.total_bounds.tolist()) == (4326, [-7.25, 51.49, 7.5, 51.5123])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.encode("cp1252"), "encoding="),
        (CLEAN.encode("utf-16"), "encoding="),
        ((CLEAN + "a,1,1,1,1\n" * 200_000).encode() + b"\xf6,1,1,1,1\n", "encoding="),
        (CLEAN + "a,1,1,51,5,7,4\n", "7 fields.*'a,1,1,51,5,7,4'"),
        (CLEAN + "Total,2\n", "2 fields"),
        ('a,b\n1,"x\n2,y\n', "never closed"),
        ('a,b\n1,x\n"2,y\n3,z\n', "never closed"),
        ('a,b\n"Old,1\nChurch,2\n"New",3\nZoo,4\n', "not closed in its row"),
        (CLEAN.split("\n", 2)[2], "looks like data"),
        ("school,\nOakham,120\nKetton,80\n", "looks like data"),
        ("Town Hall,51.5,7.4\nStation,51.6,7.5\n", "looks like data"),
        ("school,\nOakham,closed?\nKetton,\nRyhall,\n", "may be a note.*skip_rows=0"),
        ("n,geom\n1,SRID=4326;POINT(1 2)\n2,SRID=25832;POINT(1 2)\n", "SRID 25832, but EPSG:4326"),
        ("n,geom\n1,POINT(1 2)\n2,srid=25832;POINT(1 2)\n", "Declare it with crs=25832"),
        ("a;b\nx;1.234\n", "1.234 may be a fraction.*decimal="),
        ('a,b\nx,"1,234"\n', "1,234 may be a fraction"),
        (CLEAN.replace("51.49", "north"), "'lat'.*no coordinate.*north"),
        (CLEAN.replace("51.49", "5700000"), "beyond 90 degrees"),
        ("lat,latitude,lon\n1,2,3\n", "Choose two"),
        ("a," * 20_000 + "\n", "16,384 columns"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_damaged_or_ambiguous_is_refused(load, content, message):
    with pytest.raises(gd.GeodistError, match=message):
        load(content)


def test_options(load):
    for encoding in ("cp1252", "utf-16"):
        assert rows(load(CLEAN.encode(encoding), encoding=encoding)) == ROWS
    assert [rows(load("a;b\nx;1.234\n", decimal=mark))[0][1] for mark in ".,"] == [1.234, 1234]
    assert rows(load("one two\n1 2\n3 4\n", delimiter=" ", skip_rows=1, as_text="1")) == [("3", 4)]
    assert "geometry" not in load(CLEAN, geometry=[]).columns
    table = load("id,e,n\n1,400000,5700000\n2,,\n", x="e", y="n", crs=25832, columns=["id"])
    assert table.sort("id").to_geopandas().geometry.tolist() == [shapely.Point(400_000, 5_700_000), None]


def test_types(load):
    text = (
        "big,huge,phone,flag,day,no day,moment,zoned,surname,ids,share,share,\n"
        "9007199254740993,99999999999999999999,+49231,TRUE,2024-01-02,2024-02-30,"
        '2024-01-02 03:04,2024-01-02T03:00+01,NULL,"1,2",1,1e-05,\n'
        ",1,+49232,false,,2024-01-01,2024-01-03,,NAN,3,.5,NaN,\n"
    )
    second, first = sorted(rows(load(text)), key=lambda row: row[2], reverse=True)
    assert first[:6] == (2**53 + 1, "9" * 20, "+49231", True, dt.date(2024, 1, 2), "2024-02-30")
    assert first[6:8] == (dt.datetime(2024, 1, 2, 3, 4), dt.datetime(2024, 1, 2, 2, tzinfo=dt.UTC))
    assert (first[8:], second[8:]) == (("NULL", "1,2", 1.0, 1e-5), ("NAN", "3", 0.5, None))
    assert rows(load("name\nSmith\nNA\n")) == [("NA",), ("Smith",)]
    assert load("name\nA\nB\nC, D, E\n").count() == 3
    assert load("a,b\n").count() == 0


@pytest.mark.parametrize(
    ("last", "kind"),
    [("7", "int64"), (" 7 ", "int64"), ("NA", "int64"), ("7.5", "double"), ("07", "text"), ('"7\n8"', "text")],
)
def test_the_last_of_many_values_decides_the_type(load, last, kind):
    table = load("name,n\n" + "a,12\n" * cells._MANY_VALUES + f"b,{last}\n")
    assert str(table.schema.field("n").type) == kind.replace("text", "large_string")


def test_long_wkt(load):
    border = shapely.Point(0, 0).buffer(1, quad_segs=10_000)
    table = load(f'id;WKT\n1;"{border.wkt}"\n2;\n3;{border.wkt}\n', crs=3857)
    assert table.sort("id").to_geopandas().geometry.tolist() == [
        shapely.from_wkt(border.wkt),
        None,
        shapely.from_wkt(border.wkt),
    ]


def test_the_files_of_a_glob_get_one_type(load, tmp_path):
    (tmp_path / "a.csv").write_text("zip,n\n44263,\n")
    (tmp_path / "b.csv").write_text("n;zip\n1;00601\n")
    assert rows(load(None, "*.csv")) == [("00601", 1), ("44263", None)]


@pytest.mark.parametrize("has_stray_quote", [False, True])
def test_ranges_never_cut_a_row(anywhere, tmp_path, tune, has_stray_quote):
    tune(smallest_csv_chunk_bytes=1, chunk_bytes=2000)
    chance = random.Random(0)
    expected = [(str(i), "x" + "".join(chance.choices('ab,"\n\r', k=20))) for i in range(300)] + [("007", "last")]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        file.write("code,text\n" + '1,5" pipe\n' * has_stray_quote)
        csv.writer(file).writerows(expected)
    expected += [("1", '5" pipe')] * has_stray_quote
    assert rows(anywhere.create_table("t", tmp_path / "t.csv")) == sorted(expected, key=str)


def test_sheets(load, tmp_path):
    book = openpyxl.Workbook()
    moment = dt.datetime(2024, 1, 2, 3, 4, 5)
    for row in [
        ["Schools"],
        [],
        ["name", "zip", "pupils", "Lat", "LON", "opened", "seen", "share", "surname", "bell"],
        ["Hörde", "00601", 1200, 51.123456789012, "7,5", moment.date(), moment, 1.234, "NULL", moment.time()],
        [],
        ["NA", 44263, None, 51.5, 7.250000000001, None, None, 2, "NA"],
    ]:
        book.active.append([None, *row])
    book.create_sheet("empty")
    book.save(tmp_path / "t.XLSX")
    table = load(None, "t.XLSX")
    assert [row[:4] + row[5:] for row in rows(table)] == [
        ("Hörde", "00601", 1200, 51.123456789012, moment.date(), moment, 1.234, "NULL", "03:04:05"),
        ("NA", "44263", None, 51.5, None, None, 2.0, "NA", None),
    ]
    assert table.total_bounds.tolist() == [7.250000000001, 51.123456789012, 7.5, 51.5]
    book.create_sheet("notes").append(["note"])
    book.save(tmp_path / "t.XLSX")
    with pytest.raises(gd.GeodistError, match="several layers.*Sheet, notes"):
        load(None, "t.XLSX")
    assert load(None, "t.XLSX", layer="notes").columns == ["note"]
    book.active["XFD1000000"] = 1
    book.save(tmp_path / "t.XLSX")
    with pytest.raises(gd.GeodistError, match="stray values"):
        load(None, "t.XLSX")
    with pytest.raises(gd.GeodistError, match="not a workbook"):
        load("a,b\n", "t.xlsx")


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_sheets_own_numbers_say_nothing_of_its_decimal_mark(load, tmp_path, decimal):
    book = openpyxl.Workbook()
    for row in [["share", "km", "metres"], [0.25, "1,234", "2,5"], [1.125, "5,678", "3"]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert rows(load(None, "t.xlsx", decimal=decimal)) == [(0.25, 1.234, 2.5), (1.125, 5.678, 3.0)]


@pytest.mark.parametrize("names", ["2020,2021", "1,2", "0,5,10", "202401,202402"])
def test_years_and_counts_are_names(load, names):
    table = load(f"Pupils\nschool,{names}\nOakham,{names}\nKetton,{names}\n")
    assert (table.columns, table.count()) == (["school", *names.split(",")], 2)


def test_a_value_of_several_lines_beside_stray_quotes(load):
    table = load('a,b\n"one\n""two""",5" pipe\n\n"Old" Mill,x\n')
    assert rows(table) == [("Old Mill", "x"), ('one\n"two"', '5" pipe')]


@pytest.mark.parametrize("form", ["SRID=25832;POINT Z(7 51 3)", 0, 1])
def test_the_srid_that_postgis_writes_is_the_crs(db, load, form):
    point = shapely.set_srid(shapely.Point(7, 51, 3), 25832)
    text = form if isinstance(form, str) else shapely.to_wkb(point, hex=True, include_srid=True, byte_order=form)
    found = load(f"id,geom\n1,\n2,{text}\n").sort("id").to_geopandas()
    assert (found.crs, found.geometry.tolist()) == (25832, [None, point])
    with pytest.raises(gd.GeodistError, match="CRS mismatch"):
        load(None, crs=3857)
    assert load(None, as_text="geom").crs is None
    with pytest.raises(gd.GeodistError, match="has EPSG:25832, and crs= says EPSG:3857"):
        db.create_table("u", pd.DataFrame({"geom": [text]}), geometry="geom", crs=3857)


def test_degrees_have_no_thousands(load):
    assert rows(load("lon;lat;area\n7.465;51.512;12,5\n")) == [(7.465, 51.512, 12.5)]


def test_an_append_keeps_the_text_of_a_text_column(load, tmp_path):
    table = load("zip,n\n01067,1\n")
    (tmp_path / "more.csv").write_text("zip,n\n44135,2\n")
    table.append(tmp_path / "more.csv")
    assert rows(table) == [("01067", 1), ("44135", 2)]
