"""Turns a plan into pieces of work, reading only the columns that are needed and the files that can match."""

from dataclasses import replace

import numpy as np

from geodist.geometry import wkb
from geodist.geometry.extents import Extent, extent_of, meet
from geodist.kernels.buckets import group_rows
from geodist.kernels.key_table import build_table, hashed
from geodist.operators.base import Apply, Step
from geodist.operators.columns import Cast, Compute, KeepWhere
from geodist.operators.key_join import KeepKeys
from geodist.operators.parts import SplitParts
from geodist.operators.regions import CountRead, CutAt, KeepInBox, KeepMatching
from geodist.partitioning.keyed import KeyPartitioning
from geodist.partitioning.keys import encode, split_keys
from geodist.partitioning.tilings import CellGrid
from geodist.physical.aggregates import lower_group
from geodist.physical.few_rows import lower_rows, lower_single
from geodist.physical.joins.cross import CrossJoin, lower_cross_join
from geodist.physical.joins.hash import lower_key_join
from geodist.physical.joins.spatial import lower_spatial_join
from geodist.physical.numbering import Lowered, lower_with_numbers
from geodist.physical.ordering import lower_limit, lower_offset, lower_sample, lower_sort
from geodist.physical.plan import EVERYWHERE, Exchange, Layout
from geodist.physical.profiling import Measuring
from geodist.physical.scans import lower_read, lower_scan
from geodist.physical.windows import lower_window
from geodist.plan import join_nodes, nodes

_ROWS_FOR_A_KEY = 16


def lower(node: nodes.Node, needed: frozenset[str], exchange: Exchange) -> Layout:
    """The batches of the result have at least the needed columns."""
    layout = _lower(node, needed, exchange)
    return exchange.measured(layout) if isinstance(exchange, Measuring) else layout


def _lower(node: nodes.Node, needed: frozenset[str], exchange: Exchange) -> Layout:
    def lower_input(input: nodes.Node, *also: str) -> Layout:
        return lower(input, needed.union(also), exchange)

    match node:
        case nodes.Scan():
            return lower_scan(node, needed)
        case nodes.Read():
            return lower_read(node, needed)
        case nodes.Rows():
            return lower_rows(node)
        case Lowered():
            return node.layout
        case nodes.WithNumbers():
            return lower_with_numbers(node, needed, exchange, lower)
        case nodes.Project():
            return _project(node, needed, exchange)
        case nodes.Filter(input, condition):
            text = " ".join(condition.expression.result.name.split())
            return lower_input(input, *condition.expression.names).then(KeepWhere(condition), f"Filter {text[:200]}")
        case nodes.Lookup():
            return _lookup(node, needed, exchange)
        case nodes.BoxFilter(input, box, predicate):
            step = KeepInBox(node.geometry, box, predicate == "within")
            return _pruned(lower_input(input, node.geometry), box, step.within, step, f"Filter box {predicate} {box}")
        case nodes.GeometryFilter(input, geometry, predicate):
            extent = extent_of(wkb.survey(wkb.from_bytes(geometry)).boxes)
            matching = KeepMatching(node.geometry, geometry, predicate)
            return _pruned(lower_input(input, node.geometry), extent, False, matching, f"Filter geometry {predicate}")
        case nodes.Cut(input, region, table):
            layout = lower_input(input, node.geometry)
            # The rows have new boxes, so their slots no longer follow from them.
            return replace(
                layout.then(CutAt(node.geometry, region, node.schema.crs, table), "Cut", layout.home), partitioning=None
            )
        case nodes.Explode(input, column):
            layout = lower_input(input, column)
            return replace(layout.then(SplitParts(column), f"Dump {column}", layout.home), partitioning=None)
        case nodes.Counted(input, table):
            return lower_input(input, node.geometry).then(CountRead(node.geometry, table), "Drop missing geometry")
        case nodes.Repartition(input, target):
            schema = node.schema.keeping(needed.union(target.needs(node.schema)))
            layout = lower_input(input, *schema.names)
            is_there = layout.partitioning == target and target.needs(schema)
            return layout if is_there else exchange.repartition([(layout, schema)], target)[0]
        case nodes.Sort():
            return lower_sort(node, needed, exchange, lower)
        case nodes.Limit():
            return lower_limit(node, needed, exchange, lower)
        case nodes.Offset():
            return lower_offset(node, needed, exchange, lower)
        case nodes.Single():
            return lower_single(node, needed, exchange, lower)
        case nodes.Window():
            return lower_window(node, needed, exchange, lower)
        case CrossJoin():
            return lower_cross_join(node, needed, exchange, lower)
        case nodes.Sample():
            return lower_sample(node, needed, exchange, lower)
        case nodes.Group():
            return lower_group(node, exchange, lower)
        case join_nodes.Union():
            return _union(node, needed, exchange)
        case join_nodes.KeyJoin():
            return lower_key_join(node, needed, exchange, lower)
        case join_nodes.SpatialJoin():
            return lower_spatial_join(node, needed, exchange, lower)
    raise AssertionError(node)


