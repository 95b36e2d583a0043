"""GeoParquet 1.1, with a box for each row so that readers can pass over row groups."""

from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from geodist.geometry.buffers import single
from geodist.geometry.schema import Schema
from geodist.geometry.wkb import survey
from geodist.kernels.index.boxes import Boxes
from geodist.storage.geo_metadata import Seen, geo_metadata

COMPRESSIONS = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")

_GROUP_ROWS = 1 << 17
_BOX = pa.struct([(side, pa.float64()) for side in Boxes._fields])


class Part(NamedTuple):
    path: str
    seen: dict[str, Seen]


def write_parquet(
    file: pa.NativeFile | BinaryIO,
    tables: Iterable[pa.Table],
    schema: Schema,
    compression: str,
    seen: dict[str, Seen] | None = None,
) -> dict[str, Seen]:
    """Each table becomes one or more row groups. Without geometry the file is plain Parquet."""
    seen = seen or {column.name: Seen() for column in schema.columns if column.is_geometry}
    fields, box_column = schema.arrow, unused_name("bbox", schema.names)
    if schema.geometry is not None:
        fields = fields.append(pa.field(box_column, _BOX))
    # Arrow's readers take the metadata that the file starts with, when types and extents are still unknown.
    fields = fields.with_metadata(geo_metadata(schema, seen, box_column))
    attributes = [name for name in schema.names if name not in seen]
    with (
        pq.ParquetWriter(
            file,
            fields,
            compression=compression,
            use_dictionary=attributes,
            write_page_index=False,  # join_parts would not move it.
            dictionary_pagesize_limit=128 << 10,
            write_statistics=[*attributes, *(f"{box_column}.{side}" for side in Boxes._fields)],
        ) as writer,
    ):
        for table in tables:
            columns = table.columns
            for name, so_far in seen.items():
                found = survey(single(table[name]))
                so_far.add(Seen.of(found))
                if name == schema.geometry:
                    columns.append(_box_column(found.boxes))
            writer.write_table(pa.Table.from_arrays(columns, schema=fields), _GROUP_ROWS)
        writer.add_key_value_metadata(geo_metadata(schema, seen, box_column))
    return seen


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    folded = {name.lower() for name in taken}
    while wanted in folded:
        wanted += "_"
    return wanted


def _box_column(boxes: Boxes) -> pa.Array:
    sides = [pa.array(side) for side in boxes]
    return pa.StructArray.from_arrays(sides, fields=list(_BOX), mask=pa.array(~np.less_equal(boxes.xmin, boxes.xmax)))
