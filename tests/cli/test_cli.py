import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import geopandas
import pexpect
import pyarrow as pa
import pyogrio
import pytest
import shapely
from click.testing import CliRunner
from waiting import eventually

import geodist as gd
from geodist.cli.main import main
from geodist.cli.scripts import is_complete, split

COMMAND = [sys.executable, "-m", "geodist"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(gd.__file__).parents[1])}
ESCAPING = "a\x1b]0;title\x07\x9b\u202eb"
MANY_ROWS = "SELECT a.n, b.n AS m FROM numbers a, numbers b"


def run(*words, status=0, stdin=None):
    result = CliRunner().invoke(main, list(map(str, words)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


@pytest.fixture
def town(db):
    names = ["Hörde", "00601", "=1+1", ESCAPING]
    points = shapely.points([-1, 1, 2, 3], [0, 1, 2, 3])
    db.create_table("stops", geopandas.GeoDataFrame({"n": range(4), "name": names}, geometry=points, crs=4326))
    db.create_table("numbers", pa.table({"n": range(20_000)}), partition=gd.RoundRobin(4))
    return db.path


def test_help_imports_no_engine():
    script = (
        "import sys; from geodist.cli.main import main\n"
        "for name in main.commands: main([name, '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'pyarrow', 'dask', 'sqlglot', 'prompt_toolkit'} & sys.modules.keys()\n"
        "import geodist; assert 'connect' in dir(geodist) and not hasattr(geodist, 'nothing')\n"
        "from geodist import *; assert connect"
    )
    assert b"--cluster" in subprocess.check_output([sys.executable, "-c", script], env=ENVIRONMENT)


def test_load_an_extract_and_a_file(tmp_path):
    extract, path = tmp_path / "extract", tmp_path / "new.geodist"
    extract.mkdir()
    frame = geopandas.GeoDataFrame({"n": range(3)}, geometry=shapely.points([-2, -1, 5], [0, 0, 0]), crs=4326)
    frame.to_file(extract / "gis_osm_pois_free_1.shp")
    frame.to_parquet(file := tmp_path / "sites.2020.parquet")
    assert "pois" in run("load", path, extract, "--region", "-3", "-1", "-1.5", "1", "--slots", 2)
    assert "2 rows into 'sites'" in run("load", path, file, "--region", "-3,-1,0,1", "--like", "pois")
    assert "Pass --replace" in run("load", path, file, status=1)
    run("load", path, tmp_path / "*.parquet", "-t", "keyed", "--key", "n", "--slots", 3)
    listed = json.loads(run("tables", path, "-f", "json"))
    assert [(table["name"], table["rows"]) for table in listed] == [("keyed", 3), ("pois", 1), ("sites", 2)]
    with gd.connect(path) as db:
        assert (db["keyed"].partitioning, db["sites"].partitioning) == (gd.Hash("n", 3), db["pois"].partitioning)


def test_load_passes_on_the_options_for_reading(tmp_path):
    (file := tmp_path / "homes.csv").write_text("Homes\nzip;e;n\n44135;7,5;51,5\n44137;7,6;51,5\n44139;9,5;51,5\n")
    layout = "--skip-rows 1 --delimiter ; --decimal , --as-text zip --x e --y n --crs EPSG:4326"
    place = "--region 7.4 51 7.55 52 --margin 5km --to-crs EPSG:25832"
    run("load", tmp_path / "db", file, *layout.split(), *place.split())
    with gd.connect(tmp_path / "db") as db:
        assert (sorted(db["homes"].to_pandas()["zip"]), db["homes"].crs) == (["44135", "44137"], "EPSG:25832")


@pytest.mark.parametrize(
    "words", ["tables", "describe t", "sql SELECT", "export t t.csv", "history", "vacuum", "check", "load none.shp"]
)
def test_a_mistyped_path_creates_no_database(tmp_path, words):
    command, *rest = words.split()
    assert run(command, tmp_path / "typo", *rest, status=1).count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_formats(town):
    query = "SELECT n, name, geometry, CAST('nan' AS DOUBLE) AS \"it's\" FROM stops ORDER BY n"
    assert run("sql", town, "SELECT n, name FROM stops ORDER BY n DESC").splitlines()[2:5] == [
        r"3  a\x1b]0;title\x07\x9b\u202eb",
        "2  =1+1",
        "1  00601",
    ]
    assert "first 2 rows" in run("sql", town, query, "--max-rows", 2)
    assert run("sql", town, "FROM numbers").endswith("(20,000 rows)\n")
    assert run("sql", town, query, "-f", "csv").splitlines()[3] == '2,"\'=1+1","POINT (2 2)",nan'
    assert '"=1+1"' in run("sql", town, query, "-f", "csv", "--raw")
    rows = json.loads(run("sql", town, query, "-f", "json"))
    assert rows[3] == {"n": 3, "name": ESCAPING, "geometry": "POINT (3 3)", "it's": None}
    assert list(map(json.loads, run("sql", town, query, "-f", "jsonl").splitlines())) == rows
    assert json.loads(run("sql", town, "FROM stops WHERE n < 0", "-f", "json")) == []
    assert len(json.loads(run("sql", town, f"{MANY_ROWS} WHERE a.n < 20", "-f", "json"))) == 400_000


def test_scripts_and_parameters(town, tmp_path):
    script = "-- a; b\nSELECT n FROM stops WHERE name = $code;;\nSELECT ';' AS s, ? + 1 AS m; SELECT $code AS c -- end"
    (file := tmp_path / "script.sql").write_text(script, encoding="utf-8-sig")
    options = ["-p", "code=00601", "-p", "1:=41", "-f", "jsonl"]
    expected = '{"n":1}\n{"s":";","m":42}\n{"c":"00601"}\n'
    assert run("sql", town, "--file", file, *options) == run("sql", town, *options, stdin=script) == expected
    assert "$code has no value" in run("sql", town, "--", script, status=1)
    assert "$other" in run("sql", town, *options, "-p", "other=1", stdin=script, status=1)
    assert "line 2: Unknown table 'stop'" in run("sql", town, "SELECT 1;\nFROM stop; SELECT 2", status=1)
    assert "unclosed" in run("sql", town, "SELECT 'a", status=1)
    assert [statement.parameters for statement in split("EXPLAIN SELECT $a, ';?'; SELECT ?::INT")] == [{"a"}, {"1"}]
    assert [is_complete(text) for text in ("a; -- b", "a ';", "a -- ;", "")] == [True, False, False, True]


def test_export_and_output(town, tmp_path):
    path = tmp_path / "stops.gpkg"
    run("export", town, "stops", path, "--where", "n > 1", "--columns", "name", "--to-crs", "EPSG:3857")
    assert "Pass --overwrite" in run("export", town, "stops", path, status=1)
    run("sql", town, "FROM stops LIMIT 1", "-o", path, "--layer", "one")
    assert [pyogrio.read_info(path, name)["features"] for name in ("stops", "one")] == [2, 1]
    assert pyogrio.read_info(path, "stops")["crs"] == "EPSG:3857"
    run("export", town, "numbers", f"{tmp_path}/parts/")
    assert len(list((tmp_path / "parts").iterdir())) == 4


def test_catalog_commands(town):
    assert "-1, 0, 3, 3" in run("describe", town, "stops")
    assert [row["tables"] for row in json.loads(run("history", town, "-f", "json"))] == [[], ["stops"], ["numbers"]]
    assert "Removed 2 versions" in run("vacuum", town, "--keep-versions", 1)
    assert "no problems" in run("check", town)
    (damaged := next(town.rglob("*.parquet"))).write_bytes(b"damaged")
    result = CliRunner().invoke(main, ["check", str(town)])
    assert (result.exit_code, damaged.name in result.stdout) == (1, True)


def test_changes_and_past_versions(town):
    count = ["SELECT count(*) AS n FROM stops", "-f", "jsonl"]
    run("sql", town, "DELETE FROM stops WHERE n = 0; FROM typo", "--transaction", status=1)
    assert run("sql", town, *count) == '{"n":4}\n'
    run("sql", town, "DELETE FROM stops WHERE n = $n; DROP TABLE numbers", "-p", "n:=0", "--transaction")
    assert run("sql", town, *count) == '{"n":3}\n'
    assert run("sql", town, *count, "--at-version", 2) == '{"n":4}\n'


def test_names_and_errors_show_no_control_characters(db):
    db.create_table(name := f'{ESCAPING}"', pa.table({ESCAPING: [1]}))
    outputs = [run("tables", db.path), run("describe", db.path, name), run("history", db.path)]
    outputs += [run("describe", db.path, "other", status=1), run("tables", db.path, ESCAPING, status=2)]
    assert all(r"\x9b" in text and text.replace("\n", "").isprintable() for text in outputs)


def test_on_a_cluster(town, client, tmp_path):
    cluster = ["--cluster", client.scheduler.address]
    assert run("sql", town, "SELECT count(*) AS n FROM numbers", "-f", "csv", *cluster) == '"n"\n20000\n'
    assert "no problems" in run("check", town, *cluster)


@pytest.mark.parametrize("ending", ["closed pipe", "Ctrl-C"])
def test_an_early_end_is_quiet(town, ending):
    words = [*COMMAND, "sql", town, MANY_ROWS, "-f", "csv"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ENVIRONMENT) as process:
        assert process.stdout.readline() == b'"n","m"\n'
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 130 if ending == "Ctrl-C" else 1)


def test_shell(town, tmp_path):
    def start():
        environment = {**ENVIRONMENT, "XDG_STATE_HOME": str(tmp_path), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        shell = pexpect.spawn(COMMAND[0], [*COMMAND[1:], "sql", str(town)], env=environment, encoding="utf-8")
        shell.timeout = 40
        return shell

    def ask(keys, answer):
        shell.expect_exact("\x1b[?2004h")  # Each prompt starts by turning on bracketed paste.
        shell.send(keys)
        shell.expect_exact(answer)

    with start() as shell:
        ask("SELECT 6 *\r7000 AS n;\r", "42000")
        ask("FROM stop;\r", "Did you mean 'stops'?")
        ask("FROM numb\t", "ers")
        shell.send(";\r")
        shell.expect_exact("The first 100 rows")
        ask(".format csv\r", "\n")
        ask("FROM stops;\r", r"a\x1b]0;title\x07")
        ask(f".export {tmp_path}/last.fgb\r", "\n")
        ask(".rows 400000000\r", "\n")
        ask(f"{MANY_ROWS};\r", '"n","m"')
        shell.sendintr()
        ask(".tabels\r", "Did you mean '.tables'?")
        ask("SELECT 111 * 3;\r", "333")
        ask("\x04", pexpect.EOF)
        assert "Traceback" not in shell.before
    assert (shell.exitstatus, pyogrio.read_info(tmp_path / "last.fgb")["features"]) == (0, 4)
    with start() as shell:
        ask("\x1b[A", "111")
        shell.send("\r")
        shell.expect_exact("333")
        ask(".quit\r", pexpect.EOF)
    assert (tmp_path / "geodist" / "history").stat().st_mode & 0o777 == 0o600


def test_output_after_a_change_is_refused_before_anything_runs(db, town, tmp_path):
    script = "DROP TABLE numbers; WITH old AS (SELECT 1) DELETE FROM stops"
    assert "needs a query" in run("sql", town, script, "-o", tmp_path / "out.csv", status=1)
    assert db.version == 2


def test_progress_shows_only_on_a_terminal(tmp_path):
    script = tmp_path / "slow.py"
    script.write_text(
        "import time, pandas, geodist as gd\n"
        "rows = pandas.DataFrame({'a': range(8)})\n"
        "table = gd.connect(threads=2).create_table('t', rows, partition=gd.RoundRobin(8))\n"
        "table.slots.map(lambda rows: time.sleep(0.6)).collect()\n"
    )
    assert re.search(r"slots: +\d+%.* \d/8", pexpect.run(f"{sys.executable} {script}", dimensions=(24, 80)).decode())
    assert subprocess.run([sys.executable, script], capture_output=True, check=True).stderr == b""


def test_progress_shows_before_any_task_ends(db, monkeypatch, tune, capsys):
    table = db.create_table("t", pa.table({"a": [1]}), partition=gd.RoundRobin(1))
    monkeypatch.setattr("geodist.execution.progress._is_watched", lambda: True)
    tune(progress_delay_seconds=0)
    table.slots.map(lambda _: eventually(lambda: "0/1" in capsys.readouterr().err)).collect()


def test_a_failed_load_removes_only_a_database_that_it_made(tmp_path):
    (broken := tmp_path / "broken.csv").write_text("a,b\n1,2\n3,4,5\n6,7\n")
    run("load", new := tmp_path / "new.geodist", broken, status=1)
    assert not new.exists()
    gd.connect(new).close()
    run("load", new, broken, status=1)
    assert new.exists()
