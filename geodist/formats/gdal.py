"""Paths as pyogrio needs them."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def gdal_path(path: Path) -> Iterator[Path]:
    """pyogrio takes `!` for the start of a name inside an archive, so such a file is opened through links."""
    if "!" not in str(path):
        yield path
        return
    with TemporaryDirectory(prefix="geodist-") as folder:
        for file in path.parent.glob(f"{glob.escape(path.stem)}.*"):
            Path(folder, file.name.replace("!", "_")).symlink_to(file)
        yield Path(folder, path.name.replace("!", "_"))
