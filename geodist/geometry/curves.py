"""Turns curves into lines. GEOS cannot, so GDAL does, in steps of four degrees."""

import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from geodist.geometry.buffers import byte_buffers, single

# Headers with M values, in WKT and in ISO or extended WKB of either byte order: of any geometry, and of an arc.
_MEASURED = r"(?i)^(?:[A-Z]+\s*Z?M\s*\(|01..(?:07|0b)0000|01..0000[46ce]0|000000(?:07|0b)|00[46ce]0)"
_MEASURED_ARC = r"(?i)CIRCULARSTRING|01(?:d8070000|c00b0000|080000[46ce]0)|00(?:000007d8|00000bc0|[46ce]0000008)"
_gdal_lock = threading.Lock()


def as_lines(geometries: pa.Array) -> pa.Array:
    """Takes WKB or WKT without nulls, and gives WKB. It is null where GDAL cannot read a row, or would lose its M."""
    import pyogrio

    texts = geometries if geometries.type == pa.large_string() else as_hexadecimal(geometries)
    # GDAL parses geometry only out of a file. It would pass over an empty line, so there is a second column.
    rows = pa.table({"shape": texts, "other": pa.nulls(len(texts), pa.int8())})
    options = {"GEOM_POSSIBLE_NAMES": "shape", "KEEP_GEOM_COLUMNS": "NO", "MAX_LINE_SIZE": "-1"}
    with TemporaryDirectory(prefix="geodist-") as folder, _gdal_lock:
        pyarrow.csv.write_csv(rows, path := Path(folder, "curves.csv"))
        before = pyogrio.get_gdal_config_option("OGR_STROKE_CURVE")
        pyogrio.set_gdal_config_options({"OGR_STROKE_CURVE": True})
        try:
            read = pyogrio.read_arrow(path, **options)[1].columns[-1]
        finally:
            pyogrio.set_gdal_config_options({"OGR_STROKE_CURVE": before})
    storage = read.type.storage_type if isinstance(read.type, pa.BaseExtensionType) else read.type
    lines = single(read.cast(storage).cast(pa.large_binary()))
    is_measured = pc.match_substring_regex(texts, _MEASURED)
    return pc.if_else(pc.and_(is_measured, pc.match_substring_regex(texts, _MEASURED_ARC)), None, lines)


def as_hexadecimal(column: pa.Array) -> pa.Array:
    data, offsets, _ = byte_buffers(column)
    digits = data[offsets[0] : offsets[-1]].tobytes().hex().encode()
    buffers = [None, pa.py_buffer(2 * (offsets - offsets[0])), pa.py_buffer(digits)]
    return pa.Array.from_buffers(pa.large_string(), len(column), buffers)
