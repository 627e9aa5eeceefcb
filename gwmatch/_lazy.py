"""Public names that load on first use, so that importing the package does not import torch."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from ._interrupts import aside, whole_imports


def loader(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. A name that is its own home is a submodule."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with whole_imports():
            aside(
                lambda: import_module("torch"), "gwmatch.linalg.matrices" not in sys.modules
            )  # seconds
            home = import_module(f"{package}.{homes[name]}")
        found = home if homes[name] == name else getattr(home, name)
        setattr(sys.modules[package], name, found)
        return found

    return load
