"""Linear transport against POT and SciPy."""

import numpy as np
import ot
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from gwmatch import _kernels
from gwmatch.linalg.matrices import Dense, Factored, Sparse
from gwmatch.ot.core import clouds, lowrank
from gwmatch.ot.core.candidates import candidates, embed, price
from gwmatch.ot.core.exact import exact, make_feasible, marginal_error
from gwmatch.ot.core.marginals import BALANCED, EXACT, Rule
from gwmatch.ot.core.sinkhorn import sinkhorn


def instance(n, m, seed, ties=False):
    rng = np.random.default_rng(seed)
    cost = rng.integers(3, size=(n, m)).astype(float) if ties else rng.random((n, m))
    a, b = (np.ones(k) if ties else rng.random(k) + 0.01 for k in (n, m))
    return [torch.from_numpy(x) for x in (cost, a / a.sum(), b / b.sum())]


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (7, 1), (12, 12), (30, 45), (150, 20)])
def test_exact(shape, ties):
    for seed in range(10):
        cost, a, b = instance(*shape, seed, ties)
        plan = exact(cost, a, b)
        assert marginal_error(plan, a, b) < 1e-12
        assert float(plan.inner(Dense(cost))) == pytest.approx(float(ot.emd2(a, b, cost)))


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("epsilon", [1.0, 0.05, 5e-3])
def test_sinkhorn(form, epsilon):
    cost, a, b = instance(20, 30, 0)
    held = Dense(cost) if form == "dense" else Sparse.where_true(cost >= 0, cost)
    plan, _ = sinkhorn(held, a, b, epsilon, max_sweeps=10**5, tol=1e-9)
    expected = ot.sinkhorn(a, b, cost, epsilon, method="sinkhorn_log", numItermax=10**5)
    np.testing.assert_allclose(plan.dense(), expected, atol=1e-7)


def test_sinkhorn_with_a_relaxed_target():
    cost, a, b = instance(20, 30, 0)
    plan, _ = sinkhorn(Dense(cost), a, b, 0.1, max_sweeps=1000, tol=1e-12, rules=(EXACT, Rule(0.4)))
    expected = ot.sinkhorn_unbalanced(a, b, cost, 0.1, (np.inf, 0.4), stopThr=1e-12)
    np.testing.assert_allclose(plan.values, expected, atol=1e-8)


@pytest.mark.parametrize("epsilon", [1e-4, 1e-8])
@pytest.mark.parametrize("sparse", [False, True])
def test_an_unfinished_plan_is_made_feasible(epsilon, sparse):
    cost, a, b = (x.float() for x in instance(20, 30, 0))
    held = Sparse.where_true(cost < 0.3, cost) if sparse else Dense(cost)
    plan = make_feasible(sinkhorn(held, a, b, epsilon, max_sweeps=20)[0], a, b)
    assert marginal_error(plan, a, b) < 1e-5
    assert plan.values.min() >= 0


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("shape", [(30, 30), (20, 35), (35, 20)])
def test_sparse_assignment(shape, ties):
    for seed in range(20):
        cost, allowed = instance(*shape, seed, ties)[0], instance(*shape, seed + 99)[0] < 0.15
        forfeit, n = 1.5, shape[0]
        column = _kernels.sparse_assignment(Sparse.where_true(allowed, cost), forfeit)
        rows = (column >= 0).nonzero()[:, 0]
        assert allowed[rows, column[rows]].all() and len(column[rows].unique()) == len(rows)
        padded = np.c_[np.where(allowed, cost, 99), np.full((n, n), forfeit)]
        total = cost[rows, column[rows]].sum() + forfeit * (n - len(rows))
        assert float(total) == pytest.approx(padded[linear_sum_assignment(padded)].sum())


def test_candidates_hold_a_nearly_optimal_plan():
    rng = torch.Generator().manual_seed(0)
    x, y = torch.rand(400, 2, generator=rng).double(), torch.randn(300, 2, generator=rng).double()
    _, a, b = instance(400, 300, 0)
    f, h = embed(Factored(-2 * x, y), a, b)
    cost = torch.cdist(f, h) ** 2
    difference = cost + 2 * x @ y.T
    assert (difference - difference[:1] - difference[:, :1] + difference[0, 0]).abs().max() < 1e-9
    allowed = candidates(f, a, h, b, rng).dense() > 0
    assert ot.emd2(a, b, torch.where(allowed, cost, 1e3)) < 1.7 * ot.emd2(a, b, cost)


@pytest.mark.parametrize("rank", [2, 3, 50])
@pytest.mark.parametrize("softness", [0, 1e-9, 1e-3, 1])
def test_balancing_groups_in_float32(rank, softness):
    """The step solves a system that is singular but for damping near float32's last digit."""
    rng = torch.Generator().manual_seed(rank)
    shares = (torch.eye(rank) + softness * torch.rand(500, rank, rank, generator=rng)) / rank
    overlap = shares.mT @ (shares * torch.rand(500, rank, 1, generator=rng))
    g = overlap.sum(1, keepdim=True)
    excess = 1e-8 * g * torch.randn(g.shape, generator=rng)
    groups = lowrank.Groups(g, g, overlap, overlap, g, excess, excess)
    step = groups.newton(excess, lowrank.REACH)
    assert step.abs().max() <= lowrank.REACH
    assert ((step * excess).sum(2) > 0).all()


@pytest.mark.parametrize("noise", [0.1, 1.5, None], ids=["copies", "noisy copies", "samples"])
def test_many_points_take_a_shorter_route_to_as_good_a_plan(noise, monkeypatch):
    rng, n = torch.Generator().manual_seed(0), 4000
    x, y = torch.rand(2, n, 2, generator=rng).double()
    y = y if noise is None else x + noise / n**0.5 * torch.randn(n, 2, generator=rng)
    weights, costs = (torch.full((n,), 1 / n).double(),) * 2, []
    for cached in (n, 0):
        monkeypatch.setattr(clouds, "CACHED", cached)
        run, closest = clouds.transport(x, y, weights, BALANCED, 0.5 / n**0.5, rng, 2)
        assert (closest == torch.cdist(x, y).argmin(1)).all()
        assert marginal_error(run.state, *weights) < 1e-5
        costs.append(float(price(run.state, x, y)))
    assert costs[1] < 1.3 * costs[0]
