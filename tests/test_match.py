"""`match` on clouds, against planted answers."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import ot
import pytest
import torch
from helpers import assert_valid, box, loss_by_definition, moved
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch import datasets


@pytest.mark.parametrize("n", [1, 2, 3, 40, 600, 5000])
def test_a_copy_is_recovered(n):
    y, truth = moved(x := box(n))
    m = gw.match(x, y)
    assert_valid(m)
    assert n == 2 or ((m.indices == truth).all() and m.confidence.min() > 0.9)
    assert m.indices.dtype == np.int64


@pytest.mark.parametrize("dim", [2, 3, 10, 50])
@pytest.mark.parametrize("draw", ["random", "standard_normal"])
def test_a_copy_of_a_featureless_cloud_is_recovered(dim, draw):
    y, truth = moved(x := getattr(np.random.default_rng(dim), draw)((2000, dim)))
    assert (gw.match(x, y).indices == truth).mean() > 0.99


@pytest.mark.parametrize(
    ("scale_x", "scale_y", "offset"),
    [(1e-6, 1e-6, 0), (1e3, 1e3, 0), (1e-12, 1e12, 0), (1, 1, 1e6)],
)
@pytest.mark.parametrize("solver", [None, gw.LowRank(10), gw.Entropic(), gw.FrankWolfe()], ids=repr)
def test_units_and_offsets_change_nothing(scale_x, scale_y, offset, solver):
    y, truth = moved(x := box())
    assert (gw.match(scale_x * x, scale_y * y + offset, solver=solver).indices == truth).all()


def test_a_noisy_copy_in_another_dimension():
    x, y, truth = datasets.cloud_pair(4000, noise=1e-3)
    assert (gw.match(x, y).indices == truth).mean() > 0.97


@pytest.mark.parametrize(("n", "m"), [(300, 200), (3000, 3000), (2000, 3100)])
def test_independent_samples_land_nearby(n, m):
    x, y = (datasets.cloud_pair(size, seed=size + k).source for k, size in enumerate((n, m)))
    target, truth = moved(y)
    result = gw.match(x, target)
    assert_valid(result)
    error = np.linalg.norm(result.pull(y[np.argsort(truth)]) - x, axis=1).mean()
    aligned = n * ot.emd([], [], cdist(x, y, "sqeuclidean"), numItermax=10**7) @ y
    assert error < 1.4 * np.linalg.norm(aligned - x, axis=1).mean()
    assert result.indices.min() >= 0
    assert n != m or len(set(result.indices)) == n


@pytest.mark.parametrize(("n", "m"), [(50, 80), (80, 50), (2500, 2000)])
def test_one_to_one_between_unequal_sizes(n, m):
    result = gw.match(box(n), box(m, 1), one_to_one=True)
    assert len(result.mapping) == len(set(result.mapping.values())) == min(n, m)
    assert (result.confidence[result.indices < 0] == 0).all()


@pytest.mark.parametrize("n", [60, 2500])
def test_without_refinement_the_plan_stays_factored(n):
    m = gw.match(box(n), moved(box(n))[0], solver=gw.LowRank(10), refine=False)
    assert m.coupling.q.shape == (n, 10)
    assert sorted(m.indices) == list(range(n))
    assert [stage.name for stage in m.stages] == ["costs", "init", "solve"]


def test_a_high_rank_is_honoured():
    m = gw.match(box(700), box(700, 1), solver=gw.LowRank(300), refine=False)
    assert m.coupling.g.shape == (300,)


@pytest.mark.parametrize("n", [50, 2200])
def test_distance_matrices_keep_their_labels(n):
    y, truth = moved(x := box(n))
    source = gw.Space.from_matrix(cdist(x, x), labels=[f"p{k}" for k in range(n)])
    m = gw.match(source, gw.Space.from_matrix(cdist(y, y).astype(np.float32)))
    assert m.mapping == {f"p{k}": j for k, j in enumerate(truth)}


def test_the_loss_is_on_the_spaces_own_costs():
    x, y = box(20), 3 * box(25, 1)
    m = gw.match(x, y)
    assert m.loss == pytest.approx(loss_by_definition(cdist(x, x), cdist(y, y), m.coupling.dense()))


def test_a_point_without_weight_is_unmatched():
    y, truth = moved(x := box())
    weights = np.arange(40) != 5
    source = gw.Space.from_points(x, weights=weights)
    m = gw.match(source, gw.Space.from_points(y, weights=weights[np.argsort(truth)]))
    assert (m.indices == np.where(weights, truth, -1)).all()
    assert 5 not in m.mapping and np.isnan(m.pull(y)[5]).all()


def test_duplicates_share_their_mass():
    x = np.r_[box(), box()[:1]]
    m = gw.match(x, moved(x)[0])
    assert m.confidence[[0, 40]] == pytest.approx(0.5, abs=0.05)
    assert m.confidence[1:40].min() > 0.95


def test_pull_and_push():
    y, truth = moved(x := box())
    m = gw.match(x, y)
    np.testing.assert_allclose(m.pull(y), y[truth], atol=1e-4)
    np.testing.assert_allclose(m.push(x[:, 0])[truth], x[:, 0], atol=1e-4)
    assert m.pull(torch.ones(40, 2, 3)).shape == (40, 2, 3)
    with pytest.raises(ValueError, match="values must have 40 rows"):
        m.pull(np.ones(3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_tensors_give_tensors(dtype):
    y, truth = moved(x := box())
    m = gw.match(torch.tensor(x, dtype=dtype, requires_grad=True), torch.tensor(y, dtype=dtype))
    assert m.indices.tolist() == truth.tolist()
    assert m.coupling.dense().dtype == m.confidence.dtype == dtype


def test_a_call_is_repeatable_and_leaves_no_trace():
    x, y = box(1500), box(1400, 1)
    before = x.copy(), torch.get_rng_state(), np.random.get_state()[1].copy()
    first, spaces = gw.match(x, y, seed=3), [gw.Space.from_points(t, "sqeuclidean") for t in (x, y)]
    with torch.autocast("cpu"):
        second = gw.match(x, y, seed=3)
    assert (first.coupling.dense() == second.coupling.dense()).all()
    factors = {gw.solve(*spaces, solver=gw.LowRank()).coupling.q.tobytes() for _ in range(10)}
    assert len(factors) == 1
    after = x, torch.get_rng_state(), np.random.get_state()[1]
    assert all((old == new).all() for old, new in zip(before, after))
    assert torch.is_grad_enabled()


MEMORY = """
from resource import RUSAGE_SELF, getrusage
import gwmatch as gw
from gwmatch.datasets import cloud_pair
gw.match(*cloud_pair(1500)[:2])
before = getrusage(RUSAGE_SELF).ru_maxrss
x, y, truth = cloud_pair(40_000)
m = gw.match(x, y)
m.pull(y)
print((m.indices == truth).mean(), (getrusage(RUSAGE_SELF).ru_maxrss - before) / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_no_n_by_m_array_is_formed():
    right, gigabytes = map(float, subprocess.check_output([sys.executable, "-c", MEMORY]).split())
    assert right > 0.99
    assert gigabytes < 1.6  # the size of one n x m array of bytes


def is_pinned(result):
    return [stage.method for stage in result.stages[1:2]] == ["pins"]


@pytest.mark.parametrize(("n", "dim"), [(6, 2), (40, 3), (128, 10), (400, 3)])
def test_small_copies_need_no_search(n, dim):
    rng = np.random.default_rng(n)
    x, order = rng.normal(size=(n, dim)), rng.permutation(n)
    y = (
        40
        * (x + 1e-3 * rng.normal(size=x.shape))[order]
        @ np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    )
    matrices = (gw.Space.from_matrix(np.linalg.norm(t - t[:, None], axis=2)) for t in (x, y))
    for m in (gw.match(x, y), gw.match(*matrices)):
        assert is_pinned(m) and not m.ambiguous and m.confidence.min() > 0.9
        assert (order[m.indices] == range(n)).all()
    solved = gw.solve(x, y / 40)
    assert is_pinned(solved)
    assert solved.loss <= gw.solve(x, y / 40, solver=gw.FrankWolfe()).loss * (1 + 1e-6)


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("shape", ["line", "grid", "polygon", "mirror", "thin", "propeller"])
def test_small_symmetric_shapes_are_not_taken_for_certain(shape, noise):
    rng = np.random.default_rng(0)
    half, turns = rng.normal(size=(15, 3)), np.exp(2j * np.pi * np.arange(7) / 7)
    blades = np.outer(turns, half[:4, 0] + 1j * half[:4, 1]).ravel()
    x = {
        "line": np.arange(12.0)[:, None],
        "grid": np.indices((5, 7)).reshape(2, -1).T,
        "polygon": np.c_[turns.real, turns.imag],
        "mirror": np.r_[half, half * [-1, 1, 1]],
        "thin": np.r_[half, half * [-1, 1, 1]] * [0.05, 1, 1],
        "propeller": np.c_[blades.real, blades.imag],
    }[shape]
    assert not is_pinned(gw.match(x, rng.permutation(x + noise * rng.normal(size=x.shape))))


def test_points_as_close_as_the_noise_share_their_partners_among_small_copies():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 3))
    x[1] = x[0]
    m = gw.match(x, x + 1e-3 * rng.normal(size=x.shape))
    assert is_pinned(m) and m.confidence[:2] == pytest.approx(0.5) and m.confidence[2:].min() > 0.99
    assert m.coupling.dense()[:2, :2] == pytest.approx(1 / 60)