def _project(node: nodes.Project, needed: frozenset[str], exchange: Exchange) -> Layout:
    outputs = {name: expression for name, expression in node.outputs.items() if name in needed}
    layout = lower(node.input, frozenset().union(*(expression.names for expression in outputs.values())), exchange)
    pieces = layout.pieces if node.keeps_geometry else [piece._replace(extent=EVERYWHERE) for piece in layout.home]
    changed = {name: e.result.name for name, e in outputs.items() if node.sources.get(name) != name}
    description = "Select " + ", ".join(f"{changed[name]} AS {name}" if name in changed else name for name in outputs)
    projected = layout.then(Compute(outputs), description, pieces) if changed else layout.becoming(pieces, description)
    return replace(projected, partitioning=node.carried(layout.partitioning), is_exact=layout.is_exact)


def _lookup(node: nodes.Lookup, needed: frozenset[str], exchange: Exchange) -> Layout:
    stored = node.input.partitioning if isinstance(node.input, nodes.Scan) else None
    order = stored.keys if isinstance(stored, KeyPartitioning) else ()
    order = order if order[: len(node.names)] == node.names else ()
    layout = lower(node.input, needed.union(node.names, order), exchange)
    first_rows = build_table(hashed(encode(node.keys))).first_rows
    distinct = np.flatnonzero(first_rows == np.arange(len(first_rows)))
    keys = [column.take(distinct) for column in node.keys]

    partitioning = layout.partitioning
    if isinstance(partitioning, KeyPartitioning) and set(partitioning.keys) <= set(node.names):
        slots = partitioning.slots_of([keys[node.names.index(name)] for name in partitioning.keys])
        rows, starts = group_rows(slots.astype(np.int32), layout.slots)
        shares = split_keys(encode([column.take(rows) for column in keys]), starts)
    else:
        shares = [encode(keys)] * layout.slots
    pieces = []
    for piece in layout.pieces:
        if count := len(shares[piece.slot].has_null):
            operator = Apply(piece.operator, KeepKeys(node.names, shares[piece.slot], order))
            # A guess: most look-ups are for keys with few rows.
            size = (
                piece.bytes * min(count * _ROWS_FOR_A_KEY, piece.rows) // max(piece.rows, 1) if order else piece.bytes
            )
            pieces.append(piece._replace(operator=operator, bytes=size))
    how = "key order" if order else "scan"
    return layout.becoming(
        pieces, f"Look up {len(distinct):,} values of {', '.join(node.names)} by {how}: {layout.pruning(pieces)}"
    )


def _union(node: join_nodes.Union, needed: frozenset[str], exchange: Exchange) -> Layout:
    layouts, pieces, slots = [], [], 0
    for input in (node.left, node.right):
        layout = lower(input, needed, exchange)
        casts = {name: node.schema[name].type for name in needed if node.schema[name].type != input.schema[name].type}
        same_geometry = input.schema.geometry == node.schema.geometry
        pieces += [
            piece._replace(slot=slots + piece.slot, extent=piece.extent if same_geometry else EVERYWHERE)
            for piece in (layout.then(Cast(casts), "") if casts else layout).home
        ]
        slots += layout.slots
        layouts.append(layout)
    is_stored, is_exact = all(each.is_stored for each in layouts), all(each.is_exact for each in layouts)
    return Layout(pieces, slots, None, is_stored, "Union", tuple(layouts), is_exact)


def _pruned(layout: Layout, window: Extent, is_inside: bool, step: Step, description: str) -> Layout:
    kept = [piece for piece in layout.pieces if meet(piece.extent, window)]
    if isinstance(grid := layout.partitioning, CellGrid) and window is not None:
        # A slot's cells lie all over the grid, so its extent says little. A matching row stays near the window.
        kept = [p for p in kept if grid.is_near(p.slot, window, 0 if is_inside else p.longest_side)]
    return layout.then(step, f"{description}: {layout.pruning(kept)}", kept)
