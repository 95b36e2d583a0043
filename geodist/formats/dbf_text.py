"""The text in a .dbf file. GDAL drops bytes that it cannot recode, so it is asked for the bytes as they are."""

import codecs
import encodings.aliases
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError

_CUT_CHARACTER = r"(?:[\xC2-\xDF]|[\xE0-\xEF][\x80-\xBF]?|[\xF0-\xF4][\x80-\xBF]{0,2})$"


@dataclass(frozen=True)
class DbfText:
    codec: str
    is_declared: bool

    @classmethod
    def of(cls, encoding: str | None, code_page_file: Path | None, origin: str) -> "DbfText":
        """The encoding that the user names, or else the .cpg file's, or else UTF-8."""
        name = encoding or (code_page_file and code_page_file.read_bytes().decode("ascii", "ignore").strip())
        try:
            return cls(_codec(str(name or "utf-8")), bool(name))
        except LookupError:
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
            # No value in a .dbf holds a NUL, so the whole column is decoded in one call.
            joined = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text.fill_null("")), "\0")[0].as_py()
            decoded = pc.split_pattern(pa.array([self.name(joined)]), "\0").values
            return pc.if_else(text.is_valid(), decoded[: len(text)], None)
        raw = text.view(pa.binary())
        try:
            return raw.cast(pa.string())
        except pa.ArrowInvalid:
            if not self.is_declared:
                raise
        # OSM exports cut long names at the field's width, even in the middle of a character.
        trimmed = pc.replace_substring_regex(raw, _CUT_CHARACTER, "")
        return pc.if_else(pc.equal(pc.binary_length(raw), width), trimmed, raw).cast(pa.string())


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
