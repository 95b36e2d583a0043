"""The layers of an OpenStreetMap extract from Geofabrik or BBBike."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from geodist.errors import GeodistError, explained, unknown
from geodist.formats.bundle import RunAll, list_shapefiles, unpack
from geodist.formats.shapefile import open_shapefile, sidecar
from geodist.formats.source import Source, concatenate

_FILE_NAME = re.compile(r"(?:gis[._]osm_)?(.+?)(?:_free_(\d+))?", re.IGNORECASE | re.DOTALL)
_ONLY_AREAS = {"buildings_a": "buildings", "landuse_a": "landuse", "water_a": "water"}

Layers = dict[str, list[PurePosixPath]]


def find_layers(extract: Path, wanted: Sequence[str] | None) -> Layers:
    """Each table's name and its files."""
    with explained(f"Cannot read {extract}", OSError):
        if not extract.exists():
            raise GeodistError(f"{extract} does not exist.")
    if extract.is_file() and extract.suffix.lower() != ".zip":
        raise GeodistError(f"{extract} is not a zip or a folder of shapefiles.")
    layers: Layers = defaultdict(list)
    for file in list_shapefiles(extract):
        layers[_layer_and_part(file)[0]].append(file)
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


def open_layers(
    extract: Path, layers: Layers, encoding: str | None, scratch: Path, run_all: RunAll, threads: int
) -> dict[str, Source]:
    files = [file for parts in layers.values() for file in parts]
    sources = {}
    for file, path in zip(files, unpack(extract, files, scratch, run_all), strict=True):
        if sidecar(path, ".dbf") is None:
            raise GeodistError(f"The .dbf file of {extract / file} is missing.")
        sources[file] = open_shapefile(path, str(extract / file), encoding, threads)
    return {name: concatenate([sources[file] for file in parts]) for name, parts in layers.items()}


def _layer_and_part(file: PurePosixPath) -> tuple[str, str | None]:
    match = _FILE_NAME.fullmatch(file.stem)
    assert match is not None
    return _ONLY_AREAS.get(match[1].lower(), match[1].lower()), match[2]
