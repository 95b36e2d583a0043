"""Evaluates the ST_ functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pyproj.exceptions import ProjError

from geodist.batches.batch import Batch, Values
from geodist.batches.blocks import Block, MemoryBlock
from geodist.batches.measuring import presence
from geodist.errors import explained
from geodist.expressions.flat import FlatValues
from geodist.expressions.nodes import Computed, spread
from geodist.geometry import wkb
from geodist.geometry.buffers import present
from geodist.geometry.functions.registry import FUNCTIONS
from geodist.geometry.functions.signatures import (
    ARROW_TYPES,
    DISTANCE,
    FLAT,
    GEOMETRIES,
    GEOMETRY,
    OFFSET,
    Function,
    Lists,
    Parameter,
    Unwritten,
)
from geodist.geometry.functions.vertices import without_gaps
from geodist.geometry.globe.antimeridian import kept_on_the_map
from geodist.geometry.joins.index import SpatialIndex, build_index
from geodist.kernels.wkb import NONSTANDARD, SOUND

T = TypeVar("T")

_FAILURES = (shapely.errors.ShapelyError, ProjError, pa.ArrowException, NotImplementedError, ValueError)


@dataclass(frozen=True, eq=False)
class Relabelled(Computed):
    """Its one input, under another CRS."""

    def evaluate(self, batch: Batch) -> Values:
        [expression] = self.inputs.values()
        return expression.evaluate(batch)


@dataclass(frozen=True, eq=False)
class AsGeometry(Computed):
    """Its one input, checked as WKB and labelled with a CRS. It stays in its block, and so keeps its index there."""

    def evaluate(self, batch: Batch) -> Values:
        [expression] = self.inputs.values()
        block, name, rows = values = expression.evaluate(batch)
        if expression.result.type == wkb.WKB:
            worst = block.derive(("worst fault", name), lambda: wkb.survey(block.column(name)).faults.max(initial=0))
            if worst == SOUND:
                return values
            if worst == NONSTANDARD and rows is None:
                return values._replace(block=_Mended(block, self._name_row))
        return Values.of(wkb.standardized(values.array().cast(wkb.WKB), self._name_row)[0])

    def _name_row(self, _: int) -> str:
        return f"a row of {self.result.name[:200]!r}"


@dataclass(eq=False)
class _Mended(Block):
    """Another block's WKB in its standard form, which that block keeps."""

    block: Block
    name_row: Callable[[int], str]

    def column(self, name: str) -> pa.Array:
        return self.derive(("arrow", name), lambda: wkb.standardized(self.block.column(name), self.name_row)[0])

    def derive(self, key: tuple[str, ...], compute: Callable[[], T]) -> T:
        return self.block.derive(("mended", *key), compute)

    def index(self, name: str) -> SpatialIndex:
        return self.derive(("index", name), lambda: build_index(self.column(name), "a computed column", False))


@dataclass(eq=False)
class _Deferred(MemoryBlock):
    """Geometry whose WKB is not yet written."""

    write: Callable[[], pa.Array] = field(kw_only=True)

    def column(self, name: str) -> pa.Array:
        return self.derive(("arrow", name), self.write)

    def index(self, name: str) -> SpatialIndex:
        self.columns[name] = self.column(name)
        return super().index(name)


@dataclass(frozen=True, eq=False)
class Call(Computed):
    """Its inputs are named by their position. A distance for each row has its unit among the settings."""

    function: str
    overload: int
    settings: Mapping[int, Any]
    keywords: Mapping[str, Any]
    is_geography: bool = False

    def evaluate(self, batch: Batch) -> Values:
        function = FUNCTIONS[self.function][self.overload]
        given = Batch(batch.length, {key: expression.evaluate(batch) for key, expression in self.inputs.items()})
        valid = np.ones(batch.length, np.bool_)
        for values in given.columns.values():
            if (flags := presence(values)) is not None:
                valid &= flags
        if not valid.any() and not function.skips_nulls:
            return Values.of(pa.nulls(batch.length, self.result.type))
        with explained(self.problem, *_FAILURES):
            results = self._results(function, given.where(valid)) if valid.any() else pa.nulls(0, self.result.type)
            if isinstance(results, Unwritten) and valid.all():
                known: dict[tuple[str, ...], Any] = {("present", ""): None, ("paths", ""): results.paths}
                return Values(_Deferred({}, known, write=results.write), "", None)
            column = spread(results.write() if isinstance(results, Unwritten) else results, valid)
        if function.skips_nulls and not valid.all():
            column = pc.coalesce(column, *map(given.array, given.columns))
        if not self.result.is_geometry:
            return Values.of(column)
        column, found = wkb.standardized(column, lambda _: f"a result of {function.name}")
        return Values(
            MemoryBlock({"": column}, {("boxes", ""): found.boxes, ("types", ""): found.type_codes}), "", None
        )

    def _results(self, function: Function, given: Batch) -> pa.Array | Unwritten:
        implementation = (self.is_geography and function.on_geography) or function.implementation
        assert implementation is not None
        arguments = dict(self.settings)
        for key, values in given.columns.items():
            position = int(key)
            arguments[position] = _argument(
                function.parameters[position], values, given.length, arguments.get(position)
            )
        with np.errstate(invalid="ignore"):
            results = implementation(*(arguments[i] for i in sorted(arguments)), **self.keywords)
        if isinstance(results, pa.Array | Unwritten):
            return results
        if function.result == GEOMETRY:
            results = without_gaps(results)
            return wkb.from_objects(kept_on_the_map(results, self.result.crs) if function.draws_edges else results)
        return pa.array(results, from_pandas=True).cast(self.result.type)


def _argument(parameter: Parameter, values: Values, length: int, unit: Any) -> Any:
    kind = parameter.kind
    if kind in (FLAT, GEOMETRY):
        flat = FlatValues(values, length)
        return flat if kind == FLAT else flat.objects()
    if kind == GEOMETRIES:
        lists = values.array()
        members = lists.flatten().cast(wkb.WKB)
        owners = np.repeat(np.arange(length, dtype=np.int32), np.asarray(pc.list_value_length(lists)))
        checked, _ = wkb.standardized(members.drop_null(), lambda _: "a member of a list")
        return Lists(checked, owners[present(members) != 0], length)
    if kind not in (DISTANCE, OFFSET):
        return values.array().cast(ARROW_TYPES[kind], safe=False).to_numpy(zero_copy_only=False)
    amounts = np.array(values.array().cast(pa.float64(), safe=False))
    if (wrong := ~np.isfinite(amounts) | ((amounts < 0) & (kind == DISTANCE))).any():
        sign = " and not negative" if kind == DISTANCE else ""
        raise ValueError(f"the {parameter.name} must be finite{sign}, not {amounts[wrong][0]}")
    return unit._replace(amount=amounts)
