"""The public linear toolbox against POT, SciPy and closed forms."""

import numpy as np
import ot
import pytest
import torch
from scipy import sparse, stats
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

import gwmatch as gw
from gwmatch.ot import Cost, _entropic

approx = pytest.approx


def clouds(n=30, m=40, dim=2, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.random(n) + 0.1, rng.random(m) + 0.1
    return rng.normal(size=(n, dim)), 2 * rng.random((m, dim)), a / a.sum(), b / b.sum()


def squares(x, y):
    return cdist(x, y, "sqeuclidean")


def assert_plan(result, a, b, tol=1e-4):
    plan = np.asarray(result.coupling.dense(), float)
    assert plan.min() >= 0
    assert max(abs(plan.sum(-1) - a).sum(-1).max(), abs(plan.sum(-2) - b).sum(-1).max()) < 1.1 * tol
    return plan


@pytest.fixture
def streaming(monkeypatch):
    monkeypatch.setattr(_entropic, "STORED", 0)


@pytest.mark.parametrize("kind", ["plain", "empty points", "ties", "negative", "forbidden"])
def test_exact_is_proved_by_its_potentials(kind):
    for seed in range(5):
        x, y, a, b = clouds(seed=seed)
        C = {"ties": np.round, "negative": np.negative}.get(kind, np.array)(squares(x, y))
        if kind == "empty points":
            a[::3], b[1::4] = 0, 0
            a, b = a / a.sum(), b / b.sum()
        barred = (np.random.default_rng(seed).random(C.shape) < 0.2) * (kind == "forbidden")
        r = gw.ot.exact(C + 1e15 * barred, a, b)
        f, g = r.potentials
        assert r.value == approx(ot.emd2(a, b, C + 1e3 * barred), rel=1e-9)
        assert r.value == approx((assert_plan(r, a, b, 1e-10) * C).sum())
        assert (
            r.value == approx(a @ f + b @ g) and (f[:, None] + g <= C + 1e15 * barred + 1e-7).all()
        )


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cityblock", "cosine"])
def test_point_costs(metric):
    x, y, *_ = clouds()
    np.testing.assert_allclose(
        Cost.from_points(x, y, metric).dense(), cdist(x, y, metric), atol=1e-9
    )


@pytest.mark.parametrize("p", [1, 2, 2.5])
def test_line_and_slices(p):
    x, y, a, b = clouds(dim=3)
    r = gw.ot.wasserstein_1d(x[:, 0], y[:, 0], a, b, p=p)
    assert r.value == approx(ot.emd2(a, b, abs(x[:, :1] - y[:, 0]) ** p))
    assert_plan(r, a, b, 1e-12)
    ways = np.random.default_rng(0).normal(size=(7, 3))
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    for case in ((x, y, a, b), (x, y), (x, y[:30])):
        expected = ot.sliced_wasserstein_distance(*case, p=p, projections=ways.T)
        assert gw.ot.sliced(*case, p=p, projections=ways) == approx(expected, rel=1e-5)
    assert gw.ot.sliced(x, x[::-1]) < 1e-6


def test_gaussians():
    x, y, *_ = clouds(dim=3)
    means, covs = (x.mean(0), y.mean(0)), (np.cov(x.T), np.cov(y.T))
    r = gw.ot.gaussian(means[0], covs[0], means[1], covs[1])
    assert r.value == approx(ot.gaussian.bures_wasserstein_distance(*means, *covs) ** 2)
    moved = x @ r.matrix + r.offset
    np.testing.assert_allclose(np.c_[moved.mean(0), np.cov(moved.T)], np.c_[means[1], covs[1]])
    np.testing.assert_allclose(r.matrix, r.matrix.T)
    assert gw.ot.gaussian([0, 0], np.diag([4, 0]), [1, 0], np.eye(2)).value == approx(3)


@pytest.mark.parametrize("epsilon", [5.0, 0.2, 0.03])
@pytest.mark.parametrize("form", ["dense", "sparse", "points", "factors", "function"])
def test_sinkhorn(form, epsilon, streaming):
    x, y, a, b = clouds()
    C = squares(x, y)
    cost = {
        "dense": C,
        "sparse": sparse.csr_array(C),
        "points": Cost.from_points(x, y),
        "factors": Cost.from_factors(C, np.eye(len(y))),
        "function": Cost.from_points(x, y, lambda u, v: torch.cdist(u, v) ** 2),
    }[form]
    P = ot.sinkhorn(a, b, C, epsilon, method="sinkhorn_log", numItermax=10**5, stopThr=1e-11)
    for tol in (1e-4, 1e-9):
        r = gw.ot.sinkhorn(cost, a, b, epsilon=epsilon, tol=tol)
        assert r.converged and abs(assert_plan(r, a, b, tol) - P).sum() < 20 * tol
        assert r.value == approx((C * P).sum(), rel=10 * tol)
        entropy = rel_entr(P, np.outer(a, b)).sum()
        assert r.objective == approx((C * P).sum() + epsilon * entropy, rel=10 * tol)
    f, g = r.potentials
    np.testing.assert_allclose(
        np.outer(a, b) * np.exp((f[:, None] + g - C) / epsilon), P, atol=1e-8
    )
    np.testing.assert_allclose(r.coupling @ y, P @ y, atol=1e-7)


@pytest.mark.parametrize("cost", [squares, Cost.from_points])
def test_fused_passes_agree_with_the_plain_ones(cost, streaming):
    x, y, a, b = clouds(701, 603, 3)
    fast, plain = (
        gw.ot.sinkhorn(cost(x, y), a, b, epsilon=0.05, dtype=t) for t in ("float32", "float64")
    )
    assert abs(assert_plan(fast, a, b) - plain.coupling.dense()).sum() < 1e-3
    assert fast.value == approx(plain.value, rel=1e-3)


@pytest.mark.parametrize("epsilon", [1e-3, 1e-5, 1e-8, 1e-30])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_sinkhorn_at_any_epsilon(epsilon, unit):
    x, y, a, b = clouds()
    C = squares(x, y)
    r = gw.ot.sinkhorn(unit * C, a, b, epsilon=unit * epsilon, max_iter=3000)
    assert_plan(r, a, b)
    assert r.value / unit == approx(ot.emd2(a, b, C), rel=2e-3)


def test_an_unfinished_run_says_so_and_has_a_valid_plan():
    x, y, a, b = clouds()
    r = gw.ot.sinkhorn(squares(x, y), a, b, epsilon=1e-3, max_iter=5)
    assert not r.converged and r.marginal_error > 1e-4
    assert_plan(r, a, b)
    with pytest.raises(FloatingPointError, match="raise epsilon"):
        gw.ot.sinkhorn_divergence(x, y, epsilon=1e-3, max_iter=5)


@pytest.mark.parametrize("rho", [0.3, 50.0, (1.0, 4.0), (np.inf, 0.5), (0.5, np.inf)])
@pytest.mark.parametrize("form", [squares, Cost.from_points])
def test_unbalanced(rho, form, streaming):
    x, y, a, b = clouds()
    a, b, C = 3 * a, 0.5 * b, squares(x, y)
    r = gw.ot.sinkhorn(form(x, y), a, b, epsilon=0.3, unbalanced=rho, tol=1e-10)
    P = ot.sinkhorn_unbalanced(a, b, C, 0.3, rho, numItermax=10**5, stopThr=1e-14)
    np.testing.assert_allclose(r.coupling.dense(), P, atol=1e-8)
    pairs = (P, np.outer(a, b)), (P.sum(1), a), (P.sum(0), b)
    prices = np.nan_to_num([0.3, *np.broadcast_to(rho, 2)], posinf=0)
    paid = prices @ [(rel_entr(p, q) - p + q).sum() for p, q in pairs]
    assert r.objective == approx((C * P).sum() + paid)


def test_a_batch_equals_a_loop_and_padding_changes_nothing():
    cases = [clouds(seed=seed) for seed in range(4)]
    x, y, a, b = map(np.stack, zip(*cases))
    a[0, 20:] = 0
    r = gw.ot.sinkhorn(Cost.from_points(x, y), a, b, epsilon=0.1, tol=1e-9)
    cases[0] = x[0, :20], y[0], a[0, :20], b[0]
    each = [gw.ot.sinkhorn(squares(u, v), p, q, epsilon=0.1, tol=1e-9) for u, v, p, q in cases]
    np.testing.assert_allclose(r.value, [one.value for one in each], rtol=1e-7)
    assert not r.coupling.dense()[0, 20:].any() and np.isfinite(r.potentials[0]).all()
    shared = gw.ot.sinkhorn(squares(x[1], y[1]), a, b[1], epsilon=0.1, tol=1e-9)
    assert shared.value[1] == approx(each[1].value)


def test_a_sparse_cost_forbids_what_it_lacks():
    x, y, a, b = clouds()
    C, allowed = squares(x, y), np.random.default_rng(0).random((30, 40)) < 0.4
    r = gw.ot.sinkhorn(sparse.csr_array(C * allowed), a, b, epsilon=0.3, tol=1e-9)
    expected = ot.sinkhorn(a, b, np.where(allowed, C, 1e3), 0.3, numItermax=10**4)
    np.testing.assert_allclose(r.coupling.sparse().toarray(), expected, atol=1e-7)


def test_divergences():
    x, y, a, b = clouds()

    def objective(u, v, p, q):
        return ot.solve(squares(u, v), p, q, reg=0.5, tol=1e-12, max_iter=10**4).value

    expected = objective(x, y, a, b) - (objective(x, x, a, a) + objective(y, y, b, b)) / 2
    assert gw.ot.sinkhorn_divergence(x, y, a, b, epsilon=0.5, tol=1e-8) == approx(expected)
    assert gw.ot.sinkhorn_divergence(x, x[::-1], a, a[::-1]) == approx(0, abs=1e-5)
    assert gw.ot.sinkhorn_divergence(x, x, a, 2 * a, unbalanced=1.0) > 0.01
    assert gw.ot.low_rank_divergence(x, x, rank=3) == 0 < gw.ot.low_rank_divergence(x, y, rank=3)


def test_soft_sorting_tends_to_sorting():
    x = np.random.default_rng(0).permuted(np.linspace([1, -50], [4, 90], 21).T, axis=1)
    np.testing.assert_allclose(gw.ot.soft_sort(x, epsilon=1e-4), np.sort(x), rtol=1e-2, atol=0.05)
    np.testing.assert_allclose(
        gw.ot.soft_rank(x, epsilon=1e-4), stats.rankdata(x, axis=1) - 1, atol=0.02
    )
    found = gw.ot.soft_quantile(x, [0, 0.25, 0.5, 1], epsilon=1e-4)
    np.testing.assert_allclose(found, np.quantile(x, [0, 0.25, 0.5, 1], axis=1).T, rtol=1e-2)
    assert gw.ot.soft_quantile(x[0], 0.5) == approx(2.5, abs=0.01)
    assert (np.diff(gw.ot.soft_sort(x, epsilon=0.1)) > 0).all()
    np.testing.assert_allclose(gw.ot.soft_sort([3, 3, 3]), 3)


def test_gaussian_features_approximate_sinkhorn():
    x, y, a, b = clouds(300, 400)
    x += 1e3
    fast = gw.ot.positive_sinkhorn(x, y + 1001, a, b, epsilon=3.0)
    full = gw.ot.sinkhorn(squares(x, y + 1001), a, b, epsilon=3.0)
    assert_plan(fast, a, b)
    assert (fast.value, fast.objective) == approx((full.value, full.objective), rel=0.01)


@torch.no_grad()
def test_feature_maps():
    x, y, a, b = map(torch.from_numpy, clouds())
    bumps = gw.ot.GaussianFeatures(2, 4096, epsilon=2.0)
    np.testing.assert_allclose(bumps(x) @ bumps(y).T, np.exp(-squares(x, y) / 2), atol=0.02)
    arcs = gw.ot.ArcCosineFeatures(2, 4096)
    angle, sizes = np.arccos(1 - cdist(x, y, "cosine")), np.outer(x.norm(dim=1), y.norm(dim=1))
    kernel = sizes * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi
    np.testing.assert_allclose(arcs(x) @ arcs(y).T, kernel, atol=0.03)
    for features in (bumps.double(), arcs.double()):
        r = gw.ot.positive_sinkhorn(x, y, a, b, epsilon=2.0, features=features, tol=1e-9)
        full = gw.ot.sinkhorn(-2 * (features(x) @ features(y).T).log(), a, b, epsilon=2.0, tol=1e-9)
        torch.testing.assert_close((r.value, r.objective), (full.value, full.objective))


@pytest.mark.parametrize("init", ["generalized_kmeans", "kmeans", "random"])
@pytest.mark.parametrize("form", [squares, Cost.from_points])
@pytest.mark.parametrize("g", [None, [1, 3, 2]])
def test_low_rank_finds_planted_groups(form, init, g):
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [9, 0], [0, 12]])
    group = np.repeat([0, 1, 2], [50, 100, 150])
    x, y = (centres[group] + rng.normal(size=(300, 2)) + shift for shift in (0, 1))
    C, r = squares(x, y), gw.ot.low_rank(form(x, y), rank=3, init=init, g=g)
    assert r.converged and r.value == approx((assert_plan(r, 1 / 300, 1 / 300) * C).sum(), rel=1e-4)
    planted = sum(C[group == k][:, group == k].mean() * (group == k).mean() for k in range(3))
    assert ot.emd2([], [], C) < r.value < (C.mean() / 2 if init == "random" else 1.01 * planted)
    if g is not None:
        np.testing.assert_allclose(r.coupling.g, np.array(g) / 6, rtol=1e-5)


