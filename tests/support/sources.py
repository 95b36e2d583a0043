"""Small source files, and ways to damage them."""

import numpy as np
import shapely
from geometries import frame


def lines(count=50, **columns):
    xs = np.arange(count, dtype=float)
    return frame(shapely.linestrings(np.stack([np.c_[xs, xs], np.c_[xs + 1, xs + 1]], 1)), "EPSG:4326", **columns)


def ordered(table):
    return table.to_geopandas().sort_values("id", ignore_index=True)


def patch(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)
