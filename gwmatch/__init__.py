"""Match graphs, meshes and point clouds with Gromov-Wasserstein transport.

Start with `match`, `distance` or `cluster`. Examples take `gw`, `np`, `nx` and `torch` as imported.
Names load on first use, so that importing the package does not import torch.
"""

from typing import TYPE_CHECKING

from ._lazy import loader

if TYPE_CHECKING:
    from . import datasets, metrics, nn, ot
    from .api.barycenters import barycenter
    from .api.clustering import cluster
    from .api.dictionaries import Dictionary, dictionary
    from .api.distances import distance, distance_interval, lower_bound, nearest, pairwise_distances
    from .api.joint import match_many
    from .api.matching import match
    from .api.solving import solve
    from .files.collections import read_collection
    from .files.reading import read
    from .gromov.solvers.entropic import Entropic
    from .gromov.solvers.frank_wolfe import FrankWolfe
    from .gromov.solvers.mirror import LowRank
    from .results.clustering import Clustering
    from .results.coupling import Coupling
    from .results.joint import JointMatching
    from .results.loading import load
    from .results.matching import Matching
    from .results.pictures.charts import plot_distances
    from .results.solution import Solution, Stage
    from .space import Space

__version__ = "0.3.0"
__all__ = [
    "Clustering",
    "Coupling",
    "Dictionary",
    "Entropic",
    "FrankWolfe",
    "JointMatching",
    "LowRank",
    "Matching",
    "Solution",
    "Space",
    "Stage",
    "barycenter",
    "cluster",
    "datasets",
    "dictionary",
    "distance",
    "distance_interval",
    "load",
    "lower_bound",
    "match",
    "match_many",
    "metrics",
    "nearest",
    "nn",
    "ot",
    "pairwise_distances",
    "plot_distances",
    "read",
    "read_collection",
    "solve",
]

_HOMES = {
    "datasets": "datasets",
    "metrics": "metrics",
    "nn": "nn",
    "ot": "ot",
    "match": "api.matching",
    "match_many": "api.joint",
    "JointMatching": "results.joint",
    "dictionary": "api.dictionaries",
    "Dictionary": "api.dictionaries",
    "solve": "api.solving",
    "distance": "api.distances",
    "distance_interval": "api.distances",
    "lower_bound": "api.distances",
    "nearest": "api.distances",
    "pairwise_distances": "api.distances",
    "barycenter": "api.barycenters",
    "cluster": "api.clustering",
    "Clustering": "results.clustering",
    "read": "files.reading",
    "read_collection": "files.collections",
    "load": "results.loading",
    "plot_distances": "results.pictures.charts",
    "Space": "space",
    "LowRank": "gromov.solvers.mirror",
    "Entropic": "gromov.solvers.entropic",
    "FrankWolfe": "gromov.solvers.frank_wolfe",
    "Coupling": "results.coupling",
    "Matching": "results.matching",
    "Solution": "results.solution",
    "Stage": "results.solution",
}
__getattr__ = loader(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
