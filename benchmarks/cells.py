"""Multimodal data: the same kinds of cell measured in two ways."""

import warnings

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.stats import special_ortho_group

from . import lowrank
from .harness import cost, isolated, needs_data, row, table, timed, verdict

SIDES = {
    "snare": ("atac.npy", "rna.npy"),
    "scgem": ("expression.txt", "methylation.txt"),
    "scgem-partial": ("expression.txt", "methylation.txt"),
    "pbmc": ("atac.txt", "rna.txt"),
}
PRICE = 0.3  # of unbalanced marginals, where costs have a size of 1


def load(data, name, seed):
    """Rows at unit length, and the target shuffled; the labels of both, and the shuffle."""
    paths = [data / "cells" / name / side for side in SIDES[name]]
    x, y = (np.load(path) if path.suffix == ".npy" else np.loadtxt(path) for path in paths)
    x, y = (t / np.linalg.norm(t, axis=1, keepdims=True) for t in (x, y))
    files = (
        p.with_name("labels.txt" if name == "snare" else f"{p.stem}-labels.txt") for p in paths
    )
    kinds, other = (np.array(path.read_text().split()) for path in files)
    order = np.random.default_rng(seed).permutation(len(y))
    return x, y[order], kinds, other[order], order


def ours(x, y, unbalanced):
    import gwmatch as gw

    return gw.match(x, y, unbalanced=PRICE if unbalanced else None).coupling.dense()


