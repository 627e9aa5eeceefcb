import networkx as nx
import numpy as np
from scipy.stats import special_ortho_group


def box(n=40, seed=0):
    return np.random.default_rng(seed).random((n, 3)) * [3, 2, 1]


def moved(x, seed=1):
    """A shuffled, rotated copy, and each row's position in it."""
    rng = np.random.default_rng(seed)
    truth, y = rng.permutation(len(x)), np.empty(x.shape)
    y[truth] = x @ special_ortho_group.rvs(x.shape[1], random_state=rng)
    return y, truth


def shuffled(graph, seed=1):
    """The same labelled graph, with its nodes and edges in another order."""
    rng, copy = np.random.default_rng(seed), type(graph)()
    nodes, edges = list(graph.nodes(data=True)), list(graph.edges(data=True))
    copy.add_nodes_from(nodes[k] for k in rng.permutation(len(nodes)))
    copy.add_edges_from(edges[k] for k in rng.permutation(len(edges)))
    return copy


def is_isomorphism(source, target, mapping):
    return nx.utils.graphs_equal(
        nx.relabel_nodes(type(source)(source.edges()), mapping), type(target)(target.edges())
    )


def loss_by_definition(A, B, plan):
    gaps = np.asarray(A, float)[:, None, :, None] - np.asarray(B, float)[None, :, None, :]
    return np.einsum("ijkl,ij,kl", gaps**2, *[np.asarray(plan, float)] * 2)


def assert_valid(result, a=None, b=None):
    plan = np.asarray(result.coupling.dense(), float)
    assert plan.min() >= 0
    for sums, due in ((plan.sum(1), a), (plan.sum(0), b)):
        assert abs(sums - (1 / len(sums) if due is None else due / np.sum(due))).sum() < 1e-4
    assert 0 <= result.loss < np.inf
    assert result.marginal_error < 1e-4