@pytest.mark.parametrize("g", [None, [1, 1, 2, 2]])
def test_low_rank_with_entropy_is_stationary(g):
    x, y, a, b = clouds()
    C = squares(x, y)
    r = gw.ot.low_rank(C, a, b, rank=4, g=g, epsilon=0.1, tol=1e-10)
    q, other, masses = r.coupling.q, r.coupling.r, r.coupling.g
    slopes = C @ other / masses + 0.1 * np.log(q)  # a row's term plus a group's, where q counts
    gaps = np.where(q > 1e-9, slopes - slopes[q.min(1).argmax()], np.nan)
    assert np.nanstd(gaps, axis=1).max() < 1e-4
    entropy = rel_entr(q, a[:, None] / 4).sum() + rel_entr(other, b[:, None] / 4).sum()
    assert r.objective == approx(r.value + 0.1 * entropy)


@pytest.mark.parametrize("C", [np.ones((5, 6)), np.zeros((1, 1)), np.eye(3), -np.eye(4)[:, :2]])
@pytest.mark.parametrize("solve", [gw.ot.exact, gw.ot.sinkhorn, gw.ot.low_rank])
def test_degenerate_costs(solve, C):
    a, b = np.r_[1.0, np.arange(len(C) - 1)], np.ones(C.shape[1])
    r = solve(C, a, b)
    assert_plan(r, a / a.sum(), b / b.sum())
    assert r.value == approx(ot.emd2(a / a.sum(), b / b.sum(), C), abs=0.02)


