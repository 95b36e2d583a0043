"""The layers of an OpenStreetMap extract from Geofabrik or BBBike."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from geodist.errors import GeodistError, explained, unknown
from geodist.formats.archives import list_datasets, unpack
from geodist.formats.options import Reading
from geodist.formats.osm import pbf as osm_pbf
from geodist.formats.paths import datasets
from geodist.formats.shapefile.reader import open_shapefile, sidecar
from geodist.formats.source import Source, concatenate

_FILE_NAME = re.compile(r"(?:gis[._]osm_)?(.+?)(?:_free_(\d+))?", re.IGNORECASE | re.DOTALL)
_ONLY_AREAS = {"buildings_a": "buildings", "landuse_a": "landuse", "water_a": "water"}

Layers = dict[str, list[PurePosixPath]]


def find_layers(extract: Path, wanted: Sequence[str] | None) -> Layers:
    """Each table's name and its files."""
    with explained(f"Cannot read {extract}", OSError):
        if not extract.exists():
            raise GeodistError(f"{extract} does not exist.")
    layers: Layers = defaultdict(list)
    if _is_raw(extract):
        layers.update({name: [] for name in osm_pbf.TABLES})
    elif extract.is_file() and extract.suffix.lower() != ".zip":
        raise GeodistError(f"{extract} is not an .osm.pbf file, a zip or a folder of shapefiles.")
    else:
        for file in list_datasets(extract, [".shp"]):
            layers[_layer_and_part(file)[0]].append(file)
        # A folder may well hold the user's own files, such as the region.
        others = [file for file in datasets(extract) if file.suffix.lower() != ".shp"] if extract.is_file() else []
        if layers and others and wanted is None:
            raise GeodistError(
                f"{extract} holds shapefiles and also {others[0]}, which would be left out. "
                f"Choose among the shapefiles with layers=, or load one table with layer=: {', '.join(sorted(layers))}."
            )
    if not layers:
        raise GeodistError(f"{extract} holds no shapefile.")
    names = sorted(layers) if wanted is None else [_ONLY_AREAS.get(name, name) for name in wanted]
    for name in names:
        if name not in layers:
            raise unknown("layer", name, sorted(layers))
        files = layers[name]
        parts = {_layer_and_part(file)[1] for file in files} - {None}
        if len(files) > 1 and (len(parts) < len(files) or len({file.parent for file in files}) > 1):
            raise GeodistError(
                f"{extract} holds the layer {name!r} more than once: {', '.join(map(str, files))}. "
                "Load one extract at a time."
            )
    return {name: layers[name] for name in names}


def open_layers(extract: Path, origin: str, layers: Layers, reading: Reading) -> dict[str, Source]:
    if _is_raw(extract):
        return osm_pbf.open_pbf(extract, origin, list(layers), reading)
    files = [file for parts in layers.values() for file in parts]
    sources = {}
    for file, path in zip(files, unpack(extract, files, reading), strict=True):
        if sidecar(path, ".dbf") is None:
            raise GeodistError(f"The .dbf file of {origin}/{file} is missing.")
        sources[file] = open_shapefile(path, f"{origin}/{file}", reading)
    return {name: concatenate([sources[file] for file in parts]) for name, parts in layers.items()}


def _is_raw(extract: Path) -> bool:
    return extract.is_file() and extract.suffix.lower() in (".pbf", ".osm")


def _layer_and_part(file: PurePosixPath) -> tuple[str, str | None]:
    match = _FILE_NAME.fullmatch(file.stem)
    assert match is not None
    return _ONLY_AREAS.get(match[1].lower(), match[1].lower()), match[2]
