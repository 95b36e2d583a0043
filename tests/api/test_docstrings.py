import doctest
import inspect
import re
import shutil
from contextlib import chdir

import matplotlib
import matplotlib.pyplot as plt
import pytest
from api_manual import ENTRIES, SECTIONS, SETUP, parameters

import geodist as gd
from examples.synthetic_town import write_town

WITHOUT_EXAMPLE = {*SECTIONS["Reports and errors"], "gd.Zone"}  # Users only receive these.


def test_every_public_name_is_listed():
    assert {f"gd.{name}" for name in gd.__all__} <= ENTRIES.keys()


def test_every_argument_is_described():
    for name, member in ENTRIES.items():
        text = inspect.getdoc(member)
        listed = {word for names in re.findall(r"^    (\w[\w, ]*): ", text, re.MULTILINE) for word in names.split(", ")}
        taken = {each.name for each in parameters(member) or ()}
        assert listed == taken or (not listed and all(f"`{word}`" in text for word in taken)), name


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A folder with the reference's database and an extract, and the names that its setup defines."""
    folder, names = tmp_path_factory.mktemp("examples"), {}
    write_town(folder / "town", scale=0.001)
    with chdir(folder):
        exec(SETUP, names)
    names["db"].close()
    matplotlib.use("agg")
    return folder, names


@pytest.mark.parametrize("name", [name for name in ENTRIES if name not in WITHOUT_EXAMPLE])
def test_the_example_runs(name, prepared, tmp_path):
    folder, names = prepared
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    with chdir(shutil.copytree(folder, tmp_path / "copy")), gd.connect("town.geodist") as db:
        names = names | {"db": db, "places": db["places"], "districts": db["districts"]}
        exec(SETUP.splitlines()[-1], names)  # Its zone is not stored.
        examples = doctest.DocTestParser().get_doctest(inspect.getdoc(ENTRIES[name]), names, name, None, 0)
        failed, attempted = runner.run(examples, out=report.append)
    plt.close("all")
    assert attempted and not failed, "".join(report)
