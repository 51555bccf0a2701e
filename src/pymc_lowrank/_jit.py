"""Compiling kernels, with a cache on disk that is never stale and never required.

Numba's own cache is keyed on a kernel's file alone, although the compiled code holds every
function and constant that the kernel takes from other files.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(rf"^\s*from ({__package__}[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _source(module: str) -> str | None:
    # Cached, so that a file which changes after it was imported keeps the text that is running.
    base = _ROOT.joinpath(*module.split("."))
    paths = (path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file())
    return next((path.read_text(encoding="utf-8") for path in paths), None)


def _imports(module: str) -> set[str]:
    """Name the modules of this package that one imports from."""
    found = set()
    for origin, names in _IMPORT.findall(_source(module) or ""):
        for name in re.findall(r"\w+", names):
            found.add(f"{origin}.{name}" if _source(f"{origin}.{name}") else origin)
    return found


@cache
def _stamp(module: str) -> str:
    """Hash a module and all that it imports from this package, directly or not."""
    reached, waiting = {module}, [module]
    while waiting:
        waiting += (new := _imports(waiting.pop()) - reached)
        reached |= new
    return hashlib.sha256(repr([_source(name) for name in sorted(reached)]).encode()).hexdigest()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba checks this before it unpickles its index, which may name modules that are gone.
        self._cache_file._version += _stamp(function.__module__)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs only the time to compile again.
            super().save_overload(signature, compiled)


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a decorator that stands for ``numba.njit(cache=True, **options)``."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(**options)(function)
        with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
            kernel._cache = _Cache(function)
        return kernel

    return decorate
