"""The versions in which a client and its workers must agree."""

import importlib.metadata


def library_versions() -> dict[str, str]:
    """Operators travel as pickles, and aggregates as DuckDB's states. The others decide bytes and answers."""
    import pyproj
    import shapely

    packages = {name: importlib.metadata.version(name) for name in ("geodist-db", "duckdb", "pyarrow")}
    return packages | {"GEOS": shapely.geos_version_string, "PROJ": pyproj.proj_version_str}


def version_faults(wanted: dict[str, str], found: dict[str, str]) -> list[str]:
    return [f"has {name} {found[name]}, not {wanted[name]}" for name in found if found[name] != wanted[name]]
