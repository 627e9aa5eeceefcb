"""Pairs that have nothing to do with each other, on which a match should say so."""

from functools import partial

import networkx as nx
import numpy as np
from scipy.spatial.distance import cdist

import gwmatch as gw

from . import alignment, cells, shapes


def _graphs(make, data, seed):
    return make(seed=seed), make(seed=seed + 1)


def _networks(names, data, seed):
    return [alignment.pair(name, data, seed)[0] for name in names]


def _bodies(names, data, seed):
    return [shapes.case(data, (name, name), seed).target for name in names]


def _vertices(names, data, seed):
    return [np.array(mesh.vertices) for mesh in _bodies(names, data, seed)]


def _clouds(kinds, shape, data, seed):
    rng = np.random.default_rng(seed)
    return [getattr(rng, kind)(size=shape) for kind in kinds]


def _matrices(shape, data, seed):
    clouds = _clouds(("uniform", "uniform"), shape, data, seed)
    return [gw.Space.from_matrix(cdist(x, x)) for x in clouds]


def _assays(names, data, seed):
    return [cells.load(data, name, seed)[0] for name in names]


def _slices(names, data, seed):
    return [np.load(data / f"slices/{name}.npz")["spatial"] for name in names]


def pairs():
    """Each as its name, and a function from the data's folder and a seed to the two inputs."""
    models = {
        "preferential": partial(nx.barabasi_albert_graph, 500, 3),
        "random": partial(nx.gnm_random_graph, 300, 2000),
        "small-world": partial(nx.watts_strogatz_graph, 400, 6, 0.2),
        "geometric": partial(nx.random_geometric_graph, 300, 0.12),
        "tree": partial(nx.random_labeled_tree, 500),
    }
    for name, make in models.items():
        yield f"two {name} graphs", partial(_graphs, make)
    yield "yeast to highschool", partial(_networks, ("yeast-05", "highschool-90"))
    for names in (("lion-01", "david0"), ("dog0", "michael3"), ("centaur0", "cat-03")):
        yield " to ".join(names), partial(_bodies, names)
        yield " to ".join(names) + ", as points", partial(_vertices, names)
    for shape in ((3000, 3), (200, 2), (500, 6), (1000, 50)):
        for kinds in (("normal", "uniform"), ("exponential", "laplace"), ("normal", "normal")):
            yield f"{kinds[0]} to {kinds[1]}, {shape}", partial(_clouds, kinds, shape)
    for shape in ((30, 3), (100, 5), (600, 20)):
        yield f"two matrices, {shape}", partial(_matrices, shape)
    for names in (("snare", "scgem"), ("pbmc", "snare")):
        yield " to ".join(names), partial(_assays, names)
    yield "cortex to tumour", partial(_slices, ("cortex-151507", "tumour-A1"))
