"""Planes in metres about places on the WGS 84 ellipsoid, in which distances from that place are true."""

from typing import NamedTuple

import numpy as np
import pyproj

from geodist.geometry.functions.edits import moved
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats, Longs

WGS84 = pyproj.Geod(ellps="WGS84")


class LocalPlanes(NamedTuple):
    """An azimuthal equidistant projection for each row."""

    longitudes: Floats
    latitudes: Floats

    def enter(self, geometries: Objects) -> Objects:
        return moved(geometries, self.to_plane)

    def leave(self, geometries: Objects) -> Objects:
        return moved(geometries, self.to_globe)

    def to_plane(self, x: Floats, y: Floats, rows: Longs) -> tuple[Floats, Floats]:
        azimuths, distances = courses(self.longitudes[rows], self.latitudes[rows], x, y)
        return distances * np.sin(azimuths), distances * np.cos(azimuths)

    def to_globe(self, x: Floats, y: Floats, rows: Longs) -> tuple[Floats, Floats]:
        found = WGS84.fwd(self.longitudes[rows], self.latitudes[rows], np.degrees(np.arctan2(x, y)), np.hypot(x, y))
        return np.atleast_1d(found[0]), np.atleast_1d(found[1])


def courses(x0: Floats, y0: Floats, x1: Floats, y1: Floats) -> tuple[Floats, Floats]:
    """Each geodesic's first azimuth in radians, and its length."""
    azimuths, _, distances = WGS84.inv(x0, y0, x1, y1)
    return np.radians(np.atleast_1d(azimuths)), np.atleast_1d(distances)
