"""All pairs of a collection, beside POT and CAJAL on the same costs."""

import time
import warnings
from itertools import combinations

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import shortest_path

from .harness import isolated, needs_data, row, table, timed, verdict

NAMES = "neurons", "mutag", "bzr", "cox2", "ptc-mr"
PEER_PAIRS = 3000  # the peers' time and mean are taken on this many, drawn at random


def molecules(data, name, seed=None):
    """Graphs with the attribute "atom", and their classes. With a seed, each is renumbered."""

    def read(part):
        return np.loadtxt(
            data / "collections" / name / f"{name.upper().replace('-', '_')}_{part}.txt",
            int,
            delimiter=",",
        )

    owner, whole, rng = read("graph_indicator"), nx.Graph(), np.random.default_rng(seed)
    whole.add_nodes_from((k + 1, {"atom": str(atom)}) for k, atom in enumerate(read("node_labels")))
    whole.add_edges_from(read("A").tolist())
    graphs = []
    for k in np.unique(owner):
        nodes, graph = np.flatnonzero(owner == k) + 1, nx.Graph()
        nodes = (nodes if seed is None else rng.permutation(nodes)).tolist()
        graph.add_nodes_from((node, whole.nodes[node]) for node in nodes)
        graph.add_edges_from(whole.edges(nodes))
        graphs.append(graph)
    return graphs, read("graph_labels")


def inputs(data, name, seed):
    """What gwmatch is given, and the cost matrices that the peers are given."""
    import gwmatch as gw

    if name == "neurons":
        rng, costs = np.random.default_rng(seed), []
        for cost in np.load(data / "collections/neurons/geodesic.npy").astype(float):
            order = rng.permutation(len(cost))
            costs.append(np.ascontiguousarray(cost[order][:, order]))
        return (lambda: [gw.Space.from_matrix(cost) for cost in costs]), costs
    graphs = molecules(data, name, seed)[0]
    return (lambda: graphs), [shortest_path(nx.to_scipy_sparse_array(g)) for g in graphs]


def _drawn(count, seed):
    pairs = np.array(list(combinations(range(count), 2)))
    return np.random.default_rng(seed).permutation(pairs)[:PEER_PAIRS]


def _ours(data, name, seed, threads):
    import torch

    import gwmatch as gw

    torch.set_num_threads(threads)
    items, costs = inputs(data, name, seed)
    gw.pairwise_distances(items()[:60])
    drawn = _drawn(len(costs), seed)
    run = timed(lambda: gw.pairwise_distances(items()), lambda matrix: matrix[*drawn.T].mean())
    return run._replace(seconds=run.seconds / (len(costs) * (len(costs) - 1) / 2))


def pot(A, B, a=None, b=None):
    import ot

    with warnings.catch_warnings(action="ignore"):
        return max(ot.gromov.gromov_wasserstein2(A, B, a, b, symmetric=True), 0) ** 0.5


def _peer(peer, data, name, seed):
    from cajal.gw_cython import GW_cell, gw_cython_core
    from threadpoolctl import threadpool_limits

    costs = inputs(data, name, seed)[1]
    cells = [GW_cell(cost, np.full(len(cost), 1 / len(cost))) for cost in costs]
    parts = [(c.dmat, c.distribution, c.dmat_dot_dist, c.cell_constant) for c in cells]
    drawn = _drawn(len(costs), seed)

    def call():
        if peer == "POT":
            return [pot(costs[i], costs[j]) for i, j in drawn]
        return [2 * gw_cython_core(*parts[i], *parts[j])[1] for i, j in drawn]  # it halves them

    pot(costs[0], costs[1])
    with threadpool_limits(1):
        run = timed(call, np.mean)
    return run._replace(seconds=run.seconds / len(drawn))


def _accuracy(matrix, classes):
    """Of leave-one-out nearest neighbours; tied neighbours share the vote."""
    matrix = matrix + np.diag(np.full(len(matrix), np.inf))
    tied = matrix <= matrix.min(1, keepdims=True) + 1e-6 * np.median(matrix)
    return np.mean((tied * (classes == classes[:, None])).sum(1) / tied.sum(1))


