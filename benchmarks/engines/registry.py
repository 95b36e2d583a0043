"""The engines by name, without importing them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineSpec:
    target: str  # module:class under benchmarks.engines
    packages: tuple[str, ...]  # their versions are reported
    is_peer: bool = True
    is_geos: bool = False  # its answers are the right ones
    by_default: bool = True
    shares_our_dask: bool = False  # so that both run on the same version of it

    @property
    def needs_peers_python(self) -> bool:
        return self.is_peer and not self.shares_our_dask


ENGINES = {
    "geodist": EngineSpec("geodist:Embedded", ("geodist-db",), is_peer=False),
    "geodist-cluster": EngineSpec("geodist:OnProcesses", ("geodist-db", "distributed"), is_peer=False),
    "geodist-one": EngineSpec("geodist:OnOneProcess", ("geodist-db", "distributed"), is_peer=False, by_default=False),
    "sedonadb": EngineSpec("sedonadb:SedonaDB", ("sedonadb",)),
    "duckdb": EngineSpec("duckdb:DuckDB", ("duckdb",)),
    "pycanopy": EngineSpec("pycanopy:PyCanopy", ("pycanopy",)),
    "geopandas": EngineSpec("geopandas:GeoPandas", ("geopandas", "shapely"), is_geos=True),
    "geopandas-serial": EngineSpec("geopandas:Serial", ("geopandas", "shapely"), is_geos=True, by_default=False),
    "dask-geopandas": EngineSpec("dask_geopandas:DaskGeoPandas", ("dask-geopandas",), is_geos=True),
    "dask-geopandas-cluster": EngineSpec(
        "dask_geopandas:OnProcesses", ("dask-geopandas",), is_geos=True, by_default=False, shares_our_dask=True
    ),
    "dask-dataframe": EngineSpec("dask_dataframe:DaskDataFrame", ("dask", "pandas"), shares_our_dask=True),
}
