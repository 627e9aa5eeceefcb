"""Every public call on inputs that nothing was tuned on: by size, beside a busy core, and cold."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from .harness import isolated, row, table, timed, verdict

SAMPLES = Path(__file__).parent.parent / "datasets"


def _cloud(n, dim, rng):
    """A bent sheet of uneven density, in `dim` dimensions."""
    u = rng.beta(2, 3, (n, 2)) * [3, 2]
    return np.sin(u @ np.random.default_rng(dim).normal(size=(2, dim))) + 0.01 * rng.normal(
        size=(n, dim)
    )


def _calls(n, seed, folder):
    """Each makes its inputs, and returns the call to time."""
    import networkx as nx
    import trimesh

    import gwmatch as gw

    rng = np.random.default_rng(seed)
    x, y = _cloud(n, 3, rng), _cloud(n, 3, rng)
    copy, cost = rng.permutation(x)[:, [1, 2, 0]], gw.ot.Cost.from_points(x, y)

    def graphs():
        graph = nx.powerlaw_cluster_graph(n, 3, 0.3, seed)
        edges = rng.permutation(n)[np.array(list(graph.edges))]
        return graph, nx.Graph(rng.permutation(edges)[: len(edges) * 19 // 20].tolist())

    def mesh(side):
        u, v = np.meshgrid(*[np.linspace(0, 1, round(n**0.5))] * 2)
        corner = np.arange(u.size).reshape(u.shape)[:-1, :-1].ravel()
        faces = (corner[:, None] + [0, 1, len(u), 1, len(u) + 1, len(u)]).reshape(-1, 3)
        points = np.stack([u * (2 + v), v, np.sin(5 * u * v + side / 3) / 3], 2).reshape(-1, 3)
        return trimesh.Trimesh(points, faces, process=False)

    def saved(name, write):
        write(path := Path(folder, name))
        return partial(gw.read, path)

    def small():
        return [_cloud(30, 3, rng) for _ in range(round(n**0.5))]

    return {
        "match, scans": lambda: partial(gw.match, x, copy),
        "match, modalities": lambda: partial(
            gw.match, _cloud(n, 20, rng), _cloud(n * 9 // 10, 12, rng)
        ),
        "match, networkx": lambda: partial(gw.match, *graphs()),
        "match, trimesh": lambda: partial(gw.match, mesh(0), mesh(1)),
        "solve": lambda: partial(gw.solve, x, y),
        "distance": lambda: partial(gw.distance, x, y),
        "lower_bound": lambda: partial(gw.lower_bound, x, y),
        "pairwise_distances, n / 2 pairs": lambda: partial(gw.pairwise_distances, small()),
        "barycenter, root of n items": lambda: partial(gw.barycenter, small(), 20),
        "cluster, points": lambda: partial(gw.cluster, x, 5),
        "cluster, networkx": lambda: partial(gw.cluster, graphs()[0], 5),
        "ot.low_rank": lambda: partial(gw.ot.low_rank, cost),
        "ot.positive_sinkhorn": lambda: partial(gw.ot.positive_sinkhorn, x, y, epsilon=2.0),
        "ot.sliced": lambda: partial(gw.ot.sliced, x, y),
        "ot.wasserstein_1d": lambda: partial(gw.ot.wasserstein_1d, x[:, 0], y[:, 0]),
        "ot.soft_quantile": lambda: partial(gw.ot.soft_quantile, x[:, 0], 0.3),
        "read, XYZ": lambda: saved("a.xyz", lambda path: np.savetxt(path, x, "%.6f")),
        "read, edges": lambda: saved(
            "a.edges", partial(nx.write_edgelist, graphs()[0], data=False)
        ),
        "read, OBJ": lambda: saved("a.obj", mesh(0).export),
        "read, PLY": lambda: saved("a.ply", mesh(0).export),
        "save, CSV": lambda: partial(gw.match(x, copy).save, Path(folder, "m.csv")),
        "to_networkx": lambda: gw.match(x, copy).to_networkx,
        "plot": lambda: partial(gw.match(x, copy).plot, Path(folder, "m.png")),
    }


def _times(n, seed, only=None):
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, make in _calls(n, seed, folder).items():
            if only is None or name in only:
                first = timed(call := make(), id, once=True).seconds
                found[name] = min(
                    first,
                    *(timed(call, id, once=True).seconds for _ in range(1 + 2 * (first < 0.3))),
                )
    return found


def _peers(n, seed):
    """Ours and POT's, on the calls that a user might make on small inputs."""
    import ot

    import gwmatch as gw

    x, y = (_cloud(n, 3, np.random.default_rng(seed + k)) for k in (0, 1))
    C, w = cdist(x, y, "sqeuclidean"), np.full(n, 1 / n)
    pairs = {
        "distance": (
            partial(gw.distance, x, y),
            lambda: ot.gromov.gromov_wasserstein2(cdist(x, x), cdist(y, y)),
        ),
        "match": (
            partial(gw.match, x, y),
            lambda: ot.gromov.gromov_wasserstein(cdist(x, x), cdist(y, y)),
        ),
        "ot.exact": (partial(gw.ot.exact, C), partial(ot.emd2, w, w, C)),
        "ot.sinkhorn": (
            partial(gw.ot.sinkhorn, C, epsilon=0.03),
            partial(ot.sinkhorn, w, w, C, 0.03, stopThr=1e-4 / n**0.5),
        ),
        "ot.sliced": (
            partial(gw.ot.sliced, x, y),
            partial(ot.sliced_wasserstein_distance, x, y, n_projections=100),
        ),
    }
    return {
        name: [timed(call, id).seconds for call in calls if call() is not None]
        for name, calls in pairs.items()
    }


