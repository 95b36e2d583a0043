"""The ways in which a user lists keys."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.formats.source import attribute
from geodist.geometry.buffers import single
from geodist.values.python import as_array


def parse_keys(keys: Any, names: tuple[str, ...]) -> dict[str, pa.Array]:
    """Values of the first column, tuples for the first few, or a frame, Arrow table or dict with such columns."""
    with explained("Cannot read the keys", pa.ArrowException, OverflowError, TypeError, ValueError):
        labels = keys if isinstance(keys, Mapping) else getattr(keys, "column_names", getattr(keys, "columns", None))
        if labels is not None:
            if missing := [name for name in names if name not in labels]:
                raise GeodistError(f"The keys lack the column {missing[0]!r}. To look up by fewer, name them with on=.")
            columns = {name: keys[name] for name in names}
        elif isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            columns = {names[0]: [keys]}
        else:
            listed = keys if hasattr(keys, "__array__") else list(keys)
            if isinstance(listed, list) and listed and isinstance(listed[0], tuple):
                columns = dict(zip(names[: len(listed[0])], map(list, zip(*listed, strict=True)), strict=True))
            else:
                columns = {names[0]: listed}
        table = pa.table({name: as_array(values) for name, values in columns.items()})
    return {field.name: single(table[field.name].cast(attribute(field).type)) for field in table.schema}
