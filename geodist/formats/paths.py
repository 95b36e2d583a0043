"""Picks the reader for a path or glob."""

import os
import re
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath

from geodist.errors import GeodistError, explained, unknown
from geodist.formats.archives import gunzipped, head_of, list_datasets, unpack
from geodist.formats.csv import reader as delimited
from geodist.formats.csv import spreadsheet
from geodist.formats.gdal import reader as gdal_layers
from geodist.formats.geojson import reader as geojson
from geodist.formats.geojson import topojson
from geodist.formats.options import TEXT_OPTIONS, Reading
from geodist.formats.parquet.folders import files_under, is_bookkeeping, is_parquet, table_parts
from geodist.formats.parquet.reader import open_geoparquet
from geodist.formats.shapefile.reader import open_shapefile
from geodist.formats.source import Source, choose_layer
from geodist.formats.targets import PARQUET_SUFFIXES

GZIP_SUFFIXES = (".gz", ".gzip")
_SPATIAL_SUFFIXES = (".shp", *gdal_layers.SUFFIXES, *geojson.SUFFIXES, *PARQUET_SUFFIXES)
_TABLE_SUFFIXES = (*spreadsheet.SUFFIXES, ".csv", ".tsv", ".psv", ".dbf")
_SUFFIXES = (*_SPATIAL_SUFFIXES, *_TABLE_SUFFIXES, ".txt")
_HIDDEN_FOLDERS = (".", "__MACOSX", "_temporary", "_delta_log", "_change_data", "_spark_metadata")
_PACKED_PARTS = (".parquet.gz", ".parquet.gzip")
_LEFT_OVER = re.compile(r"^_|(?:\.(?:bak|old|orig|tmp|temp|part|inprogress|crdownload|_COPYING_)|~)$", re.IGNORECASE)
_SPATIAL_JSON = re.compile(rb'"(?:features|coordinates|arcs)"\s*:\s*\[|"Feature"')


def find_sources(pattern: Path, layer: str | None) -> dict[Path, int]:
    """The files and folders of shapefiles that match, each with its size. A folder of Parquet counts as its files."""
    with explained(f"Cannot read {pattern}", OSError, ValueError):
        matches = [(path, path.is_dir() and layer is None and _parquet_files(path)) for path in _matches(pattern)]
        return {path: _size(path) for match, parts in matches for path in parts or [match]}


def open_source(path: Path, origin: str, reading: Reading) -> Source:
    """`origin` names the file in messages."""
    suffix, options = path.suffix.lower(), reading.options
    with explained(f"Cannot read {origin}", OSError):
        if is_parquet(path):
            choose_layer(origin, [path.stem], options.layer)
            options.refuse(origin, "encoding", *TEXT_OPTIONS)
            return open_geoparquet(path, origin, reading)
        if suffix == ".zip" or (path.is_dir() and suffix != ".gdb"):
            name, layer = _choose_dataset(path, origin, options.layer)
            [unpacked] = unpack(path, [name], reading)
            return open_source(unpacked, f"{origin}/{name}", replace(reading, options=replace(options, layer=layer)))
        if suffix in GZIP_SUFFIXES:
            return open_source(gunzipped(path, origin, reading.disk), origin, reading)
        if suffix in spreadsheet.SUFFIXES:
            return spreadsheet.open_sheet(path, origin, reading)
        if suffix in (".pbf", ".osm"):
            raise GeodistError(f"{origin} holds many layers of OpenStreetMap. Load it with load_osm.")
        if path.is_file() and geojson.is_geojson(path):
            options.refuse(origin, *TEXT_OPTIONS)
            return geojson.open_geojson(path, origin, reading)
        if suffix in (*delimited.SUFFIXES, ".shp", ".dbf"):
            choose_layer(origin, [path.stem], options.layer)
        if suffix in delimited.SUFFIXES:
            return delimited.open_delimited(path, origin, reading)
        options.refuse(origin, "delimiter", "decimal", "skip_rows")
        if suffix in (".shp", ".dbf"):
            return open_shapefile(path, origin, reading)
        options.refuse(origin, "as_text")
        if path.is_file() and topojson.is_topojson(path):
            return topojson.open_topojson(path, origin, reading)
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
    shown = [path for path in sorted(found) if not _is_hidden(path.relative_to(base), pattern)]
    return table_parts(base, shown)


def _is_hidden(match: Path, pattern: Path) -> bool:
    """As in a shell, and also Excel's lock files and what Spark keeps beside the parts of a table."""
    *folders, name = match.parts
    if any(folder.startswith(_HIDDEN_FOLDERS) and folder not in pattern.parts for folder in folders):
        return True
    is_marker = name.startswith((".", "~$")) or (is_bookkeeping(name) and not match.suffix)
    return is_marker and name[0] != pattern.name[0]


def _size(path: Path) -> int:
    files = [path / name for name in datasets(path)] if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files)


def _parquet_files(folder: Path) -> list[Path]:
    files = [file for file in sorted(files_under(folder)) if file.suffix or not is_bookkeeping(file.name)]
    parts = [file for file in files if is_parquet(file) or file.name.lower().endswith(_PACKED_PARTS)]
    if not parts:
        return []
    others = [
        file
        for file in sorted({*files} - {*parts})
        if _is_spatial(folder, file) or file.suffix.lower() in _TABLE_SUFFIXES
    ]
    for file in (*others, *(part for part in parts if _LEFT_OVER.search(part.name))):
        raise GeodistError(
            f"{folder} holds Parquet files, and also {file.name}, which may or may not belong with them. "
            "Name a file or a glob."
        )
    if not (live := table_parts(folder, parts)):
        raise GeodistError(f"The table in {folder} has no parts: all its files are left from earlier versions.")
    return live


def _is_spatial(bundle: Path, name: PurePath) -> bool:
    """A JSON file may be a note on the others."""
    if name.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _SPATIAL_JSON.search(head_of(bundle, name)) is not None
    return name.suffix.lower() in _SPATIAL_SUFFIXES


def datasets(bundle: Path) -> list[PurePosixPath]:
    """Notes and tables that come with spatial files are not what the user is after."""
    files = list_datasets(bundle, _SUFFIXES)
    spatial = [file for file in files if _is_spatial(bundle, file)]
    return spatial or [file for file in files if file.suffix.lower() in _TABLE_SUFFIXES] or files


def _choose_dataset(bundle: Path, origin: str, layer: str | None) -> tuple[PurePosixPath, str | None]:
    """A file, and the layer that is left to choose within it."""
    files = datasets(bundle)
    if not files:
        raise GeodistError(f"{origin} holds no file in a format that geodist reads.")
    # In a folder, an archive is most often the one that the files came from.
    if layer is None and bundle.is_file() and (packed := list_datasets(bundle, (".zip", *GZIP_SUFFIXES))):
        raise GeodistError(f"{origin} holds {files[0]} and also {packed[0]}. Unpack it, or choose with layer=.")
    for candidates in (files, list_datasets(bundle, _SUFFIXES)):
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
