"""The linear toolbox beside POT, OTT and GeomLoss."""

import os
import tempfile

import numpy as np
from scipy.spatial.distance import cdist

from .harness import cost, isolated, row, table, timed, verdict

KINDS = "squares", "normal to cube", "blobs"
TOL = 1e-4


def pair(kind, n, seed):
    """Two clouds whose largest squared distance is about 1."""
    rng = np.random.default_rng(seed)
    if kind == "squares":
        x, y = rng.random((2, n, 2))
    elif kind == "normal to cube":
        x, y = rng.normal(size=(n, 3)), 1 + 3 * rng.random((n, 3))
    else:
        centres = 3 * rng.normal(size=(2, 8, 10))
        x, y = (side[rng.integers(8, size=n)] + rng.normal(size=(n, 10)) for side in centres)
    unit = max(cdist(some, y).max() for some in np.array_split(x, n // 500 + 1))
    return x / unit, y / unit


def _error(p, q):
    return max(abs(np.asarray(side, float) - 1 / len(side)).sum() for side in (p, q))


def _ott(geometry, *arrays, threshold=TOL, lse=False):
    """OTT at its best: compiled, and with its adaptive momentum."""
    import jax
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear import acceleration, sinkhorn

    momentum = acceleration.Momentum(start=20)
    solver = sinkhorn.Sinkhorn(lse, threshold, max_iterations=5000, momentum=momentum)
    arrays = [jax.numpy.asarray(x, "float32") for x in arrays]
    run = jax.jit(lambda *given: solver(LinearProblem(geometry(*given)))).lower(*arrays).compile()
    return lambda: jax.block_until_ready(run(*arrays))


def _dense(method, kind, n, epsilon, seed):
    C = cdist(*pair(kind, n, seed), "sqeuclidean").astype("float32")

    def error(plan):
        return _error(*(np.asarray(plan).sum(axis, dtype=float) for axis in (1, 0)))

    if method == "gwmatch":
        import gwmatch as gw

        gw.ot.sinkhorn(C, epsilon=epsilon)
        return timed(
            lambda: gw.ot.sinkhorn(C, epsilon=epsilon), lambda r: error(r.coupling.dense())
        )
    if method.startswith("OTT"):
        from ott.geometry.geometry import Geometry

        call = _ott(lambda x: Geometry(x, epsilon=epsilon), C, lse=method == "OTT log")
        return timed(call, lambda out: error(out.matrix))
    import warnings

    import ot

    warnings.simplefilter("ignore")
    C, w = C.astype(method.split()[1]), np.full(n, 1 / n, method.split()[1])
    threshold = 1.5 * TOL / n**0.5  # it tests the 2-norm; this stops it at about the same L1 error
    return timed(lambda: ot.sinkhorn(w, w, C, epsilon, numItermax=5000, stopThr=threshold), error)


def _best(runs):
    """The fastest of a peer's settings that met the tolerance, or nearly."""
    good = [run for run in runs if run.score is not None and run.score < 2 * TOL]
    return min(good, key=lambda run: run.seconds, default=None)


def sinkhorn(options):
    n, ratios = 1000 if options.quick else 3000, []
    table(
        f"Sinkhorn on a {n:,} x {n:,} cost",
        "Clouds",
        "Epsilon",
        "gwmatch",
        "POT",
        "OTT",
        "Speed-up",
    )
    for kind in KINDS:
        for epsilon in (5e-3, 1e-3):
            found = []
            for methods in (["gwmatch"], ["POT float32", "POT float64"], ["OTT", "OTT log"]):
                runs = []
                for method in methods:  # the second setting is slower, but does not underflow
                    if _best(runs) is None:
                        runs.append(isolated(_dense, method, kind, n, epsilon, options.seed))
                found.append(_best(runs))
            ratios.append(min(run.seconds if run else 60 for run in found[1:]) / found[0].seconds)
            cells = (f"{run.seconds:.3g} s" if run else "failed" for run in found)
            row(kind, epsilon, *cells, f"{ratios[-1]:.1f}x")
    verdict("3x faster", f"{min(ratios):.1f}x", min(ratios) >= 3)


def _clouds(method, n, epsilon, seed):
    x, y = pair(KINDS[1], n, seed)

    def error(f, g):
        p, q = np.zeros(n), np.zeros(n)
        for s in np.array_split(np.arange(n), n // 200):
            plan = np.exp(
                (np.asarray(f)[s, None] + np.asarray(g) - cdist(x[s], y, "sqeuclidean")) / epsilon
            )
            p[s], q = plan.sum(1), q + plan.sum(0)
        return _error(p / n**2, q / n**2)

    if method == "gwmatch":
        import gwmatch as gw

        def call(k=n):
            return gw.ot.sinkhorn(gw.ot.Cost.from_points(x[:k], y[:k]), epsilon=epsilon)

        call(2100)
        return timed(call, lambda r: error(*r.potentials))
    if method == "OTT":
        from jax._src.interpreters.batching import is_vmappable
        from jax.interpreters import batching
        from ott.geometry.pointcloud import PointCloud

        batching.is_vmappable = is_vmappable  # OTT needs it, and JAX no longer exports it

        call = _ott(lambda *xy: PointCloud(*xy, epsilon=epsilon, batch_size=256), x, y, lse=True)
        return timed(
            call,
            lambda out: error(*(np.array(h, float) + epsilon * np.log(n) for h in out.potentials)),
        )
    os.environ["KEOPS_CACHE_FOLDER"] = tempfile.mkdtemp()  # a stopped process spoils the usual one
    import torch
    from geomloss import SamplesLoss

    # It has no stopping rule and halves the cost. The error shows how far its schedule got.
    loss = SamplesLoss(
        blur=(epsilon / 2) ** 0.5, scaling=0.9, debias=False, potentials=True, backend="multiscale"
    )
    u, v = (torch.tensor(side, dtype=torch.float32) for side in (x, y))
    loss(u[:2000], v[:2000])
    return timed(lambda: loss(u, v), lambda fg: error(*(2 * h.double().flatten() for h in fg)))


def streamed(options):
    n, epsilon = 5000 if options.quick else 20_000, 5e-3
    table(f"Sinkhorn between {n:,} points, epsilon {epsilon}", "Method", "Marginal error", "Cost")
    runs = []
    for method in ("gwmatch", "OTT", "GeomLoss"):
        runs.append(run := isolated(_clouds, method, n, epsilon, options.seed, patience=400))
        row(method, "" if run.score is None else f"{run.score:.1e}", cost(run))
    ratio = min(run.seconds for run in runs[1:]) / runs[0].seconds
    verdict("2x faster", f"{ratio:.1f}x", ratio >= 2)


def _low_rank(method, kind, n, rank, seed):
    x, y = pair(kind, n, seed)

    def value(q, r, g):
        q, r, g = (np.asarray(part, float) for part in (q, r, g))
        return (
            q.sum(1) @ (x**2).sum(1)
            + r.sum(1) @ (y**2).sum(1)
            - 2 * ((x.T @ q) * (y.T @ r) / g).sum()
        )

    if method == "gwmatch":
        import gwmatch as gw

        def call():
            return gw.ot.low_rank(gw.ot.Cost.from_points(x, y), rank=rank).coupling

        call()
        return timed(call, lambda plan: value(plan.q, plan.r, plan.g))
    if method == "POT":
        from ot.lowrank import lowrank_sinkhorn

        settings = {
            "rank": rank,
            "init": "kmeans",
            "rescale_cost": False,
            "numItermax": 1000,
            "stopThr": TOL / n**0.5,
        }
        return timed(lambda: lowrank_sinkhorn(x, y, **settings), lambda parts: value(*parts))
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn_lr import LRSinkhorn

    solver, arrays = LRSinkhorn(rank), [jax.numpy.asarray(side, "float32") for side in (x, y)]
    run = jax.jit(lambda *xy: solver(LinearProblem(PointCloud(*xy)))).lower(*arrays).compile()
    return timed(
        lambda: jax.block_until_ready(run(*arrays)), lambda out: value(out.q, out.r, out.g)
    )


def factored(options):
    table(
        "Low-rank OT",
        "Clouds",
        "n",
        "Rank",
        "gwmatch",
        "POT",
        "OTT",
        "Speed-up",
        "Cost / best peer's",
    )
    ratios, costs = [], []
    for n, rank in ((5000, 10), (20_000, 30))[: 2 - options.quick]:
        for kind in KINDS:
            ours, *peers = runs = [
                isolated(_low_rank, m, kind, n, rank, options.seed)
                for m in ("gwmatch", "POT", "OTT")
            ]
            ratios.append(min(run.seconds for run in peers) / ours.seconds)
            costs.append(
                ours.score / min((run.score for run in peers if run.score), default=np.nan)
            )
            cells = (
                f"{run.score:.4g} in {run.seconds:.3g} s" if run.score else cost(run)
                for run in runs
            )
            row(kind, f"{n:,}", rank, *cells, f"{ratios[-1]:.0f}x", f"{costs[-1]:.3f}")
    verdict("20x faster", f"{min(ratios):.0f}x", min(ratios) >= 20)
    verdict("a cost no higher", f"{np.nanmax(costs):.3f}", np.nanmax(costs) <= 1)


def _exact(kind, n, even, seed):
    import ot

    import gwmatch as gw

    C, rng = cdist(*pair(kind, n, seed), "sqeuclidean"), np.random.default_rng(seed)
    a, b = np.full((2, n), 1 / n) if even else rng.dirichlet(np.ones(n), 2)
    gw.ot.exact(np.eye(3))
    calls = lambda: gw.ot.exact(C, a, b).value, lambda: ot.emd2(a, b, C, numItermax=10**9)
    return [timed(call, float) for call in calls]


def exact(options):
    table("Exact OT", "Clouds", "n", "Weights", "gwmatch", "POT", "Speed-up", "Values differ by")
    for n in (100, 1000, 4000)[: 3 - options.quick]:
        for kind, even in zip(KINDS, (True, False, False)):
            ours, theirs = isolated(_exact, kind, n, even, options.seed)
            times = (f"{run.seconds:.3g} s" for run in (ours, theirs))
            figures = (
                f"{theirs.seconds / ours.seconds:.1f}x",
                f"{abs(ours.score / theirs.score - 1):.0e}",
            )
            row(kind, f"{n:,}", "equal" if even else "random", *times, *figures)


def _features(kind, n, seed):
    import gwmatch as gw

    x, y = pair(kind, n, seed)
    epsilon = x.var(0).sum() + y.var(0).sum()
    calls = (
        lambda k=n: gw.ot.positive_sinkhorn(x[:k], y[:k], epsilon=epsilon),
        lambda k=n: gw.ot.sinkhorn(gw.ot.Cost.from_points(x[:k], y[:k]), epsilon=epsilon),
    )
    for call in calls:
        call(2100)
    return [timed(call, lambda r: r.value) for call in calls]


def _equitable(kind, n, seed):
    import gwmatch as gw

    x, y = pair(kind, n, seed)
    winds = np.random.default_rng(seed).normal(size=(5, x.shape[1]))
    winds *= 0.7 / np.linalg.norm(winds, axis=1, keepdims=True)
    costs = [cdist(x, y) - (y @ wind - (x @ wind)[:, None]) for wind in winds]
    gw.ot.equitable(costs, epsilon="auto")
    return [
        timed(lambda e=e: gw.ot.equitable(costs, epsilon=e), lambda r: r.value)
        for e in ("auto", None)
    ]


def shortcuts(options):
    """Two approximations, each beside what it approximates."""
    for measure, title, n, least in (
        (_features, "Positive features beside Sinkhorn", 40_000, 20),
        (_equitable, "Entropic equitable transport among 5 beside the linear program", 500, 10),
    ):
        n, gaps, ratios = n // 4 if options.quick else n, [], []
        table(
            f"{title}, n = {n:,}", "Clouds", "Approximate", "Full", "Speed-up", "Values differ by"
        )
        for kind in KINDS:
            quick, full = isolated(measure, kind, n, options.seed, patience=1200)
            gaps.append(abs(quick.score / full.score - 1))
            ratios.append(full.seconds / quick.seconds)
            row(
                kind,
                f"{quick.seconds:.3g} s",
                f"{full.seconds:.3g} s",
                f"{ratios[-1]:.0f}x",
                f"{gaps[-1]:.2%}",
            )
        verdict("within 1%", f"{max(gaps):.2%}", max(gaps) <= 0.01)
        verdict(f"{least}x faster", f"{min(ratios):.0f}x", min(ratios) >= least)
