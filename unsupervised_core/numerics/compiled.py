"""How the Numba kernels of this package are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # These let sums vectorise. The rest of `fastmath` would assume away infinity and NaN.
    "fastmath": {"reassoc", "contract", "nsz"},
}
_INLINED: dict[str, Any] = {
    "forceinline": True,
    "_nrt": False,  # no reference counting, which costs more than most of these functions do
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_CACHES: set[str] = set()  # folders


def kernel(function: Function) -> Function:
    """Compile a function on first use, once per machine. It runs without the GIL.

    Numba keeps the machine code beside the source, or in the user's cache folder where the install
    is read-only. With neither writable, each process compiles for itself.
    """
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS)(function))
    _CACHES.add(compiled.stats.cache_path)
    return cast(Function, compiled)


def load_compiler() -> None:
    """Start Numba now, which a process's first kernel would spend a third of a second on."""
    cpu_target.target_context.refresh()


def is_cached() -> bool:
    """Whether this install has compiled any of the kernels that are imported."""
    installed = Path(__file__).stat().st_mtime
    indexes = (index for folder in _CACHES for index in Path(folder).glob("*.nbi"))
    return any(index.stat().st_mtime >= installed for index in indexes)


def row_kernel(function: Function) -> Function:
    """Mark a function that only kernels call. It is inlined into each, and cannot allocate.

    Numba watches only a kernel's own file. After editing such a function, delete the `*.nbi` files
    of the modules that import it.
    """
    return cast(Function, numba.njit(**_OPTIONS, **_INLINED)(function))
