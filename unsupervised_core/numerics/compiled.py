"""How the Numba kernels of this package are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# These let sums vectorise. The rest of `fastmath` would assume away infinity and NaN.
_FREE_ORDER = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile a function on first use, once per machine. It runs without the GIL.

    Numba keeps the machine code beside the source, or in the user's cache folder where the install
    is read-only. With neither writable, each process compiles for itself.
    """
    options: dict[str, Any] = {"nogil": True, "fastmath": _FREE_ORDER, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**options)(function))
