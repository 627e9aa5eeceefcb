"""Default matching on public data, through the command where the input is a file."""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from .harness import row, table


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
    """Each seed takes the next pose. The reference is symmetric in x, which gives the mirror."""
    import trimesh

    source = data / "meshes/lion/lion-reference.obj"
    rest = _load(source)
    pose = _load(source.with_name(f"lion-{('01', '03', '05', '08')[seed % 4]}.obj"))
    moved, truth = _moved(pose.vertices, np.random.default_rng(seed))
    trimesh.Trimesh(moved, truth[pose.faces], process=False).export(folder / "b.obj")
    found, seconds = command(source, folder / "b.obj")
    arcs = csr_array((pose.edges_unique_length, pose.edges_unique.T), (len(truth),) * 2)
    geodesic, found = dijkstra(arcs, directed=False), np.argsort(truth)[found]
    answers = np.arange(len(truth)), KDTree(rest.vertices).query(rest.vertices * [-1, 1, 1])[1]
    return 100 * min(geodesic[k, found].mean() for k in answers) / pose.area**0.5, seconds


def cells(data, folder, seed):
    import gwmatch as gw

    x, y, truth = snare(data, seed)
    start = time.perf_counter()
    gaps = cdist(gw.match(x, y).pull(y), y[truth])
    seconds, own = time.perf_counter() - start, gaps.diagonal()
    closer = (gaps < own[:, None]).sum() + (gaps < own).sum()
    return closer / (2 * len(x) * (len(x) - 1)), seconds


CASES = [
    (yeast, "yeast-00 to yeast-05, % of nodes right", "80 or more", lambda score: score >= 80),
    (bunny, "bunny to a rotated copy, % right", "99 or more", lambda score: score >= 99),
    (lion, "lion poses, geodesic error in % of root area", "under 5", lambda score: score < 5),
    (cells, "snare, FOSCTTM", "under 0.2", lambda score: score < 0.2),
]


def real(options):
    if options.data is None:
        print("\nThe suite 'real' needs --data.")
        return
    table("Real data", "Task", "Target", "Mean", "Range", "Median time", "Met in every run")
    seeds = range(options.seed, options.seed + (1 if options.quick else 5))
    for case, title, target, met in CASES:
        with tempfile.TemporaryDirectory() as folder:
            scores, times = zip(*(case(options.data, Path(folder), seed) for seed in seeds))
        figures = f"{np.mean(scores):.4g}", f"{min(scores):.4g} to {max(scores):.4g}"
        row(title, target, *figures, f"{np.median(times):.2f} s", all(map(met, scores)))
