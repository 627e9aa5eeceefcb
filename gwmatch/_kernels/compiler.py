"""How kernels are compiled: on first use, and once."""

from collections.abc import Callable
from typing import Any

import numba


def njit(**options: Any) -> Callable[[Callable], Any]:
    """A private function gets no way in from Python, which is a good part of its compile time.

    numba caches beside the source, or else in the user's cache folder.
    """

    def decorate(function: Callable) -> Any:
        private = function.__name__.startswith("_")
        lean = options | {"no_cfunc_wrapper": True, "no_cpython_wrapper": private}
        try:
            return numba.njit(cache=not private, **lean)(function)
        except RuntimeError:  # neither can be written to
            return numba.njit(**lean)(function)

    return decorate
