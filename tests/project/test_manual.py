"""The code of the README and the tutorial runs as it is printed."""

import re
import shutil
from pathlib import Path

import api_manual
import geopandas as gpd
import matplotlib
import numpy as np
import pandas as pd
import pytest
import shapely

from examples.synthetic_town import DORTMUND, write_town

ROOT = Path(__file__).parents[2]


@pytest.fixture
def town(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    write_town(tmp_path / "town", scale=0.02)
    (folder := tmp_path / "in Geofabrik's layout").mkdir()
    layers = {"points": "transport", "landuse": "landuse_a", "buildings": "buildings_a"}
    for old, new in (layers | {"roads": "roads", "waterways": "waterways"}).items():
        rows = gpd.read_file(tmp_path / "town" / f"{old}.shp")
        rows.rename(columns={} if old == "buildings" else {"type": "fclass"}).to_file(
            folder / f"gis_osm_{new}_free_1.shp"
        )
    return folder


def run_code_of(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_readme(town, capsys):
    shutil.make_archive("nordrhein-westfalen-latest-free.shp", "zip", town)
    run_code_of("README.md")
    assert "metres" in capsys.readouterr().out
    assert Path("town.png").stat().st_size > 10_000


def test_tutorial(town, capsys):
    shutil.make_archive("extract.shp", "zip", town)
    west, south, east, north = DORTMUND
    halves = [shapely.box(west, south, 7.5, north), shapely.box(7.5, south, east, north)]
    districts = gpd.GeoDataFrame({"district": ["West", "Öst"]}, geometry=halves, crs=4326)
    districts.to_crs(25832).to_file("districts.gpkg")
    x, y = np.random.default_rng(0).uniform((7.36, 51.44), (7.69, 51.6), (40, 2)).T
    pd.DataFrame({"school": [f"School {i}" for i in range(40)], "Lat": y, "Lon": x}).to_excel(
        "schools.xlsx", index=False
    )
    run_code_of("docs/tutorial.md")

    stops = gpd.read_file(town / "gis_osm_transport_free_1.shp").query("fclass == 'bus_stop'").to_crs(25832).union_all()
    metres = gpd.GeoSeries.from_xy(x, y, crs=4326).to_crs(25832).distance(stops)
    handed_on = gpd.read_file("remote_schools.gpkg")
    assert sorted(handed_on["school"]) == sorted(f"School {i}" for i in np.flatnonzero(metres > 500))
    printed = capsys.readouterr().out
    for district, count in handed_on["district"].value_counts().items():
        assert len(re.findall(rf"^\d +{district} +{count}\b", printed, re.MULTILINE)) == 2


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_api_reference_is_current():
    assert api_manual.PAGE.read_text("utf-8") == api_manual.current_page(), "run python tests/support/api_manual.py"
