"""The strategies of `match`, from the most particular to the most general."""

from .embeddings.strategy import EMBEDDINGS
from .general.strategy import general
from .graphs.reductions import REDUCED_GRAPHS
from .graphs.strategy import GRAPHS, along_edges
from .meshes.strategy import MESHES
from .scans.models import MODELS
from .scans.slices import SLICES
from .scans.strategy import GUIDED_SCANS, SCANS
from .strategy import Strategy

STRATEGIES: list[Strategy] = [
    REDUCED_GRAPHS,
    GRAPHS,
    MESHES,
    MODELS,
    SLICES,
    GUIDED_SCANS,
    SCANS,
    EMBEDDINGS,
    general(along_edges),
]
