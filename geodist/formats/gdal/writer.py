"""Streams rows into a layer through GDAL."""

import shutil
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from geodist.errors import GeodistError, explained, notice
from geodist.formats.gdal.contents import Contents
from geodist.formats.gdal.drivers import Driver, Shapefile
from geodist.formats.gdal.streams import gdal_warnings, plain_path
from geodist.geometry.buffers import single
from geodist.geometry.crs import to_pyproj
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import WKB, survey

_ERRORS = (DataSourceError, DataLayerError, RuntimeError)
_BATCH_ROWS = 1 << 15  # Ctrl-C is noticed between batches.


def text_columns(driver: Driver, schema: Schema, contents: Contents) -> list[Column]:
    """Those that only text keeps whole."""
    others = (column for column in schema.columns if column.name != schema.geometry)
    return [column for column in others if column.name in contents.misfits or driver.field_type(column) is None]


def write_layer(
    path: Path,
    layer: str,
    driver: Driver,
    tables: Iterable[pa.Table],
    schema: Schema,
    contents: Contents,
    is_sorted: bool,
) -> None:
    """The tables have their `text_columns` as text."""
    texts = text_columns(driver, schema, contents)
    kinds = [pa.large_string() if c in texts else driver.field_type(c) or c.type for c in schema.columns]
    # GDAL misreads the fraction of a second in a timestamp before 1970, but not in its text.
    fields = pa.schema(
        pa.field(column.name, pa.large_string(), metadata={"GDAL:OGR:type": "DateTime"})
        if pa.types.is_timestamp(kind)
        else pa.field(column.name, kind, metadata=driver.field_metadata(column, contents) or None)
        for column, kind in zip(schema.columns, kinds, strict=True)
    )
    layer_type = schema.geometry and driver.layer_type(contents.geometry_types)
    failures: list[BaseException] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for table in tables:
                arrays = {
                    name: _cast(single(table[name]), kind) for name, kind in zip(schema.names, kinds, strict=True)
                }
                if schema.geometry and layer_type and layer_type.startswith("Multi"):
                    arrays[schema.geometry] = _as_multi(arrays[schema.geometry])
                for name, values in arrays.items():
                    driver.check_values(name, values)
                yield from pa.table(arrays, schema=fields).to_batches(_BATCH_ROWS)
        except (Exception, KeyboardInterrupt) as error:  # It would not survive the way through GDAL.
            failures.append(error)

    crs = to_pyproj(schema.crs)
    code = crs and crs.to_authority(min_confidence=100)
    with explained(f"Cannot write {driver.title}", *_ERRORS), plain_path(path) as place, gdal_warnings() as complaints:
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(fields, batches()),
            place,
            layer=layer,
            driver=driver.name,
            geometry_name=schema.geometry,
            geometry_type=layer_type,
            crs=":".join(code) if code else crs and crs.to_wkt(),
            dataset_options=driver.file_options,
            layer_options=driver.layer_options(schema, contents, is_sorted),
        )
    if failures:
        raise failures[0]
    for complaint in dict.fromkeys(str(each.message) for each in complaints):
        if isinstance(driver, Shapefile) or "coordinate" in complaint.lower():
            raise GeodistError(f"{driver.title} cannot hold this table as it is: {complaint}")
        notice(complaint)
    driver.finish(path)


def package_state(package: Path) -> tuple[int, ...] | None:
    """Differs after any change to a GeoPackage. None if there is none."""
    with explained(f"Cannot write {package}", OSError):
        # SQLite would apply the old file's log to the new one.
        if any(Path(f"{package}-{log}").exists() for log in ("wal", "journal")):
            raise GeodistError(f"{package} is open in another program, or was not closed properly. Close it there.")
        status = package.stat() if package.is_file() else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


def copy_other_layers(package: Path, draft: Path, layer: str, overwrite: bool) -> str:
    """Start the draft as a copy of the GeoPackage. Returns the layer's name as the package spells it."""
    shutil.copyfile(package, draft)
    with explained(f"{package} exists, and is not a GeoPackage", *_ERRORS), plain_path(draft) as place:
        names = [str(name) for name, _ in pyogrio.list_layers(place)]
    same = [name for name in names if name.lower() == layer.lower()]
    if same and not overwrite:
        raise GeodistError(f"{package} has a layer {same[0]!r}. Pass overwrite=True to replace it.")
    return same[0] if same else layer


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    # Arrow's direct cast does not give the float that is nearest to a decimal.
    cast = (values.cast(pa.string()) if pa.types.is_decimal(values.type) else values).cast(kind)
    return cast.cast(pa.large_string()) if pa.types.is_timestamp(kind) else cast


def _as_multi(shapes: pa.Array) -> pa.Array:
    """Makes a MultiPolygon of each Polygon, and so on."""
    codes = survey(shapes).type_codes
    for code in np.unique(codes[np.isin(codes % 1000, (1, 2, 3))]):
        header, nothing = pa.array([struct.pack("<BII", 1, code + 3, 1), b""], WKB)
        shapes = pc.if_else(codes == code, pc.binary_join_element_wise(header, shapes, nothing), shapes)
    return shapes
