"""Write a made-up town over Dortmund as shapefiles in Geofabrik's 2015 layout."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

DORTMUND = (7.345, 51.425, 7.701, 51.610)
OUTSKIRTS = 0.04  # share of the width and height added on each side, so that clipping drops something
METRES_PER_DEGREE = np.array([69_300.0, 111_300.0])
CENTRE, EICHLINGHOFEN = (0.34, 0.48), (0.18, 0.30)  # as shares of the width and height
RANDOM_DISTRICTS = 60
RURAL_SHARE = 0.25
NAMED_SHARE = 0.2
OSM_DECIMALS = 7


def points(rng: np.random.Generator, sites: np.ndarray, sizes: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    return shapely.points(sites.round(OSM_DECIMALS))


def lines(rng: np.random.Generator, sites: np.ndarray, lengths: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Gently turning walks that start at the sites."""
    owner, first = _ragged(vertices)
    heading = rng.uniform(0, 2 * np.pi, len(sites))[owner] + rng.normal(0, 0.25, len(owner)).cumsum()
    walked = (np.exp(1j * heading) * (lengths / (vertices - 1))[owner]).cumsum()
    return shapely.linestrings(_displace(sites[owner], walked - walked[first]), indices=owner)


def polygons(rng: np.random.Generator, sites: np.ndarray, widths: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Outlines that are star-shaped around the sites, hence valid. Four vertices make a rectangle."""
    owner, first = _ragged(vertices)
    angle = 2 * np.pi * (np.arange(len(owner)) - first + 0.5) / vertices[owner]
    radius = widths[owner] / 2 * np.where(vertices[owner] == 4, 1, rng.uniform(0.8, 1.2, len(owner)))
    outline = radius * (np.cos(angle) + 1j * np.sin(angle) * rng.uniform(0.5, 1, len(sites))[owner])
    turned = outline * np.exp(1j * rng.uniform(0, np.pi, len(sites)))[owner]
    return shapely.polygons(shapely.linearrings(_displace(sites[owner], turned), indices=owner))


def _ragged(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each vertex, its shape and the position of that shape's first vertex."""
    owner = np.repeat(np.arange(len(vertices)), vertices)
    return owner, (vertices.cumsum() - vertices)[owner]


def _displace(sites: np.ndarray, metres: np.ndarray) -> np.ndarray:
    """Move sites by complex offsets: east is real, north is imaginary."""
    return (sites + np.column_stack([metres.real, metres.imag]) / METRES_PER_DEGREE).round(OSM_DECIMALS)


@dataclass(frozen=True)
class Layer:
    rows: int
    shapes: Callable[..., np.ndarray]
    types: dict[str, float]  # value of `type` -> weight
    median_metres: float = 0
    min_vertices: int = 1
    mean_extra_vertices: float = 0


LAYERS = {
    "buildings": Layer(
        295_000, polygons, {"yes": 600, "house": 250, "garage": 145, "school": 3, "preschool": 1, "church": 1}, 14, 4, 2
    ),
    "landuse": Layer(9_000, polygons, {"residential": 5, "farmland": 2, "grass": 2, "industrial": 1}, 160, 4, 16),
    "natural": Layer(2_500, polygons, {"forest": 5, "park": 3, "water": 2}, 150, 6, 40),
    "places": Layer(180, points, {"suburb": 6, "hamlet": 3, "village": 1}),
    "points": Layer(30_000, points, {"bus_stop": 30, "crossing": 30, "bench": 25, "restaurant": 14, "school": 1}),
    "railways": Layer(3_000, lines, {"rail": 7, "light_rail": 2, "tram": 1}, 300, 2, 7),
    "roads": Layer(70_500, lines, {"residential": 8, "service": 6, "footway": 5, "primary": 1}, 100, 2, 4),
    "waterways": Layer(1_500, lines, {"stream": 12, "ditch": 6, "canal": 1, "river": 1}, 150, 2, 12),
}


def scatter(rng: np.random.Generator, districts: np.ndarray, count: int) -> np.ndarray:
    """Longitudes and latitudes that crowd around the districts, the first of which is the largest."""
    weights = 1 / np.sqrt(np.arange(1, len(districts) + 1))
    district = rng.choice(len(districts), count, p=weights / weights.sum())
    unit = districts[district] + rng.normal(0, 0.06, (count, 2)) * np.sqrt(weights[district, None])
    rural = rng.random(count) < RURAL_SHARE
    unit[rural] = rng.uniform(-OUTSKIRTS, 1 + OUTSKIRTS, (rural.sum(), 2))
    low, high = np.reshape(DORTMUND, (2, 2))
    return low + unit * (high - low)


def write_town(folder: Path, scale: float = 1.0, seed: int = 0) -> None:
    """Write `scale` times Dortmund's rows. Shapes shrink as rows grow, so each meets about as many others."""
    rng = np.random.default_rng(seed)
    districts = np.vstack([CENTRE, EICHLINGHOFEN, rng.uniform(0.08, 0.92, (RANDOM_DISTRICTS, 2))])
    folder.mkdir(parents=True, exist_ok=True)
    for name, layer in LAYERS.items():
        count = max(1, round(layer.rows * scale))
        sizes = layer.median_metres / np.sqrt(scale) * rng.lognormal(0, 0.6, count)
        vertices = layer.min_vertices - 1 + rng.geometric(1 / (1 + layer.mean_extra_vertices), count)
        weights = np.array(list(layer.types.values()))
        types = rng.choice(list(layer.types), count, p=weights / weights.sum())
        ids = (1_000_000 + rng.integers(1, 50, count).cumsum()).astype(str)
        names = np.where(rng.random(count) < NAMED_SHARE, np.strings.add("Grün ", ids), None)
        shapes = layer.shapes(rng, scatter(rng, districts, count), sizes, vertices)
        frame = gpd.GeoDataFrame({"osm_id": ids, "name": names, "type": types}, geometry=shapes, crs=4326)
        frame.to_file(folder / f"{name}.shp", use_arrow=True, layer_options={"RESIZE": "YES"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="rows, as a multiple of Dortmund's (default: 1)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.scale <= 0:
        parser.error("--scale must be positive")
    write_town(args.folder, args.scale, args.seed)


if __name__ == "__main__":
    main()
