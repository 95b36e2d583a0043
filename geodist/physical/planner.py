"""Turns a logical plan into a physical one, which reads only the needed columns and the files that can match."""

import uuid
from dataclasses import replace

import numpy as np

from geodist.geometry import wkb
from geodist.geometry.extents import Extent, extent_of, meet
from geodist.kernels.keys.buckets import group_rows
from geodist.kernels.keys.hash_table import build_table, hashed
from geodist.logical import join_nodes, nodes
from geodist.logical.editing import NumberedScan
from geodist.operators.base import Apply, Step
from geodist.operators.columns import Cast, Compute, KeepWhere
from geodist.operators.editing import FILE_NUMBERS
from geodist.operators.joins.hash import KeepKeys
from geodist.operators.parts import SplitParts
from geodist.operators.profiling import Measure
from geodist.operators.regions import CountRead, CutAt, KeepInBox, KeepMatching
from geodist.operators.scans import ReadFiles
from geodist.partitioning.keyed import KeyPartitioning
from geodist.partitioning.keys import encode, split_keys
from geodist.partitioning.tilings import CellGrid
from geodist.physical.aggregates import plan_group
from geodist.physical.exchanges import repartition
from geodist.physical.few_rows import plan_rows, plan_single
from geodist.physical.joins.cross import plan_cross_join
from geodist.physical.joins.hash import plan_hash_join
from geodist.physical.joins.inputs import with_common_keys
from geodist.physical.joins.spatial import plan_spatial_join
from geodist.physical.numbering import Planned, plan_with_numbers, with_numbers
from geodist.physical.ordering import plan_limit, plan_offset, plan_sample
from geodist.physical.plan import EVERYWHERE, PhysicalPlan
from geodist.physical.planning import Planner, Planning, together
from geodist.physical.scans import plan_read, plan_scan
from geodist.physical.sharing import plan_shared
from geodist.physical.sorting import plan_sort
from geodist.physical.windows import plan_window

_ROWS_FOR_A_KEY = 16