def agents(sign=1):
    x, y, a, b = clouds(12, 15)
    return [sign * cdist(x, y, kind) for kind in ("sqeuclidean", "cityblock", "chebyshev")], a, b


@pytest.mark.parametrize("utilities", [False, True])
@pytest.mark.parametrize("epsilon", [None, "auto", 1e-3])
def test_equitable(epsilon, utilities):
    (costs, a, b), sign = agents(), -1 if utilities else 1
    r = gw.ot.equitable(costs, a, b, epsilon=epsilon, utilities=utilities)
    plans, close = [plan.dense() for plan in r.couplings], 1e-7 if epsilon is None else 1e-2
    np.testing.assert_allclose(sum(plans), assert_plan(r, a, b), atol=1e-7)
    np.testing.assert_allclose([(C * P).sum() for C, P in zip(costs, plans)], r.value, rtol=close)
    # Weak duality: no sharing beats plain transport on the least of the weighted costs.
    least = np.min([sign * w * C for w, C in zip(r.weights, costs)], 0)
    assert r.converged and r.value == approx(sign * ot.emd2(a, b, least), rel=close)
    np.testing.assert_allclose(r.costs, r.value, rtol=close)


def test_equal_agents_do_plain_transport():
    (C, *_), a, b = agents()
    assert gw.ot.equitable([3 * C] * 3, a, b).value == approx(ot.emd2(a, b, C))


