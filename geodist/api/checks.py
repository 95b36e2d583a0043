"""Checks of arguments that several calls share."""

import inspect
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from itertools import chain
from numbers import Real
from types import NoneType
from typing import Any, TypeVar

import numpy as np

from geodist.errors import GeodistError
from geodist.partitioning.base import MOST_ROWS, whole_number
from geodist.partitioning.keyed import Names, SortOrder, column_names

T = TypeVar("T")

DEFAULT_TIMEOUT = 300  # seconds

_DEEPEST_KEYS = 16
_SIMPLE: dict[object, tuple[tuple[type, ...], str]] = {
    bool: ((int, np.bool_, NoneType), "True or False"),
    str: ((str,), "text"),
    str | None: ((str, NoneType), "text or None"),
}


def checked(owner: type[T]) -> type[T]:
    """Each public method refuses a flag or text of another type, where `"no"` would count as true."""
    for name, method in inspect.getmembers(owner, inspect.isfunction):
        if not name.startswith("_"):
            setattr(owner, name, _checking(method))
    return owner


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(method).parameters
    wanted = {name: _SIMPLE[each.annotation] for name, each in parameters.items() if each.annotation in _SIMPLE}
    places = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]

    @wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        for name, value in (*zip(places, arguments, strict=False), *named.items()):
            if name in wanted and not isinstance(value, wanted[name][0]):
                raise GeodistError(f"{name} of {method.__name__} is {wanted[name][1]}, not {reprlib.repr(value)}.")
        try:
            return method(*arguments, **named)
        except RecursionError as error:
            raise GeodistError(f"What was given to {method.__name__} is nested too deeply.") from error
        except UnicodeEncodeError as error:
            raise GeodistError(f"The text {error.object[:200]!r} is not valid Unicode.") from error

    return call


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


def check_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or not float(timeout) > 0:
        raise GeodistError(f"timeout is a number of seconds above 0, or None for never, not {timeout!r}.")
    return float(timeout)


def row_count(what: str, n: object) -> int:
    return whole_number(what, n, MOST_ROWS, least=0)


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_):
            raise GeodistError(f"{name} is True or False, not {value!r:.200}.")


def require_shallow(keys: object) -> None:
    """pyarrow crashes on a list that contains itself, or that is nested thousands deep."""
    level = [keys]
    for _ in range(_DEEPEST_KEYS):
        kinds = set(map(type, level))
        if not any(issubclass(kind, Collection) and not issubclass(kind, str | bytes) for kind in kinds):
            return
        distinct: Iterable[Any] = dict(zip(map(id, level), level, strict=True)).values()
        level = list(chain.from_iterable(distinct if kinds == {tuple} else map(_members, distinct)))
    raise GeodistError("The keys are nested too deeply. A key is a value, or a tuple of values.")


def _members(value: Any) -> Iterable[object]:
    if hasattr(value, "dtype"):
        return np.ravel(value) if value.dtype == np.dtype(object) else ()
    if hasattr(value, "items"):  # A dict or a frame.
        return [member for _, member in value.items()]
    return value if isinstance(value, Collection) and not isinstance(value, str | bytes) else ()
