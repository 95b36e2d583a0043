"""Requests to an S3-compatible server. They go past fsspec's caches, and their errors show no secret."""

import os
import random
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple

from geodist.errors import GeodistError, explained

_SCHEME = "s3://"
_MOST_DELETED = 1000  # In one request.
_CONFIG = {"retries": {"mode": "standard", "total_max_attempts": 3}, "max_pool_connections": 64}
_BUSY = (429, 500, 502, 503, 504)
_PATIENCE_SECONDS = 20
_SECRET_OPTION = re.compile("key|secret|token|password|username", re.IGNORECASE)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


class Entry(NamedTuple):
    size: int
    age: float  # In seconds, by the server's clock.


class Taken(OSError):
    """A put found that its name is in use."""


class Bucket:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        with explained("A database in a bucket needs s3fs; install geodist-db[s3]", ImportError):
            from s3fs import S3FileSystem

        self._name = url.removeprefix(_SCHEME).partition("/")[0]
        self._prefix = f"{_SCHEME}{self._name}/"
        self._secrets = [*_secrets(options), *(os.environ.get(name, "") for name in _SECRET_VARIABLES)]
        try:
            config = _CONFIG | options.get("config_kwargs", {})
            uncached = {"skip_instance_cache": True, "use_listings_cache": False}
            self._files = S3FileSystem(**{**options, **uncached, "config_kwargs": config})
            self._files.retries = 2  # Each is three of botocore's attempts.
            self._files.connect(refresh=False)
        except Exception as error:
            raise GeodistError(f"Cannot use storage_options= or the AWS settings: {self._told(error)}") from None

    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        # With more concurrency, s3fs would first ask for the size.
        content: bytes = self._asking(self._files.cat_file, path, start=start, end=stop, max_concurrency=1)
        return content

    def head(self, path: str) -> dict[str, Any] | None:
        try:
            return self._request("head_object", Key=self._key(path))
        except FileNotFoundError:
            return None

    def put(self, path: str, content: bytes = b"") -> None:
        self._request("put_object", Key=self._key(path), Body=content)

    def put_new(self, path: str, content: bytes, **metadata: str) -> None:
        self._request("put_object", Key=self._key(path), Body=content, IfNoneMatch="*", Metadata=metadata)

    def upload(self, file: Path, path: str) -> None:
        self._asking(self._files.put_file, str(file), path)

    def download(self, path: str, file: Path) -> None:
        self._asking(self._files.get_file, path, str(file))

    def delete(self, paths: Collection[str]) -> None:
        keys = [{"Key": self._key(path)} for path in paths]
        for start in range(0, len(keys), _MOST_DELETED):
            answer = self._request("delete_objects", Delete={"Objects": keys[start : start + _MOST_DELETED]})
            for failure in answer.get("Errors", ()):
                raise OSError(f"cannot remove {self._prefix}{failure.get('Key')}: {failure.get('Message')}")

    def names(self, folder: str) -> list[str]:
        prefix, keys = self._key(f"{folder}/"), []
        for page in self._pages(Prefix=prefix, Delimiter="/"):
            keys += [item["Key"] for item in page.get("Contents", ())]
            keys += [item["Prefix"] for item in page.get("CommonPrefixes", ())]
        # Some tools keep an empty object under a folder's own name.
        return [name for key in keys if (name := key.removeprefix(prefix).removesuffix("/"))]

    def entries(self, folder: str) -> dict[str, Entry]:
        """At any depth, by path."""
        entries = {}
        for page in self._pages(Prefix=self._key(f"{folder}/")):
            now = _time_of(page)
            for item in page.get("Contents", ()):
                entries[self._prefix + item["Key"]] = Entry(item["Size"], (now - item["LastModified"]).total_seconds())
        return entries

    def _pages(self, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            yield (page := self._request("list_objects_v2", **query))
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _key(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def _request(self, operation: str, **arguments: Any) -> dict[str, Any]:
        answer: dict[str, Any] = self._asking(self._files.call_s3, operation, Bucket=self._name, **arguments)
        return answer

    def _asking(self, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """botocore's own attempts may be over within a second, and a server that sheds load is busy for longer."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return call(*arguments, **keywords)
            except MemoryError:
                raise
            except Exception as error:  # botocore and aiohttp each have kinds of their own.
                failure, is_busy = self._plain(error), _status(error) in _BUSY
            if not is_busy or time.monotonic() > deadline:
                raise failure  # Out here it has no context, which might show a request.
            time.sleep(random.random())

    def _plain(self, error: Exception) -> OSError:
        code, told = _response(error).get("Error", {}).get("Code"), self._told(error)
        if code == "NoSuchBucket":
            return OSError(f"there is no bucket {self._name!r}. geodist makes none")
        if _status(error) == 412:
            return Taken(told)
        if isinstance(error, PermissionError):
            return PermissionError(f"the server refuses these credentials ({code}): {told}")
        return FileNotFoundError(told) if isinstance(error, FileNotFoundError) else OSError(told)

    def _told(self, error: Exception) -> str:
        text = _LOGIN.sub("", str(error) or type(error).__name__)
        for secret in filter(None, map(str.strip, self._secrets)):
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
        return text


def _response(error: Exception) -> dict[str, Any]:
    return getattr(error.__cause__, "response", None) or {}


def _status(error: Exception) -> object:
    return _response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(str(name)):
            yield value


def _time_of(answer: Mapping[str, Any]) -> datetime:
    if not (date := answer["ResponseMetadata"]["HTTPHeaders"].get("date")):
        raise OSError("the server does not tell its time, by which running jobs are told from killed ones")
    return parsedate_to_datetime(date).replace(tzinfo=UTC)
