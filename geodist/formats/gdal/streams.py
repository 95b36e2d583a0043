"""GDAL's Arrow streams through pyogrio, with the errors that it would pass over."""

import glob
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyogrio.errors
import pyogrio.raw
from pyogrio._err import _ERROR_STACK, capture_errors

from geodist.errors import GeodistError, explained
from geodist.formats.options import ENCODING_HINT

GEOMETRY = "geometry"
GDAL_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, OSError, pa.ArrowException)

# GDAL knows these by their content, whatever their suffix, and would open the files and servers that they name.
_POINTERS = (b"<ogrvrtdatasource", b"gdal_streamed_alg", b"<ogrwfsdatasource", b"wfs_capabilities")
_SPECIAL = re.compile(r"[!;?\t\r\n]")
_HEAD_BYTES = 1 << 16
_UNKNOWN_FORMAT = re.compile(
    "not recognized as being in a supported file format|libduckdb"
)  # Its driver claims any file.
_DAMAGE = re.compile("malformed|corrupt|truncat|unexpected|unterminated|not a database|pars(?:e|ing)", re.IGNORECASE)
_warnings_lock = threading.RLock()

# By default GDAL refuses a GeoJSON feature of about a million vertices.
if pyogrio.get_gdal_config_option("OGR_GEOJSON_MAX_OBJ_SIZE") is None:
    pyogrio.set_gdal_config_options({"OGR_GEOJSON_MAX_OBJ_SIZE": "0"})

# A time with an offset in a GeoPackage, which is read rightly.
warnings.filterwarnings("ignore", "Non-conformant content .* successfully parsed", RuntimeWarning, __name__)


@contextmanager
def gdal_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except GDAL_ERRORS as error:
        told = re.sub(r"\S*/\S*", "", str(error))  # Without the words in paths.
        if _UNKNOWN_FORMAT.search(str(error)):
            raise GeodistError(f"{origin} is in no format that geodist reads.") from error
        problem = f"{origin} is truncated or corrupt" if _DAMAGE.search(told) else f"Cannot read {origin}"
        raise GeodistError(f"{problem}: {error}") from error


@contextmanager
def gdal_path(path: Path) -> Iterator[Path]:
    """A path under which GDAL may read the file."""
    if path.is_file():
        with path.open("rb") as opened:
            head = opened.read(_HEAD_BYTES).lower()
        if any(mark in head for mark in _POINTERS):
            raise GeodistError(f"{path.name} only points to other files or servers. Load those instead.")
    with plain_path(path) as plain:
        yield plain


@contextmanager
def plain_path(path: Path) -> Iterator[Path]:
    """pyogrio parses a path as a URL, so one with characters that mean something there is reached through links."""
    if not _SPECIAL.search(str(path)):
        yield path
        return
    with TemporaryDirectory(prefix="geodist-") as temporary:
        folder = Path(temporary, "link")
        if _SPECIAL.search(path.name):
            folder.mkdir()
            for file in {path, *path.parent.glob(f"{glob.escape(path.stem)}.*")}:
                (folder / _SPECIAL.sub("_", file.name)).symlink_to(file)
        else:
            folder.symlink_to(path.parent, target_is_directory=True)
        yield folder / _SPECIAL.sub("_", path.name)


@contextmanager
def open_stream(path: Path, origin: str, **options: Any) -> Iterator[tuple[dict[str, Any], pa.RecordBatchReader]]:
    with gdal_errors(origin), ExitStack() as stack:
        with _warnings_lock, warnings.catch_warnings():
            # pyogrio says that it drops M values, but they survive in an Arrow stream.
            warnings.filterwarnings("ignore", r"Measured \(M\) geometry")
            # The reader selects such columns of a GeoPackage by name.
            warnings.filterwarnings("ignore", "Field format .* not supported|geometry column .* ignored")
            opened = pyogrio.raw.open_arrow(stack.enter_context(gdal_path(path)), use_pyarrow=True, **options)
            with explained(f"{origin} has a name that is not valid utf-8. {ENCODING_HINT}", UnicodeError):
                metadata, reader = stack.enter_context(opened)
        yield metadata, reader


def checked_batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """At a damaged record, most drivers log an error and then skip it or end the stream as if all were well."""
    while True:
        with capture_errors():
            batch = next(reader, None)
            failures = _ERROR_STACK.get()
        if failures:
            raise OSError(str(failures[0]))
        if batch is None:
            return
        yield batch


@contextmanager
def gdal_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """What GDAL complains of on this thread. The warnings of other threads are shown as usual."""
    complaints: list[warnings.WarningMessage] = []
    thread = threading.get_ident()

    def note(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if threading.get_ident() != thread:
            show(message, category, *place, **more)
        elif category is RuntimeWarning:
            complaints.append(warnings.WarningMessage(message, category, *place, **more))

    with _warnings_lock, warnings.catch_warnings():
        warnings.simplefilter("always", RuntimeWarning)
        warnings.filterwarnings("ignore", module=r"pyogrio\b", category=UserWarning)
        show, warnings.showwarning = warnings.showwarning, note
        try:
            yield complaints
        finally:
            warnings.showwarning = show
