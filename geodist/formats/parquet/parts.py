"""Joins Parquet files without decoding them, so that all workers can encode the row groups of one file."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from geodist.formats.parquet import thrift
from geodist.formats.parquet.writer import Part, write_parquet
from geodist.geometry.schema import Schema
from geodist.storage.geo_metadata import Seen

_MAGIC = b"PAR1"
_COPIED_BYTES = 1 << 20
# Field numbers in parquet.thrift.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_CHUNKS, _GROUP_OFFSET, _GROUP_ORDINAL = 1, 5, 7
_CHUNK_OFFSET, _CHUNK_DETAILS = 2, 3
_PAGE_OFFSETS = (9, 10, 11)  # Of the first data, index and dictionary page. The parts have no other offsets.


def join_parts(path: Path, parts: Sequence[Part], schema: Schema, fetch: Callable[[str], Path]) -> None:
    """The files that `fetch` gives for the parts are used up."""
    seen: dict[str, Seen] = {}
    for part in parts:
        for name, found in part.seen.items():
            seen.setdefault(name, Seen()).add(found)
    with path.open("wb") as empty:
        write_parquet(empty, [], schema, "none", seen)
    with path.open("rb+") as file:
        footer, groups = _take_footer(file), []
        for part in parts:
            with (fetched := fetch(part.path)).open("rb+") as source:
                its_footer = _take_footer(source)
                footer[_FILE_ROWS] += its_footer[_FILE_ROWS]
                groups += [_moved(group, file.tell() - len(_MAGIC)) for group in its_footer[_FILE_GROUPS][1]]
                source.seek(len(_MAGIC))
                shutil.copyfileobj(source, file, _COPIED_BYTES)
            fetched.unlink()
        footer[_FILE_GROUPS] = thrift.encoded_list(groups)
        encoded = thrift.encode(footer)
        file.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)


def _take_footer(file: BinaryIO) -> thrift.Struct:
    """Leaves the file ending where its footer began, and positioned there."""
    end = file.seek(-4 - len(_MAGIC), os.SEEK_END)
    start = file.seek(end - int.from_bytes(file.read(4), "little"))
    footer = thrift.decode(file.read(end - start))
    file.truncate(file.seek(start))
    return footer


def _moved(group: thrift.Struct, distance: int) -> bytes:
    places = [(group, _GROUP_OFFSET)]
    for chunk in group[_GROUP_CHUNKS][1]:
        places += [(chunk, _CHUNK_OFFSET), *((chunk[_CHUNK_DETAILS], field) for field in _PAGE_OFFSETS)]
    for struct, field in places:
        if struct.get(field):  # 0 stands for none.
            struct[field] += distance
    group.pop(_GROUP_ORDINAL, None)  # Only encrypted files need it.
    return thrift.encode(group)
