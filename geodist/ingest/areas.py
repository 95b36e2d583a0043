"""The part of the data that a load keeps."""

from dataclasses import dataclass
from typing import cast

from geodist.batches.batch import Values
from geodist.errors import GeodistError, explained
from geodist.expressions.flat import FlatValues
from geodist.formats.region import Region, parse_region
from geodist.geometry.crs import Crs
from geodist.geometry.functions.buffering import buffered
from geodist.geometry.units import parse_distance
from geodist.geometry.wkb import from_bytes
from geodist.kernels.jit import Box
from geodist.logical import nodes

_MARGIN_SEGMENTS = 64
_MARGIN_SLACK = 1.0002  # A buffer's chords cut inside its arcs, and nothing within the margin may be lost.


@dataclass(frozen=True)
class Area:
    region: Region
    margin: object
    cut: bool

    @classmethod
    def of(cls, region: object, margin: object, cut: bool) -> "Area | None":
        if region is None:
            if cut or margin is not None:
                raise GeodistError("cut=True needs a region to cut at." if cut else "margin= needs a region to widen.")
            return None
        parsed = parse_region(region)
        parsed.wkb()  # Refuses coordinates that are not finite.
        if parsed.geometry.is_empty:
            raise GeodistError("The region is empty.")
        return cls(parsed, margin, cut)

    def outline(self, crs: Crs) -> Region:
        region = self.region.for_data_in(crs)
        if self.margin is None or not (width := parse_distance(self.margin, crs, "margin")).amount:
            return region
        flat = FlatValues(Values.of(from_bytes(region.wkb())), 1)
        with explained("Cannot widen the region", ValueError):
            [wider] = buffered(flat, width._replace(amount=width.amount * _MARGIN_SLACK), _MARGIN_SEGMENTS)
        return Region(wider, crs)

    def box(self, crs: Crs) -> Box:
        return cast(Box, self.outline(crs).geometry.bounds)

    def keep(self, plan: nodes.Node, outline: Region, table: str) -> nodes.Node:
        inside = nodes.GeometryFilter(plan, outline.wkb(), "intersects")
        return nodes.Cut(inside, inside.wkb, table) if self.cut else inside
