"""The public calls on generated inputs, and the peers of those that have one."""

import contextlib
import io
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist


def cloud(n, dim, rng):
    """A bent sheet of uneven density, in `dim` dimensions."""
    u, frame = rng.beta(2, 3, (n, 2)) * [3, 2], np.random.default_rng(dim).normal(size=(2, dim))
    return np.sin(u @ frame) + 0.01 * rng.normal(size=(n, dim))


class Inputs:
    def __init__(self, n, seed, folder):
        self.n, self.seed, self.folder = n, seed, folder
        self.rng = rng = np.random.default_rng(seed)
        self.x, self.y = cloud(n, 3, rng), cloud(n, 3, rng)
        self.copy = rng.permutation(self.x + 1e-3 / n**0.5 * rng.normal(size=(n, 3)))[:, [1, 2, 0]]

    @cached_property
    def graphs(self):
        import networkx as nx

        graph, other = nx.powerlaw_cluster_graph(self.n, 3, 0.3, self.seed), nx.empty_graph(self.n)
        edges = self.rng.permutation(self.n)[np.array(list(graph.edges))]
        other.add_edges_from(self.rng.permutation(edges)[: len(edges) * 19 // 20].tolist())
        return graph, other

    @cached_property
    def adjacency(self):
        import networkx as nx

        return [nx.to_scipy_sparse_array(graph, dtype=float) for graph in self.graphs]

    @cached_property
    def matching(self):
        import gwmatch as gw

        return gw.match(self.x, self.copy)

    def mesh(self, side):
        import trimesh

        u, v = np.meshgrid(*[np.linspace(0, 1, round(self.n**0.5))] * 2)
        corner = np.arange(u.size).reshape(u.shape)[:-1, :-1].ravel()
        faces = (corner[:, None] + [0, 1, len(u), 1, len(u) + 1, len(u)]).reshape(-1, 3)
        points = np.stack([u * (2 + v), v, np.sin(5 * u * v + side / 3) / 3], 2).reshape(-1, 3)
        return trimesh.Trimesh(points, faces, process=False)

    def items(self):
        """As many small clouds as have n / 2 pairs."""
        return [cloud(30, 3, self.rng) for _ in range(round(self.n**0.5))]

    def path(self, name):
        """Of an input, written in the form that its name says."""
        import networkx as nx

        path = Path(self.folder, name)
        if path.suffix == ".xyz":
            np.savetxt(path, getattr(self, path.stem), "%.6f")
        elif path.suffix == ".edges":
            nx.write_edgelist(self.graphs[0], path, data=False)
        elif path.suffix == ".npz":
            self.matching.save(path)
        else:
            self.mesh(0).export(path)
        return path


def _command(*words):
    from gwmatch.cli import main

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert not main(list(map(str, words)))


def ours(data):
    """Each makes its inputs, and returns the call to time. Quadratic ones stop at some size."""
    import torch
    from anndata import AnnData
    from torch_geometric.data import Data

    import gwmatch as gw

    n, x, y, rng, out = data.n, data.x, data.y, data.rng, partial(Path, data.folder)
    cost, ot = gw.ot.Cost.from_points(x, y), gw.ot

    def pyg():
        return (
            Data(None, torch.tensor(np.array(A.nonzero())).long(), num_nodes=n)
            for A in data.adjacency
        )

    def modalities():
        return AnnData(cloud(n, 20, rng)), AnnData(cloud(n * 9 // 10, 12, rng))

    linear = {
        "match, copies": lambda: partial(gw.match, x, data.copy),
        "match, tensors": lambda: partial(gw.match, torch.tensor(x), torch.tensor(data.copy)),
        "match, samples": lambda: partial(gw.match, x, y),
        "match, AnnData": lambda: partial(gw.match, *modalities()),
        "match, networkx": lambda: partial(gw.match, *data.graphs),
        "match, SciPy graphs": lambda: partial(gw.match, *data.adjacency),
        "match, torch-geometric": lambda: partial(gw.match, *pyg()),
        "match, trimesh": lambda: partial(gw.match, data.mesh(0), data.mesh(1)),
        "solve": lambda: partial(gw.solve, x, y),
        "distance": lambda: partial(gw.distance, x, y),
        "lower_bound": lambda: partial(gw.lower_bound, x, y),
        "pairwise_distances, n / 2 pairs": lambda: partial(gw.pairwise_distances, data.items()),
        "nearest, root of n items": lambda: partial(gw.nearest, data.items()[:5], data.items()),
        "barycenter, root of n items": lambda: partial(gw.barycenter, data.items(), 20),
        "cluster, points": lambda: partial(gw.cluster, x, 5),
        "cluster, networkx": lambda: partial(gw.cluster, data.graphs[0], 5),
        "ot.low_rank": lambda: partial(ot.low_rank, cost),
        "ot.low_rank_divergence": lambda: partial(ot.low_rank_divergence, x, y),
        "ot.positive_sinkhorn": lambda: partial(ot.positive_sinkhorn, x, y, epsilon=2.0),
        "ot.sliced": lambda: partial(ot.sliced, x, y),
        "ot.wasserstein_1d": lambda: partial(ot.wasserstein_1d, x[:, 0], y[:, 0]),
        "ot.soft_quantile": lambda: partial(ot.soft_quantile, x[:, 0], 0.3),
        "ot.robust_mixture": lambda: partial(ot.robust_mixture, rng.random((4, n, 3))),
        "read, XYZ": lambda: partial(gw.read, data.path("x.xyz")),
        "read, edges": lambda: partial(gw.read, data.path("a.edges")),
        "read, OBJ": lambda: partial(gw.read, data.path("a.obj")),
        "read, PLY": lambda: partial(gw.read, data.path("a.ply")),
        "save, CSV": lambda: partial(data.matching.save, out("m.csv")),
        "save, NPZ": lambda: partial(data.matching.save, out("m.npz")),
        "load": lambda: partial(gw.load, data.path("m.npz")),
        "pull": lambda: partial(data.matching.pull, y),
        "transform": lambda: data.matching.transform,
        "place": lambda: partial(data.matching.place, y),
        "to_networkx": lambda: data.matching.to_networkx,
        "to_pyg": lambda: data.matching.to_pyg,
        "plot": lambda: partial(data.matching.plot, out("m.png")),
        "command match": lambda: partial(
            _command, "match", data.path("x.xyz"), data.path("copy.xyz"), "-o", out("c.csv")
        ),
        "command cluster": lambda: partial(_command, "cluster", data.path("x.xyz"), "-k", 5),
    }
    streamed = {
        "ot.sinkhorn (quadratic)": lambda: partial(ot.sinkhorn, cost, epsilon=0.03),
        "metrics.foscttm (quadratic)": lambda: partial(gw.metrics.foscttm, x, y),
    }
    stored = {
        "command distance": lambda: partial(
            _command, "distance", data.path("x.xyz"), data.path("y.xyz")
        ),
        "ot.exact (cubic)": lambda: partial(ot.exact, cost),
        "ot.sinkhorn_divergence (quadratic)": lambda: partial(ot.sinkhorn_divergence, x, y),
        "ot.soft_sort (quadratic)": lambda: partial(ot.soft_sort, x[:, 0]),
    }
    return linear | (streamed if n <= 20_000 else {}) | (stored if n <= 2000 else {})


def peers(data):
    """What a user would otherwise call, under the names that `ours` has."""
    import networkx as nx
    import ot
    import trimesh
    from sklearn.cluster import KMeans

    n, x, y, gromov = data.n, data.x, data.y, ot.gromov
    w, meshes = np.full(n, 1 / n), partial(trimesh.load, process=False)

    def descent(u, v):
        return gromov.gromov_wasserstein(cdist(u, u), cdist(v, v))

    def each(items):
        return [descent(u, v) for k, u in enumerate(items) for v in items[:k]]

    def graphs():
        return gromov.gromov_wasserstein(*map(nx.to_numpy_array, data.graphs))

    def mean(items):
        return gromov.gromov_barycenters(20, [cdist(u, u) for u in items], max_iter=20, tol=1e-3)

    def sinkhorn():
        return ot.sinkhorn(w, w, cdist(x, y, "sqeuclidean"), 0.03, stopThr=1e-4 / n**0.5)

    return {
        "match, copies": ("POT", partial(descent, x, data.copy)),
        "match, samples": ("POT", partial(descent, x, y)),
        "match, networkx": ("POT", graphs),
        "distance": ("POT", partial(descent, x, y)),
        "pairwise_distances, n / 2 pairs": ("POT", partial(each, data.items())),
        "barycenter, root of n items": ("POT", partial(mean, data.items())),
        "cluster, points": ("scikit-learn", partial(KMeans(5, n_init=10).fit, x)),
        "cluster, networkx": (
            "networkx",
            partial(nx.community.louvain_communities, data.graphs[0]),
        ),
        "ot.exact (cubic)": ("POT", lambda: ot.emd(w, w, cdist(x, y, "sqeuclidean"))),
        "ot.sinkhorn (quadratic)": ("POT", sinkhorn),
        "ot.sliced": ("POT", partial(ot.sliced_wasserstein_distance, x, y, n_projections=100)),
        "ot.wasserstein_1d": ("POT", partial(ot.emd_1d, x[:, 0], y[:, 0], dense=False)),
        "read, edges": ("networkx", partial(nx.read_edgelist, data.path("a.edges"))),
        "read, OBJ": ("trimesh", partial(meshes, data.path("a.obj"))),
    }
