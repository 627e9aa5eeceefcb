"""How kernels are compiled: on first use, and once."""

from collections.abc import Callable
from typing import Any

import numba

from .._interrupts import aside


def njit(fastmath: Any = False, allocates: bool = False) -> Callable[[Callable], Any]:
    """Compile time goes on what a kernel seldom needs, so each gets only what it asks for.

    Unless it `allocates`, it counts no references, and must not return an array. A private
    function has no way in from Python. numba caches beside the source, or else in the user's
    cache folder.
    """

    def decorate(function: Callable) -> Any:
        private = function.__name__.startswith("_")
        options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath, "_nrt": allocates}
        options |= {"no_cfunc_wrapper": True, "no_cpython_wrapper": private}
        try:
            kernel = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # neither can be written to
            kernel = numba.njit(**options)(function)
        build = kernel.compile
        kernel.compile = lambda signature: aside(lambda: build(signature))
        return kernel

    return decorate


strict, fast = njit(), njit(fastmath=True)  # the second may reorder sums
