"""Turns a plan into pieces of work, reading only the columns that are needed and the files that can match."""

from dataclasses import replace

from geodist.geometry import wkb
from geodist.geometry.extents import Extent, extent_of, meet
from geodist.operators.filters import CountRead, CutAt, KeepInBox, KeepMatching, KeepWhere, Step
from geodist.operators.scans import ReadChunk, ReadSlotFile
from geodist.plan import nodes
from geodist.plan.layout import Exchange, Layout, Piece
from geodist.plan.strategies import lower_spatial_join

EVERYWHERE = (float("-inf"), float("-inf"), float("inf"), float("inf"))


def lower(node: nodes.Node, needed: frozenset[str], exchange: Exchange) -> Layout:
    """The batches of the result have at least the needed columns."""

    def lower_input(input: nodes.Node, *also: str) -> Layout:
        return lower(input, needed.union(also), exchange)

    match node:
        case nodes.Scan():
            return _scan(node, needed)
        case nodes.Read():
            return _read(node, needed)
        case nodes.Select(input, names):
            layout = lower_input(input)
            return replace(layout, description=f"Select {', '.join(names)}", inputs=(layout,))
        case nodes.Filter(input, condition):
            layout = lower_input(input, *condition.inputs.values())
            return layout.then(KeepWhere(condition), f"Filter {' '.join(condition.text.split())}")
        case nodes.BoxFilter(input, box, predicate):
            step = KeepInBox(node.geometry, box, predicate == "within")
            return _pruned(lower_input(input, node.geometry), box, step, f"Filter box {predicate} {box}")
        case nodes.GeometryFilter(input, geometry, predicate):
            extent = extent_of(wkb.survey(wkb.from_bytes(geometry)).boxes)
            matching = KeepMatching(node.geometry, geometry, predicate)
            return _pruned(lower_input(input, node.geometry), extent, matching, f"Filter geometry {predicate}")
        case nodes.Cut(input, region, table):
            layout = lower_input(input, node.geometry)
            # The rows have new boxes, so their slots no longer follow from them.
            return replace(layout.then(CutAt(node.geometry, region, table), "Cut", layout.home), partitioning=None)
        case nodes.Counted(input, table):
            return lower_input(input, node.geometry).then(CountRead(node.geometry, table), "Drop missing geometry")
        case nodes.SpatialJoin():
            return lower_spatial_join(node, needed, exchange, lower)
    raise AssertionError(node)


def _scan(scan: nodes.Scan, needed: frozenset[str]) -> Layout:
    table, root = scan.table, scan.folder.path
    pieces = [
        Piece(
            ReadSlotFile(f"{root}/{file.path}", file, table.schema, needed),
            file.slot,
            file.copies,
            file.rows,
            file.memory_bytes,
            file.extent,
        )
        for file in table.files
    ]
    columns = ", ".join(name for name in table.schema.names if name in needed) or "no columns"
    description = f"Scan {scan.name}: {table.rows:,} rows, {table.partitioning}, reads {columns}"
    return Layout(pieces, table.partitioning.slot_count, table.partitioning, True, description)


def _read(read: nodes.Read, needed: frozenset[str]) -> Layout:
    schema = read.schema.select(name for name in read.schema.names if name in needed)
    pieces = [
        Piece(ReadChunk(chunk, schema), number, False, chunk.place.rows, chunk.place.bytes, EVERYWHERE)
        for number, chunk in enumerate(read.source.chunks)
    ]
    return Layout(pieces, len(pieces), None, False, f"Read {read.source.origin}")


def _pruned(layout: Layout, window: Extent, step: Step, description: str) -> Layout:
    kept = [piece for piece in layout.pieces if meet(piece.extent, window)]
    read = len({piece.slot for piece in kept if not piece.copies})
    return layout.then(step, f"{description}: {layout.slots - read} of {layout.slots} slots pruned", kept)
