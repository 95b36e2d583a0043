"""Reads TopoJSON through GDAL, which would take the code 10-11-12 for a date and has no option against that."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from geodist.formats.archives import in_utf8, new_folder
from geodist.formats.gdal.reader import chosen_layer, opened_layer, typed_source
from geodist.formats.options import Reading
from geodist.formats.source import Source
from geodist.formats.type_inference import TEXT, TIMES

_TOPOLOGY = re.compile(rb'"type"\s*:\s*"Topology"|"arcs"\s*:\s*\[\s*\[')
_LIKE_A_TIME = re.compile(rb'"\s*:\s*"(?=\s*\d+[-/:]\d)')
_MARK = "\ufdd0"  # A noncharacter, which makes such a text no date.
_HEAD = 1 << 16


def is_topojson(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in (".topojson", ".json") and _TOPOLOGY.search(file.read(_HEAD)) is not None


def open_topojson(path: Path, origin: str, reading: Reading) -> Source:
    def unmarked(table: pa.Table) -> pa.Table:
        columns = [pc.utf8_ltrim(c, _MARK) if c.type == pa.string() else c for c in table.columns]
        return pa.table(columns, table.column_names)

    marked = new_folder(reading.disk) / path.name
    marked.write_bytes(_LIKE_A_TIME.sub(rb"\g<0>" + _MARK.encode(), in_utf8(path, origin, reading).read_bytes()))
    with opened_layer(marked, origin, layer=chosen_layer(marked, origin, reading.options.layer)) as layer:
        kinds = {column.name: TIMES for column in layer.schema.columns if column.type == TEXT}
        return typed_source(layer.schema, map(unmarked, layer.tables), kinds, {}, origin, reading)
