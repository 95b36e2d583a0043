"""Fuzzes geodist's own parsers with atheris, from inputs that it generates. It is no part of the suite.

pip install atheris
PYTHONPATH=tests/support python tests/slow/fuzz.py wkb -max_total_time=60

The other parsers are shapefile, csv, geojson and thrift. The options after the name are libFuzzer's.
"""

import os

os.environ["NUMBA_DISABLE_JIT"] = "1"  # As Python, a kernel shows its coverage, and each index is checked.

import io
import re
import struct
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from geometries import INVALID, ODDITIES

from geodist.errors import GeodistError
from geodist.formats import type_inference as cells
from geodist.formats.csv import headers
from geodist.formats.csv import reader as delimited
from geodist.formats.geojson import mending as geojson_mending
from geodist.formats.geojson import reader as geojson
from geodist.formats.options import Reading, ReadOptions
from geodist.formats.parquet import thrift
from geodist.formats.paths import open_source
from geodist.formats.shapefile import reader as shapefile
from geodist.formats.shapefile import records as shapefile_records
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.wkb import from_bytes, standardized, to_objects
from geodist.kernels import wkb

SHAPES = shapely.from_wkt([text for text in [*ODDITIES, *INVALID] if text])
BETWEEN_FILES = b"<next file>"


def checked_reader(code):
    def read(data, position, swapped):
        assert position >= 0
        return struct.unpack_from("<>"[int(swapped)] + code, data, position)[0]

    return read


wkb._read, wkb.unchecked = wkb._read.__wrapped__, lambda held: held
wkb.read_uint32, wkb.read_float64 = checked_reader("I"), checked_reader("d")


def wkb_seeds(_):
    for order in (0, 1):
        yield from shapely.to_wkb(SHAPES, byte_order=order, flavor="iso")
        yield from shapely.to_wkb(shapely.set_srid(SHAPES, 4326), byte_order=order, include_srid=True)


def check_wkb(data, _):
    """No access is out of bounds, and GEOS reads whatever is accepted, with the same vertices."""
    wkb.decode(*byte_buffers(from_bytes(data)))
    with suppress(GeodistError):
        column, _ = standardized(from_bytes(data), str)
        found, paths = wkb.decode(*byte_buffers(column))
        assert not found.faults.any()
        assert np.array_equal(np.column_stack([paths.x, paths.y]), shapely.get_coordinates(to_objects(column)))


def shapefile_seeds(folder):
    for kinds in ([0], [1], [3, 6], [4]):
        shapes = [*SHAPES[np.isin(shapely.get_type_id(SHAPES), kinds)][:4], None]
        shapes = shapely.force_2d(shapes)
        geopandas.GeoDataFrame({"name": ["Köln"] * len(shapes)}, geometry=shapes, crs=25832).to_file(folder / "a.shp")
        files = [(folder / f"a.{suffix}").read_bytes() for suffix in ("shp", "dbf", "shx")]
        yield from (BETWEEN_FILES.join(files[:count]) for count in (1, 2, 3))


def check_shapefile(data, folder):
    for suffix, content in zip(("shp", "dbf", "shx"), data.split(BETWEEN_FILES), strict=False):
        (folder / f"a.{suffix}").write_bytes(content)
    reading = Reading.in_folder(folder)
    with suppress(GeodistError):
        source = open_source(folder / "a.shp", "a.shp", reading)
        with suppress(GeodistError):
            read_all(source)
        read_all(source.near((-600, -600, -400, -400), reading)[0])


def csv_seeds(_):
    yield b'name,lat,lon,day\n"a, ""b""",51.5,7.25,2024-01-31\n"c\nd",NA,-1e-05,\n'
    yield "\ufeffTitle\r\n\r\nOrt;PLZ;Wert;Zeit\r\nKöln;00601;1.234,5;2024-01-31T12:00Z\r\nx;1;−1 200;\r\n".encode()
    yield b"sep=|\na| b| c\ntrue| 1,200| 2024-01-31 12:00:01.5\n"


def check_csv(data, folder):
    (folder / "a.csv").write_bytes(data)
    with suppress(GeodistError):
        source = open_source(folder / "a.csv", "a.csv", Reading.in_folder(folder))
        read_all(cells.with_types(source, ReadOptions(), (), False))


def geojson_seeds(_):
    feature = b'{"type":"Feature","id":3,"properties":{"day":"2024-01-31","a":[1]},"geometry":%s}'
    for shape in shapely.to_geojson(SHAPES[6:]):
        yield b'{"type":"FeatureCollection","features":[%s]}' % (feature % shape.encode())
        yield b"\n".join([feature % shape.encode()] * 2)


def check_geojson(data, folder):
    (folder / "a.geojson").write_bytes(data)
    with suppress(GeodistError):
        geojson_mending.mended(folder / "a.geojson", "a.geojson", folder)
    with suppress(GeodistError):
        read_all(open_source(folder / "a.geojson", "a.geojson", Reading.in_folder(folder)))


def thrift_seeds(_):
    for columns in ({"a": [1.5]}, {"b": [["x"], None], "c": [True, False]}):
        pq.write_table(pa.table(columns), file := io.BytesIO(), store_schema=False)
        yield file.getvalue()[-8 - int.from_bytes(file.getvalue()[-8:-4], "little") : -8]


def check_thrift(data, _):
    """It is given only geodist's own footers, so it may raise at others. What it reads it must write unchanged."""
    try:
        footer = thrift.decode(data)
    except (EOFError, LookupError, OverflowError, RecursionError):
        return
    if not re.search(rb"[\x80-\xff]{9}", data):  # Its integers have 64 bits.
        assert thrift.decode(thrift.encode(footer)) == footer


def read_all(source):
    for chunk in source.chunks:
        list(chunk.read(source.schema.names))


def main(target, *options):
    warnings.simplefilter("ignore")
    for module in (wkb, shapefile, shapefile_records, delimited, headers, cells, geojson, geojson_mending, thrift):
        classes = [each for each in vars(module).values() if isinstance(each, type)]
        for member in (each for holder in (module, *classes) for each in list(vars(holder).values())):
            if hasattr(member, "__code__") and member.__code__.co_filename == module.__file__:
                atheris.instrument_func(member)
    corpus = Path(tempfile.mkdtemp(prefix="geodist-corpus-"))

    def check(data):
        if target in ("wkb", "thrift"):  # These need no files.
            globals()[f"check_{target}"](data, None)
            return
        with tempfile.TemporaryDirectory() as folder:
            globals()[f"check_{target}"](data, Path(folder))

    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(globals()[f"{target}_seeds"](Path(folder))):
            (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}/", "-timeout=20", *options], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
