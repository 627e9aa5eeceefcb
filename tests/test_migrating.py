"""Each POT row of docs/migrating.md: both sides solve the same problem."""

import numpy as np
import ot
import pytest
from helpers import box, loss_by_definition, moved

import gwmatch as gw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:ot")

x, y = box(30) / 3, box(15, 1) / 3
A, B, C = ot.dist(x, metric="euclidean"), ot.dist(y, metric="euclidean"), ot.dist(x, y)
a, b = ot.unif(30), ot.unif(15)
X, Y = gw.Space.from_matrix(A), gw.Space.from_matrix(B)


def solved(source=X, target=Y, **options):
    result = gw.solve(source, target, dtype="float64", **options)
    return result, result.coupling.dense()


def assert_near(plan, other, tol=0.01):
    assert abs(plan - other).sum() < tol


def test_a_point_map():
    copy = moved(x)[0]
    plan = ot.gromov.gromov_wasserstein(A, ot.dist(copy, metric="euclidean"))
    assert gw.match(x, copy).indices.tolist() == plan.argmax(1).tolist()


def test_gromov_wasserstein():
    ours, plan = solved(solver=gw.FrankWolfe())
    assert ours.loss == pytest.approx(ot.gromov.gromov_wasserstein2(A, B, G0=plan), rel=1e-3)


def test_entropic():
    plan = solved(solver=gw.Entropic(0.02, tol=1e-7))[1]
    assert_near(plan, ot.gromov.entropic_gromov_wasserstein(A, B, epsilon=0.02, G0=plan))


def test_low_rank_gromov_wasserstein():
    spaces = (gw.Space.from_points(side, "sqeuclidean") for side in (x, y))
    ours, plan = solved(*spaces, solver=gw.LowRank(4))
    *_, log = ot.gromov.lowrank_gromov_wasserstein_samples(
        x, y, rank=4, rescale_cost=False, log=True
    )
    theirs = loss_by_definition(ot.dist(x), ot.dist(y), log["lazy_plan"][:])
    assert ours.loss == pytest.approx(loss_by_definition(ot.dist(x), ot.dist(y), plan), rel=1e-3)
    assert ours.loss <= 1.01 * theirs


def test_fused():
    ours, plan = solved(features=(x, y), alpha=0.8)
    theirs = ot.gromov.fused_gromov_wasserstein2(C, A, B, alpha=0.8, G0=plan)
    assert ours.loss == pytest.approx(theirs, rel=1e-3)


def test_partial():
    ours, plan = solved(mass=0.4, solver=gw.Entropic(1e-4))
    p, q = np.full(30, 1 / 30), np.full(15, 1 / 30)
    assert plan.sum() == pytest.approx(0.4) and plan.sum(0).max() == pytest.approx(1 / 30, rel=0.01)
    theirs = ot.gromov.partial_gromov_wasserstein(A, B, p, q, m=0.4, G0=plan * (1 - 1e-3))
    assert ours.loss == pytest.approx(loss_by_definition(A, B, theirs), rel=0.1)
    with pytest.raises(ValueError, match=r"at most 0\.5"):
        solved(mass=2 / 3)


def test_semirelaxed():
    ours, plan = solved(relax="target", solver=gw.Entropic(1e-4))
    _, log = ot.gromov.semirelaxed_gromov_wasserstein(A, B, a, G0=plan, log=True)
    assert ours.loss == pytest.approx(log["loss"][0], rel=1e-4)
    assert ours.loss == pytest.approx(log["srgw_dist"], rel=0.05)


@pytest.mark.parametrize("w", [0, 3])
def test_unbalanced(w):
    rho, options = 0.5, {"features": (x, y), "alpha": 1 / (1 + w)} if w else {}
    plan = solved(unbalanced=rho / (1 + w), solver=gw.Entropic(1e-4), **options)[1]
    theirs, _ = ot.gromov.fused_unbalanced_gromov_wasserstein(
        A, B, reg_marginals=rho, alpha=w, M=C, init_pi=plan + 1e-9
    )
    assert_near(plan / plan.sum(), theirs / theirs.sum(), 0.2)
    assert plan.sum() == pytest.approx(theirs.sum(), rel=0.05 if w else 0.005)


def test_barycenter():
    def spread(cost):
        return sum(gw.distance(gw.Space.from_matrix(cost), side) ** 2 for side in (X, Y))

    ours = gw.barycenter([X, Y], 10).cost.dense().numpy()
    theirs = ot.gromov.gromov_barycenters(10, [A, B], random_state=0)
    assert spread(ours) == pytest.approx(spread(theirs), rel=0.25)


def test_exact():
    ours = gw.ot.exact(C, a, b)
    assert ours.value == pytest.approx(ot.emd2(a, b, C))
    assert_near(ours.coupling.dense(), ot.emd(a, b, C), 1e-9)


def test_sinkhorn():
    ours = gw.ot.sinkhorn(C, a, b, epsilon=0.05, tol=1e-7)
    assert ours.value == pytest.approx(ot.sinkhorn2(a, b, C, 0.05), rel=1e-5)
    assert_near(ours.coupling.dense(), ot.sinkhorn(a, b, C, 0.05), 1e-5)
    ours = gw.ot.sinkhorn(C, a, 2 * b, epsilon=0.05, unbalanced=0.3, tol=1e-7)
    assert_near(ours.coupling.dense(), ot.sinkhorn_unbalanced(a, 2 * b, C, 0.05, 0.3), 1e-4)


def test_empirical_sinkhorn():
    ours = gw.ot.sinkhorn(gw.ot.Cost.from_points(x, y), epsilon=0.05, tol=1e-7)
    assert_near(ours.coupling.dense(), ot.bregman.empirical_sinkhorn(x, y, 0.05), 1e-5)


def test_low_rank_sinkhorn():
    *_, log = ot.lowrank_sinkhorn(x, y, rank=3, rescale_cost=False, log=True)
    assert log["value_linear"] == pytest.approx((log["lazy_plan"][:] * C).sum())
    assert 0.8 < gw.ot.low_rank(C, rank=3).value / log["value_linear"] < 1.02


def test_sliced():
    theirs = ot.sliced_wasserstein_distance(x, y, n_projections=5000, seed=0)
    assert gw.ot.sliced(x, y) == pytest.approx(theirs, rel=0.1)
