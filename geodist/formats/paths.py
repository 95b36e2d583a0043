"""Picks the reader for a path or glob."""

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

from geodist.errors import GeodistError, explained, unknown
from geodist.formats import delimited, gdal_layers, spreadsheet
from geodist.formats.bundle import gunzipped, list_datasets, unpack
from geodist.formats.geoparquet import open_geoparquet
from geodist.formats.options import TEXT_OPTIONS, Reading
from geodist.formats.shapefile import open_shapefile
from geodist.formats.source import Source, choose_layer
from geodist.formats.writers.targets import PARQUET_SUFFIXES

_OTHER_SUFFIXES = (*gdal_layers.SUFFIXES, *PARQUET_SUFFIXES, *spreadsheet.SUFFIXES, *delimited.SUFFIXES, ".dbf")


def find_sources(pattern: Path, layer: str | None) -> dict[Path, int]:
    """The files and folders of shapefiles that match, each with its size. A folder of Parquet counts as its files."""
    with explained(f"Cannot read {pattern}", OSError):
        matches = [(path, path.is_dir() and layer is None and _parquet_files(path)) for path in _matches(pattern)]
        return {path: _size(path) for match, parts in matches for path in parts or [match]}


def open_source(path: Path, origin: str, reading: Reading) -> Source:
    """`origin` names the file in messages."""
    suffix, options = path.suffix.lower(), reading.options
    with explained(f"Cannot read {origin}", OSError):
        if suffix == ".zip" or (path.is_dir() and suffix != ".gdb"):
            name, layer = _choose_dataset(path, origin, options.layer)
            [unpacked] = unpack(path, [name], reading)
            return open_source(unpacked, f"{origin}/{name}", replace(reading, options=replace(options, layer=layer)))
        if suffix == ".gz":
            return open_source(gunzipped(path, origin, reading.disk), origin, reading)
        if suffix in spreadsheet.SUFFIXES:
            return spreadsheet.open_sheet(path, origin, reading)
        if suffix in (*delimited.SUFFIXES, *PARQUET_SUFFIXES, ".shp", ".dbf"):
            choose_layer(origin, [path.stem], options.layer)
        if suffix in delimited.SUFFIXES:
            return delimited.open_delimited(path, origin, reading)
        options.refuse(origin, *TEXT_OPTIONS)
        if suffix in (".shp", ".dbf"):
            return open_shapefile(path, origin, reading)
        if suffix in PARQUET_SUFFIXES:
            return open_geoparquet(path, origin, reading)
        if suffix in (".pbf", ".osm"):
            raise GeodistError(f"{origin} holds many layers of OpenStreetMap. Load it with load_osm.")
        return gdal_layers.open_layer(path, origin, reading)


def absolute(path: str | os.PathLike[str]) -> Path:
    """Workers have working folders of their own."""
    with explained(f"Cannot find {path}", RuntimeError):
        return Path(path).expanduser().absolute()


def _matches(pattern: Path) -> list[Path]:
    if pattern.exists():
        return [pattern]
    base = next(parent for parent in pattern.parents if parent.exists())
    found = base.glob(str(pattern.relative_to(base)))
    # As in a shell, and without the lock files that Excel leaves beside a workbook.
    shown = [path for path in found if pattern.name.startswith(".") or not path.name.startswith((".", "~$"))]
    return _without_hive_keys(base, sorted(shown))


def _size(path: Path) -> int:
    files = [path / name for name in datasets(path)] if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files)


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


def datasets(bundle: Path) -> list[PurePosixPath]:
    """Notes and tables that come with spatial files are not what the user is after."""
    for suffixes in ([".shp"], [*gdal_layers.SUFFIXES, *PARQUET_SUFFIXES], set(_OTHER_SUFFIXES) - {".txt"}, [".txt"]):
        if files := list_datasets(bundle, suffixes):
            return files
    return []


def _choose_dataset(bundle: Path, origin: str, layer: str | None) -> tuple[PurePosixPath, str | None]:
    """A file, and the layer that is left to choose within it."""
    files = datasets(bundle)
    if not files:
        raise GeodistError(f"{origin} holds no file in a format that geodist reads.")
    for candidates in (files, list_datasets(bundle, _OTHER_SUFFIXES)):
        chosen = [file for file in candidates if layer in (None, file.stem, str(file), str(file.with_suffix("")))]
        if len(chosen) > 1:
            stems = [str(file.with_suffix("")) for file in chosen]
            choose_layer(origin, stems if len(set(stems)) == len(stems) else list(map(str, chosen)), None)
        if chosen and (len(files) > 1 or chosen != files or chosen[0].suffix.lower() not in (".gpkg", ".gdb")):
            return chosen[0], None
        if chosen:
            break
    if len(files) > 1:
        raise unknown("layer", layer, [file.stem for file in files])
    return files[0], layer
