"""How kernels are typed, compiled and cached."""

import functools
import hashlib
import importlib
import os
import pickle
import pkgutil
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
import platformdirs
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Flags = NDArray[np.uint8]
Words = NDArray[np.uint64]
ArrowBytes = Annotated[Flags, "read-only"]
ArrowOffsets = Annotated[Longs, "read-only"]
Box = tuple[float, float, float, float]

P = ParamSpec("P")
R = TypeVar("R")

# Without numba's runtime no reference is counted, which would cost an atomic operation for each array in each call.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_BASIC = "tables and joins"
_LATER = {"between": "distances", "nearest": "distances", "raster": "pictures"}  # Modules compiled on first use.
_loaders: dict[str, list[Callable[[], object]]] = defaultdict(list)
_lock = threading.RLock()


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """A small function that only kernels call."""
    return cast("Callable[P, R]", numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def routine(function: Callable[P, R]) -> Callable[P, R]:
    """A larger function that only kernels call."""
    return cast("Callable[P, R]", numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A function that Python calls. It has one signature, taken from its annotations."""
    group = _LATER.get(function.__module__.rpartition(".")[2], _BASIC)

    @functools.cache
    def load() -> Callable[P, R]:
        return cast("Callable[P, R]", _compile(function))

    @functools.cache
    def ready() -> Callable[P, R]:
        with _lock:
            compile_kernels(group)
            return load()

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return ready()(*args, **kwargs)

    _loaders[group].append(load)
    return call


@functools.cache
def compile_kernels(group: str = _BASIC) -> None:
    """Compile a group of kernels at once, unless an earlier process left them in the cache."""
    with _lock:
        marker = _cache_folder() / f"{group}.complete"
        if os.access(marker, os.W_OK):  # numba uses no cache that it cannot write to.
            return
        with suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
        keeps = os.access(marker.parent, os.W_OK)
        when = "once" if keeps else "in each process until NUMBA_CACHE_DIR names a writable folder,"
        print(f"geodist: compiling kernels for {group}; this happens {when} and takes a few seconds", file=sys.stderr)
        for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
            importlib.import_module(module.name)
        for load in _loaders[group]:
            load()
        with suppress(OSError):
            marker.touch()


def compile_all_kernels() -> None:
    for group in dict.fromkeys([_BASIC, *_LATER.values()]):
        compile_kernels(group)


@functools.cache
def _cache_folder() -> Path:
    # numba notices a change only in the file that defines a kernel, so the folder is named after all of them.
    digest = hashlib.sha256(repr((sys.version, numba.__version__, numba.config.BOUNDSCHECK)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(bytes(source) + source.read_bytes())
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir()) / "geodist" / digest.hexdigest()[:16]


def _compile(function: Callable[..., object]) -> object:
    hints = get_type_hints(function, include_extras=True)
    dispatcher = numba.njit(**_OPTIONS)(function)
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_folder())
    try:
        with suppress(RuntimeError):  # No writable folder: compile in each process.
            dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder
    signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
    try:
        dispatcher.compile(signature)
    except (EOFError, pickle.UnpicklingError):  # A power cut or a full disk has cut a cached file short.
        dispatcher.recompile()
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def _numba_type(hint: Any) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint]
    if get_origin(hint) is Annotated:
        return _numba_type(get_args(hint)[0]).copy(readonly=True)
    if get_origin(hint) is tuple:
        return numba.types.BaseTuple.from_types([_numba_type(member) for member in get_args(hint)])
    if hasattr(hint, "_fields"):
        members = get_type_hints(hint, include_extras=True).values()
        return numba.types.BaseTuple.from_types([_numba_type(member) for member in members], hint)
    (scalar,) = get_args(get_args(hint)[-1]) or get_args(hint)
    return numba.from_dtype(np.dtype(scalar))[::1]
