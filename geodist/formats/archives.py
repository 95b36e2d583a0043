"""The data sets in a folder or a zip, and files that are packed or in another encoding."""

import gzip
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path, PurePath, PurePosixPath

from geodist.errors import GeodistError, explained
from geodist.formats.options import Reading
from geodist.settings import settings

MOST_EXPANSION = 500

ZIP_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)
_BLOCK = 1 << 20
_HEAD = 1 << 16


def list_datasets(bundle: Path, suffixes: Collection[str]) -> list[PurePosixPath]:
    """Their paths within the bundle. Hidden files, such as those that macOS adds to a zip, are passed over."""
    if bundle.is_dir():
        names = [PurePosixPath(path.relative_to(bundle).as_posix()) for path in bundle.rglob("*.*")]
    else:
        names = list(_members(bundle))
    visible = [name for name in names if not any(part.startswith((".", "__MACOSX", "~$")) for part in name.parts)]
    return sorted({name for name in map(_dataset_of, visible) if name.suffix.lower() in suffixes})


def head_of(bundle: Path, name: PurePath) -> bytes:
    """The first bytes of a file in it."""
    if bundle.is_dir():
        with (bundle / name).open("rb") as file:
            return file.read(_HEAD)
    member = _members(bundle)[PurePosixPath(name)]
    with explained(f"Cannot unpack {name} from {bundle}", *ZIP_ERRORS), zipfile.ZipFile(bundle) as opened:
        return opened.open(member).read(_HEAD)


def unpack(bundle: Path, names: Sequence[PurePosixPath], reading: Reading) -> list[Path]:
    """Paths at which workers can read the data sets. A zip is extracted, since reading a range of rows would
    otherwise inflate all that comes before it."""
    if bundle.is_dir():
        return [bundle / name for name in names]
    # Only the last part of a name is kept, so none can lead out of the scratch folder.
    folders = {name.with_suffix(""): new_folder(reading.disk) for name in names}
    in_any_case = {str(stem).lower(): stem for stem in folders}
    wanted = {}
    for name, member in _members(bundle).items():
        dataset = _dataset_of(name)
        stem = dataset.parent / dataset.stem
        if (
            not member.is_dir()
            and (stem := stem if stem in folders else in_any_case.get(str(stem).lower(), stem)) in folders
        ):
            target = folders[stem] / (stem.name + dataset.suffix.lower())
            wanted[target if dataset == name else target / name.name] = member
    check_expansion(bundle, sum(member.file_size for member in wanted.values()), reading.disk)
    largest_first = sorted(wanted, key=lambda target: -wanted[target].file_size)
    reading.run_all([partial(_extract, bundle, wanted[target].filename, target) for target in largest_first])
    return [folders[name.with_suffix("")] / (name.stem + name.suffix.lower()) for name in names]


def check_zip(path: Path, scratch: Path) -> None:
    """For a format that is a zip inside, which its library unpacks."""
    if zipfile.is_zipfile(path):
        check_expansion(path, sum(member.file_size for member in _members(path).values()), scratch)


def check_expansion(archive: Path, size: int, scratch: Path | None = None) -> None:
    if size > max(settings.always_unpacked_bytes, MOST_EXPANSION * archive.stat().st_size):
        raise GeodistError(
            f"{archive} unpacks to over {MOST_EXPANSION} times its size. If that is as it should be, unpack it first."
        )
    if scratch and size > (free := shutil.disk_usage(scratch).free):
        raise GeodistError(f"{archive} unpacks to {size:,} bytes, and only {free:,} are free in {scratch}.")


def gunzipped(path: Path, origin: str, scratch: Path) -> Path:
    target = new_folder(scratch) / path.stem
    with explained(f"Cannot unpack {origin}", *ZIP_ERRORS), gzip.open(path) as packed, target.open("wb") as unpacked:
        while unpacked.write(packed.read(_BLOCK)):
            check_expansion(path, unpacked.tell())
    return target


def in_utf8(path: Path, origin: str, reading: Reading) -> Path:
    if reading.options.encoding is None:
        return path
    target = new_folder(reading.disk) / path.name
    with (
        explained(f"{origin} is not in the encoding={reading.options.encoding!r}", UnicodeError),
        path.open(encoding=reading.options.codec, newline="") as given,
        target.open("w", encoding="utf-8", newline="") as written,
    ):
        shutil.copyfileobj(given, written, _BLOCK)
    return target


def new_folder(scratch: Path) -> Path:
    (folder := scratch / uuid.uuid4().hex).mkdir()
    return folder


def _dataset_of(name: PurePosixPath) -> PurePosixPath:
    """A file geodatabase is a folder."""
    return name.parent if name.parent.suffix.lower() == ".gdb" else name


def _members(archive: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    with (
        explained(f"Cannot read {archive}", *ZIP_ERRORS),
        explained(f"{archive} is truncated, corrupt or not a zip", zipfile.BadZipFile),
        zipfile.ZipFile(archive) as opened,
    ):
        return {PurePosixPath(member.filename.replace("\\", "/")): member for member in opened.infolist()}


def _extract(archive: Path, member: str, target: Path) -> None:
    with explained(f"Cannot unpack {member} from {archive}", *ZIP_ERRORS):
        target.parent.mkdir(exist_ok=True)
        # A frozen worker that wakes may repeat this while others read the file.
        draft = target.with_name(uuid.uuid4().hex)
        with zipfile.ZipFile(archive) as opened, opened.open(member) as packed, draft.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked, _BLOCK)
        draft.replace(target)
