"""A table's methods that show it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from geodist.api.table_base import TableBase
from geodist.errors import GeodistError, explained
from geodist.partitioning.base import whole_number

if TYPE_CHECKING:
    import folium
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from geodist.api.table import Table

_NEEDS_EXTRA = "Pictures need more packages (pip install 'geodist-db[pictures]')"


class Pictures(TableBase):
    def plot(
        self,
        column: str | None = None,
        *,
        ax: "Axes | None" = None,
        bounds: Sequence[float] | None = None,
        color: Any = "tab:blue",
        cmap: Any = None,
        alpha: float = 1.0,
        markersize: int | None = None,
        legend: bool = True,
        figsize: tuple[float, float] = (9, 9),
    ) -> "Axes":
        """Draw all rows, or those in the box `bounds`, coloured by a column or shaded by how many share a pixel.

        Pass the result as `ax` to draw another table on top. `markersize` is a point's width in pixels.
        """
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.rows import plot

        if markersize is not None:
            whole_number("markersize", markersize, 99)
        if not 0 <= alpha <= 1:
            raise GeodistError(f"alpha is from 0 to 1, not {alpha!r}.")
        return plot(cast("Table", self), column, ax, bounds, color, cmap, alpha, markersize, legend, figsize)

    def explore(self, column: str | None = None, *, max_rows: int = 10_000, **options: Any) -> "folium.Map":
        """An interactive map. Of a larger table it shows a sample, and says so. Options go to geopandas' `explore`."""
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.maps import explore

            return explore(cast("Table", self), column, whole_number("max_rows", max_rows, 10**7), options)

    def plot_partitions(self) -> "Figure":
        """The cells or slots on a map, beside the rows and copies in each slot."""
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.partitions import plot_partitions

        return plot_partitions(self._session, self._newest)