def sweep(options):
    sizes = (50, 2000, 20_000, 200_000)[: 4 - options.quick]
    columns = [isolated(_times, n, options.seed, patience=900) for n in sizes]
    table("Seconds, by the number of points", "Call", *(f"{n:,}" for n in sizes), "Last growth")
    for name in columns[0]:
        times = [column[name] for column in columns]
        row(name, *(f"{t:.2g}" for t in times), f"{times[-1] / times[-2]:.1f}x")
    sizes = 20, 100, 500
    columns = [isolated(_peers, n, options.seed, patience=300) for n in sizes]
    table("Milliseconds: ours / POT's", "Call", *sizes)
    for name in columns[0]:
        row(name, *(" / ".join(f"{1e3 * t:.3g}" for t in column[name]) for column in columns))


def neighbour(options):
    names = (
        "match, scans",
        "match, modalities",
        "match, networkx",
        "match, trimesh",
        "solve",
        "distance",
        "cluster, points",
        "ot.low_rank",
    )
    table("Slowdown beside a process that keeps one core busy", "Points", *names)
    for n in (300, 2000, 20_000):
        alone = isolated(_times, n, options.seed, names, patience=600)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                beside = isolated(_times, n, options.seed, names, patience=600)
            finally:
                busy.kill()
        row(f"{n:,}", *(f"{beside[name] / alone[name]:.1f}x" for name in names))


def _wall(*arguments, **env):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=os.environ | env
    )
    return time.perf_counter() - start


def startup(options):
    torch = min(_wall("-c", "import torch") for _ in range(3))
    ratio = min(_wall("-m", "gwmatch", "--help") for _ in range(3)) / torch
    verdict("--help in 0.4x the time of importing torch", f"{ratio:.2f}x", ratio < 0.4)
    table("A small match from the command", "Inputs", "Time / importing torch", "First compile")
    for name in ("shell-?.csv", "network-?.edges", "creature-?.obj"):
        with tempfile.TemporaryDirectory() as cache:
            line = "-m", "gwmatch", "match", *sorted(SAMPLES.glob(name))
            cold, *warm = (_wall(*line, NUMBA_CACHE_DIR=cache) for _ in range(4))
        row(name, f"{min(warm) / torch:.2f}x", f"{cold - min(warm):.1f} s")
