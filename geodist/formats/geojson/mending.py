"""Copies of GeoJSON files in the form that GDAL reads right: one collection of features with uniform values."""

import codecs
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from geodist.errors import GeodistError, explained
from geodist.formats.archives import new_folder
from geodist.formats.options import ENCODING_HINT
from geodist.formats.source import unique_names
from geodist.settings import settings

SEQUENCES = (".geojsonl", ".geojsons", ".geojsonseq", ".ndjson", ".jsonl")
NUL = "\ufdd0\ufdd1"  # GDAL ends a text at a NUL, so these noncharacters stand in for it.

_FEATURES = re.compile(r'"features"\s*:\s*\[')
_SEVERAL = re.compile(rb'"features"\s*:\s*\[\s*\{')  # A collection with its type last.
_BETWEEN_LINES = re.compile(rb"\}[ \t]*[\r\n\x1e][\s\x1e]*(?=\{)")  # No text in JSON holds those characters.
_BETWEEN_MEMBERS = re.compile(r"[\s,]*")
_DEPTHS = {"point": 0, "multipoint": 1, "linestring": 1, "multilinestring": 2, "polygon": 2, "multipolygon": 3}
_DECODER = json.JSONDecoder(strict=False)
_HEAD = 1 << 16

Json = dict[str, Any]


class Mended(NamedTuple):
    path: Path
    systems: dict[str, int]  # The `crs` members that apply, as JSON, each with the first row that it applies to.


def as_collection(path: Path, scratch: Path) -> Path:
    """The file, or a copy that is a collection. In a sequence GDAL takes any text like 10-11-12 for a date."""
    with path.open("rb") as given:
        head = given.read(_HEAD) + given.readline(settings.geojson_block_bytes) + given.read(_HEAD)
        is_sequence = path.suffix.lower() in SEQUENCES or _BETWEEN_LINES.search(head)
        if b'"FeatureCollection"' in head:
            return path
        if not is_sequence:
            return path if _SEVERAL.search(head) else _collection_of_one(path, scratch)
        given.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
        with (target := new_folder(scratch) / "sequence.geojson").open("wb") as written:
            written.write(b'{"type": "FeatureCollection", "features": [')
            last = b""
            while block := given.read(settings.geojson_block_bytes) + given.readline():
                text = _BETWEEN_LINES.sub(b"},", last + block).replace(b"\x1e", b"").rstrip()
                written.write(text[:-1])
                last = text[-1:] + b"\n"
            written.write(last + b"]}")
    return target


def _collection_of_one(path: Path, scratch: Path) -> Path:
    """GDAL reports a malformed ring or part in a collection, but drops it from a lone feature or geometry."""
    with suppress(ValueError, RecursionError):  # GDAL takes more than strict JSON.
        lone = json.loads(path.read_bytes(), strict=False)
        if isinstance(lone, dict) and lone.keys() & {"geometry", "geometries", "coordinates"}:
            feature = lone if "geometry" in lone else {"type": "Feature", "geometry": lone}
            crs = {"crs": lone.pop("crs")} if "crs" in lone else {}
            target = new_folder(scratch) / "lone.geojson"
            target.write_text(json.dumps({"type": "FeatureCollection", **crs, "features": [feature]}))
            return target
    return path


class Features:
    """The members of a collection, decoded one at a time. A bare geometry counts as a feature."""

    def __init__(self, path: Path, origin: str) -> None:
        self.origin = origin
        self.outer: Json = {}  # The collection's other members, once all features have been read.
        with explained(f"{origin} has text that is not UTF-8. {ENCODING_HINT}", UnicodeError):
            self._text = path.read_text("utf-8-sig")
        if not self._text:
            raise GeodistError(f"{origin} is empty.")

    def __iter__(self) -> Iterator[Json]:
        text = self._text
        with (
            explained(f"{self.origin} is nested too deeply", RecursionError),
            explained(f"{self.origin} is truncated or corrupt JSON", ValueError),
        ):
            start = position = self._start()
            row = 0
            while not text.startswith("]", position := _skip(text, position)):
                member, position = _DECODER.raw_decode(text, position)
                if member is not None:
                    yield self._feature(member, row)
                    row += 1
            self.outer = _DECODER.decode(text[:start] + text[position:])

    def _start(self) -> int:
        for found in _FEATURES.finditer(self._text):
            with suppress(ValueError):  # It lies within another member.
                _DECODER.decode(self._text[: found.end()] + "]}")
                return found.end()
        _DECODER.decode(self._text)
        raise GeodistError(f"{self.origin} is JSON, but not GeoJSON: it has no features and no geometry.")

    def _feature(self, member: object, row: int) -> Json:
        kind = str(member.get("type")).lower() if isinstance(member, dict) else None
        if kind in (*_DEPTHS, "geometrycollection"):
            return {"geometry": member, "properties": {}}
        if kind != "feature" or not isinstance(member, dict):
            raise GeodistError(f'Row {row} of {self.origin} is not a GeoJSON feature, which needs "type": "Feature".')
        if not isinstance(properties := member.get("properties") or {}, dict):
            raise GeodistError(f"The properties in row {row} of {self.origin} are not a JSON object.")
        return member | {"properties": properties}


