"""Default matching on public data, through the command where the input is a file."""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from . import shapes
from .harness import needs_data, row, table


def snare(data, seed):
    """Rows scaled to unit length and the second side shuffled; each row's partner there."""
    x, y = (np.load(data / f"cells/snare/{name}.npy") for name in ("atac", "rna"))
    x, y = (t / np.linalg.norm(t, axis=1, keepdims=True) for t in (x, y))
    order = np.random.default_rng(seed).permutation(len(y))
    return x, y[order], np.argsort(order)


def command(source, target):
    """The positions that `gwmatch match` gives to sources 0, 1, ..., and its wall time."""
    out, start = target.with_name("out.csv"), time.perf_counter()
    call = [sys.executable, "-m", "gwmatch", "match", source, target, "-o", out]
    subprocess.run(call, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    with out.open() as stream:
        found = {int(r["source"]): int(r["target"] or -1) for r in csv.DictReader(stream)}
    return np.array([found[k] for k in range(len(found))]), seconds


def _load(path):
    import trimesh

    return trimesh.load(path, process=False, maintain_order=True)


def _moved(points, rng):
    truth, moved = rng.permutation(len(points)), np.empty(points.shape)
    moved[truth] = Rotation.random(random_state=rng).apply(np.array(points))
    return moved, truth


def yeast(data, folder, seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(1004)
    edges = truth[np.loadtxt(data / "graphs/yeast/yeast-05.edges", int)]
    np.savetxt(folder / "b.edges", rng.permutation(edges), "%d")
    found, seconds = command(data / "graphs/yeast/yeast-00.edges", folder / "b.edges")
    return 100 * np.mean(found == truth), seconds


def bunny(data, folder, seed):
    points = _load(data / "meshes/scans/bunny.obj").vertices
    moved, truth = _moved(points, np.random.default_rng(seed))
    np.savetxt(folder / "a.xyz", points, "%.6f")
    np.savetxt(folder / "b.xyz", moved, "%.6f")
    found, seconds = command(folder / "a.xyz", folder / "b.xyz")
    return 100 * np.mean(found == truth), seconds


def lion(data, folder, seed):
    """Each seed takes the next pose."""
    pair = shapes.case(data, ("lion-reference", "lion" + shapes.POSES[1 + seed % 4]), seed)
    pair.target.export(folder / "b.obj")
    found, seconds = command(data / "meshes/lion/lion-reference.obj", folder / "b.obj")
    return pair.error(found), seconds


def cells(data, folder, seed):
    import gwmatch as gw

    x, y, truth = snare(data, seed)
    start = time.perf_counter()
    pulled = gw.match(x, y).pull(y)
    seconds = time.perf_counter() - start
    return gw.metrics.foscttm(pulled, y[truth]), seconds


CASES = [
    (yeast, "yeast-00 to yeast-05, % of nodes right", "80 or more", lambda score: score >= 80),
    (bunny, "bunny to a rotated copy, % right", "99 or more", lambda score: score >= 99),
    (lion, "lion poses, geodesic error in % of root area", "under 5", lambda score: score < 5),
    (cells, "snare, FOSCTTM", "under 0.2", lambda score: score < 0.2),
]


@needs_data
def real(options):
    table("Real data", "Task", "Target", "Mean", "Range", "Median time", "Met in every run")
    seeds = range(options.seed, options.seed + (1 if options.quick else 5))
    for case, title, target, met in CASES:
        with tempfile.TemporaryDirectory() as folder:
            scores, times = zip(*(case(options.data, Path(folder), seed) for seed in seeds))
        figures = f"{np.mean(scores):.4g}", f"{min(scores):.4g} to {max(scores):.4g}"
        row(title, target, *figures, f"{np.median(times):.2f} s", all(map(met, scores)))
