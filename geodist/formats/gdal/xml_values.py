"""Mends the values of a KML or GPX file that GDAL would misread without a word."""

import re
import zipfile
from datetime import datetime
from pathlib import Path

from geodist.errors import GeodistError, explained
from geodist.formats.archives import ZIP_ERRORS, new_folder

_NUMBER_FIELD = re.compile(
    rb"""<SimpleField(?=[^>]*\stype=["'](?:u?int|u?short|float|double|bool)["'])[^>]*\sname=["']([^"']*)"""
)
_EMPTY_VALUE = re.compile(rb"""<SimpleData\s+name=["']([^"']*)["']\s*(?:/>|>\s*</SimpleData>)""")
# GDAL cuts a time short, or makes it null, unless it is spelled just as XML Schema has it.
_ODD_TIME = rb">(?!\s*\d{4}-\d\d-\d\d(?:T\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?\s*<)\s*([^<\s][^<]*)"
_KML_TIME, _GPX_TIME = (re.compile(rb"<(" + tags + rb")" + _ODD_TIME) for tags in (b"when|begin|end", b"time"))


def with_mended_values(path: Path, origin: str, scratch: Path) -> Path:
    """The file, or a mended copy."""
    times = _GPX_TIME if path.suffix.lower() == ".gpx" else _KML_TIME
    if not zipfile.is_zipfile(path):
        if (mended := _mended(content := path.read_bytes(), times, origin)) != content:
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
                written.writestr(name, _mended(given.read(name), times, origin))
    return copy


def _mended(content: bytes, times: re.Pattern[bytes], origin: str) -> bytes:
    def respelled(found: re.Match[bytes]) -> bytes:
        text = found[2].decode(errors="replace").strip()
        try:  # KML allows a year or a month alone.
            time = datetime.fromisoformat(f"{text}-01-01"[:10] if re.fullmatch(r"\d{4}(-\d\d)?", text) else text)
        except ValueError:
            line = content.count(b"\n", 0, found.start()) + 1
            raise GeodistError(f"Line {line} of {origin} has {text[:80]!r}, which is no time in ISO 8601.") from None
        return b"<%s>%s" % (found[1], time.isoformat().encode())

    numbers, mended = set(_NUMBER_FIELD.findall(content)), times.sub(respelled, content)
    # GDAL reads an empty number as 0, and one that is left out as null.
    return _EMPTY_VALUE.sub(lambda value: b"" if value[1] in numbers else value[0], mended) if numbers else mended
