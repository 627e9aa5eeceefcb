"""Rigid registration: a million points, parts in wholes, and scans that overlap."""

import time
import warnings

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.stats import special_ortho_group

from .harness import cost, isolated, needs_data, row, table, timed, verdict

SCANS = "scans/bunny.obj", "scans/igea.ply", "tosca/centaur1.off"


def sample(data, name, n, rng):
    """Points on a scan, at a root mean square radius of 1."""
    scan = trimesh.load(data / "meshes" / name, process=False)
    if len(getattr(scan, "faces", ())):
        points = trimesh.sample.sample_surface(scan, n, seed=int(rng.integers(2**31)))[0]
    else:
        points = rng.permutation(np.array(scan.vertices))[:n]
    centre = np.mean(scan.vertices, 0)
    return np.array(points - centre) / np.sqrt(np.var(scan.vertices, 0).sum())


def _million(data, n, noise, independent, options, seed):
    import gwmatch as gw

    rng = np.random.default_rng(seed)
    x, frame = sample(data, SCANS[0], n, rng), special_ortho_group.rvs(5, random_state=rng)[:3]
    order = rng.permutation(n)
    origins = sample(data, SCANS[0], n, rng) if independent else x[order]
    y = origins @ frame + noise * rng.normal(size=(n, 5)) + 3
    gw.match(x[:20_000], y[:20_000], **options)  # compiles

    def score(m):
        start = time.perf_counter()
        KDTree(x).query(x[order])
        seconds = time.perf_counter() - start
        oracle = KDTree(y).query(x @ frame + 3, workers=-1)[1]
        ours, best = (np.linalg.norm(origins[k] - x, axis=1).mean() for k in (m.indices, oracle))
        right = gw.metrics.node_accuracy(m, order.argsort())
        return right, len(set(m.indices)) == n, ours / best if best else 1.0, seconds

    return timed(lambda: gw.match(x, y, **options), score)


@needs_data
def registration(options):
    n = 100_000 if options.quick else 1_000_000
    columns = (
        "Exactly right",
        "One to one",
        "Error / nearest neighbours'",
        "Cost",
        "Time / k-d tree's",
    )
    table(f"{n:,} points of a scan against an isometric copy in 5-D", "Copy", *columns)
    spacing = 1.5 / n**0.5  # between neighbours
    for title, *case in (
        ("exact", 0, False, {}),
        ("noise of 0.1 spacings", 0.1 * spacing, False, {}),
        ("noise of 1 spacing", spacing, False, {}),
        ("independent samples", 0, True, {}),
        ("independent samples, `one_to_one=False`", 0, True, {"one_to_one": False}),
    ):
        run = isolated(_million, options.data, n, *case, options.seed, patience=900)
        right, paired, ratio, tree = run.score
        right = "" if case[1] else f"{right:.2%}"
        row(title, right, paired, f"{ratio:.2f}", cost(run), f"{run.seconds / tree:.1f}")


def _pot_partial(part, whole):
    import ot

    a, b = (np.full(len(side), 1 / len(side)) for side in (part, whole))
    a *= len(part) / len(whole)
    with warnings.catch_warnings(action="ignore"):
        A, B = cdist(part, part), cdist(whole, whole)
        costs = A / B.max(), B / B.max()
        return ot.gromov.partial_gromov_wasserstein(
            *costs, a, b, 0.99 * a.sum(), numItermax=100_000, tol=1e-6
        )


def _posed(points, rng):
    turn, order = Rotation.random(random_state=rng), rng.permutation(len(points))
    return turn.apply(points[order]) + rng.normal(size=3), turn, order


def cut(data, name, share, seed, n=3000):
    """A rotated part of a scan, the scan, and each point's place in it."""
    rng = np.random.default_rng(seed)
    whole = sample(data, name, n, rng)
    kept = np.argsort(whole @ rng.normal(size=3))[: round(share * n)]
    part, _, order = _posed(whole[kept], rng)
    return part, whole, kept[order]


def overlapping(data, name, share, seed, n=3000):
    """Two independent scans of n points, of which that share see the same region."""
    rng = np.random.default_rng(seed)
    total, way = round(n * (2 - share)), rng.normal(size=3)
    one, other = (sample(data, name, total, rng) for _ in range(2))
    target, turn, _ = _posed(other[np.argsort(other @ way)[-n:]], rng)
    return one[np.argsort(one @ way)[:n]], target, turn


@needs_data
def parts(options):
    import gwmatch as gw

    seeds = range(options.seed, options.seed + (2 if options.quick else 10))
    gw.match(*cut(options.data, SCANS[0], 0.5, 0)[:2], relax="target")

    def trials(case, name, share, score, **keywords):
        scores, times = [], []
        for seed in seeds:
            x, y, truth = case(options.data, name, share, seed)
            start = time.perf_counter()
            m = gw.match(x, y, **keywords)
            times.append(time.perf_counter() - start)
            scores.append(score(m, truth))
        return np.array(scores), f"{np.median(times):.2f} s"

    table("A cut into its whole", "Scan", "Cut", "Option", "Exactly right", "Worst", "Time")
    means = []
    for name in SCANS:
        for share, option in (
            (0.5, {"relax": "target"}),
            (0.7, {"relax": "target"}),
            (0.5, {"mass": 1}),
        ):
            right, seconds = trials(cut, name, share, gw.metrics.node_accuracy, **option)
            means.append(right.mean())
            row(name, f"{share:.0%}", *option, f"{right.mean():.1%}", f"{right.min():.1%}", seconds)
    verdict("90% exactly right", f"{min(means):.1%}", min(means) >= 0.9)
    part, whole, truth = cut(options.data, SCANS[0], 0.5, options.seed, 1000)
    right = gw.metrics.node_accuracy(_pot_partial(part, whole).argmax(1), truth)
    print(f"POT's partial solver on half of 1,000 points: {right:.1%}")

    def degrees(m, turn):
        return np.degrees((Rotation.from_matrix(m.transform().rotation) * turn.inv()).magnitude())

    table("Scans that overlap by 60%", "Scan", "Within 2 degrees", "Median error", "Time")
    shares = []
    for name in SCANS:
        errors, seconds = trials(overlapping, name, 0.6, degrees, mass=0.6)
        shares.append(np.mean(errors < 2))
        row(name, f"{(errors < 2).sum()} of {len(seeds)}", f"{np.median(errors):.2f}", seconds)
    verdict("9 of 10 within 2 degrees", f"{min(shares):.0%}", min(shares) >= 0.9)
