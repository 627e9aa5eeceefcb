"""`match`: from the user's inputs to a job for the pipeline, and from its verdict to a result."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from .._interrupts import whole_imports
from .._limits import require_memory
from .._progress import stages
from ..gromov.solvers.base import Solver
from ..linalg.matrices import Sparse
from ..matching.catalogue import STRATEGIES
from ..matching.clouds import without_blanks, without_strays
from ..matching.confidence import Vote
from ..matching.job import Job, Options, checked
from ..matching.log import Log
from ..matching.pipeline import Verdict, run
from ..matching.problems import plan_loss
from ..matching.terms import read_terms
from ..ot.core.marginals import BALANCED
from ..results.beliefs import Belief
from ..results.coupling import Coupling
from ..results.matching import Matching
from ..space import Space
from .inputs import EdgeOptions, as_spaces

LEAST_BYTES = 500  # for each point; the leanest strategy takes more
TRACE = 1e-7  # less than this share of a point's weight is only what kept logarithms finite


@whole_imports()
def match(
    source: Any,
    target: Any,
    *,
    features: Any = None,
    cost: Any = None,
    similarity: Any = None,
    alpha: float | None = None,
    anchors: Mapping[Hashable, Hashable] | None = None,
    edge_labels: str | None = None,
    mass: float | None = None,
    relax: str | None = None,
    unbalanced: float | None = None,
    metric: str | Callable | None = None,
    obsm: str | tuple[str | None, str | None] | None = None,
    init: Any = None,
    solver: Solver | None = None,
    refine: bool = True,
    one_to_one: bool | None = None,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    progress: bool | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Matching:
    """Find which point of `target` corresponds to each point of `source`, in any units.

    It chooses its own costs and method for graphs, meshes, scans, tissue slices, embeddings and
    single-cell modalities. `strategy` and `reason` on the result say which.

    Args:
        source, target: networkx graphs, torch-geometric Data, trimesh meshes or clouds, AnnData,
            (n, d) arrays, tensors or frames, SciPy adjacency matrices, paths or Spaces.
        features: What else describes each point: an attribute's name or a pair of arrays, of
            numbers or text. Between two AnnData, "X" is the genes that they share.
        cost: An (n, m) array of costs between the two sides, as POT's M.
        similarity: Scores in any units, higher for more alike: a dense or sparse matrix, or a table
            or file of (source, target, score). A missing pair is not forbidden.
        alpha: The weight of structure against those three, from 0 to 1. The default is 0.5, unless
            cells are being placed in space.
        anchors: Known pairs, from source labels to target labels. They always hold.
        edge_labels: Between graphs, the name of an edge attribute that should agree.
        mass: Match only this share of the source.
        relax: "target" to find the source as a part of the target, or "source" for the reverse.
        unbalanced: The price of reweighting points, where costs have a size of 1.
        metric: For two clouds, as in `Space.from_points`.
        obsm: The key, or pair of keys, of the coordinates of AnnData inputs. The default is `X`.
        init: As in `solve`, but a given plan competes with the other starts, and wins ties.
        solver: As in `solve`.
        refine: If false, keep the solver's own plan, from `init` alone if that is a plan. A plan of
            rank r tells only r groups apart, so its point map is rough.
        one_to_one: By default true for graphs, and for evenly weighted clouds or matrices of one
            size or with `mass`. It is false with `relax` or `unbalanced`.
        weighted, length, strength: As in `Space.from_graph`. Edge weights are strengths here.
        progress: Whether to show a bar. By default one appears after 2 s, on a terminal or in a
            notebook.
        seed: The same seed gives the same result. Global random state is not touched.
        device: A torch device. The default is the inputs'.
        dtype: "float32" or "float64", for the result and the solver. The default is float32, or the
            tensors' own. Centring, sums and refinement always use float64.

    Returns:
        A `Matching`. It holds tensors if the inputs were tensors, and otherwise arrays.

    Raises:
        ValueError: For bad input, naming the argument.

    Example:
        >>> source, target, truth = gw.datasets.graph_pair(200)
        >>> m = gw.match(source, target)
        >>> gw.metrics.node_accuracy(m, truth) > 0.95
        True
    """
    log = Log()
    if edge_labels == "edge_attr" and (length, strength) == (None, None):
        from ..adapters.graph import weight_attribute

        sides = (side for side in (source, target) if hasattr(side, "edge_attr"))
        weighted = weighted and "edge_attr" not in map(weight_attribute, sides)
    edges = EdgeOptions(weighted=weighted, length=length, strength=strength)
    x, y = as_spaces(source, target, edges, metric, obsm)
    if x.graph and y.graph and x.graph.directed != y.graph.directed:
        x, y = map(_undirected, (x, y))
    x, y = given = without_blanks(x), without_blanks(y)
    terms = read_terms(
        *(x, y, features, alpha),
        cost=cost,
        similarity=similarity,
        anchors=anchors,
        mass=mass,
        relax=relax,
        unbalanced=unbalanced,
    )
    x, y = (_prepared(space, name, log) for space, name in zip(given, ("source", "target")))
    if terms.unbalanced:  # they would be shed anyway, but only after deciding the scale
        x, y = without_strays((x, y), terms.anchors)
    if one_to_one is None:
        paired = mass is not None or len(x) == len(y)
        even = paired and all(map(_evenly_weighted, (x, y)))
        one_to_one = (even or x.kind == y.kind == "graph") and not (relax or unbalanced)
    options = Options(checked(solver), init, refine, one_to_one, edge_labels)
    job = Job.of(x, y, seed, device, dtype, terms=terms, options=options, log=log)
    if job.device.type == "cpu":
        size = len(x) + len(y)
        require_memory(LEAST_BYTES * size, f"matching {size:,} points", "match a sample of them")
    with stages(progress, "costs"), job.running():
        verdict = run(job, STRATEGIES)
        shown = [old if old.components else new for old, new in zip(given, job.spaces)]
        return _matching(shown, verdict, Vote(job, verdict.finalists), 0)


def _prepared(space: Space, name: str, log: Log) -> Space:
    if space.components is None:
        return space
    log.record("costs", f"the {name}'s counts: {space.components[1]}")
    return space.components[0]


def _undirected(space: Space) -> Space:
    """Directions that only one side has say nothing of partners, and would mislead."""
    assert space.graph is not None
    graph = replace(space.graph, edges=space.graph.edges._replace(directed=False))
    return replace(space, graph=graph, metric=graph.metric()) if space.graph.directed else space


def _evenly_weighted(space: Space) -> bool:
    return space.kind != "mesh" and bool(space.weights.min() == space.weights.max())


def _matching(spaces: list[Space], verdict: Verdict, vote: Vote, k: int) -> Matching:
    job, outcome, _ = vote.finished(k)
    plan = outcome.plan
    if outcome.indices is None and isinstance(plan, Sparse) and job.terms.rules != BALANCED:
        a, b = job.weights
        least = TRACE * torch.minimum(plan.by_row(a), plan.by_col(b))
        outcome = outcome._replace(plan=plan.where(plan.values > least))
    coupling, loss, error = job.report(
        outcome, outcome.loss or partial(plan_loss, job, outcome.plan)
    )

    def confidence() -> Any:
        return coupling.export(vote.confidence(k).to(job.result_dtype))

    def later(other: int) -> Matching | None:
        if vote.original(other) != other:
            return None
        with job.running():
            return _matching(spaces, verdict, vote, other)

    others = range(1, len(vote.finalists) if k == 0 else 0)
    return Matching(
        *(coupling, loss, error, job.log.closed(), spaces[0], spaces[1]),
        indices=coupling.export(vote.indices(k)),
        _belief=Belief(confidence, partial(vote.reliability, k)),
        strategy=verdict.strategy,
        reason="; ".join(filter(None, (verdict.reason, outcome.finding))),
        _others=tuple(cache(partial(later, other)) for other in others),
        _closest=None if outcome.pairs is None else Coupling(job.expand(outcome.pairs)),
        _moved=outcome.moved,
        _chances=None if outcome.chances is None else Coupling(outcome.chances),
    )