async def plan_node(node: nodes.Node, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    def plan_input(input: nodes.Node, *also: str) -> Planning[PhysicalPlan]:
        return planner.plan(input, needed.union(also))

    match node:
        case nodes.Scan():
            return plan_scan(node.catalog.store, node.name, node.table, needed)
        case NumberedScan():
            return with_numbers(plan_scan(node.store, node.name, node.table, needed), node.number, FILE_NUMBERS)
        case nodes.Read():
            return plan_read(node, needed)
        case nodes.Rows():
            return plan_rows(node)
        case Planned():
            return node.plan
        case nodes.WithNumbers():
            return await plan_with_numbers(node, needed, planner)
        case nodes.Shared():
            return await plan_shared(node, needed, planner)
        case nodes.Project():
            return await _project(node, needed, planner)
        case nodes.Filter(input, condition):
            plan, text = await plan_input(input, *condition.expression.names), condition.expression.result.name
            return plan.then(KeepWhere(condition), f"Filter {' '.join(text.split())[:200]}")
        case nodes.Lookup():
            return await _lookup(node, needed, planner)
        case nodes.BoxFilter(input, box, predicate):
            plan, step = await plan_input(input, node.geometry), KeepInBox(node.geometry, box, predicate == "within")
            return _pruned(plan, box, step.within, step, f"Filter box {predicate} {box}")
        case nodes.GeometryFilter(input, geometry, predicate):
            plan, matching = await plan_input(input, node.geometry), KeepMatching(node.geometry, geometry, predicate)
            extent = extent_of(wkb.survey(wkb.from_bytes(geometry)).boxes)
            return _pruned(plan, extent, False, matching, f"Filter geometry {predicate}")
        case nodes.Cut(input, region, table):
            plan, cut = await plan_input(input, node.geometry), CutAt(node.geometry, region, node.schema.crs, table)
            # The rows have new boxes, so their slots no longer follow from them.
            return replace(plan.then(cut, "Cut", plan.home), partitioning=None)
        case nodes.Explode(input, column):
            plan = await plan_input(input, column)
            return replace(plan.then(SplitParts(column), f"Dump {column}", plan.home), partitioning=None)
        case nodes.Counted(input, table):
            plan = await plan_input(input, node.geometry)
            return plan.then(CountRead(node.geometry, table), "Drop missing geometry")
        case nodes.Repartition(input, target):
            schema = node.schema.keeping(needed.union(target.needs(node.schema)))
            plan = await plan_input(input, *schema.names)
            is_there = plan.partitioning == target and target.needs(schema)
            return plan if is_there else (await repartition([(plan, schema)], target, planner.sizing()))[0]
        case nodes.Sort():
            return await plan_sort(node, needed, planner)
        case nodes.Limit():
            return await plan_limit(node, needed, planner)
        case nodes.Offset():
            return await plan_offset(node, needed, planner)
        case nodes.Single():
            return await plan_single(node, needed, planner)
        case nodes.Window():
            return await plan_window(node, needed, planner)
        case nodes.Sample():
            return await plan_sample(node, needed, planner)
        case nodes.Group():
            return await plan_group(node, planner)
        case join_nodes.Union():
            return await _union(node, needed, planner)
        case join_nodes.CrossJoin():
            return await plan_cross_join(node, needed, planner)
        case join_nodes.KeyJoin():
            return with_common_keys(await plan_hash_join(node, needed, planner), node, needed)
        case join_nodes.SpatialJoin():
            return with_common_keys(await plan_spatial_join(node, needed, planner), node, needed)
    raise AssertionError(node)


async def plan_profiled(node: nodes.Node, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    """Like `plan_node`, but each partition notes its rows and time as it runs."""
    plan, step = await plan_node(node, needed, planner), uuid.uuid4().hex
    # Whole files stay as they are, since joins use their resident indexes.
    if plan.profile is not None or plan.exchange or any(isinstance(p.operator, ReadFiles) for p in plan.partitions):
        return plan
    names = [f"{step}.{number}" for number in range(len(plan.partitions))]
    measured = [p._replace(operator=Measure(p.operator, name)) for p, name in zip(plan.partitions, names, strict=True)]
    return replace(plan, partitions=measured, profile=[n for n, p in zip(names, measured, strict=True) if not p.copies])


async def _project(node: nodes.Project, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    outputs = {name: expression for name, expression in node.outputs.items() if name in needed}
    plan = await planner.plan(node.input, frozenset().union(*(expression.names for expression in outputs.values())))
    partitions = (
        plan.partitions if node.keeps_geometry else [partition._replace(extent=EVERYWHERE) for partition in plan.home]
    )
    changed = {name: e.result.name for name, e in outputs.items() if node.sources.get(name) != name}
    description = "Select " + ", ".join(f"{changed[name]} AS {name}" if name in changed else name for name in outputs)
    projected = (
        plan.then(Compute(outputs), description, partitions) if changed else plan.becoming(partitions, description)
    )
    return replace(projected, partitioning=node.carried(plan.partitioning), is_exact=plan.is_exact)


async def _lookup(node: nodes.Lookup, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    stored = node.input.partitioning if isinstance(node.input, nodes.Scan) else None
    order = stored.keys if isinstance(stored, KeyPartitioning) else ()
    order = order if order[: len(node.names)] == node.names else ()
    plan = await planner.plan(node.input, needed.union(node.names, order))
    first_rows = build_table(hashed(encode(node.keys))).first_rows
    distinct = np.flatnonzero(first_rows == np.arange(len(first_rows)))
    keys = [column.take(distinct) for column in node.keys]

    partitioning = plan.partitioning
    if isinstance(partitioning, KeyPartitioning) and set(partitioning.keys) <= set(node.names):
        slots = partitioning.slots_of([keys[node.names.index(name)] for name in partitioning.keys])
        rows, starts = group_rows(slots.astype(np.int32), plan.slots)
        shares = split_keys(encode([column.take(rows) for column in keys]), starts)
    else:
        shares = [encode(keys)] * plan.slots
    partitions = []
    for partition in plan.partitions:
        if count := len(shares[partition.slot].has_null):
            operator = Apply(partition.operator, KeepKeys(node.names, shares[partition.slot], order))
            # A guess: most look-ups are for keys with few rows.
            size = (
                partition.bytes * min(count * _ROWS_FOR_A_KEY, partition.rows) // max(partition.rows, 1)
                if order
                else partition.bytes
            )
            partitions.append(partition._replace(operator=operator, bytes=size))
    how = "key order" if order else "scan"
    return plan.becoming(
        partitions, f"Look up {len(distinct):,} values of {', '.join(node.names)} by {how}: {plan.pruning(partitions)}"
    )


async def _union(node: join_nodes.Union, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    inputs, partitions, slots = (node.left, node.right), [], 0
    plans = await together(*(planner.plan(input, needed) for input in inputs))
    for input, plan in zip(inputs, plans, strict=True):
        casts = {name: node.schema[name].type for name in needed if node.schema[name].type != input.schema[name].type}
        same_geometry = input.schema.geometry == node.schema.geometry
        partitions += [
            partition._replace(slot=slots + partition.slot, extent=partition.extent if same_geometry else EVERYWHERE)
            for partition in (plan.with_step(Cast(casts)) if casts else plan).home
        ]
        slots += plan.slots
    is_stored, is_exact = all(each.is_stored for each in plans), all(each.is_exact for each in plans)
    return PhysicalPlan(partitions, slots, None, is_stored, "Union", tuple(plans), is_exact)


def _pruned(plan: PhysicalPlan, window: Extent, is_inside: bool, step: Step, description: str) -> PhysicalPlan:
    kept = [partition for partition in plan.partitions if meet(partition.extent, window)]
    if isinstance(grid := plan.partitioning, CellGrid) and window is not None:
        # A slot's cells lie all over the grid, so its extent says little. A matching row stays near the window.
        kept = [p for p in kept if grid.is_near(p.slot, window, 0 if is_inside else p.longest_side)]
    return plan.then(step, f"{description}: {plan.pruning(kept)}", kept)
