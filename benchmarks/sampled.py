"""Rank 50 on sampled factors, beside POT's entropic GW on the whole cost matrices."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from . import clouds, real
from .harness import cost, isolated, row, table, timed, verdict

NEIGHBOURS = 50


def true_cost(x, metric):
    if metric == "euclidean":
        return cdist(x, x)
    gaps, heads = KDTree(x).query(x, NEIGHBOURS + 1)
    tails = np.repeat(np.arange(len(x)), NEIGHBOURS + 1)
    return dijkstra(csr_array((gaps.ravel(), (tails, heads.ravel()))), directed=False)


def gwmatch(x, y, A, B, metric):
    """The time includes the factors."""
    import gwmatch as gw

    def call(x=x, y=y):
        spaces = (gw.Space.from_points(points, metric) for points in (x, y))
        return gw.solve(*spaces, solver=gw.LowRank(50)).coupling

    call(x[::-1], y[::-1])
    return call, lambda plan: plan.dense().astype(float)


def pot(x, y, A, B, metric):
    """The time leaves out the cost matrices."""
    from ot.gromov import entropic_gromov_wasserstein

    return lambda: entropic_gromov_wasserstein(A, B, epsilon=5e-3, tol=1e-5), lambda plan: plan


def measure(method, name, data, seed):
    x, y = clouds.pair("blobs", 5000, seed) if name == "blobs" else real.snare(data, seed)[:2]
    metric = "euclidean" if name == "blobs" else "knn"
    A, B = true_cost(x, metric), true_cost(y, metric)
    x, y, A, B = x / A.max(), y / B.max(), A / A.max(), B / B.max()
    call, dense = method(x, y, A, B, metric)

    def loss(result):
        plan = dense(result)
        p, q = plan.sum(1), plan.sum(0)
        return p @ A**2 @ p + q @ B**2 @ q - 2 * np.vdot(A @ plan, plan @ B)

    return timed(call, loss)


def sampled(options):
    table("Sampled factors: true loss", "Input", "gwmatch", "POT", "Speed-up", "Loss / POT's")
    speedups, ratios = [], []
    for name in ["blobs", "snare"] if options.data else ["blobs"]:
        for seed in range(
            options.seed, options.seed + (1 if options.quick or name == "blobs" else 3)
        ):
            ours, peer = (
                isolated(measure, m, name, options.data, seed, patience=3600)
                for m in (gwmatch, pot)
            )
            speedups.append(peer.seconds / ours.seconds)
            ratios.append(ours.score / peer.score)
            cells = (f"{run.score:.4g} in {cost(run)}" for run in (ours, peer))
            row(name, *cells, f"{speedups[-1]:.0f}x", f"{ratios[-1]:.3f}")
    print()
    verdict("loss at most 1.05 of POT's", f"{max(ratios):.3f}", max(ratios) <= 1.05)
    verdict("20x POT", f"{min(speedups):.0f}x", min(speedups) >= 20)
