"""What a load did."""

from dataclasses import astuple, dataclass

from geodist.partitioning.base import Partitioning


@dataclass(frozen=True)
class LayerReport:
    read: int
    no_geometry: int
    kept: int
    repaired: int  # Invalid polygons that were made valid in order to be cut.


@dataclass(frozen=True, repr=False)
class LoadReport:
    layers: dict[str, LayerReport]
    partitioning: Partitioning
    seconds: float

    def __getitem__(self, layer: str) -> LayerReport:
        return self.layers[layer]

    def __repr__(self) -> str:
        counts = {name: astuple(layer) for name, layer in self.layers.items()}
        *_, repaired = totals = tuple(map(sum, zip(*counts.values(), strict=True)))
        rows = [(name, *(f"{n:,}" for n in numbers[:3])) for name, numbers in [*counts.items(), ("total", totals)]]
        rows.insert(0, ("layer", "read", "no geometry", "kept"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        if repaired:
            lines.append(f"{repaired:,} invalid geometries on the region's edge were repaired in order to be cut.")
        return "\n".join([*lines, f"Stored under {self.partitioning} in {self.seconds:.1f} s."])
