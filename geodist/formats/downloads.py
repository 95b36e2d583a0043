"""Files at URLs. Each is fetched once, into the scratch folder, where every worker can read it."""

import re
import shutil
import urllib.request
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit

from geodist.errors import GeodistError, explained
from geodist.formats.archives import new_folder

_URL = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_IDLE_SECONDS = 60
_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
_SUFFIXES = {"text/csv": ".csv", "application/geo+json": ".geojson", "application/json": ".json"}


def is_url(name: object) -> bool:
    return isinstance(name, str) and _URL.match(name) is not None


def shown(url: str) -> str:
    """Without the parts that may be secret."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url, flags=re.DOTALL)


def download(url: str, scratch: Path) -> Path:
    with explained(f"Cannot download {shown(url)}", OSError, ValueError, HTTPException):
        parts = urlsplit(quote(url, safe="%/:=&?~#+!$,;'@()*[]"))
        if parts.scheme not in ("http", "https") or parts.username is not None:
            raise GeodistError(f"Cannot download {shown(url)}: geodist reads http and https URLs without a password.")
        folder, name = new_folder(scratch), PurePosixPath(unquote(parts.path))
        path = _fetch(parts.geturl(), folder, name.name)
        for suffix in _SIDECARS if name.suffix.lower() == ".shp" else ():
            beside = parts._replace(path=parts.path[:-4] + (suffix.upper() if name.suffix.isupper() else suffix))
            try:
                _fetch(beside.geturl(), folder, name.name).rename(path.with_suffix(suffix))
            except HTTPError as error:
                if error.code != 404 or suffix == ".dbf":
                    raise GeodistError(f"Cannot download {shown(beside.geturl())}: {error}") from error
    return path


def _fetch(url: str, folder: Path, name: str) -> Path:
    with urllib.request.urlopen(url, timeout=_IDLE_SECONDS) as response:
        if response.headers.get_content_type() == "text/html":
            raise GeodistError(f"{shown(url)} gives a web page, not a data file.")
        named = Path(PurePosixPath(response.headers.get_filename() or name).name.lstrip(".") or "download")
        path = new_folder(folder) / named if any(folder.iterdir()) else folder / named
        if not path.suffix:
            path = path.with_suffix(_SUFFIXES.get(response.headers.get_content_type(), ""))
        with path.open("wb") as file:
            shutil.copyfileobj(response, file, 1 << 20)
        if response.length:
            raise GeodistError(f"The download of {shown(url)} broke off {response.length:,} bytes before its end.")
    return path
