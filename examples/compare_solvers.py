"""Run each solver on one pair of clouds in different dimensions."""

import numpy as np

import gwmatch as gw

rng = np.random.default_rng(0)
X, Y = (gw.Space.from_points(rng.gamma(2, size=(300, dim)), "sqeuclidean") for dim in (2, 3))
for solver in (gw.LowRank(rank=10), gw.LowRank(rank=100), gw.Entropic(), gw.FrankWolfe()):
    result = gw.solve(X, Y, solver=solver)
    print(f"{result.loss:8.2f}  {result.stages[-1]}")
    assert result.converged
