"""A physical plan as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from geodist.physical.plan import PhysicalPlan

Metrics = Counter[tuple[str, str]]

_BOUNDARY = " [re-plan]"
_LEGEND = "[re-plan]: this step is measured as it runs, and the steps above it are planned from the result."


def explain(plan: PhysicalPlan, metrics: Metrics | None = None) -> str:
    """With the metrics of a run, each line has its rows and time."""
    lines, shown = [], dict[PhysicalPlan, int]()
    pending = [(plan, 0)]
    while pending:
        node, depth = pending.pop()
        if node in shown and node.inputs:
            lines.append(f"{'  ' * depth}Reuse line {shown[node]}: {node.description}")
            continue
        notes = "".join(_figures(node, metrics)) if metrics is not None else ""
        lines.append("  " * depth + node.description + notes + (_BOUNDARY if node.is_boundary else ""))
        shown[node] = len(lines)
        pending += [(input, depth + 1) for input in reversed(node.inputs)]
    return "\n".join([*lines, _LEGEND] if any(node.is_boundary for node in shown) else lines)


def _figures(node: PhysicalPlan, metrics: Metrics) -> Iterator[str]:
    if node.exchange is not None:
        key = node.exchange.output.key
        yield f": {metrics[key, 'rows']:,} rows, {metrics[key, 'bytes']:,} bytes, {_seconds([key], metrics)}"
    elif node.profile is not None:
        # A partition that ran several times counts its rows once.
        rows = sum(metrics[name, "rows"] // max(metrics[name, "runs"], 1) for name in node.profile)
        yield f" [{rows:,} rows, {_seconds(node.profile, metrics)}]"


def _seconds(names: Sequence[str], metrics: Metrics) -> str:
    return f"{sum(metrics[name, 'nanoseconds'] for name in names) / 1e9:.3f} s"
