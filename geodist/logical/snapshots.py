"""Points the scans of plans at the version that their caller sees."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from geodist.logical.nodes import Node, Scan
from geodist.storage.manifest import Manifest


def read_current(
    plans: Sequence[Node], held: ExitStack | None = None, known: Mapping[object, Manifest] | None = None
) -> list[Node]:
    """All scans of a database read one version, which no vacuum removes until `held` closes.

    `known` has versions that the caller holds already, by their folder's view.
    """
    versions = dict(known or {})

    def visit(node: Node) -> Node:
        if not isinstance(node, Scan):
            return node
        folder = node.catalog
        if (view := folder.view) not in versions:
            if held is None:
                versions[view] = folder.newest()
            else:
                versions[view], _, release = folder.hold_newest()
                held.callback(release)
        if transaction := folder.open_transaction:
            transaction.read.add(node.name)
        table = folder.table(node.name, versions[view])
        return node if table is node.table else replace(node, table=table)

    return [plan.transform(visit) for plan in plans]
