"""Runs briefly on a host, to start, check or stop one node. The request comes on standard input, as it holds a key."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from platformdirs import user_state_path

from geodist.cluster.deploy.certificates import private_folder, write_private

_WAIT_FOR_EXIT = 5  # seconds
_LOG_BYTES = 2000


def answer(request: dict[str, Any]) -> dict[str, Any]:
    folder = user_state_path("geodist") / f"{request['cluster']}-{request['name']}"
    process = _running(folder)
    is_new = request["action"] == "start" and process is None
    if is_new:
        _start(private_folder(folder), request)
    elif request["action"] == "stop":
        if process is not None:
            _stop(process)
        shutil.rmtree(folder, ignore_errors=True)
    log = ""
    with suppress(FileNotFoundError), (folder / "log").open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        log = file.read().decode(errors="replace")
    return {"is_running": _running(folder) is not None, "is_new": is_new, "log": log}


def _start(folder: Path, request: dict[str, Any]) -> None:
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    write_private(certificate, request["certificate"])
    write_private(key, request["key"])
    program = "distributed.cli.dask_worker" if request["processes"] else "distributed.cli.dask_scheduler"
    tls = [
        "--protocol",
        "tls",
        "--tls-ca-file",
        str(certificate),
        "--tls-cert",
        str(certificate),
        "--tls-key",
        str(key),
    ]
    with (folder / "log").open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", program, *request["options"], *tls],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"},
            start_new_session=True,
        )
    write_private(folder / "pid", str(child.pid))


def _running(folder: Path) -> Any:
    """The node's process. Another one that now has its number does not name the folder."""
    with suppress(FileNotFoundError, psutil.Error):
        process = psutil.Process(int((folder / "pid").read_text()))
        if str(folder / "key.pem") in process.cmdline():
            return process
    return None


def _stop(process: Any) -> None:
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        process.terminate()
        psutil.wait_procs([process], _WAIT_FOR_EXIT)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()


if __name__ == "__main__":
    print(json.dumps(answer(json.load(sys.stdin))))
