"""What a load did."""

from dataclasses import astuple, dataclass

from geodist.errors import unknown
from geodist.listings import Listing
from geodist.partitioning.base import Partitioning


@dataclass(frozen=True)
class LayerReport:
    """The rows of one layer: how many were `read`, had `no_geometry`, were `kept`, and were `repaired` to be cut."""

    read: int
    no_geometry: int
    kept: int
    repaired: int  # Invalid polygons that were made valid in order to be cut.


@dataclass(frozen=True, repr=False)
class LoadReport:
    """What `db.load_osm` did. Print it, or take `report[layer]` for one layer's `gd.LayerReport`."""

    layers: dict[str, LayerReport]
    partitioning: Partitioning
    seconds: float

    def __getitem__(self, layer: str) -> LayerReport:
        if not isinstance(layer, str) or layer not in self.layers:
            raise unknown("layer", layer, self.layers)
        return self.layers[layer]

    def __repr__(self) -> str:
        return self._listing().text()

    def _repr_html_(self) -> str:
        return self._listing().html()

    def _listing(self) -> Listing:
        counts = {name: astuple(layer) for name, layer in self.layers.items()}
        *_, repaired = totals = tuple(map(sum, zip(*counts.values(), strict=True)))
        rows = [(name, *numbers[:3]) for name, numbers in [*counts.items(), ("total", totals)]]
        notes = []
        if repaired:
            notes.append(f"{repaired:,} invalid geometries on the region's edge were repaired in order to be cut.")
        notes.append(f"Stored under {self.partitioning} in {self.seconds:.1f} s.")
        return Listing("", [("layer", "read", "no geometry", "kept"), *rows], notes)