def test_dudley_is_its_supremum():
    x, y, a, b = clouds(6, 7)
    y[0] = x[0]
    gaps, k = cdist(*[np.r_[x, y]] * 2), 13
    slopes = np.c_[(np.eye(k)[:, None] - np.eye(k)).reshape(-1, k), -gaps.ravel()]
    peaks = np.c_[np.r_[np.eye(k), -np.eye(k)], np.ones(2 * k)]
    limits = np.r_[np.zeros(k * k), np.ones(2 * k)]
    best = linprog(np.r_[-a, b, 0], np.r_[slopes, peaks], limits, bounds=(None, None))
    assert gw.ot.dudley(x, y, a, b) == approx(-best.fun)


@pytest.mark.parametrize("method", ["smoothed", "subgradient", "exact"])
def test_robust_mixture(method):
    scissors = np.array([[0, 2, 0.5], [0.5, 0, 2], [2, 0.5, 0], [3, 3, 3]])[:, None]
    r = gw.ot.robust_mixture(scissors, method=method)
    np.testing.assert_allclose(r.weights, [1 / 3, 1 / 3, 1 / 3, 0], atol=0.01)
    losses = np.random.default_rng(0).random((3, 40, 5)) * [[[1]], [[1.1]], [[1.2]]]
    r, grid = (
        gw.ot.robust_mixture(losses, method=method),
        np.random.default_rng(0).dirichlet([1] * 3, 5000),
    )
    assert r.value == approx(np.tensordot(r.weights, losses, 1).max(1).mean())
    assert r.converged and r.value == approx(
        np.tensordot(grid, losses, 1).max(2).mean(1).min(), rel=2e-3
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "solve", [gw.ot.exact, gw.ot.sinkhorn, gw.ot.low_rank, lambda C: gw.ot.equitable([C])]
)
def test_tensors_give_tensors_and_are_left_alone(solve, dtype):
    C = torch.from_numpy(squares(*clouds()[:2])).to(dtype)
    before, state = C.clone(), torch.get_rng_state()
    r = solve(C)
    assert r.value.dtype == r.coupling.dense().dtype == dtype and "converged" in repr(r)
    assert torch.equal(C, before) and torch.equal(state, torch.get_rng_state())
    with torch.autocast("cpu"):
        assert solve(C).value == r.value


