"""What low-rank descent adds to each strategy, on inputs too large for a dense plan."""

from dataclasses import replace
from unittest import mock

import numpy as np
from scipy.spatial.distance import cdist

from . import alignment, cells, scans, shapes
from .harness import isolated, needs_data, row, table, timed


def _from_cells(task, start, job):
    """In place of the solver: the search's best plan between cells, spread over their points."""
    import torch

    from gwmatch.gromov.search import Start
    from gwmatch.linalg.matrices import Factored
    from gwmatch.matching.general.strategy import Descended

    if not isinstance(start, Start):
        return start
    hierarchy, (plan, *_) = start
    n, m = plan.shape
    plan = Factored(plan.clone(), torch.eye(m).to(plan))
    return Descended(hierarchy.x.members(n) @ plan @ hierarchy.y.members(m).T)


def _graphs(data, seed):
    A, B, truth, _ = alignment.pair("road (generated)", data, seed, -0.1)
    return (A, B), lambda m: f"{np.mean(m.indices == truth):.1%} right"


def _meshes(data, seed):
    case = shapes.case(data, ("cat-reference", "cat-05"), seed, subdivisions=2)
    return (case.source, case.target), lambda m: f"error {case.error(m.indices):.2f}"


def _scans(data, seed):
    rng = np.random.default_rng(seed)
    x, y = (scans.sample(data, scans.SCANS[0], 50_000, rng) for _ in "xy")
    size = np.ptp(x, axis=0).max() / 100

    def error(m):
        return f"error {np.linalg.norm(y[m.indices] - x, axis=1).mean() / size:.2f}"

    return (x, y[:, [1, 2, 0]]), error


def _embeddings(data, seed):
    x, kinds, y, other = cells.mixture(seed)
    return (x, y), lambda m: f"{np.mean(other[m.indices] == kinds):.1%} of labels right"


def _general(data, seed):
    import gwmatch as gw

    rng = np.random.default_rng(seed)
    x, y = (scans.sample(data, scans.SCANS[2], 20_000, rng) for _ in "xy")
    some = slice(None, None, 20)

    def distortion(m):
        A, B = (cdist(side, side, "cityblock") for side in (x[some], y[m.indices[some]]))
        return f"distortion {np.linalg.norm(A - B) / np.linalg.norm(A):.2%}"

    return [gw.Space.from_points(side, "cityblock") for side in (x, y)], distortion


CASES = {
    "graphs": (_graphs, "a road network of 6,000 nodes, 10% of its edges dropped"),
    "meshes": (_meshes, "two poses of 115,282 vertices"),
    "scans": (_scans, "two samples of 50,000 points of the bunny"),
    "embeddings": (_embeddings, "30,000 and 28,000 points in 50-D clusters"),
    "general": (_general, "two samples of 20,000 points, under city-block distances"),
}


def _measure(name, descends, data, seed):
    import gwmatch as gw
    from gwmatch.matching.catalogue import STRATEGIES
    from gwmatch.matching.graphs import strategy as graphs

    inputs, score = CASES[name][0](data, seed)
    keywords = {"solver": gw.LowRank()} if descends and name in ("meshes", "scans") else {}
    strategies = [
        x if descends or x.descend is None else replace(x, descend=_from_cells) for x in STRATEGIES
    ]
    with (
        mock.patch("gwmatch.api.matching.STRATEGIES", strategies),
        mock.patch.object(graphs, "_is_long", graphs._is_long if descends else lambda pair: False),
    ):
        gw.match(*inputs, **keywords)
        return timed(lambda: gw.match(*inputs, **keywords), score)


@needs_data
def ablation(options):
    table("Low-rank descent in each strategy", "Strategy", "Input", "With", "Without")
    for name, (_, title) in CASES.items():
        runs = (
            isolated(_measure, name, descends, options.data, options.seed, patience=300)
            for descends in (True, False)
        )
        row(name, title, *(f"{run.score} in {run.seconds:.2g} s" for run in runs))
