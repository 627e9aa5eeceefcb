"""Download the public data that `python -m benchmarks --data FOLDER` reads."""

import argparse
import hashlib
import io
import os
import posixpath
import re
import sys
import tarfile
import tomllib
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path

import numpy as np
from scipy.spatial.distance import squareform

INDEX = Path(__file__).with_name("index.toml")
HOST = "https://raw.githubusercontent.com"
TIMEOUT = 30  # seconds without an answer


def _pairs(rows):
    return "".join(f"{u} {v}\n" for u, v in rows).encode()


def _npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def _array(npz, key):
    with np.load(io.BytesIO(npz), allow_pickle=False) as arrays:
        return arrays[key]


def headless(raw):
    return raw.partition(b"\n")[2]


def rotated(raw, count):
    """The last `count` lines, then the others."""
    lines = raw.splitlines(keepends=True)
    return b"".join(lines[-count:] + lines[:-count])


def markers(raw):
    return _pairs(re.findall(r'"(\d+):(\d+)"', raw.decode()))


def matrices(raw):
    """A table whose rows are a name and an upper triangle, as a stack of square matrices."""
    rows = (line.split(",")[1:] for line in raw.decode().splitlines()[1:])
    return _npy(np.array([squareform(np.array(row, float)) for row in rows], "<f4"))


def edges(raw, key):
    """Each undirected edge once, in order, without loops."""
    ends = np.sort(_array(raw, key).T.astype(int), axis=1)
    return _pairs(np.unique(ends[ends[:, 0] < ends[:, 1]], axis=0))


def features(raw, key):
    return _npy(np.asfortranarray(_array(raw, key), np.uint8))


def merged(raw, *keys):
    return _pairs(np.unique(np.vstack([_array(raw, key) for key in keys]).astype(int), axis=0))


CONVERSIONS = {
    f.__name__: f for f in (headless, rotated, markers, matrices, edges, features, merged)
}


def member(raw, name):
    """Read one file of a zip or tar archive into memory. No path in it reaches the disk."""
    if raw.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            if name in archive.namelist():
                return archive.read(name)
    else:
        with tarfile.open(fileobj=io.BytesIO(raw)) as archive:
            for item in archive:
                if item.isfile() and posixpath.normpath(item.name) == name:
                    return archive.extractfile(item).read()
    raise ValueError(f"the archive has no file {name}")


class Sources:
    """Asks for each source once, whether or not it answers."""

    def __init__(self, mirror):
        self.base = mirror.rstrip("/") if "://" in mirror else Path(mirror).resolve().as_uri()
        self.answers = {}

    def address(self, source):
        return f"{self.base}/{urllib.parse.quote(source)}"

    def read(self, source):
        if source not in self.answers:
            try:
                with urllib.request.urlopen(self.address(source), timeout=TIMEOUT) as response:
                    self.answers[source] = response.read()
            except Exception as error:
                self.answers[source] = error
        if isinstance(answer := self.answers[source], Exception):
            raise answer
        return answer


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def source_of(group, entry):
    return f"{entry.get('source', group['source'])}/{entry['path']}"


def build(raw, entry):
    """The file's content, from that of its source."""
    if "member" in entry:
        raw = member(raw, entry["member"])
    if "convert" in entry:
        name, *arguments = entry["convert"]
        raw = CONVERSIONS[name](raw, *arguments)
    if sha256(raw) != entry["sha256"]:
        raise ValueError(f"wrong checksum {sha256(raw)}")
    return raw


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def fetch(sets, folder, sources):
    """Return the number of files that are ready, and lines on those that are left out or failed."""
    ready, absent, errors = 0, [], []
    for title, group in sets.items():
        print(f"{title}\n  Credit: {group['credit']}\n  Terms: {group['terms']}", flush=True)
        lacking = []
        for name, entry in group["files"].items():
            path, origin = folder / name, ""
            try:
                if not (path.is_file() and sha256(path.read_bytes()) == entry["sha256"]):
                    if "unavailable" in group:
                        lacking.append(name)
                        continue
                    source = source_of(group, entry)
                    origin = f" ({sources.address(source)})"
                    write(path, build(sources.read(source), entry))
                ready += 1
            except Exception as error:  # networks, archives and parsers each have their own kinds
                errors.append(f"error: {name}: {' '.join(str(error).split())}{origin}")
        if lacking:
            absent.append(f"not downloadable: {', '.join(lacking)}: {group['unavailable']}")
    return ready, absent, errors


def main(arguments=None, index=INDEX):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gwmatch" / "data"
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=cache, help="default: %(default)s")
    add("--only", nargs="+", default=[""], metavar="PREFIX", help="paths to fetch, as graphs/yeast")
    add("--mirror", default=HOST, metavar="URL_OR_FOLDER", help="stands in for %(default)s")
    options = parser.parse_args(arguments)

    sets, wanted = {}, tuple(options.only)
    for title, group in tomllib.loads(index.read_text("utf-8")).items():
        if files := {name: e for name, e in group["files"].items() if name.startswith(wanted)}:
            sets[title] = group | {"files": files}
    for prefix in wanted:
        if not any(name.startswith(prefix) for group in sets.values() for name in group["files"]):
            parser.error(f"no path in the index starts with {prefix!r}")

    ready, absent, errors = fetch(sets, options.folder, Sources(options.mirror))
    total = sum(len(group["files"]) for group in sets.values())
    print(f"\n{ready} of {total} files are ready in {options.folder}", flush=True)
    for line in absent + errors:
        print(line, file=sys.stderr)
    return 1 if errors or not ready else 0


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # not every console can spell the authors
    sys.exit(main())
