"""Picks the reader for a path or glob."""

import os
from pathlib import Path, PurePosixPath

from geodist.errors import GeodistError, explained, unknown
from geodist.formats.bundle import RunAll, list_shapefiles, unpack
from geodist.formats.geoparquet import open_geoparquet
from geodist.formats.shapefile import open_shapefile
from geodist.formats.source import Source, concatenate

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".parq", ".pq")


def open_path(
    pattern: Path, layer: str | None, encoding: str | None, scratch: Path, run_all: RunAll, threads: int
) -> Source:
    def open_one(path: Path) -> list[Source]:
        suffix = path.suffix.lower()
        if path.is_dir() and layer is None and (parts := _parquet_files(path)):
            return [open_geoparquet(part, threads) for part in parts]
        if path.is_dir() or suffix == ".zip":
            name = _choose_layer(path, layer)
            [unpacked] = unpack(path, [name], scratch, run_all)
            return [open_shapefile(unpacked, str(path / name), encoding, threads)]
        if layer not in (None, path.stem):
            raise unknown("layer", layer, [path.stem])
        if suffix == ".shp":
            return [open_shapefile(path, str(path), encoding, threads)]
        if suffix in PARQUET_SUFFIXES:
            return [open_geoparquet(path, threads)]
        raise GeodistError(f"Cannot read {path}: geodist reads shapefiles, zipped or not, and (Geo)Parquet.")

    with explained(f"Cannot read {pattern}", OSError):
        return concatenate([source for path in _matches(pattern) for source in open_one(path)])


def absolute(path: str | os.PathLike[str]) -> Path:
    """Workers have working folders of their own."""
    with explained(f"Cannot find {path}", RuntimeError):
        return Path(path).expanduser().absolute()


def _matches(pattern: Path) -> list[Path]:
    if pattern.exists():
        return [pattern]
    base = next(parent for parent in pattern.parents if parent.exists())
    matches = sorted(base.glob(str(pattern.relative_to(base))))
    if not matches:
        raise GeodistError(f"{pattern} does not exist.")
    return _without_hive_keys(base, matches)


def _parquet_files(folder: Path) -> list[Path]:
    files = [
        path
        for path in folder.rglob("*.*")
        if not any(p.startswith((".", "_")) for p in path.relative_to(folder).parts)
    ]
    parts = sorted(path for path in files if path.suffix.lower() in PARQUET_SUFFIXES and path.is_file())
    if parts and any(path.suffix.lower() == ".shp" for path in files):
        raise GeodistError(f"{folder} holds both Parquet files and shapefiles. Name a file or a glob.")
    return _without_hive_keys(folder, parts)


def _without_hive_keys(base: Path, files: list[Path]) -> list[Path]:
    for folder in (part for file in files for part in file.relative_to(base).parts[:-1] if "=" in part):
        raise GeodistError(
            f"{base} keeps a column in the names of folders such as {folder!r}, which would be lost. "
            "Pass pyarrow.dataset.dataset(path, partitioning='hive').scanner().to_reader() instead."
        )
    return files


def _choose_layer(bundle: Path, layer: str | None) -> PurePosixPath:
    files = list_shapefiles(bundle)
    if not files:
        raise GeodistError(f"{bundle} holds no shapefile and no Parquet file.")
    chosen = [file for file in files if layer in (None, file.stem, str(file.with_suffix("")))]
    if not chosen:
        raise unknown("layer", layer, [file.stem for file in files])
    if len(chosen) > 1:
        names = ", ".join(str(file.with_suffix("")) for file in chosen)
        raise GeodistError(f"{bundle} holds several layers. Choose one with layer=: {names}.")
    return chosen[0]
