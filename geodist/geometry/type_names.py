"""The kinds of geometry in a column, as ISO codes and by name."""

import numpy as np

from geodist.kernels.wkb import Survey

TYPE_NAMES = ("Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection")
_FLAVOURS = ("", " Z", " M", " ZM")


def type_names(found: Survey) -> set[str]:
    """As in "Polygon" and "MultiPoint Z"."""
    codes = np.flatnonzero(np.bincount(found.type_codes)[1:]) + 1
    return {TYPE_NAMES[code % 1000 - 1] + _FLAVOURS[code // 1000] for code in codes.tolist()}


def flavours(names: set[str]) -> set[str]:
    """Which of "", "Z", "M" and "ZM" occur."""
    return {name.partition(" ")[2] for name in names}


def has_measures(names: set[str]) -> bool:
    return bool(flavours(names) & {"M", "ZM"})
