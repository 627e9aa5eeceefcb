"""Fused, unbalanced, partial and semi-relaxed problems, against definitions and POT."""

import numpy as np
import ot
import pytest
import torch
from helpers import assert_valid, box, loss_by_definition, moved
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import kl_div

import gwmatch as gw
from gwmatch.linalg.matrices import Dense
from gwmatch.ot.core.exact import exact
from gwmatch.ot.core.marginals import FREE, Rule
from gwmatch.ot.core.sinkhorn import sinkhorn

SOLVERS = [gw.Entropic(), gw.LowRank(12)]
X, Y = box(30), 1.1 * box(40, 1)
A, B = cdist(X, X), cdist(Y, Y)
a, b = np.full(30, 1 / 30), np.full(40, 1 / 40)


@pytest.mark.parametrize("rule", [FREE, Rule(0.3), Rule(0.0, 1.7), Rule(0.2, 1.3)], ids=str)
def test_a_rule_gives_the_best_marginal(rule):
    rng = np.random.default_rng(0)
    pull, weights, epsilon = 3 * rng.normal(size=8), rng.dirichlet(np.full(8, 5)), 0.5
    best = minimize(
        lambda p: (rule.price + epsilon) * kl_div(p, weights).sum() - epsilon * p @ pull,
        weights,
        bounds=[(1e-12, min(rule.cap * w, 1)) for w in weights],
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-13,
    )
    found = rule.marginal(torch.tensor(pull), torch.tensor(weights), epsilon)
    np.testing.assert_allclose(found, best.x, atol=1e-5)


def test_partial_sinkhorn_agrees_with_pot():
    cost, rules = cdist(X, Y), (Rule(0.0, 1 / 0.6),) * 2
    tensors = (torch.tensor(t) for t in (a, b))
    plan = sinkhorn(
        Dense(torch.tensor(cost)), *tensors, 0.1, max_sweeps=2000, tol=1e-10, rules=rules
    )
    expected = ot.partial.entropic_partial_wasserstein(a, b, cost, 0.1, m=0.6, stopThr=1e-14)
    np.testing.assert_allclose(0.6 * plan[0].values, expected, atol=1e-6)


@pytest.mark.parametrize("solver", [*SOLVERS, gw.FrankWolfe()], ids=repr)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("alpha", [0, 0.3, 0.9])
def test_the_fused_loss(solver, metric, alpha):
    f, g = 2 * np.sin(3 * X[:, :2]), 2 * np.sin(3 * Y[:, :2])
    spaces, linear = [gw.Space.from_points(t, metric) for t in (X, Y)], cdist(f, g, "sqeuclidean")
    costs = [cdist(t, t, metric) for t in (X, Y)]

    def loss(plan):
        return alpha * loss_by_definition(*costs, plan) + (1 - alpha) * (linear * plan).sum()

    result = gw.solve(*spaces, features=(f, g), alpha=alpha, solver=solver)
    assert_valid(result)
    assert result.loss == pytest.approx(loss(result.coupling.dense()), rel=1e-4)
    theirs = loss(ot.gromov.fused_gromov_wasserstein(linear, *costs, alpha=alpha))
    slack = 1.02 if isinstance(solver, gw.FrankWolfe) else 1.0
    assert result.loss - slack * theirs < 0.2 * (loss(np.outer(a, b)) - theirs) * (slack == 1)