def mended(path: Path, origin: str, scratch: Path) -> Mended:
    """Ids become a property, mixed values become text, and each geometry is checked."""
    features = Features(path, origin)
    kinds: dict[str | None, set[str]] = defaultdict(set)  # Under None, those of the ids.
    repeats_property = counts_rows = True
    for row, feature in enumerate(features):
        own, properties = feature.get("id"), feature["properties"]
        repeats_property &= own is None or str(own) == str(properties.get("id"))
        counts_rows &= str(own) == str(row)
        for name, value in [(None, own), *properties.items()]:
            kinds[name] |= _kinds(value)
    has_ids = kinds[None] and not ("id" in kinds and (repeats_property or counts_rows))
    [id_name] = unique_names(["id"], [name for name in kinds if name is not None])
    texts = {id_name if name is None else name for name, found in kinds.items() if _needs_text(found)}

    systems: dict[str, int] = {}
    with (target := new_folder(scratch) / "mended.geojson").open("w", encoding="ascii") as written:
        written.write('{"type": "FeatureCollection", "features": [')
        for row, feature in enumerate(features):
            values = ({id_name: feature.get("id")} if has_ids else {}) | feature["properties"]
            with explained(f"Row {row} of {origin} has a geometry that cannot be read", ValueError, RecursionError):
                shape = _geometry(feature.get("geometry"))
            if shape is not None:
                crs = feature["geometry"].get("crs") or feature.get("crs") or features.outer.get("crs")
                systems.setdefault(json.dumps(crs), row)
            properties = {name: _value(value, name in texts) for name, value in values.items()}
            written.write(",\n" if row else "")
            written.write(json.dumps({"type": "Feature", "properties": properties, "geometry": shape}))
        written.write("]}")
    return Mended(target, systems or {json.dumps(features.outer.get("crs")): 0})


def _skip(text: str, position: int) -> int:
    found = _BETWEEN_MEMBERS.match(text, position)
    return found.end() if found else position


def _kinds(value: object) -> set[str]:
    if isinstance(value, list):
        return {f"[{_kind(item)}" for item in value if item is not None}
    return set() if value is None else {_kind(value)}


def _kind(value: object) -> str:
    if type(value) is int and abs(value) > 2**53:
        return "long" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _needs_text(kinds: set[str]) -> bool:
    """Whether no one type holds all the values as they are."""
    items = {kind.lstrip("[") for kind in kinds}
    is_uniform = len(items) < 2 or items in ({"int", "float"}, {"int", "long"})
    return not is_uniform or "huge" in items or len({kind.startswith("[") for kind in kinds}) > 1


def _value(value: object, as_text: bool) -> object:
    if isinstance(value, str):
        return value.replace("\0", NUL)
    return json.dumps(value, ensure_ascii=False) if as_text and value is not None else value


def _geometry(shape: object) -> Json | None:
    if not shape:
        return None
    if not isinstance(shape, dict):
        raise ValueError(f"{shape!r:.80} is not a JSON object")
    kind, coordinates = str(shape.get("type")).lower(), shape.get("coordinates")
    if kind == "geometrycollection" and isinstance(members := shape.get("geometries"), list):
        return {"type": shape["type"], "geometries": list(filter(None, map(_geometry, members)))}
    if kind not in _DEPTHS or "coordinates" not in shape:
        raise ValueError(f"{shape!r:.80} is of no type that GeoJSON has, or lacks its coordinates")
    # JavaScript writes NaN as null. A point is then missing, as in CSV.
    if coordinates is None or (kind == "point" and isinstance(coordinates, list) and None in coordinates[:2]):
        return None
    positions = [coordinates]
    for _ in range(_DEPTHS[kind]):
        positions = [item for items in positions for item in _listed(items, shape)]
    for position in positions:
        if not _listed(position, shape) and kind.endswith("point"):
            position += [math.nan, math.nan]  # As in WKB, this is the empty point.
        while len(position) > 2 and position[-1] is None:
            position.pop()
        if not 2 <= len(position) <= 4 or None in position[:2] or set(map(type, position)) & {str, bool, list, dict}:
            raise ValueError(f"{json.dumps(position):.80} is not a position of two to four numbers")
    size = max(map(len, positions), default=2)
    for position in positions if size > 2 else ():
        position[:] = [math.nan if number is None else number for number in [*position, None, None][:size]]
    return {"type": shape["type"], "coordinates": coordinates, "measures": {"enabled": size == 4}}


def _listed(items: Any, shape: Json) -> list[Any]:
    if not isinstance(items, list):
        raise ValueError(f"the {shape['type']} has {json.dumps(items):.80} where a list in brackets belongs")
    return items
