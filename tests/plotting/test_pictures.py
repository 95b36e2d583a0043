"""Pictures show the right pixels under every partitioning, and maps show users' text as text."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapely
from geometries import PARTITIONINGS, awkward, frame

import geodist as gd

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def image(ax):
    return np.asarray(ax.images[-1].get_array())


@pytest.mark.parametrize("bounds", [(-3, -3, 15, 15), (4, 5, 7, 6)])
def test_pixels_equal_brute_force(db, bounds):
    shapes = awkward(4, 12)[:12]
    rows = frame(shapes, kind=np.arange(12).astype(str))
    tables = [db.create_table(str(i), rows, partition=each) for i, each in enumerate(PARTITIONINGS[:3])]
    for column in (None, "id", "kind"):
        first, *others = (image(table.plot(column, bounds=bounds, markersize=1)) for table in tables)
        assert all(np.array_equal(first, other) for other in others)
    drawn, (height, width, _) = first[..., 3] > 0, first.shape
    pixel = (bounds[2] - bounds[0]) / width
    lines, columns = np.random.default_rng(0).integers((height, width), size=(4000, 2)).T
    centres = shapely.points(
        bounds[0] + (columns + 0.5) * pixel, bounds[1] + (lines + 0.5) * np.ptp(bounds[1::2]) / height
    )
    apart = shapely.distance(centres[:, None], shapes).min(axis=1)
    assert drawn[lines, columns][apart < pixel / 4].all()
    assert not drawn[lines, columns][apart > pixel].any()
    assert 0 < drawn.mean() < 1


def test_layers_odd_rows_and_refusals(db):
    table = db.create_table("t", frame(awkward(0, 5, invalid=True), name="$a^{$"))
    ax = table.filter_bbox((0, 0, 9, 9), "within").plot("name")
    assert table.plot(ax=ax, color="black") is ax
    assert ax.get_xlim()[1] > 1e9
    ax.figure.canvas.draw()
    assert not table.filter("false").plot().images
    assert image(table.filter_bbox((-501, -501, -499, -499), "within").plot())[..., 3].any()
    for options, message in [
        ({"column": "nmae"}, "Did you mean"),
        ({"color": "rde"}, "colour"),
        ({"alpha": 2}, "alpha"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            table.plot(**options)


@pytest.mark.parametrize("partition", PARTITIONINGS)
def test_partitions(db, partition):
    table = db.create_table("t", frame(awkward(0, 50)[:50]), partition=partition).filter("id % 3 > 0")
    cells, bars = table.plot_partitions().axes[:2]
    assert bars.patches[0].get_data().values.tolist() == table.slots.map(len).collect()
    assert len(cells.collections[0].get_paths()) >= len(table.slots)


def test_a_map_samples_and_keeps_text_as_text(db):
    text = "</script><img src=x onerror=alert(1)>{{ 6 * 707 }}`"
    table = db.create_table("t", frame(shapely.points([(7, 51), (8, 52), (9, 53)]), 4326, **{text: text}))
    with pytest.warns(UserWarning, match="sample of 2 of 3 rows"):
        page = table.explore(text, max_rows=2, tiles=None).get_root().render()
    assert "A random sample of 2 of 3 rows." in page
    assert page.count('"type": "Point"') == 2
    assert "<img" not in page
    assert " 4242" not in page
    assert ">4242" not in page


def test_text_and_html_forms_run_nothing(db, monkeypatch):
    table = db.create_table("<b>", frame([shapely.Point(0, 0)] * 1200, **{"<i>": 1}))
    monkeypatch.setattr("geodist.execution.local.LocalExecutor.run", None)
    assert str(db).splitlines()[-1].split() == ["<b>", "1,200", "EPSG:25832", "AdaptiveGrid(slots=1)"]
    pages = [each._repr_html_() for each in (db, table, table.sjoin(table))]
    assert not any("<b>" in page or "<i>" in page for page in pages)
    assert ["&lt;b&gt;" in page for page in pages] == [True, True, False]


def test_one_picture_has_one_crs(db):
    table = db.create_table("t", frame(shapely.points([(7, 51), (8, 52)]), 4326, kind=["a", None]))
    ax = table.plot("kind", figsize=(3, 4))
    assert ax.figure.get_size_inches().tolist() == [3, 4]
    assert [text.get_text() for text in ax.get_legend().texts] == ["a", "other, or none"]
    assert len(table.filter("kind = 'a'").plot("kind").get_legend().texts) == 1
    with pytest.raises(gd.GeodistError, match="CRS mismatch.*to_crs"):
        table.to_crs(25832).plot(ax=ax)


@pytest.mark.parametrize("values", [["a", "b", None], [1.0, 2.0, None]])
def test_a_map_shows_rows_without_a_value(db, values):
    table = db.create_table("t", frame(shapely.points([(7, 51), (8, 52), (9, 53)]), 4326, kind=values))
    for rows in (table, table.filter("kind IS NULL")):
        assert '"fillColor": "#808080"' in rows.explore("kind", tooltip="kind").get_root().render()
    with pytest.raises(gd.GeodistError, match="Did you mean 'kind'"):
        table.explore(popup=["knid"])
