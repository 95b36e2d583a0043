"""Geometry as PostGIS and others write it into a plain column: WKT, hexadecimal WKB, and the SRID within those."""

import pyarrow as pa
import pyarrow.compute as pc

from geodist.formats.source import converted
from geodist.geometry.functions.parsing import from_text
from geodist.geometry.stated import stated_names


def stated_srids(values: pa.Array) -> dict[int, int]:
    """Takes text or WKB. Gives each SRID that occurs, with its first row."""
    names = stated_names(values)
    return {int(name): pc.index(names, name).as_py() for name in names.unique().to_pylist() if name and name.isdigit()}


def wkb_from_text(texts: pa.Array, origin: str, first_row: int) -> pa.Array:
    return converted(from_text, texts, origin, first_row, "has text that is not WKT")
