"""Graph alignment: accuracy on public networks, speed beside the peers, and scale."""

import time

import numpy as np
from scipy.optimize import linear_sum_assignment, quadratic_assignment
from scipy.sparse import csr_array

from . import networks
from .harness import cost, isolated, row, table, timed, verdict

CEILINGS = {"05": 83.2, "10": 80.9, "15": 78.9, "20": 77.1, "25": 75.1}
SINGLES = ["arenas", "celegans", "euroroad", "facebook", "grqc", "netscience", "gnutella31"]
GENERATED = {"road (generated)": (6000, 2.6), "power (generated)": (5000, 2.25)}
CHANGES = [-0.05, -0.1, -0.25, 0.1]


def pair(name, data, seed, change=-0.05):
    """Source, shuffled target, each source node's partner (-1 if unknown), and match's keywords."""
    rng, known, keywords = np.random.default_rng(seed), None, {}

    def load(file, n=None):
        return networks.load(data / "graphs" / file, n)

    if name.startswith("yeast"):
        A, B = (load(f"yeast/yeast-{level}.edges", 1004) for level in ("00", name[-2:]))
    elif name.startswith("highschool"):
        A, B = (load(f"highschool/highschool-{level}.edges", 327) for level in ("100", name[-2:]))
    elif name == "acm-dblp":
        A, B = load("acm-dblp/acm.edges", 9872), load("acm-dblp/dblp.edges", 9916)
        known = np.loadtxt(data / "graphs/acm-dblp/truth.txt", int)
    elif name.startswith("douban"):
        A, B = load("douban/offline.edges", 1118), load("douban/online.edges", 3906)
        known = np.loadtxt(data / "graphs/douban/truth.txt", int)[:, ::-1]
    else:
        if name in SINGLES:
            A = load(f"single/{name}.{'txt' if name == 'gnutella31' else 'edges'}")
        else:
            A = (
                networks.road(*GENERATED[name], rng)
                if name in GENERATED
                else networks.random(int(name), 10, rng)
            )
        B = networks.perturbed(A, change, rng)
    B, truth = networks.shuffled(B, rng)
    if name == "acm-dblp":
        x, y = (np.load(data / f"graphs/acm-dblp/{side}-features.npy") for side in ("acm", "dblp"))
        keywords["features"] = x, y[np.argsort(truth)]
    if known is not None:
        partners, truth = truth[known[:, 1]], np.full(A.shape[0], -1)
        truth[known[:, 0]] = partners
    if name.endswith("anchors"):
        given = rng.permutation(len(truth))[: len(truth) // 5]
        keywords["anchors"] = dict(zip(given, truth[given]))
    return A, B, truth, keywords


def gwmatch(A, B):
    import gwmatch as gw

    gw.match(*(networks.road(500, 2.5, np.random.default_rng(seed)) for seed in (0, 1)))
    return lambda: gw.match(A, B).indices


def convex_faq(A, B, steps=100):
    """Frank-Wolfe on `|A P - P B|^2` from the flat plan, then FAQ; products are sparse."""
    n = A.shape[0]

    def vertex(gain):
        return csr_array((np.ones(n), linear_sum_assignment(gain, maximize=True)), (n, n))

    def call():
        plan = np.full((n, n), 1 / n)
        residual = A @ plan - plan @ B
        for _ in range(steps):
            goal = vertex(residual @ B - A @ residual)
            change = (A @ goal - goal @ B).toarray() - residual
            t = np.clip(-np.vdot(residual, change) / np.vdot(change, change), 0, 1)
            plan, residual = plan + t * (goal.toarray() - plan), residual + t * change
        gain = A @ plan @ B
        for _ in range(30):
            goal = vertex(gain)
            move, change = goal.toarray() - plan, (A @ goal @ B).toarray() - gain
            slope, curvature = 2 * np.vdot(gain, move), np.vdot(change, move)
            t = min(-slope / (2 * curvature), 1) if curvature < 0 else 1
            plan, gain = plan + t * move, gain + t * change
            if t * np.linalg.norm(move) < 0.03 * n**0.5:  # SciPy's rule
                break
        return vertex(plan).indices

    return call


def scipy_faq(A, B):
    A, B = A.toarray(), B.toarray()
    return lambda: quadratic_assignment(A, B, options={"maximize": True}).col_ind


def pot_gw(A, B):
    from ot.gromov import gromov_wasserstein

    A, B = A.toarray(), B.toarray()
    return lambda: linear_sum_assignment(gromov_wasserstein(A, B), maximize=True)[1]


def pot_bapg(A, B):
    """Its default step and 1,000 iterations are replaced by a tuned step and 300."""
    from ot.gromov import BAPG_gromov_wasserstein as bapg

    A, B = A.toarray().astype(np.float32), B.toarray().astype(np.float32)
    return lambda: linear_sum_assignment(
        np.nan_to_num(bapg(A, B, epsilon=0.1, max_iter=300)), maximize=True
    )[1]


def measure(method, name, data, seed):
    A, B, truth, _ = pair(name, data, seed)
    return timed(
        method(A, B), lambda found: (networks.conserved(A, B, found), np.mean(found == truth))
    )


def _scores(name, options, change=-0.05, runs=5):
    """Means of: edges conserved and nodes right, in %; of confident nodes the % right, and their
    % of the right ones; seconds."""
    import gwmatch as gw

    scores = []
    for seed in range(options.seed, options.seed + (1 if options.quick else runs)):
        A, B, truth, keywords = pair(name, options.data, seed, change)
        start = time.perf_counter()
        m = gw.match(A, B, **keywords)
        seconds, known = time.perf_counter() - start, truth >= 0
        known[list(keywords.get("anchors", ()))] = False
        right, sure = (m.indices == truth)[known], m.confidence[known] > 0.9
        edges = networks.conserved(A, B, m.indices) / networks.conserved(A, B, truth)
        scores.append([edges, right.mean(), right[sure].sum(), sure.sum(), right.sum(), seconds])
    edges, right, both, sure, total, seconds = np.mean(scores, 0)
    return 100 * edges, 100 * right, 100 * both / max(sure, 1e-9), 100 * both / total, seconds


def graphs(options):
    if options.data is None:
        return print("\nThe suite 'graphs' needs --data.")
    gwmatch(None, None)
    columns = (
        "Edges, % of the true map's",
        "Nodes right, %",
        "Confident nodes right, %",
        "Their share of the right, %",
    )
    table("Networks", "Pair", *columns, "Time")
    found, thinned = {}, [*SINGLES, *GENERATED]
    real = [f"yeast-{level}" for level in CEILINGS] + ["highschool-95", "highschool-80", "acm-dblp"]
    real += ["douban", "douban, 20% anchors"] * (options.data / "graphs/douban").exists()
    for name in [*real, *thinned]:
        edges, *shares, seconds = found[name] = _scores(name, options)
        row(name, f"{edges:.2f}", *(f"{share:.1f}" for share in shares), f"{seconds:.2f} s")
    print()
    worst = min(found[f"yeast-{level}"][0] for level in CEILINGS)
    verdict("yeast conserves 99.95% of its edges", f"{worst:.3f}%", worst >= 99.95)
    gap = max(ceiling - found[f"yeast-{level}"][1] for level, ceiling in CEILINGS.items())
    verdict("yeast within 1.5 points of the ceiling", f"{gap:.2f}", gap <= 1.5)
    worst = min(found[name][0] for name in thinned)
    verdict("98% of the true map's edges with 5% dropped", f"{worst:.2f}%", worst >= 98)
    verdict("75% of acm-dblp", f"{found['acm-dblp'][1]:.1f}%", found["acm-dblp"][1] >= 75)
    short = [name for name, score in found.items() if score[2] < 95 or score[3] < 75]
    verdict("confident nodes: 95% right, 75% of the right", "; ".join(short) or "all", not short)


def noise(options):
    if options.data is None:
        return print("\nThe suite 'noise' needs --data.")
    title = "More noise: edges conserved, as % of the true map's / % of nodes right"
    table(title, "Network", *(f"{change:+.0%} edges" for change in CHANGES[1:]))
    for name in [*SINGLES, *GENERATED]:
        scores = (_scores(name, options, change, runs=1) for change in CHANGES[1:])
        row(name, *(f"{edges:.1f} / {right:.1f}" for edges, right, *_ in scores))


def rivals(options):
    if options.data is None:
        return print("\nThe suite 'rivals' needs --data.")
    methods = gwmatch, convex_faq, scipy_faq, pot_gw, pot_bapg
    names = "gwmatch", "Convex-start FAQ", "SciPy FAQ", "POT GW", "POT BAPG"
    table("Edges conserved, time and peak memory", "Pair", *names, "Speed-up on convex-start FAQ")
    speedups, margins = [], []
    for name in ("yeast-05", "yeast-25", "highschool-95", "arenas", "euroroad"):
        runs = [isolated(measure, method, name, options.data, options.seed) for method in methods]
        speedups.append(runs[1].seconds / runs[0].seconds)
        margins.append(runs[0].score[0] - (runs[1].score or [0])[0])
        cells = ((f"{run.score[0]:,} in " if run.score else "") + cost(run) for run in runs)
        row(name, *cells, f"{speedups[-1]:.0f}x")
    print()
    verdict("20x convex-start FAQ", f"{min(speedups):.0f}x", min(speedups) >= 20)
    verdict("at least as many edges", f"{min(margins):+}", min(margins) >= 0)


def million(options):
    table("Scale, with 5% of edges dropped", "Network", "Nodes right", "Time and peak memory")
    runs = {}
    for name in ["100000", "1000000", *["gnutella31"] * bool(options.data)]:
        runs[name] = isolated(measure, gwmatch, name, options.data, options.seed, patience=3600)
        title = f"{int(name):,} nodes of mean degree 10" if name.isdigit() else name
        row(title, f"{runs[name].score[1]:.2%}", cost(runs[name]))
    large, growth = runs["1000000"], runs["1000000"].seconds / runs["100000"].seconds
    print()
    verdict("95% of a million nodes", f"{large.score[1]:.2%}", large.score[1] >= 0.95)
    verdict("under 8 GB", f"{large.megabytes:,.0f} MB", large.megabytes < 8000)
    verdict("time grows at most 15x", f"{growth:.1f}x", growth <= 15)
