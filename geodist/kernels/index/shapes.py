"""A geometry column as flat arrays: rows hold paths, and paths hold vertices.

A path is one point, one line string or one ring. Only x and y are kept.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from geodist.kernels.index.boxes import Boxes
from geodist.kernels.index.tree import FANOUT, Tree, build_tree
from geodist.kernels.jit import Flags, Floats, Ints, inline
from geodist.kernels.memory import wide

# A row's kind. The first three are its dimension.
POINTS, LINES, AREAS = 0, 1, 2
IRREGULAR = 3  # Left to GEOS: collections, empty members, collapsed paths, holes that leave their shell's box.
EMPTY = 4  # Null or empty.
HOLE = 3  # A path's role is this, or else the dimension of what it is a part of.


class Paths(NamedTuple):
    row_starts: Ints  # each row's first path, and one past the last
    starts: Ints  # each path's first vertex, and one past the last
    roles: Flags
    x: Floats
    y: Floats


class Shapes(NamedTuple):
    kinds: Flags
    boxes: Boxes
    paths: Paths
    row_tree: Tree
    path_tree: Tree
    edge_tree: Tree  # Edge i runs from vertex i to vertex i + 1.


def index_shapes(kinds: Flags, boxes: Boxes, paths: Paths) -> Shapes:
    if len(paths.x) == len(kinds) and (kinds == POINTS).all():
        # Rows, paths and vertices are the same items, so they share their arrays.
        x, y = boxes.xmin, boxes.ymin
        tree = build_tree(boxes, *_leaves(len(kinds)))
        return Shapes(kinds, Boxes(x, y, x, y), paths._replace(starts=paths.row_starts, x=x, y=y), tree, tree, tree)
    vertices = Boxes(paths.x, paths.y, paths.x, paths.y)
    first_paths, path_stops = _leaves(len(paths.roles))
    first_edges, edge_stops = _leaves(len(paths.x))
    edge_stops[:-1] += 1
    return Shapes(
        kinds,
        boxes,
        paths,
        build_tree(boxes, *_leaves(len(kinds))),
        build_tree(vertices, paths.starts[first_paths], paths.starts[path_stops]),
        build_tree(vertices, first_edges, edge_stops),
    )


def only_boxes(boxes: Boxes, tree: Tree | None = None) -> Shapes:
    """Rows of which a join can tell nothing but that their boxes overlap."""
    tree, none = tree or build_tree(boxes, *_leaves(len(boxes.xmin))), np.empty(0, np.int32)
    paths = Paths(none, none, np.empty(0, np.uint8), np.empty(0), np.empty(0))
    return Shapes(all_alike(len(boxes.xmin), IRREGULAR), boxes, paths, tree, tree, tree)


def all_alike(count: int, flag: int) -> Flags:
    """Shared, so never to be changed. To fill a new array takes as long as a small join."""
    return _filled(1 << count.bit_length(), flag)[:count]


@cache
def _filled(count: int, flag: int) -> Flags:
    return np.full(count, flag, np.uint8)


def _leaves(items: int) -> tuple[Ints, Ints]:
    starts = np.arange(0, max(items, 1), FANOUT, dtype=np.int32)
    return starts, np.minimum(starts + FANOUT, items)


@inline
def span(starts: Ints, item: int) -> tuple[int, int]:
    return wide(starts[item]), wide(starts[item + 1])
