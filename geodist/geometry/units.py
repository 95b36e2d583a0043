"""Distances as users give them, and the units that a CRS measures in."""

import re
from functools import lru_cache
from math import inf, isclose, isfinite, pi
from numbers import Real
from typing import NamedTuple

from geodist.errors import GeodistError, unknown
from geodist.geometry.crs import Crs, crs_name, to_pyproj
from geodist.kernels.distance.ellipsoid import RADIUS

DEGREES = "deg"
LONGEST_DEGREE = 111_694  # In metres: one of latitude, at a pole.
_METRES = {"m": 1.0, "km": 1000.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us-ft": 1200 / 3937, "yd": 0.9144}
_METRES |= {"mi": 1609.344, "nmi": 1852.0}
_WORDS = {"metre": "m", "meter": "m", "kilometre": "km", "kilometer": "km", "foot": "ft", "feet": "ft", "yard": "yd"}
_WORDS |= {"mile": "mi", "degree": DEGREES, "°": DEGREES}
_QUANTITY = re.compile(r"([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)\s*([a-z°][a-z-]*)?")


class Distance(NamedTuple):
    amount: float
    on_globe: bool  # Metres on the ellipsoid; otherwise in the plane, in the unit of the coordinates.


@lru_cache(maxsize=64)
def is_lonlat(crs: Crs) -> bool:
    """Whether measures under this CRS are metres on the ellipsoid."""
    system = to_pyproj(crs)
    if system is None or not system.is_geographic:
        return False
    if not isclose((axis := system.axis_info[0]).unit_conversion_factor, pi / 180):
        raise GeodistError(f"{crs_name(crs)} counts in {axis.unit_name}. To measure, use to_crs('EPSG:4326') first.")
    if system.ellipsoid is not None and not isclose(system.ellipsoid.semi_major_metre, RADIUS, rel_tol=0.01):
        raise GeodistError(f"{crs_name(crs)} is not on the Earth. To measure, use to_crs with a projection first.")
    return True


def parse_distance(
    value: object, crs: Crs, what: str = "distance", may_be_negative: bool = False, is_geography: bool = False
) -> Distance:
    """A number in the unit of a projected CRS, or text with a unit, such as "500 m". Geography needs none."""
    if isinstance(value, str) and (quantity := _QUANTITY.fullmatch(value.strip().lower())):
        amount, unit = float(quantity[1]), quantity[2]
    elif isinstance(value, Real) and not isinstance(value, bool):
        amount, unit = inf if isinstance(value, int) and value.bit_length() > 1000 else float(value), None
    else:
        raise GeodistError(f"Cannot read the {what} {value!r}. Give a number and its unit, as in '500 m' or '2 km'.")
    if not isfinite(amount) or (amount < 0 and not may_be_negative):
        wanted = "finite" if may_be_negative else "finite and not negative"
        raise GeodistError(f"The {what} must be {wanted}, not {value!r}.")
    if unit is None and is_lonlat(crs) and not is_geography:
        raise GeodistError(
            f"The {what} {value} needs a unit, since {crs_name(crs)} is in longitude and latitude: "
            f"'{value} m' for metres, or '{value} deg' for degrees in the plane."
        )
    one = unit_distance(unit, crs)
    return one._replace(amount=amount * one.amount)


def unit_distance(unit: str | None, crs: Crs) -> Distance:
    """One of a unit. With none, one of what the CRS measures in."""
    if unit is None:
        return Distance(1.0, is_lonlat(crs))
    symbol = _WORDS.get(unit.removesuffix("s"), unit)
    if symbol not in (known := (*_METRES, DEGREES)):
        raise unknown("unit", unit, known)
    if is_lonlat(crs):
        return Distance(_METRES.get(symbol, 1.0), symbol != DEGREES)
    system = to_pyproj(crs)
    if system is None or symbol == DEGREES:
        fix = "Declare it with set_crs or ST_SetSRID, or give" if system is None else "Give"
        raise GeodistError(
            f"The unit {unit!r} has no meaning under {crs_name(crs)}. {fix} a bare number in the coordinates' own unit."
        )
    ratio = _METRES[symbol] / system.axis_info[0].unit_conversion_factor
    return Distance(1.0 if isclose(ratio, 1, rel_tol=1e-12) else ratio, False)
