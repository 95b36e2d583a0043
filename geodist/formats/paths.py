"""Picks the reader for a path or glob."""

import glob
from pathlib import Path, PurePosixPath

from geodist.errors import GeodistError, unknown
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

    matches = [pattern] if pattern.exists() else sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    if not matches:
        raise GeodistError(f"{pattern} does not exist.")
    return concatenate([source for path in matches for source in open_one(path)])


def _parquet_files(folder: Path) -> list[Path]:
    files = [path for path in folder.iterdir() if not path.name.startswith((".", "_"))]
    parts = sorted(path for path in files if path.suffix.lower() in PARQUET_SUFFIXES)
    if parts and any(path.suffix.lower() == ".shp" for path in files):
        raise GeodistError(f"{folder} holds both Parquet files and shapefiles. Name a file or a glob.")
    return parts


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