@needs_data
def pairs(options):
    import ot

    import gwmatch as gw

    data, seed = options.data, options.seed
    columns = "gwmatch", "POT", "CAJAL", "Speed-up", "On two cores", "Relabelled at 0"
    table("All pairs: mean distance, and time per pair on one core", "Collection", *columns)
    for name in (name for name in NAMES if (data / "collections" / name).exists()):
        one, two = (isolated(_ours, data, name, seed, threads, patience=300) for threads in (1, 2))
        peers = [isolated(_peer, peer, data, name, seed, patience=300) for peer in ("POT", "CAJAL")]
        copies = zip(inputs(data, name, seed)[0](), inputs(data, name, seed + 1)[0]())
        zeros = np.mean([gw.distance(*pair) == 0 for pair in copies])
        cells = (f"{run.score:.4g} in {1e6 * run.seconds:.0f} µs" for run in (one, *peers))
        fastest = min(
            peer.seconds for peer in peers
        )  # which is credited with a perfect second core
        ratios = fastest / one.seconds, fastest / 2 / two.seconds
        row(name, *cells, *(f"{ratio:.2f}x" for ratio in ratios), f"{zeros:.1%}")
    graphs, classes = molecules(data, "mutag", seed)
    costs, theirs = inputs(data, "mutag", seed)[1], np.zeros((len(graphs),) * 2)
    atoms = [np.array([atom for _, atom in graph.nodes("atom")]) for graph in graphs]
    for i, j in combinations(range(len(graphs)), 2):
        linear = 1.0 * (atoms[i][:, None] != atoms[j])
        loss = ot.gromov.fused_gromov_wasserstein2(linear, costs[i], costs[j], symmetric=True)
        theirs[i, j] = theirs[j, i] = max(loss, 0) ** 0.5
    right = [
        _accuracy(m, classes) for m in (gw.pairwise_distances(graphs, features="atom"), theirs)
    ]
    verdict(
        "fused mutag, as accurate as POT", f"{right[0]:.1%}, {right[1]:.1%}", right[0] >= right[1]
    )


@needs_data
def capod(options):
    """POT takes half a minute a pair. So it is timed on a few, and is credited with every shape
    that gwmatch gets right; the others it decides itself."""
    import gwmatch as gw

    paths = sorted((options.data / "collections/capod").glob("*/*.obj"))
    classes = np.array([path.parent.name for path in paths])
    spaces = [gw.read(path) for path in paths]
    costs = [(space.cost.dense().numpy(), space.weights.numpy()) for space in spaces]
    costs = [((cost + cost.T) / 2, weights) for cost, weights in costs]

    def peer(i, j):
        return pot(costs[i][0], costs[j][0], costs[i][1], costs[j][1])

    gw.pairwise_distances(spaces[::12])
    start = time.perf_counter()
    ours = gw.pairwise_distances(spaces)
    seconds = (time.perf_counter() - start) / (len(paths) * (len(paths) - 1) / 2)
    drawn, start = (
        _drawn(len(paths), options.seed)[: 3 if options.quick else 16],
        time.perf_counter(),
    )
    theirs = [peer(i, j) for i, j in drawn]
    their_seconds = (time.perf_counter() - start) / len(drawn)
    closest = (ours + np.diag(np.full(len(paths), np.inf))).argmin(1)
    wrong, mended = np.flatnonzero(classes[closest] != classes), 0
    for i in wrong:
        rival, kin = peer(i, closest[i]), np.flatnonzero(classes == classes[i])
        kin = [j for j in kin if j != i and gw.lower_bound(spaces[i], spaces[j]) < rival]
        mended += any(peer(i, j) < rival for j in kin)
    right = [1 - (len(wrong) - count) / len(paths) for count in (0, mended)]
    table(
        "capod", "Method", "Nearest neighbour right", f"Mean of {len(drawn)} pairs", "Time per pair"
    )
    row("gwmatch", f"{right[0]:.1%}", f"{ours[*drawn.T].mean():.4g}", f"{seconds:.3f} s")
    row("POT", f"{right[1]:.1%}", f"{np.mean(theirs):.4g}", f"{their_seconds:.1f} s")
    verdict("as accurate as POT", f"{right[0]:.1%}, {right[1]:.1%}", right[0] >= right[1])
    verdict("10x faster", f"{their_seconds / seconds:.0f}x", their_seconds >= 10 * seconds)
