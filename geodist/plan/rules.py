"""Rewrites that run on every plan, in the order of `prepare`."""

from dataclasses import replace

from geodist.plan.nodes import BoxFilter, Filter, GeometryFilter, Node, Scan, Select, SpatialJoin
from geodist.storage.manifest import Manifest


def prepare(plan: Node) -> Node:
    return push_filters(read_newest(plan))


def read_newest(plan: Node) -> Node:
    """Point all scans of a database at one version: the newest."""
    versions: dict[object, Manifest] = {}

    def visit(node: Node) -> Node:
        if not isinstance(node, Scan):
            return node.map_inputs(visit)
        if node.folder.path not in versions:
            versions[node.folder.path] = node.folder.newest()
        table = node.folder.table(node.name, versions[node.folder.path])
        return node if table is node.table else replace(node, table=table)

    return visit(plan)


def push_filters(node: Node) -> Node:
    """Move filters towards the scans. Box filters go first, since the index makes them the cheapest."""
    return _sink(node.map_inputs(push_filters))


def _sink(node: Node) -> Node:
    if not isinstance(node, Filter | BoxFilter | GeometryFilter):
        return node
    match node, node.input:
        case (_, Select() as below) | (BoxFilter(), Filter() as below):
            return replace(below, input=_sink(replace(node, input=below.input)))
        case BoxFilter() | GeometryFilter(), SpatialJoin() as join:
            return replace(join, left=_sink(replace(node, input=join.left)))
        case Filter(condition=condition), SpatialJoin() as join:
            used = set(condition.inputs.values())
            if used <= set(join.left.schema.names):
                return replace(join, left=_sink(Filter(join.left, condition)))
            if used <= join.right_columns.keys():
                return replace(join, right=_sink(Filter(join.right, condition.renamed(join.right_columns))))
    return node
