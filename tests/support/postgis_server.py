"""A throw-away PostGIS that listens only on a unix socket in a temporary folder."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

# Each row fails by itself, so that one refusal does not hide the answers for the others.
_SETUP = """
CREATE EXTENSION postgis;
CREATE FUNCTION answers(call text, source text, first int, last int) RETURNS SETOF json LANGUAGE plpgsql AS $$
DECLARE number int; kind text; answer json;
BEGIN
  FOR number IN first..last LOOP
    BEGIN
      EXECUTE format('SELECT pg_typeof(v)::text, to_json(v::text) FROM (SELECT %s AS v FROM %I WHERE id = %s) r',
                     call, source, number) INTO kind, answer;
      IF kind IN ('geometry', 'geography', 'box2d') THEN
        EXECUTE format('SELECT to_json(encode(ST_AsBinary(%L::%s::geometry), ''hex''))', answer #>> '{}', kind)
        INTO answer;
      END IF;
      RETURN NEXT json_build_array(kind, answer);
    EXCEPTION WHEN OTHERS THEN RETURN NEXT json_build_array('error', SQLERRM);
    END;
  END LOOP;
END $$;
"""
_NO_CONNECTION = 2  # The exit status of psql.


class Postgis:
    def __init__(self, programs, folder):
        self.command = [programs / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", folder, "-p", "5432"]
        self.command += ["-U", "postgres", "postgres"]

    def run(self, sql):
        """The lines that it prints."""
        plain = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        done = subprocess.run(self.command, input=sql, capture_output=True, text=True, env=plain, check=False)
        if done.returncode == _NO_CONNECTION:
            raise ConnectionError(done.stderr)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout.splitlines()

    def answers(self, call, table, ids):
        """The type and the text of the call's value for each id. Geometry is hexadecimal WKB."""
        try:
            lines = self.run(f"SELECT answers($call${call}$call$, '{table}', {ids[0]}, {ids[-1]})")
            return [json.loads(line) for line in lines]
        except ConnectionError:  # Some empty members crash the server's GEOS.
            self._await_restart()
        if len(ids) == 1:
            return [["error", "crashed"]]
        return self.answers(call, table, ids[: len(ids) // 2]) + self.answers(call, table, ids[len(ids) // 2 :])

    def _await_restart(self):
        for _ in range(300):
            with suppress(ConnectionError):
                return self.run("SELECT 1")
            time.sleep(0.1)
        return self.run("SELECT 1")


@contextmanager
def running():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    assert found[-1], "Install PostgreSQL and PostGIS first, as with: apt install postgresql-postgis"
    programs = Path(found[-1]).resolve().parent
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="postgis") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale")
        options = f"-c listen_addresses='' -k {folder} -p 5432 -c fsync=off -c client_min_messages=error -c jit=off"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "-o", options)
        try:
            server = Postgis(programs, folder)
            server.run(_SETUP)
            yield server
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
