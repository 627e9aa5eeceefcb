"""Writes that either finish or leave the old file as it was."""

from __future__ import annotations

import csv
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

RESULTS = ".csv", ".npz", ".graphml", ".ply", ".obj"
PICTURES = ".png", ".svg", ".pdf", ".html"


def check_output(
    path: str | os.PathLike, suffixes: Sequence[str], inputs: Sequence[Any] = ()
) -> None:
    """Refuse a path that could not, or should not, be written."""
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not ((folder := path.resolve().parent).is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"cannot write {path}: {folder} is not a writable folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")
    if path.exists() and any(x and os.path.exists(x) and path.samefile(x) for x in inputs):
        raise ValueError(f"cannot write {path}: it is one of the inputs")


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block succeeds."""
    path = Path(path).resolve()
    with TemporaryDirectory(dir=path.parent, prefix=".gwmatch-") as folder:
        temporary = Path(folder, path.name)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if path.exists():
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)


@contextmanager
def writing_csv(path: str | os.PathLike | TextIO) -> Iterator[Any]:
    """A writer of rows, to a file or an open stream."""
    with ExitStack() as stack:
        if isinstance(path, str | os.PathLike):
            check_output(path, [".csv"])
            new = stack.enter_context(replacing(path))
            path = stack.enter_context(new.open("w", newline="", encoding="utf-8"))
        yield csv.writer(path, lineterminator="\n")


def spreadsheet_text(label: Hashable) -> Hashable:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    risky = isinstance(label, str) and label.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{label}" if risky else label


def write_matrix(path: str | os.PathLike | TextIO, names: Sequence[Hashable], matrix: Any) -> None:
    with writing_csv(path) as writer:
        writer.writerow(["name", *map(spreadsheet_text, names)])
        writer.writerows([spreadsheet_text(x), *row.tolist()] for x, row in zip(names, matrix))
