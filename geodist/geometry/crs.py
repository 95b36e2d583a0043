"""Coordinate reference systems, held as PROJJSON text. x is longitude whatever the system's axis order."""

import json
from contextlib import suppress
from functools import lru_cache

import pyproj

from geodist.errors import GeodistError, explained

Crs = str | None


def parse_crs(value: object) -> Crs:
    if value is None:
        return None
    with explained("Unknown CRS", pyproj.exceptions.CRSError, ValueError, TypeError):
        return pyproj.CRS.from_user_input(value).to_json()


@lru_cache(maxsize=64)
def to_pyproj(crs: Crs) -> pyproj.CRS | None:
    if crs is None:
        return None
    system, code = pyproj.CRS.from_json(crs), json.loads(crs).get("id")
    # One that is made from its code prints as that code, and not as a page of JSON.
    with suppress(pyproj.exceptions.CRSError):
        if code and (named := pyproj.CRS.from_authority(code["authority"], code["code"])) == system:
            return named
    return system


@lru_cache(maxsize=256)
def same_crs(a: Crs, b: Crs) -> bool:
    if a == b:
        return True
    first, second = to_pyproj(a), to_pyproj(b)
    return first is not None and second is not None and first.equals(second, ignore_axis_order=True)


@lru_cache(maxsize=64)
def horizontal(crs: Crs) -> Crs:
    """A 3D or compound CRS without its heights."""
    system = to_pyproj(crs)
    return crs if system is None or len(system.axis_info) < 3 else system.to_2d().to_json()


@lru_cache(maxsize=64)
def epsg_code(crs: Crs) -> int:
    """0 if it has none. OGC:CRS84 counts as 4326."""
    if (system := to_pyproj(crs)) is None:
        return 0
    return 4326 if system.equals("EPSG:4326", ignore_axis_order=True) else system.to_epsg() or 0


def crs_name(crs: Crs) -> str:
    system = to_pyproj(crs)
    if system is None:
        return "no CRS"
    authority = system.to_authority()
    return ":".join(authority) if authority else system.name


def goes_with(a: Crs, b: Crs) -> bool:
    """A CRS with heights goes with its own 2D form too, which says nothing about them."""
    return same_crs(a, b) or same_crs(horizontal(a), b) or same_crs(a, horizontal(b))


def require_same_crs(a: Crs, b: Crs, first: str, second: str) -> None:
    if goes_with(a, b):
        return
    if a is None or b is None:
        fix = f"Declare the missing one with crs={crs_name(a or b)!r} when you load it, or with set_crs or ST_SetSRID."
    else:
        fix = f"Reproject {second} first, as in table.to_crs({crs_name(a)!r})."
    raise GeodistError(f"CRS mismatch: {first} has {crs_name(a)} and {second} has {crs_name(b)}. {fix}")
