"""Dask's spans. A scheduler and its workers forget none, and tasks that name none get a new one in each stage."""

from typing import Any

_PREFIX = "geodist-"
_KEPT_STAGES = 100  # For each span.


def lasting_span(name: str) -> dict[str, tuple[str, ...]]:
    """The annotation of the one span that all queries of this name share."""
    return {"name": (name,), "ids": (_PREFIX + name,)}


def forget_old_stages(scheduler: Any, annotation: dict[str, tuple[str, ...]]) -> None:
    if annotation["ids"][-1].startswith(_PREFIX):
        groups = scheduler.extensions["spans"].spans[annotation["ids"][-1]].groups
        if len(groups) > _KEPT_STAGES:
            ended = sorted((group for group in groups if group.done), key=lambda group: group.stop)
            groups.difference_update(ended[: -_KEPT_STAGES // 2])
