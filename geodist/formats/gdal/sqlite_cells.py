"""SQLite keeps any value in any column, and GDAL would force it into the declared type: 'n/a' to 0 and 1.5 to 1."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from geodist.formats.type_inference import MISSING, TEXT, TIMES
from geodist.values.types import quoted

_WORDS_FOR_NULL = ", ".join(f"'{word}'" for word in MISSING)
_NUMBERS = ("integer", ".")
_DECLARED = {"INT": pa.int64(), "REAL|FLOA|DOUB|DEC|NUM": pa.float64(), "TIMESTAMP|DATE": pa.timestamp("us")}


def declared_type(declaration: str) -> pa.DataType:
    """For a type that SQLite takes and a GeoPackage should not have, such as BIGINT or VARCHAR(20)."""
    return next((kind for words, kind in _DECLARED.items() if re.search(words, declaration.upper())), TEXT)


def misfit_condition(field: pa.Field) -> str | None:
    """SQL that holds for a value that GDAL would change. Any text is greater than any number."""
    kind, name = field.type, quoted(field.name)
    if pa.types.is_boolean(kind):
        return f"{name} NOT IN (0, 1)"
    if pa.types.is_integer(kind):
        spare = 64 - kind.bit_width  # A shift makes a whole number of its operand.
        return f"{name} <> (({name} << {spare}) >> {spare})"
    if kind == pa.float32():  # Splitting off the upper 24 bits of a double leaves such a float unchanged.
        return f"{name} >= '' OR {name} * 536870913.0 - ({name} * 536870913.0 - {name}) <> {name}"
    if kind == pa.float64():
        return f"{name} >= ''"
    if pa.types.is_date(kind):
        return f"date({name}) IS NOT {name}"
    if pa.types.is_timestamp(kind):
        bad_day = f"date(substr({name}, 1, 10)) IS NOT substr({name}, 1, 10)"
        too_fine = f"{name} GLOB '???????????????????.[0-9][0-9][0-9][0-9]*'"  # GDAL keeps only milliseconds.
        return f"{bad_day} OR {name} IS NOT NULL AND julianday({name}) IS NULL OR {too_fine}"
    return None


def cells_query(layer: str, names: Sequence[str], loose: Mapping[str, pa.DataType]) -> str:
    """All columns, with the loose ones as text. `quote` gives all digits of a float."""

    def as_text(name: str, kind: pa.DataType) -> str:
        if kind == TEXT:
            return f"CASE WHEN typeof({name}) IN ('text', 'null') THEN {name} ELSE quote({name}) END AS {name}"
        return (
            f"CASE WHEN typeof({name}) IN ('real', 'blob') THEN quote({name}) "
            f"WHEN trim({name}) IN ({_WORDS_FOR_NULL}) THEN NULL "
            f"WHEN {name} GLOB '[0-9][0-9][0-9][0-9]/[01][0-9]/[0-3][0-9]*' THEN replace({name}, '/', '-') "
            f"ELSE trim({name}) END AS {name}"
        )

    columns = [as_text(quoted(name), loose[name]) if name in loose else quoted(name) for name in names]
    return f"SELECT {', '.join(columns)} FROM {quoted(layer)}"


def loose_kinds(kind: pa.DataType) -> tuple[str, ...]:
    """What the cells of a loose column may turn out to be."""
    if kind == TEXT:
        return ()
    if pa.types.is_temporal(kind):
        return TIMES if pa.types.is_date(kind) else TIMES[1:]
    return _NUMBERS[1:] if pa.types.is_floating(kind) else ("boolean", *_NUMBERS)
