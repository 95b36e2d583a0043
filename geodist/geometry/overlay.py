"""What two geometries have in common, and what is left of one without others."""

import numpy as np
import shapely

from geodist.geometry.cut import difference, of_dimension
from geodist.geometry.wkb import Objects, is_valid
from geodist.kernels.jit import Ints

_ONE_AT_A_TIME = 4


def made_valid(geometries: Objects) -> Objects:
    """By the even-odd rule, as geopandas repairs for its overlay. A polygon that has collapsed becomes empty."""
    invalid, valid = ~is_valid(geometries), geometries.copy()
    valid[invalid] = of_dimension(shapely.make_valid(geometries[invalid]), geometries[invalid])
    return valid


def without(geometries: Objects, others: Objects, owners: Ints) -> Objects:
    """Each geometry less its others, of which it has at least one."""
    # In a set order, so that rounding does not depend on where the others came from.
    order = np.lexsort((shapely.length(others), *shapely.bounds(others).T, owners))
    others, owners = others[order], owners[order]
    # One at a time copies nothing, but goes over the whole result each time.
    if (many := np.bincount(owners)[owners] > _ONE_AT_A_TIME).any():
        rows, groups = np.unique(owners[many], return_inverse=True)
        collections = shapely.geometrycollections(others[many], indices=groups)
        united = shapely.disjoint_subset_union_all(collections[:, None], axis=1)
        others, owners = np.concatenate([others[~many], united]), np.concatenate([owners[~many], rows])
    rest = geometries.copy()
    while len(owners):
        rows, firsts = np.unique(owners, return_index=True)
        rest[rows] = difference(rest[rows], others[firsts])
        others, owners = np.delete(others, firsts), np.delete(owners, firsts)
    return rest
