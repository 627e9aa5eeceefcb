"""Low-rank GW on squared Euclidean costs, beside POT and OTT."""

from math import inf
from statistics import geometric_mean

import numpy as np

from . import clouds
from .harness import Measured, cost, isolated, row, table, timed, verdict

STEPS = 100
POT_LIMIT = 10**6  # points times rank; at this size POT already takes 4x the time of OTT or more
SIZES = [(5_000, 10), (5_000, 50), (20_000, 20), (100_000, 10), (100_000, 50)]


def evaluate(x, y, q, r, g):
    """The loss of `q diag(1/g) r^T` in float64, and the larger L1 error of its marginals."""
    q, r, g = (np.asarray(t, float) for t in (q, r, g))
    squares, between, error = 0, [], 0
    for points, own, other in ((x, q, r), (y, r, q)):
        norms = (points**2).sum(1, keepdims=True)
        left = np.hstack([norms, np.ones_like(norms), -2 * points])
        right = np.hstack([np.ones_like(norms), norms, points])
        mass = own @ (other.sum(0) / g)
        squares += ((left.T * mass @ left) * (right.T * mass @ right)).sum()
        between.append((own.T @ left) @ (right.T @ own))
        error = max(error, abs(mass - 1 / len(mass)).sum())
    return squares - 2 * (between[0] * between[1] / np.outer(g, g)).sum(), error


def gwmatch(x, y, rank):
    import gwmatch as gw

    def call(x=x, y=y):
        spaces = (gw.Space.from_points(points, "sqeuclidean") for points in (x, y))
        plan = gw.solve(*spaces, solver=gw.LowRank(rank)).coupling
        return plan.q, plan.r, plan.g

    call(x[:2000], y[:2000])
    return call


def pot(x, y, rank):
    """In float32, which is faster and as good, and without its test that stops it at once."""
    from ot.gromov import lowrank_gromov_wasserstein_samples as solve

    x, y = x.astype(np.float32), y.astype(np.float32)
    return lambda: solve(x, y, rank=rank, numItermax=STEPS, stopThr=-1, rescale_cost=False)


def ott(x, y, rank, count=STEPS):
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.quadratic.quadratic_problem import QuadraticProblem
    from ott.solvers.quadratic.gromov_wasserstein_lr import LRGromovWasserstein

    def solve(x, y):
        problem = QuadraticProblem(*(PointCloud(points).to_LRCGeometry() for points in (x, y)))
        steps = {"min_iterations": count, "max_iterations": count, "inner_iterations": 10}
        out = LRGromovWasserstein(rank, **steps)(problem)
        return out.q, out.r, out.g

    x, y = jax.numpy.asarray(x), jax.numpy.asarray(y)
    compiled = jax.jit(solve).lower(x, y).compile()
    return lambda: jax.block_until_ready(compiled(x, y))


def measure(method, family, n, rank, seed, shrink=1.0):
    x, y = clouds.pair(family, n, seed)
    return timed(method(shrink * x, shrink * y, rank), lambda plan: evaluate(x, y, *plan))


def _compare(title, sizes, seed, shrink):
    table(title, "Clouds", "n", "Rank", "gwmatch", "POT", "OTT", "Speed-up", "Loss / best peer's")
    speedups, ratios, errors = [], [], []
    for k, (n, rank) in enumerate(sizes):
        for family in clouds.FAMILIES:
            case = family, n, rank, seed + k
            ours = isolated(measure, gwmatch, *case)
            peers = [Measured(None, inf, inf), isolated(measure, ott, *case, shrink, patience=600)]
            if n * rank <= POT_LIMIT:
                peers[0] = isolated(measure, pot, *case, shrink)
            speedups.append(min(peer.seconds for peer in peers) / ours.seconds)
            ratios.append(
                ours.score[0] / np.nanmin([peer.score[0] for peer in peers if peer.score])
            )
            errors.append(ours.score[1])
            cells = (
                (f"{run.score[0]:.4g} in " if run.score else "") + cost(run)
                for run in (ours, *peers)
            )
            row(family, f"{n:,}", rank, *cells, f"{speedups[-1]:.0f}x", f"{ratios[-1]:.3f}")
    speedup = geometric_mean(speedups)
    print()
    verdict("100x the faster peer, geometric mean", f"{speedup:.0f}x", speedup >= 100)
    verdict("loss at most 1.01 of the better peer's", f"{max(ratios):.3f}", max(ratios) <= 1.01)
    verdict("marginals within 1e-4", f"{max(errors):.1e}", max(errors) <= 1e-4)


def lowrank(options):
    sizes = SIZES[:2] if options.quick else SIZES
    _compare("Low-rank GW: loss, time and peak memory", sizes, options.seed, 1.0)


def tuned(options):
    """The peers' steps grow as the costs shrink, which buys them a lower loss with time."""
    _compare(
        "Low-rank GW, peers tuned for loss", SIZES[: 1 if options.quick else 2], options.seed, 0.6
    )


def scaling(options):
    table("Rank 20", "Clouds", "100,000", "1,000,000", "Growth", "POT on 10,000")
    growths, peaks, shares = [], [], []
    for family in clouds.FAMILIES:
        small, large = (
            isolated(measure, gwmatch, family, n, 20, options.seed) for n in (10**5, 10**6)
        )
        peer = isolated(measure, pot, family, 10**4, 20, options.seed)
        growths.append(large.seconds / small.seconds)
        peaks.append(large.megabytes)
        shares.append(large.seconds / peer.seconds)
        row(family, cost(small), cost(large), f"{growths[-1]:.1f}x", cost(peer))
    print()
    verdict("time grows at most 12x", f"{max(growths):.1f}x", max(growths) <= 12)
    verdict("under 2 GB", f"{max(peaks):,.0f} MB", max(peaks) < 2000)
    verdict("less time than POT on 10,000", f"{max(shares):.2f} of it", max(shares) < 1)
