"""The text in a .dbf file. GDAL drops bytes that it cannot recode, so it is asked for the bytes as they are."""

import codecs
import encodings.aliases
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError

_CUT_CHARACTER = r"(?:[\xC2-\xDF]|[\xE0-\xEF][\x80-\xBF]?|[\xF0-\xF4][\x80-\xBF]{0,2})$"
# The "language drivers" that byte 29 of a .dbf file may name, for each code page.
_LANGUAGES = {
    "437": b"\x01\x09\x0b\x0d\x0f\x11\x15\x18\x19\x1b",
    "850": b"\x02\x0a\x0e\x10\x12\x14\x16\x1a\x1d\x25\x37",
    "852": b"\x1f\x22\x23\x40\x64\x87",
    "737": b"\x6a\x86",
    "857": b"\x6b\x88",
    "860": b"\x24",
    "861": b"\x67",
    "863": b"\x1c\x6c",
    "865": b"\x08\x17\x66",
    "866": b"\x26\x65",
    "874": b"\x50\x7c",
    "932": b"\x13\x7b",
    "936": b"\x4d\x7a",
    "949": b"\x4e\x79",
    "950": b"\x4f\x78",
    "1250": b"\xc8",
    "1251": b"\xc9",
    "1252": b"\x03\x57\x58\x59",
    "1253": b"\xcb",
    "1254": b"\xca",
    "1255": b"\x7d",
    "1256": b"\x7e",
    "1257": b"\xcc",
    "mac_roman": b"\x04",
    "mac_cyrillic": b"\x96",
    "mac_latin2": b"\x97",
    "mac_greek": b"\x98",
}
_BLOCK = 1 << 20


@dataclass(frozen=True)
class DbfText:
    codec: str
    is_declared: bool

    @classmethod
    def of(cls, encoding: str | None, code_page_file: Path | None, table: Path | None, origin: str) -> "DbfText":
        """The encoding that the user names, or else the .cpg file's, or else the .dbf header's, or else UTF-8."""
        name = encoding or (code_page_file and code_page_file.read_bytes().decode("ascii", "ignore").strip())
        name = name or (table and _header_code_page(table))
        try:
            return cls(_codec(str(name or "utf-8")), bool(name))
        except (LookupError, ValueError):
            raise GeodistError(f"Unknown text encoding {name!r} for {origin}. Give another with encoding=.") from None

    @property
    def gdal_encoding(self) -> str:
        """UTF-8 passes through GDAL untouched, and Latin-1 maps each byte to one character."""
        return "UTF-8" if self.codec == "utf-8" else "ISO-8859-1"

    def name(self, text: str) -> str:
        return text if self.codec == "utf-8" else text.encode("latin-1").decode(self.codec)

    def values(self, text: pa.Array, width: int) -> pa.Array:
        """Raises UnicodeError or ArrowInvalid if the bytes are not in this encoding."""
        if self.codec != "utf-8":
            return _each_text(text, lambda joined: self.name(joined.decode()))
        raw = text.view(pa.binary())
        try:
            return raw.cast(pa.string())
        except pa.ArrowInvalid:
            if not self.is_declared:
                raise
        # OSM exports cut long names at the field's width, even in the middle of a character.
        trimmed = pc.replace_substring_regex(raw, _CUT_CHARACTER, "")
        return pc.if_else(pc.equal(pc.binary_length(raw), width), trimmed, raw).cast(pa.string())


def recoded(raw: pa.Array, codec: str) -> pa.Array:
    return _each_text(raw, lambda joined: joined.decode(codec))


def _each_text(values: pa.Array, decode: Callable[[bytes], str]) -> pa.Array:
    """No text from GDAL holds a NUL, so a whole column is decoded in one call."""
    filled = values.view(pa.binary()).fill_null(b"")
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], filled), b"\0")[0].as_py()
    decoded = pc.split_pattern(pa.array([decode(joined)]), "\0").values
    return pc.if_else(values.is_valid(), decoded[: len(values)], None)


def _header_code_page(table: Path) -> str | None:
    """Writers put their default there even when they are given UTF-8, so the first text beyond ASCII has a say."""
    with table.open("rb") as file:
        header = file.read(32)
        page = next((page for page, marks in _LANGUAGES.items() if header[29] in marks), None)
        if page is None:
            return None
        file.seek(int.from_bytes(header[8:10], "little"))
        block = next((block for block in iter(partial(file.read, _BLOCK), b"") if not block.isascii()), None)
    if block is None:
        return page
    text = block.decode("utf-8", "replace")
    return "utf-8" if len(text) - len(text.encode("ascii", "ignore")) > 2 * text.count("\ufffd") else page


@cache
def _codec(name: str) -> str:
    """Code page files spell names freely: `Big-5`, `koi8r`, `ANSI 1251`, `88591`."""

    def squashed(spelling: str) -> str:
        return re.sub(r"^(ansi|oem|cp|iso|windows)(?=\d)", "", re.sub(r"[^a-z0-9]", "", spelling.lower()))

    aliases = encodings.aliases.aliases
    known = {squashed(alias): codec for alias, codec in aliases.items()} | {squashed(c): c for c in aliases.values()}
    codec = codecs.lookup(known.get(squashed(name)) or (f"cp{name}" if name.isdigit() else name)).name
    b"a".decode(codec, "ignore")  # Refuses codecs that are not for text.
    return codec
