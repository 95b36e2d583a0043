"""Tables of unusual shape within the state's extent, so that speed is not judged on town data alone."""

import geopandas as gpd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from examples import synthetic_town

Bounds = tuple[float, float, float, float]


def routes(bounds: Bounds, scale: float) -> gpd.GeoDataFrame:
    """Lines of 100 km and 2,000 vertices, whose boxes hold far more than they touch."""
    rng, count = np.random.default_rng(3), max(10, round(1000 * scale))
    sites = rng.uniform(bounds[:2], bounds[2:], (count, 2))
    return _frame(synthetic_town.lines(rng, sites, np.full(count, 100_000), np.full(count, 2000)))


def regions(bounds: Bounds, scale: float) -> gpd.GeoDataFrame:
    """Fifty polygons of 20,000 vertices that cover everything."""
    return _frame(zones(bounds, count=50, vertices=20_000))


def crowd(bounds: Bounds, scale: float) -> gpd.GeoDataFrame:
    """Points, nine in ten of them within a few hundred metres."""
    rng, count = np.random.default_rng(4), round(3_000_000 * scale)
    places = rng.uniform(bounds[:2], bounds[2:], (count, 2))
    centre, crowded = np.reshape(synthetic_town.DORTMUND, (2, 2)).mean(axis=0), places[count // 10 :]
    crowded[:] = rng.normal(centre, 0.002, crowded.shape)
    return _frame(shapely.points(places))


def notes(bounds: Bounds, scale: float) -> gpd.GeoDataFrame:
    """Points with 2 kB of text each."""
    rng, count, length = np.random.default_rng(5), round(200_000 * scale), 300
    words = pa.array([*(f"w{number:05}" for number in range(20_000)), "school"])
    chosen = words.take(rng.integers(len(words), size=count * length))
    text = pc.binary_join(pa.ListArray.from_arrays(np.arange(count + 1) * length, chosen), " ")
    return _frame(shapely.points(rng.uniform(bounds[:2], bounds[2:], (count, 2)))).assign(note=text.to_pandas())


def zones(bounds: Bounds, count: int, vertices: int) -> np.ndarray:
    """Voronoi cells, bent alike so that they still fit together and no vertex is redundant."""
    whole = shapely.box(*bounds)
    seeds = np.random.default_rng(count).uniform(bounds[:2], bounds[2:], (count, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=whole))
    cells = shapely.intersection(cells, whole)
    step = shapely.length(cells).mean() / vertices
    wavelength = 10 * step
    return shapely.transform(
        shapely.segmentize(cells, step), lambda xy: xy + step * np.sin(2 * np.pi / wavelength * xy[:, ::-1])
    )


def _frame(geometry: np.ndarray) -> gpd.GeoDataFrame:
    return gpd.GeoDataFrame(geometry=geometry, crs=4326).reset_index(names="id")


TABLES = {make.__name__: make for make in (routes, regions, crowd, notes)}
