"""A packed R-tree over items that are already in a good order: rows, paths or edges.

A node at level k bounds 8^(k+1) consecutive items, so the tree holds no pointers, one SIMD test covers all the
children of a node, and any range of items can be walked with no stack: the position and the level say all.
"""

from typing import NamedTuple

import numpy as np

from geodist.kernels.index.boxes import NO_BOX, Boxes, blank_boxes, box_at, encloses, grown, overlap, store_box
from geodist.kernels.jit import Box, Ints, Longs, inline, kernel, routine
from geodist.kernels.lanes import LANES
from geodist.kernels.memory import unchecked, wide

SHIFT = 3
FANOUT = LANES
MAX_LEVELS = 9
MAX_ITEMS = FANOUT**MAX_LEVELS


class Tree(NamedTuple):
    nodes: Boxes  # Level after level, from the leaves up.
    level_starts: Longs


def build_tree(boxes: Boxes, leaf_starts: Ints, leaf_stops: Ints) -> Tree:
    """Leaf i bounds boxes[leaf_starts[i]:leaf_stops[i]]."""
    sizes = [len(leaf_starts)]
    while sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // FANOUT))
    # Each level is padded to whole sets of siblings.
    level_starts = np.cumsum([0, *(size + -size % FANOUT for size in sizes)], dtype=np.int64)
    tree = Tree(blank_boxes(level_starts[-1]), level_starts)
    _fill(boxes, leaf_starts, leaf_stops, tree)
    return tree


def search(tree: Tree, boxes: Boxes, window: Box, within: bool) -> Ints:
    """The rows whose box meets the window, or lies within it."""
    rows = np.empty(len(boxes.xmin), np.int32)
    return rows[: _search(tree, boxes, window, within, rows)]


@inline
def node_of(tree: Tree, level: int, item: int) -> int:
    """The node at this level that holds the item."""
    return wide(tree.level_starts[level]) + (item >> (SHIFT * (level + 1)))


@inline
def node_box(tree: Tree, level: int, item: int) -> Box:
    return box_at(tree.nodes, node_of(tree, level, item))


@inline
def node_stop(level: int, item: int) -> int:
    """The first item after the node at this level that holds the item."""
    return (item | ((FANOUT << (SHIFT * level)) - 1)) + 1


@inline
def top_level(items: int) -> int:
    """The lowest level whose nodes hold that many items."""
    level = wide(0)
    while (FANOUT << (SHIFT * level)) < items:
        level += 1
    return level


@inline
def climb(level: int, item: int, top: int) -> int:
    """The highest level, up to `top`, at which a node starts with the item."""
    while level < top and item & ((FANOUT << (SHIFT * (level + 1))) - 1) == 0:
        level += 1
    return level


@routine
def next_near(tree: Tree, item: int, stop: int, box: Box) -> int:
    """The first item from this one on whose leaf meets the box, or else `stop`."""
    level = top = top_level(stop - item)
    while item < stop:
        if not overlap(node_box(tree, level, item), box):
            item = node_stop(level, item)
            level = climb(level, item, top)
        elif level == 0:
            return item
        else:
            level -= 1
    return stop


@kernel
def _fill(boxes: Boxes, leaf_starts: Ints, leaf_stops: Ints, tree: Tree) -> None:
    items, nodes = unchecked(boxes), unchecked(tree.nodes)
    for leaf in range(len(leaf_starts)):
        box = NO_BOX
        for item in range(wide(leaf_starts[leaf]), wide(leaf_stops[leaf])):
            box = grown(box, box_at(items, item))
        store_box(nodes, leaf, box)
    for level in range(1, len(tree.level_starts) - 1):
        node = tree.level_starts[level]
        for first_child in range(tree.level_starts[level - 1], tree.level_starts[level], FANOUT):
            box = NO_BOX
            for child in range(first_child, first_child + FANOUT):
                box = grown(box, box_at(nodes, child))
            store_box(nodes, node, box)
            node += 1


@kernel
def _search(tree: Tree, boxes: Boxes, window: Box, within: bool, rows: Ints) -> int:
    found = row = wide(0)
    while row < len(rows):
        first = next_near(unchecked(tree), row, len(rows), window)
        row = min(first + FANOUT * FANOUT, len(rows))
        for candidate in range(first, row):
            box = box_at(unchecked(boxes), candidate)
            rows[found] = candidate
            found += encloses(window, box) if within else overlap(window, box)
    return found