@pytest.mark.parametrize("scale", [1e-3, 1e-5])
def test_a_tiny_cluster_in_a_small_copy_is_matched_exactly(scale):
    rng = np.random.default_rng(1)
    x, order = rng.normal(size=(60, 3)), rng.permutation(60)
    x[:20] *= scale
    assert (order[gw.match(x, x[order]).indices] == range(60)).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_thin_symmetric_cloud_is_rotated_and_not_mirrored(seed):
    rng = np.random.default_rng(seed)
    half, order = rng.normal(size=(80, 3)) * [0.07, 0.6, 1], rng.permutation(160)
    x = np.r_[half, half * [-1, 1, 1]]
    m = gw.match(x, x[order][:, [1, 2, 0]])
    assert (order[m.indices] == range(160)).all()


@pytest.mark.parametrize("far", [1e2, 1e4, 1e6])
def test_one_far_point_does_not_flatten_a_cloud_of_many_dimensions(far):
    rng = np.random.default_rng(1)
    x, order = rng.normal(size=(700, 20)) * rng.uniform(0.05, 1, 20), rng.permutation(700)
    x[0] *= far
    y = 7 * (x + 0.01 * rng.normal(size=x.shape))[order]
    assert (order[gw.match(x, y).indices] == range(700)).all()


@pytest.mark.parametrize("call", [gw.match, gw.solve, gw.distance])
def test_a_call_frees_its_spaces_without_the_garbage_collector(call):
    x, y = map(gw.Space.from_points, np.random.default_rng(0).normal(size=(2, 700, 3)))
    call(x, y)  # compiling leaves cycles of its own
    x, y = (gw.Space.from_points(side.points.numpy()) for side in (x, y))
    gc.disable()
    try:
        call(x, y)
        x = weakref.ref(x)
        assert x() is None
    finally:
        gc.enable()
