"""What a user says about how to read data, and what a job lends to the readers."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from geodist.errors import GeodistError, explained, unknown
from geodist.geometry.crs import Crs
from geodist.kernels.jit import Box
from geodist.storage.stores.base import Scratch
from geodist.storage.stores.local_store import LocalStore

RunAll = Callable[[Sequence[Callable[[], Any]]], list[Any]]
TEXT_OPTIONS = ("delimiter", "decimal", "skip_rows", "as_text")
ENCODING_HINT = "Name its encoding, as in encoding='cp1252'"


@dataclass(frozen=True)
class ReadOptions:
    layer: str | None = None
    columns: Sequence[str] | None = None
    encoding: str | None = None
    crs: object = None
    to_crs: object = None
    geometry: Sequence[str] | None = None
    x: str | None = None
    y: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    as_text: Sequence[str] | None = None
    # These are not the user's: the text columns of a table that grows, and the box of the region in a given CRS.
    known_texts: Sequence[str] = field(default=(), kw_only=True)
    region_box: Callable[[Crs], Box] | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, **given: Any) -> Self:
        known = [each.name for each in fields(cls) if not each.kw_only]
        for name in given.keys() - known:
            raise unknown("read option", name, known)
        return cls(**given)

    def __post_init__(self) -> None:
        for name in ("columns", "geometry", "as_text"):
            object.__setattr__(self, name, listed_names(name, getattr(self, name)))
        for name in self.given("layer", "encoding", "x", "y", "delimiter", "decimal"):
            if not isinstance(value := getattr(self, name), str):
                raise GeodistError(f"{name}= takes text, not {value!r}.")
        if self.given("x", "y", "geometry") not in ([], ["x", "y"], ["geometry"]):
            raise GeodistError("Give both x= and y=, or geometry=.")
        if self.delimiter is not None and not (
            len(self.delimiter) == 1 and self.delimiter.isascii() and self.delimiter not in '"\r\n\0'
        ):
            raise GeodistError(f"delimiter= takes one ASCII character, such as ';', not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise GeodistError(f"decimal= takes '.' or ',', not {self.decimal!r}.")
        if self.skip_rows is not None and not (
            isinstance(self.skip_rows, Integral)
            and not isinstance(self.skip_rows, bool)
            and 0 <= self.skip_rows < 2**31
        ):
            raise GeodistError(f"skip_rows= takes the number of rows above the header, not {self.skip_rows!r}.")

    def given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def refuse(self, origin: str, *names: str) -> None:
        for name in self.given(*names):
            raise GeodistError(f"{name}= does not apply to {origin}.")

    @property
    def codec(self) -> str:
        with explained("Unknown text encoding", LookupError, ValueError):
            b"a".decode(self.encoding or "utf-8", "ignore")
        return self.encoding or "utf-8"


def run_here(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    return [call() for call in calls]


@dataclass(frozen=True)
class Reading:
    options: ReadOptions
    scratch: Scratch  # For rows.
    disk: Path  # For files that are unpacked or rewritten. All calls of `run_all` see it.
    run_all: RunAll = run_here
    threads: int = 1
    batch_bytes: int = sys.maxsize  # The most that the memory limit allows in one chunk.

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        """Outside any job."""
        return cls(ReadOptions(), Scratch(LocalStore(str(folder)), str(folder)), folder)

    @property
    def in_one_task(self) -> "Reading":
        return replace(self, run_all=run_here, threads=1)


def listed_names(argument: str, names: str | Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None
    is_list = isinstance(names, Iterable) and not isinstance(names, str | Mapping) and not hasattr(names, "columns")
    listed: list[Any] = list(names) if is_list else [names]
    if not all(isinstance(name, str) for name in listed) or (argument == "layers" and not listed):
        raise GeodistError(f"{argument}= takes a list of names, not {names!r:.200}.")
    return listed