@pytest.mark.parametrize("solver", [*SOLVERS, gw.FrankWolfe()], ids=repr)
@pytest.mark.parametrize("mass", [0.3, 0.7, 1.0])
def test_a_partial_plan(solver, mass):
    result = gw.solve(X, Y, mass=mass, solver=solver)
    plan = result.coupling.dense()
    assert plan.min() >= 0 and plan.sum() == pytest.approx(mass, rel=1e-4)
    assert max(plan.sum(0).max(), plan.sum(1).max()) < 1.001 / 30  # a point weighs the same
    assert result.loss == pytest.approx(loss_by_definition(A, B, plan), rel=1e-4)
    theirs = ot.gromov.partial_gromov_wasserstein(A / 1, B, a * 0.75, b, 0.7499 * mass) / 0.75
    assert result.loss < (1.3 if solver == SOLVERS[0] else 3) * loss_by_definition(A, B, theirs)


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_a_semi_relaxed_plan(solver):
    result = gw.solve(X, Y, relax="target", solver=solver)
    np.testing.assert_allclose(result.coupling.marginals()[0], a, rtol=1e-3)
    theirs = loss_by_definition(A, B, ot.gromov.semirelaxed_gromov_wasserstein(A, B))
    assert result.loss < (1.2 if solver == SOLVERS[0] else 2.5) * theirs
    other_way = gw.solve(Y, X, relax="source", solver=solver)
    np.testing.assert_allclose(other_way.coupling.marginals()[1], a, rtol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
@pytest.mark.parametrize("price", [0.05, 1.0])
def test_an_unbalanced_plan(solver, price):
    def objective(plan):
        p, q = plan.sum(1), plan.sum(0)
        strain = sum(kl_div(np.outer(s, s), np.outer(t, t)).sum() for s, t in ((p, a), (q, b)))
        return loss_by_definition(A, B, plan) + price * strain

    result = gw.solve(X, Y, unbalanced=price, solver=solver)
    plan = result.coupling.dense().astype(float)
    assert result.loss == pytest.approx(loss_by_definition(A, B, plan), rel=1e-4)
    assert objective(plan) < min(objective(0.98 * plan), objective(1.02 * plan))
    assert objective(plan) < objective(gw.solve(X, Y, solver=solver).coupling.dense())


def test_a_low_rank_partial_plan_is_made_of_its_factors():
    plan = gw.solve(box(3000), box(2500, 1), mass=0.5, solver=gw.LowRank(10)).coupling
    np.testing.assert_allclose(plan.q.sum(0), plan.g, rtol=1e-3)
    np.testing.assert_allclose(plan.r.sum(0), plan.g, rtol=1e-3)
    assert plan.g.sum() == pytest.approx(0.5, rel=1e-4) and plan.q.sum(1).max() < 1.001 / 3000


@pytest.mark.parametrize("n", [40, 600, 2500])
@pytest.mark.parametrize("options", [{"relax": "target"}, {"mass": 1}], ids=str)
@pytest.mark.parametrize("given", ["points", "distances"])
def test_a_half_lands_on_itself(n, options, given):
    whole = box(n) ** 1.5
    half = np.flatnonzero(whole[:, 0] < np.median(whole[:, 0]))
    part, truth = moved(whole[half])
    if given == "distances":
        part, whole = (gw.Space.from_matrix(cdist(t, t)) for t in (part, whole))
    m = gw.match(part, whole, **options)
    assert (m.indices[truth] == half).mean() > (0.99 if given == "points" else 0.9)


@pytest.mark.parametrize("options", [{"relax": "source"}, {"mass": 0.5}], ids=str)
def test_the_rest_is_unmatched(options):
    whole = box()
    half = np.flatnonzero(whole[:, 0] < np.median(whole[:, 0]))
    part, truth = moved(whole[half])
    m, expected = gw.match(whole, part, **options), np.full(40, -1)
    expected[half] = truth
    assert (m.indices == expected).all() and (m.confidence[expected < 0] == 0).all()
    assert (np.isnan(m.pull(part)).any(1) == (expected < 0)).all()
    assert (m.pull(np.arange(20), labels=True) == expected).all()


def test_outliers_are_left_out_of_an_unbalanced_match():
    y, truth = moved(x := box(200) ** 2)
    m = gw.match(np.r_[x, box(6, 5) / 2 + [4, 7, 0]], y, unbalanced=0.05)
    assert (m.indices[200:] == -1).all() and (m.indices[:200] >= 0).mean() > 0.9
    assert np.linalg.norm(y[m.indices[:200]] - y[truth], axis=1).mean() < 1


@pytest.mark.parametrize("n", [60, 3000])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_features_in_any_unit_settle_a_circle(n, unit):
    turn = np.linspace(0, 2 * np.pi, n, endpoint=False)
    y, truth = moved(x := np.c_[np.cos(turn), np.sin(turn)])
    f = unit * np.c_[np.cos(turn), np.sin(turn)]
    assert (gw.match(x, y, features=(f, f[truth.argsort()])).indices == truth).mean() > 0.99


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mass": 0}, "mass must be a positive"),
        ({"mass": 0.9}, "at most 0.75, the target's size"),
        ({"relax": "both"}, "relax must be"),
        ({"unbalanced": -1}, "unbalanced must be a positive"),
        ({"mass": 0.5, "relax": "target"}, "only one of"),
        ({"unbalanced": 0.5, "solver": gw.FrankWolfe()}, "cannot be unbalanced"),
        ({"features": "colour"}, "source has no attribute 'colour'"),
    ],
)
def test_bad_terms_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        gw.match(Y, X, **options)


@pytest.mark.parametrize("mass", [0.2, 0.6, 0.95])
def test_exact_partial_transport_agrees_with_pot(mass):
    cost, rules = cdist(X, Y) - 0.5, (Rule(0.0, 1 / mass),) * 2
    plan = exact(*map(torch.tensor, (cost, a, b)), rules).dense().numpy()
    theirs = ot.partial.partial_wasserstein(a, b, cost + 0.5, m=mass)
    assert plan.sum() == pytest.approx(1)
    assert mass * np.vdot(plan, cost) == pytest.approx(np.vdot(theirs, cost))


def test_small_relaxed_problems_end_no_higher_than_with_pot():
    free = ot.gromov.semirelaxed_gromov_wasserstein2(A, B, a)
    assert gw.solve(X, Y, relax="target").loss <= free
    part = ot.gromov.partial_gromov_wasserstein2(A, B[:30, :30], a, a, m=0.7)
    assert gw.solve(X, Y[:30], mass=0.7).loss <= part
