"""Graph partitions with the true number of groups, by adjusted mutual information."""

import warnings

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from .harness import cost, isolated, needs_data, row, table, timed, verdict

TARGETS = "email-eu", "football", "polbooks", "polblogs", "cora"
OTHERS = "amazon", "village", "wikicats", "contacts (generated)", "heavy tails (generated)"


def planted(n, k, degree, inside, tail, seed):
    """A block model with unequal groups, and degrees with that Pareto tail."""
    rng = np.random.default_rng(seed)
    groups = np.sort(rng.choice(k, n, p=rng.dirichlet(np.full(k, 8.0))))
    mass, count = (1 + rng.pareto(tail, n)).clip(max=n**0.5).cumsum(), n * degree // 2
    tails = np.searchsorted(mass, rng.random(count) * mass[-1])
    bounds = np.r_[0, mass][np.searchsorted(groups, np.arange(k + 1))]
    near = rng.uniform(bounds[groups[tails]], bounds[groups[tails] + 1])
    anywhere = rng.random(count) * mass[-1]
    heads = np.searchsorted(mass, np.where(rng.random(count) < inside, near, anywhere))
    return np.c_[tails, heads], groups


def load(data, name, seed):
    """A shuffled adjacency matrix without loops, and the true groups."""
    folder = data and data / "communities"
    if name.startswith("contacts"):
        edges, groups = planted(250, 10, 90, 0.35, 6, seed)
    elif name.startswith("heavy"):
        edges, groups = planted(5000, 6, 7, 0.7, 1.6, seed)
    elif name == "million":
        edges, groups = planted(10**6, 10, 10, 0.7, 2, seed)
    elif (folder / f"{name}.gml").exists():
        graph = nx.convert_node_labels_to_integers(nx.read_gml(folder / f"{name}.gml", label="id"))
        edges, groups = np.array(list(graph.edges())), np.array([g for _, g in graph.nodes("gt")])
    else:
        edges, listed = (np.loadtxt(folder / f"{name}.{end}", int) for end in ("edges", "labels"))
        groups = listed[listed[:, 0].argsort(), 1]
    place = np.random.default_rng(seed).permutation(len(groups)).astype(np.int32)
    edges = place[edges[edges[:, 0] != edges[:, 1]]]
    arcs = csr_array((np.ones(len(edges)), edges.T), (len(groups),) * 2)
    return ((arcs + arcs.T) > 0).astype(float), groups[place.argsort()]


def ours(graph, k, seed):
    import gwmatch as gw

    return gw.cluster(graph, k, seed=seed).labels


def leiden(graph, k, seed):
    import igraph
    import leidenalg

    edges = [(u, v) for u, v in zip(*graph.nonzero()) if u < v]
    kind = leidenalg.ModularityVertexPartition
    return leidenalg.find_partition(igraph.Graph(graph.shape[0], edges), kind, seed=seed).membership


def spectral(graph, k, seed):
    from sklearn.cluster import spectral_clustering

    return spectral_clustering(graph, n_clusters=k, random_state=seed)


def pot(graph, k, seed):
    from ot.gromov import semirelaxed_gromov_wasserstein as solve

    return solve(graph.toarray(), np.eye(k), G0="spectral", random_state=seed).argmax(1)


def measure(method, data, name, seeds):
    from sklearn.metrics import adjusted_mutual_info_score

    warnings.simplefilter("ignore")
    method(load(data, "heavy", 0)[0][:300, :300], 3, 0)
    scores, found = [], None
    for seed in seeds:
        graph, groups = load(data, name, seed)

        def call(graph=graph, k=len(set(groups)), seed=seed):  # noqa: B008
            return method(graph, k, seed)

        found = found or timed(call, lambda labels: None, once=True)
        scores.append(adjusted_mutual_info_score(groups, call()))
    return found._replace(score=np.mean(scores))


@needs_data
def communities(options):
    seeds = range(options.seed, options.seed + (1 if options.quick else 3))
    table("Communities", "Network", "gwmatch", "Leiden", "Spectral", "POT")
    scores = {}
    for name in (*TARGETS, *OTHERS):
        if name in OTHERS[:3] and not (options.data / f"communities/{name}.edges").exists():
            continue
        runs = [
            isolated(measure, m, options.data, name, seeds) for m in (ours, leiden, spectral, pot)
        ]
        scores[name] = [run.score or 0 for run in runs]
        row(name, *(f"{r.score:.3f} in {r.seconds:.2g} s" if r.score else cost(r) for r in runs))
    mean = np.mean([scores[name][0] for name in TARGETS])
    behind = max(max(scores[name][1:]) - scores[name][0] for name in TARGETS)
    verdict("mean at least 0.66", f"{mean:.3f}", mean >= 0.66)
    verdict("at most 0.02 behind the best peer", f"{behind:.3f}", behind <= 0.02)
    if not options.quick:
        run = isolated(measure, ours, None, "million", seeds[:1], patience=600)
        verdict("a million nodes in 4 GB", f"{run.score:.3f} in {cost(run)}", run.megabytes < 4000)
