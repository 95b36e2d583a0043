"""Checks of arguments that several calls share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from geodist.errors import GeodistError
from geodist.partitioning.keyed import Names, SortOrder, column_names

MOST_ROWS = 2**63 - 1


def sort_order(by: Names, descending: bool | Sequence[bool] = False) -> SortOrder:
    names = column_names("by", by)
    downs = tuple(descending) if isinstance(descending, list | tuple) else (descending,) * len(names)
    if len(downs) != len(names) or not all(isinstance(down, bool) for down in downs):
        raise GeodistError(f"descending is True, False or one of them for each column, not {descending!r}.")
    return SortOrder(names, descending=tuple(map(bool, downs)))


def listed(expectation: str, values: object) -> list[Any]:
    """Text, a dict and a frame can be iterated, but hardly as the caller meant."""
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping) or hasattr(values, "columns"):
        raise GeodistError(f"{expectation}, not a {type(values).__name__}.")
    return list(values)
