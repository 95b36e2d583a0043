"""A table's methods that work on its own geometry."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from geodist.api.table_base import TableBase
from geodist.errors import GeodistError
from geodist.expressions.nodes import Constant, Reference
from geodist.geometry.crs import crs_name, parse_crs, require_same_crs, same_crs
from geodist.geometry.extents import parse_box, union
from geodist.geometry.wkb import from_bytes
from geodist.kernels.jit import Floats
from geodist.logical import nodes
from geodist.operators.sinks import Bounds
from geodist.partitioning.keyed import Names, column_names

if TYPE_CHECKING:
    from geodist.api.table import Table
    from geodist.logical.building.geometry import Aggfunc


class Space(TableBase):
    def filter_bbox(self, box: Iterable[float], predicate: str = "intersects") -> Self:
        """The rows whose bounding box `intersects` or lies `within` the box (xmin, ymin, xmax, ymax)."""
        return self._then(nodes.BoxFilter(self._newest, parse_box(box), predicate))

    def filter_geometry(self, geometry: Any, predicate: str = "intersects") -> Self:
        """The rows for which `row predicate geometry` holds. A frame, file or table stands for its rows' union."""
        from geodist.ingest.areas import region_of

        plan, region = self._newest, region_of(geometry)
        filtered = nodes.GeometryFilter(plan, region.wkb(), predicate)
        require_same_crs(plan.schema.crs, region.crs or plan.schema.crs, "the table", "the geometry")
        return self._then(filtered)

    def clip(self, mask: Any, keep_geom_type: bool = True) -> Self:
        """The part of each row in a box, a geometry, or the union of the rows of a frame, file or table.

        `keep_geom_type=False` also keeps the lines and points at which a row only touches the mask.
        """
        from geodist.formats.region import Region, parse_region
        from geodist.logical.building.geometry import clipped, union_of_rows

        plan = self._newest
        column = plan.schema[plan.schema.require_geometry("clip")]
        if isinstance(mask, TableBase):
            other, name = mask._newest, "#mask"
            other.schema.require_geometry("A mask")
            require_same_crs(column.crs, other.schema.crs, "the table", "the mask")
            whole = self._then(union_of_rows(other, "clip"))
            met = cast("Table", self).sjoin(cast("Table", whole), right_geometry=name, strategy="broadcast")._plan
            return self._then(clipped(met, plan.schema.names, Reference(met.schema[name]), keep_geom_type))
        region = parse_region(mask)
        require_same_crs(column.crs, region.crs or column.crs, "the table", "the mask")
        region.wkb()  # Refuses coordinates that are not finite.
        valid = Region(region.geometry, None).for_data_in(column.crs).wkb()
        met = nodes.GeometryFilter(plan, valid, "intersects")
        return self._then(clipped(met, plan.schema.names, Constant(column, from_bytes(valid)), keep_geom_type))

    def to_crs(self, crs: Any = None, epsg: int | None = None) -> Self:
        """Each vertex of the geometry in another CRS, with x as longitude. Z and M are kept."""
        from geodist.logical.building.geometry import with_crs

        if (crs is None) == (epsg is None):
            raise GeodistError("to_crs takes one CRS, as in to_crs('EPSG:25832').")
        return self._then(with_crs(self._newest, "ST_Transform", parse_crs(epsg if crs is None else crs)))

    def set_crs(self, crs: Any = None, epsg: int | None = None, allow_override: bool = False) -> Self:
        """Declare what the geometry's coordinates are in. They do not change."""
        from geodist.logical.building.geometry import with_crs

        if crs is not None and epsg is not None:
            raise GeodistError("set_crs takes one CRS, as in set_crs('EPSG:25832').")
        plan, declared = self._newest, parse_crs(epsg if crs is None else crs)
        if not (allow_override or plan.schema.crs is None or same_crs(plan.schema.crs, declared)):
            raise GeodistError(
                f"The table has {crs_name(plan.schema.crs)} already. "
                "Use to_crs to transform its coordinates, or allow_override=True if that CRS is wrong."
            )
        return self._then(with_crs(plan, "ST_SetSRID", declared))

    def set_geometry(self, column: str) -> Self:
        """Make this the geometry column that spatial operations use."""
        return self._then(nodes.Project.activating(self._newest, column))

    def explode(self, column: str | None = None) -> Self:
        """A row for each point, line and polygon of the geometry. Null and empty ones give no row."""
        plan = self._newest if column is None else self.set_geometry(column)._plan
        exploded, before = self._then(nodes.Explode(plan, plan.geometry)), self._plan.schema.geometry
        return exploded if column is None or before is None else exploded.set_geometry(before)

    def dissolve(self, by: Names | None = None, aggfunc: "Aggfunc" = "first", *, dropna: bool = True) -> Self:
        """A row for each group, with the union of its geometries and `aggfunc` of each other column.

        "first" and "last" follow a sort. Without one, they go by the values of those columns, from left to right.
        """
        from geodist.logical.building.geometry import dissolved

        plan = self._newest
        keys = () if by is None else plan.schema.select(column_names("by", by)).names
        return self._then(dissolved(plan, keys, aggfunc, dropna))

    @property
    def total_bounds(self) -> Floats:
        """xmin, ymin, xmax, ymax over all rows, or NaNs if none has a geometry."""
        plan = self._newest
        column = plan.schema.require_geometry("total_bounds")
        if isinstance(plan, nodes.Scan):
            extents = [file.extent for file in plan.table.files]
        else:
            extents = self._session.run("total_bounds", plan, (column,), Bounds(column))
        return np.array(union(extents) or [np.nan] * 4)