def scot(x, y, unbalanced, k=110, epsilon=1e-3):
    """Hops between nearest neighbours by correlation, then entropic GW in POT."""
    import ot
    from sklearn.neighbors import kneighbors_graph

    costs = []
    for side in (x, y):
        count = min(k, len(side) // 5)
        hops = dijkstra(
            kneighbors_graph(side, count, metric="correlation", include_self=True), False
        )
        hops[np.isinf(hops)] = hops[np.isfinite(hops)].max()
        costs.append(hops / hops.max())
    with warnings.catch_warnings(action="ignore"):
        if unbalanced:
            solve = ot.gromov.unbalanced_co_optimal_transport
            return solve(
                *costs, reg_marginals=PRICE, epsilon=epsilon, max_iter=20, max_iter_ot=100
            )[0]
        return ot.gromov.entropic_gromov_wasserstein(
            *costs, epsilon=epsilon, max_iter=100, tol=1e-6
        )


def measure(method, data, name, seed, unbalanced=False):
    from gwmatch import metrics

    x, y, kinds, other, order = load(data, name, seed)
    method(x[::3], y[::3], unbalanced)

    def score(plan):
        classes = np.unique(other)
        voted = classes[(plan @ (other[:, None] == classes)).argmax(1)]
        labels = metrics.label_transfer_accuracy(voted, kinds, among=classes)
        if len(x) != len(y):
            return labels, None, None
        plan, paired = plan[:, order.argsort()].astype(float), y[order.argsort()]
        there, back = (p @ t / p.sum(1, keepdims=True) for p, t in ((plan, paired), (plan.T, x)))
        return labels, metrics.foscttm(there, paired), metrics.foscttm(back, x)

    return timed(lambda: method(x, y, unbalanced), score)


@needs_data
def cells(options):
    """The peer runs on one shuffle: its start is the flat plan, which no shuffle changes."""
    seeds = range(options.seed, options.seed + (1 if options.quick else 5))
    columns = "Labels right", "FOSCTTM", "The other way", "Time"
    table("Cells", "Data", "Marginals", "Method", *columns)
    found = {}
    for name in SIDES:
        for unbalanced in (False, True)[: 1 + (name in ("scgem-partial", "pbmc"))]:
            for method, title, tries in ((ours, "gwmatch", seeds), (scot, "POT", seeds[:1])):
                arguments = method, options.data, name
                runs = [isolated(measure, *arguments, s, unbalanced, patience=900) for s in tries]
                labels, *both = np.mean(np.array([run.score for run in runs], float), 0)
                seconds = np.median([run.seconds for run in runs])
                found[name, title] = both[0], seconds
                figures = ("" if np.isnan(value) else f"{value:.4f}" for value in both)
                kind = "unbalanced" if unbalanced else "exact"
                row(name, kind, title, f"{labels:.1%}", *figures, f"{seconds:.2f} s")
    for name, most in (("snare", 0.150), ("scgem", 0.191)):
        value = found[name, "gwmatch"][0]
        verdict(f"FOSCTTM at most {most:.3f} on {name}", f"{value:.4f}", value <= most)
    ratio = found["snare", "POT"][1] / found["snare", "gwmatch"][1]
    verdict("20x faster on snare", f"{ratio:.0f}x", ratio >= 20)


def _atlas_run(data, n, seed):
    import gwmatch as gw

    x, y, _, _, order = load(data, "snare", seed)
    rng = np.random.default_rng(seed)
    drawn, shuffle = rng.integers(len(x), size=n), rng.permutation(n)
    x, y = (
        (side[drawn] + 0.05 * side.std(0) * rng.normal(size=(n, side.shape[1]))).astype("f4")
        for side in (x, y[order.argsort()])
    )
    gw.match(x[:3000], y[:3000])

    def score(m):
        return gw.metrics.foscttm(m.pull(y[shuffle])[:2000], y[:2000])

    return timed(lambda: gw.match(x, y[shuffle]), score, once=True)


@needs_data
def atlas(options):
    table("Cells drawn from snare, with noise", "Cells", "FOSCTTM", "Cost")
    for n in (2000, 100_000, 1_000_000)[: 2 if options.quick else 3]:
        run = isolated(_atlas_run, options.data, n, options.seed, patience=600)
        row(f"{n:,}", f"{run.score:.3f}", cost(run))


def mixture(seed, sizes=(30_000, 28_000), dim=50):
    """Two samples of 8 unequal clusters of distinct shapes, one rotated; each with its labels."""
    rng = np.random.default_rng(seed)
    shares, centres = rng.dirichlet(np.full(8, 3.0)), rng.normal(size=(8, dim))
    widths = rng.uniform(0.9, 2.4, (8, 1)) * np.arange(1, dim + 1) ** -rng.uniform(0.1, 0.6, (8, 1))
    shapes = special_ortho_group.rvs(dim, 8, rng) * widths[..., None]
    sides = []
    for n in sizes:
        labels, x = rng.choice(8, n, p=shares), rng.normal(size=(n, dim))
        for k in range(8):
            x[labels == k] = x[labels == k] @ shapes[k] + centres[k]
        x = (x - x.mean(0)) @ special_ortho_group.rvs(dim, random_state=rng)
        sides += [x / (2 * np.linalg.norm(x, axis=1).max()), labels]
    return sides


def _cluster_run(rank, steps, seed):
    import gwmatch as gw

    x, kinds, y, other = mixture(seed)
    if rank is None:
        gw.match(x[:3000], y[:2800])
        call = lambda: gw.match(x, y).transfer_labels(other)  # noqa: E731
    else:
        solve = lowrank.ott(x, y, rank, steps)

        def call():
            q, r, g = map(np.asarray, solve())
            return (q / g @ (r.T @ np.eye(8)[other])).argmax(1)

    return timed(call, lambda labels: gw.metrics.label_transfer_accuracy(labels, kinds))


def clusters(options):
    settings = (20, 100), (20, 1000)
    titles = (f"OTT, rank {rank}, {steps:,} steps" for rank, steps in settings)
    table("Labels between 30,000 and 28,000 points in 50-D", "Seed", "gwmatch", *titles)
    results = []
    for seed in range(options.seed, options.seed + (1 if options.quick else 2)):
        runs = [isolated(_cluster_run, *s, seed, patience=900) for s in ((None, 0), *settings)]
        results.append([(run.score, run.seconds) for run in runs])
        row(seed, *(f"{run.score:.1%} in {cost(run)}" for run in runs))
    (right, seconds), *peers = np.mean(results, 0)
    best, its_seconds = max(peers, key=lambda peer: peer[0])
    verdict("as accurate as OTT's best", f"{right:.1%}, {best:.1%}", right >= best)
    verdict("50x faster than that", f"{its_seconds / seconds:.0f}x", its_seconds >= 50 * seconds)
