"""Guards against what GDAL does to GeoJSON without a word: passing over members and parts, and making up dates."""

import codecs
import json
import mmap
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from geodist.errors import GeodistError
from geodist.formats.bundle import new_folder

SEQUENCES = (".geojsonl", ".geojsons", ".ndjson", ".jsonl")

_KEYS = (b'"geometry"', b'"coordinates"', b'"properties"', b'"crs"')
_SEVERAL = re.compile(rb'"features"\s*:\s*\[\s*\{|"arcs"\s*:')  # A collection with its type last, or TopoJSON.
_OBJECT = re.compile("{")
_BETWEEN_MEMBERS = re.compile(rb"\}[ \t]*[\r\n\x1e][\s\x1e]*(?=\{)")  # No text in JSON holds those characters.
_NULL_IN_ARRAY = re.compile(rb"null\s*(?:\]|,\s*[-\d])")
_NULL_IN_PATH = re.compile(rb'"coordinates"\s*:\s*\[\s*\[[-+.\deE,\s\[\]]*null')
_OVERLAP = 256
_HEAD = 1 << 16
_BLOCK = 1 << 24


def check_members(path: Path, origin: str, rows: int) -> None:
    if _may_have_more(path, rows) and (members := _count_members(path)) > rows:
        raise GeodistError(
            f'{origin} has {members:,} members, but {rows or "no"} features. Each needs "type": "Feature".'
        )


def check_coordinates(path: Path, origin: str) -> None:
    """JavaScript writes NaN as null. A point is then missing, as in CSV, but GDAL would also drop a line or ring."""
    if any(_NULL_IN_ARRAY.search(text) for text, _ in _blocks(path)):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if found := _NULL_IN_PATH.search(content):
                raise GeodistError(f"{origin} has a geometry with null for a coordinate, near byte {found.end():,}.")


def as_collection(path: Path, scratch: Path) -> Path:
    """The file, or a copy that is a collection. In a sequence GDAL takes any text like 10-11-12 for a date."""
    with path.open("rb") as given:
        head = given.read(_HEAD) + given.readline(_BLOCK) + given.read(_HEAD)
        if b'"FeatureCollection"' in head:
            return path
        if b'"Feature"' not in head or not (path.suffix.lower() in SEQUENCES or _BETWEEN_MEMBERS.search(head)):
            return path if _SEVERAL.search(head) else _collection_of_one(path, scratch)
        given.seek(len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))
        with (target := new_folder(scratch) / path.name).open("wb") as written:
            written.write(b'{"type": "FeatureCollection", "features": [')
            last = b""
            while block := given.read(_BLOCK) + given.readline():
                text = _BETWEEN_MEMBERS.sub(b"},", last + block).replace(b"\x1e", b"").rstrip()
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
            target = new_folder(scratch) / path.name
            target.write_text(json.dumps({"type": "FeatureCollection", **crs, "features": [feature]}))
            return target
    return path


def _may_have_more(path: Path, rows: int) -> bool:
    """Counting keys spares most files a second parse."""
    counts = Counter[bytes]()
    for text, repeated in _blocks(path):
        counts.update({key: text.count(key) - repeated.count(key) for key in _KEYS})
    shapes, coordinates, properties, systems = (counts[key] for key in _KEYS)
    return max(shapes, coordinates, properties - systems) > rows


def _blocks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Each starts with the end of the one before, which is given too."""
    with path.open("rb") as file:
        tail = b""
        for block in iter(partial(file.read, _BLOCK), b""):
            yield (text := tail + block), tail
            tail = text[-_OVERLAP:]


def _count_members(path: Path) -> int:
    """Of one collection, or of a sequence of objects."""

    def members(fields: dict[str, Any]) -> int:
        listed = fields.get("features")
        return sum(each is not None for each in listed) if isinstance(listed, list) and "geometry" not in fields else 1

    decoder, text = json.JSONDecoder(object_hook=members, strict=False), path.read_text("utf-8", "replace")
    count = position = 0
    with suppress(ValueError, RecursionError):  # GDAL takes more than strict JSON.
        while start := _OBJECT.search(text, position):
            found, position = decoder.raw_decode(text, start.start())
            count += found
    return count
