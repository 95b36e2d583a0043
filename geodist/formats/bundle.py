"""The shapefiles in a folder or a zip."""

import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from geodist.errors import GeodistError, explained
from geodist.formats.shapefile import SUFFIXES

RunAll = Callable[[list[Callable[[], None]]], object]

_ZIP_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def list_shapefiles(bundle: Path) -> list[PurePosixPath]:
    """Their paths within the bundle. Hidden files, such as those that macOS adds to a zip, are passed over."""
    if bundle.is_dir():
        names = [PurePosixPath(path.relative_to(bundle).as_posix()) for path in bundle.rglob("*.*")]
    else:
        names = list(_members(bundle))
    return sorted(
        name
        for name in names
        if name.suffix.lower() == ".shp" and not any(part.startswith((".", "__MACOSX")) for part in name.parts)
    )


def unpack(bundle: Path, names: Sequence[PurePosixPath], scratch: Path, run_all: RunAll) -> list[Path]:
    """Paths at which workers can read the shapefiles. A zip is extracted, since reading a range of rows would
    otherwise inflate all that comes before it."""
    if bundle.is_dir():
        return [bundle / name for name in names]
    # Files get names of our own, so no name in the zip can lead out of the scratch folder.
    targets = {name.with_suffix(""): scratch / uuid.uuid4().hex for name in names}
    wanted = [
        (member, targets[name.with_suffix("")].with_suffix(name.suffix.lower()))
        for name, member in _members(bundle).items()
        if name.suffix.lower() in SUFFIXES and name.with_suffix("") in targets
    ]
    size, free = sum(member.file_size for member, _ in wanted), shutil.disk_usage(scratch).free
    if size > free:
        raise GeodistError(f"{bundle} unpacks to {size:,} bytes, and only {free:,} are free in {scratch}.")
    wanted.sort(key=lambda job: -job[0].file_size)
    run_all([partial(_extract, bundle, member.filename, target) for member, target in wanted])
    return [target.with_suffix(".shp") for target in targets.values()]


def _members(archive: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    with explained(f"{archive} is truncated, corrupt or not a zip", *_ZIP_ERRORS), zipfile.ZipFile(archive) as opened:
        return {PurePosixPath(member.filename.replace("\\", "/")): member for member in opened.infolist()}


def _extract(archive: Path, member: str, target: Path) -> None:
    with (
        explained(f"Cannot unpack {member} from {archive}, which may be corrupt", *_ZIP_ERRORS),
        zipfile.ZipFile(archive) as opened,
        opened.open(member) as packed,
        target.open("wb") as unpacked,
    ):
        shutil.copyfileobj(packed, unpacked, 1 << 20)
