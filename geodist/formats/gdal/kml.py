"""GDAL reads an empty value in a KML field of numbers as 0, and one that is left out as null."""

import re
import zipfile
from pathlib import Path

from geodist.errors import explained
from geodist.formats.archives import ZIP_ERRORS, new_folder

_NUMBER_FIELD = re.compile(
    rb"""<SimpleField(?=[^>]*\stype=["'](?:u?int|u?short|float|double|bool)["'])[^>]*\sname=["']([^"']*)"""
)
_EMPTY_VALUE = re.compile(rb"""<SimpleData\s+name=["']([^"']*)["']\s*(?:/>|>\s*</SimpleData>)""")


def without_empty_numbers(path: Path, origin: str, scratch: Path) -> Path:
    """The file, or a copy that leaves them out."""
    if not zipfile.is_zipfile(path):
        if (mended := _mended(content := path.read_bytes())) != content:
            (path := new_folder(scratch) / path.name).write_bytes(mended)
        return path
    copy = new_folder(scratch) / path.name
    with (
        explained(f"Cannot unpack {origin}", *ZIP_ERRORS),
        zipfile.ZipFile(path) as given,
        zipfile.ZipFile(copy, "w") as written,
    ):
        for name in given.namelist():
            if name.lower().endswith(".kml"):
                written.writestr(name, _mended(given.read(name)))
    return copy


def _mended(content: bytes) -> bytes:
    numbers = set(_NUMBER_FIELD.findall(content))
    return _EMPTY_VALUE.sub(lambda value: b"" if value[1] in numbers else value[0], content) if numbers else content