ONES = np.ones((3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gw.ot.exact(ONES * np.nan), "C has NaN in row 0"),
        (lambda: gw.ot.exact(ONES, [1, 1]), "a has 2 entries for 3 points"),
        (lambda: gw.ot.exact(ONES[None]), "only sinkhorn takes batches"),
        (lambda: gw.ot.exact(Cost.from_points(*[np.ones((10**5, 1))] * 2)), "past the limit"),
        (lambda: gw.ot.sinkhorn(ONES, None, [1, -1, 1, 1]), "b has a negative value"),
        (lambda: gw.ot.sinkhorn(ONES, epsilon=0), "epsilon must be a positive"),
        (lambda: gw.ot.sinkhorn(ONES, unbalanced=-1), "unbalanced must be a positive"),
        (lambda: gw.ot.sinkhorn(np.ones((2, 3, 4)), np.ones((5, 3))), "batch axes"),
        (lambda: gw.ot.sinkhorn(sparse.csr_array([[1, 0], [1, 0]])), "no entry in column 1"),
        (lambda: Cost.from_points(ONES, ONES.T), "use gw.distance"),
        (lambda: gw.ot.low_rank(ONES, rank=2, g=[1, 1, 1]), "g has 3 entries"),
        (lambda: gw.ot.equitable([ONES, ONES.T]), "one shape"),
        (lambda: gw.ot.gaussian([0], [[-1]], [0], [[1]]), "cov_a must be symmetric and positive"),
        (lambda: gw.ot.positive_sinkhorn(ONES, ONES, epsilon=1, features=torch.neg), "negative"),
        (lambda: gw.ot.soft_quantile([1, 2], 50), "between 0 and 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("big", [1e6, 1e9, 1e15])
def test_huge_costs_only_forbid(big):
    C, luck = np.random.default_rng(0).random((2, 40, 40))
    mild, huge = (np.where(luck < 0.3, x, C) for x in (50, big))
    expected = gw.ot.sinkhorn(mild, epsilon=0.01).value
    assert gw.ot.sinkhorn(huge, epsilon=0.01).value == approx(expected, rel=1e-3)
    assert gw.ot.sinkhorn(huge).value < C.mean()
    for epsilon in (None, "auto"):
        costs = gw.ot.equitable([huge, huge], epsilon=epsilon).costs
        np.testing.assert_allclose(costs, ot.emd2([], [], mild) / 2, rtol=0.01)


@pytest.mark.parametrize(
    "solve",
    [
        lambda x, y, a: gw.ot.sinkhorn(Cost.from_points(x, y), a).value,
        lambda x, y, a: (
            gw.ot.sinkhorn(Cost.from_points(x, y, "euclidean"), a, unbalanced=1).objective
        ),
        lambda x, y, a: gw.ot.sinkhorn_divergence(x, y, a, epsilon=0.1),
        lambda x, y, a: gw.ot.positive_sinkhorn(x, y, a, epsilon=5).value,
        lambda x, y, a: gw.ot.low_rank(Cost.from_points(x, y), a, rank=2).value,
    ],
)
@pytest.mark.parametrize("offset", [100, 1e5])
def test_padding_may_lie_anywhere(solve, offset):
    x, y, a, _ = clouds()
    x, y = x + offset, y + offset
    assert solve(np.r_[x, np.zeros((9, 2))], y, np.r_[a, [0] * 9]) == approx(
        solve(x, y, a), rel=0.01
    )


@pytest.mark.parametrize("far", [1e2, 1e3, 1e5])
@pytest.mark.parametrize("form", [squares, Cost.from_points])
def test_low_rank_with_a_shared_outlier(far, form):
    x, y, *_ = clouds(49, 49)
    plain = gw.ot.low_rank(form(x, y), rank=9).value
    found = gw.ot.low_rank(form(*(np.r_[t, [[far, 0]]] for t in (x, y))), rank=10).value
    assert found == approx(plain * 49 / 50, rel=0.05)


def test_soft_quantiles_ignore_an_outlier():
    np.testing.assert_allclose(gw.ot.soft_quantile(np.r_[:100, 1e5], [0.1, 0.9]), [10, 90], atol=2)


def test_a_batch_of_unlike_costs_needs_an_epsilon():
    with pytest.raises(ValueError, match="give epsilon"):
        gw.ot.sinkhorn([np.eye(3), 1000 * np.eye(3)])
