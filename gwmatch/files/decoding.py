"""From a path to bytes, text or arrays. Nothing is unpickled, and no header is taken on trust."""

from __future__ import annotations

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from .._limits import memory, require_memory

SWELLING = 4  # a file takes at least this many times its size while it is read
MOST_POINTS = 200_000_000  # that a header may claim without listing them
POINT_BYTES = 100


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Errors say which file they are about."""
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(f"cannot read {path}: it is not Unicode text; save it as UTF-8") from None
    except (ValueError, OverflowError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    except MemoryError as error:
        raise MemoryError(f"cannot read {path}: {str(error) or 'out of memory'}") from None


@contextmanager
def parsed_as(form: str) -> Iterator[None]:
    """Other libraries' parsers raise whatever they happen to run into."""
    try:
        yield
    except (MemoryError, UnicodeDecodeError):
        raise
    except Exception as error:
        raise ValueError(f"it is not a valid {form} file ({error})") from None


def ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def content(path: Path) -> bytes:
    require_memory(SWELLING * path.stat().st_size, "it", "read a part of it")
    if path.suffix.lower() != ".gz":
        data = path.read_bytes()
    else:
        buffer, most = io.BytesIO(), memory() / SWELLING
        with gzip.open(path) as stream:
            while buffer.write(stream.read(1 << 24)):
                if buffer.tell() > most:
                    raise MemoryError(f"it unpacks to over {most / 1e9:.1f} GB; read a part of it")
        data = buffer.getvalue()
    if not data:
        raise ValueError("it is empty")
    return data


def text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with any line ends. A format of numbers may "replace" bad bytes."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def claimed(count: int, what: str, room: float = MOST_POINTS) -> int:
    """A count from a header, if there is room for it."""
    if not 0 <= count <= room:
        raise ValueError(
            f"its header claims {count:,} {what}, but there is room for {int(room):,} at most; "
            "the file is damaged or cut short"
        )
    require_memory(POINT_BYTES * count, f"a file of {count:,} {what}", "read a part of it")
    return count


def array(stream: IO[bytes], size: int) -> NDArray:
    """From an NPY stream of that many bytes."""
    with parsed_as("NPY"):
        version = np.lib.format.read_magic(stream)
        formats = np.lib.format
        header = (
            formats.read_array_header_1_0 if version == (1, 0) else formats.read_array_header_2_0
        )
        shape, _, dtype = header(stream)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled; save plain numbers")
    if (wanted := prod(shape) * dtype.itemsize) > size:
        raise ValueError(
            f"its header claims {wanted:,} bytes, but it has {size:,}; it is cut short"
        )
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def arrays(data: bytes, only: str | None = None) -> dict[str, NDArray]:
    """From an NPZ file: all of them, or `only` one."""
    found = {}
    with parsed_as("NPZ"), ZipFile(io.BytesIO(data)) as archive:
        members = [x for x in archive.infolist() if only is None or x.filename == f"{only}.npy"]
        require_memory(sum(x.file_size for x in members), "it", "save fewer arrays in it")
        for member in members:
            with archive.open(member) as stream:
                found[member.filename.removesuffix(".npy")] = array(stream, member.file_size)
    return found
