"""Scans, modalities, and what a matching of clouds can be used for."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
import trimesh
from helpers import assert_valid, box, moved
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import gwmatch as gw
from gwmatch import datasets, metrics
from gwmatch.adapters import points as adapter


def shell(n, seed):
    return datasets.cloud_pair(n, seed=seed).source


def modalities(seed, n=300):
    """A trajectory that thins out, seen through two noisy, bent lenses."""
    rng = np.random.default_rng(seed)
    time = np.sort(rng.beta(1, 2.5, n))[:, None]
    views = (np.sin(time * rng.normal(size=d) * 2.5 + 6 * rng.random(d)) for d in (20, 35))
    return [view + 0.3 * rng.normal(size=view.shape) for view in views]


def mixture(n, seed):
    shapes, rng = np.random.default_rng(0), np.random.default_rng(seed)
    labels = rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])
    centres, widths = shapes.normal(size=(4, 30)), shapes.uniform(0.3, 1, (4, 30))
    return centres[labels] + widths[labels] * rng.normal(size=(n, 30)), labels


@pytest.mark.parametrize("seed", range(5))
def test_a_trajectory_is_not_reversed(seed):
    x, paired = modalities(seed)
    y, truth = moved(paired, seed)
    m = gw.match(x, 1000 * y + 7)
    assert_valid(m)
    assert metrics.foscttm(m.pull(y), y[truth]) < 0.25
    assert len(set(m.indices)) == len(x)


@pytest.mark.parametrize("n", [700, 4000])
def test_labels_cross_between_unequal_samples(n):
    (x, kinds), (y, other) = mixture(n, 1), mixture(n - 100, 2)
    y, place = moved(y)
    names = np.array(["B", "T", "NK", "mono"])
    m = gw.match(x, y)
    assert_valid(m)
    found = m.transfer_labels(names[other[place.argsort()]])
    assert metrics.label_transfer_accuracy(found, names[kinds]) > 0.93
    assert list(found.classes) == sorted(names) and found.probabilities.shape == (n, 4)
    np.testing.assert_allclose(found.probabilities.sum(1), 1, rtol=1e-5)
    assert (found.classes[found.probabilities.argmax(1)] == found.labels).mean() > 0.99
    assert (m.pull(names[other[place.argsort()]]) == found.labels).all()
    assert (m.transfer_labels(kinds, to="target").labels[place] == other).mean() > 0.93
    new, new_kinds = mixture(200, 3)
    assert (m.place(new, names[other[place.argsort()]]) == names[new_kinds]).mean() > 0.93


def test_a_missing_population_is_left_out():
    (x, kinds), (y, other) = mixture(600, 1), mixture(600, 2)
    y, other = y[other != 2], other[other != 2]
    m = gw.match(x, y @ np.linalg.qr(box(300).reshape(30, 30))[0], mass=0.72)
    assert (m.indices[kinds == 2] == -1).mean() > 0.9
    assert (other[m.indices] == kinds)[m.indices >= 0].mean() > 0.95


@pytest.mark.parametrize("refine", [True, False])
def test_projection_and_new_points(refine):
    y, truth = moved(x := box(500))
    m = gw.match(x, y, solver=gw.LowRank(40), refine=refine)
    plan = m.coupling.dense().astype(float)
    np.testing.assert_allclose(m.project(), plan @ y / plan.sum(1)[:, None], atol=1e-5)
    np.testing.assert_allclose(m.project("source"), plan.T @ x / plan.sum(0)[:, None], atol=1e-5)
    np.testing.assert_allclose(m.place(x[:9]), m.project()[:9], atol=1e-5)
    new, turn = box(50, 7), np.linalg.lstsq(x, y[truth])[0]
    assert np.linalg.norm(m.place(new) - new @ turn, axis=1).mean() < 0.3
    assert np.linalg.norm(m.place(new @ turn, to="source") - new, axis=1).mean() < 0.3
    with pytest.raises(ValueError, match="3 columns"):
        m.place(np.ones((2, 4)))


@pytest.mark.parametrize("n", [50, 3000])
def test_the_fitted_transform(n):
    x, turn = box(n), Rotation.random(random_state=0).as_matrix()
    m = gw.match(x, 2.5 * x[::-1] @ turn.T + [1, 2, 1e5])
    similar = m.transform(scale=True)
    np.testing.assert_allclose(similar.rotation, turn, atol=1e-6)
    np.testing.assert_allclose(similar(x), 2.5 * x @ turn.T + [1, 2, 1e5], atol=1e-5, rtol=0)
    assert similar.scale == pytest.approx(2.5) and similar.residual < 1e-5
    rigid = m.transform()
    assert rigid.scale == 1 and rigid.residual == pytest.approx(1.5 * x.var(0).sum() ** 0.5)
    assert isinstance(rigid(torch.tensor(x)), torch.Tensor)


def test_a_reflection_is_fitted_only_on_request():
    m = gw.match(x := box(), x * [1, 1, -1])
    assert (m.indices == np.arange(40)).all()
    assert np.linalg.det(m.transform().rotation) > 0 and m.transform().residual > 0.1
    np.testing.assert_allclose(m.transform(reflect=True).rotation, np.diag([1, 1, -1]), atol=1e-6)


def test_a_transform_into_more_dimensions():
    x, y, truth = datasets.cloud_pair(2000, noise=0)
    np.testing.assert_allclose(gw.match(x, y).transform(scale=True)(x), y[truth], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_scans(seed):
    body, turn = datasets.mesh_pair().source, Rotation.random(random_state=seed)
    one, other = (trimesh.sample.sample_surface(body, 2100, seed=k)[0] for k in (seed, seed + 9))
    x, y = one[one[:, 0].argsort()[:1500]], other[other[:, 0].argsort()[-1500:]]
    m = gw.match(x, turn.apply(y), mass=0.6)
    assert np.degrees((Rotation.from_matrix(m.transform().rotation) * turn.inv()).magnitude()) < 2
    assert len(set(m.mapping.values())) == len(m.mapping) and 800 < len(m.mapping) < 1000


def test_independent_scans_get_their_nearest_neighbours():
    x, other = shell(5000, 1), shell(4500, 2)
    y, place = moved(other)
    errors = np.linalg.norm(other[place.argsort()][gw.match(x, y).indices] - x, axis=1)
    assert errors.mean() < 1.1 * KDTree(other).query(x)[0].mean()


@pytest.mark.parametrize("seed", range(4))
def test_a_flip_is_reported_and_one_pair_settles_it(seed):
    y, truth = moved(x := np.r_[box(20), box(20) * [-1, 1, 1]], seed)
    m, flipped = gw.match(x, y), np.roll(truth, 20)
    assert m.ambiguous and np.median(m.confidence) <= 0.5
    assert (m.indices == truth).all() and (m.alternatives[0].indices == flipped).all()
    pinned = gw.match(x, y, anchors={3: flipped[3]})
    assert (pinned.indices == flipped).all() and not pinned.ambiguous


@pytest.mark.parametrize("metric", ["cosine", "correlation", "knn", lambda u, v: cdist(u, v)])
def test_a_metric_by_keyword(metric):
    x, order = np.random.default_rng(0).random((150, 6)), np.random.default_rng(1).permutation(150)
    m = gw.match(x[order], x, metric=metric)
    assert (m.indices == order).all() and m.source.metric.name != "euclidean"


@pytest.mark.parametrize("metric", adapter.SPARSE_METRICS)
def test_sparse_coordinates(metric, monkeypatch):
    table = sp.random_array((90, 400), density=0.1, rng=0).tocsr()
    order = np.random.default_rng(0).permutation(90)
    assert (gw.match(table[order], table, metric=metric).indices == order).all()
    monkeypatch.setattr(adapter, "DENSE_COORDINATES", 0)
    space, dense = gw.Space.from_points(table, metric), table.toarray()
    assert space.points is None
    np.testing.assert_allclose(space.cost.dense(), cdist(dense, dense, metric), atol=1e-6)
    assert (gw.match(table[order], space, metric=metric).indices == order).all()


def test_frames_keep_their_index():
    y, truth = moved(x := box())
    m = gw.match(pd.DataFrame(x, [f"a{k}" for k in range(40)]), pd.DataFrame(y, range(100, 140)))
    assert m.mapping == {f"a{k}": 100 + j for k, j in enumerate(truth)}
    kinds = pd.Series(["x", None] * 20, dtype="category")
    assert (pd.isna(m.pull(kinds)) == (truth % 2 == 1)).all()


def test_anndata_in_and_out(tmp_path):
    y, truth = moved(x := box())
    names = [pd.DataFrame(index=[f"{side}{k}" for k in range(40)]) for side in "ab"]
    one = anndata.AnnData(sp.csr_matrix(x), names[0])
    other = anndata.AnnData(obs=names[1], obsm={"X_lsi": y})
    other.obs["type"] = pd.Categorical(np.where(np.arange(40) < 15, "T", "B"))
    m = gw.match(one, other, obsm=(None, "X_lsi"))
    m.annotate(one, labels="type")
    assert list(one.obs["gw_partner"]) == [f"b{j}" for j in truth]
    assert (one.obs["gw_type"] == np.where(truth < 15, "T", "B")).all()
    assert one.obs["gw_type_probability"].min() > 0.99
    np.testing.assert_allclose(one.obsm["X_gw"], y[truth], atol=1e-5)
    with pytest.raises(ValueError, match="obs_names differ"):
        m.annotate(other)
    with pytest.raises(ValueError, match=r"target has no obsm 'X_pca'; it has \['X_lsi'\]"):
        gw.match(one, other, obsm=(None, "X_pca"))


def lumpy(dim, seed=0):
    return np.random.default_rng(seed).gamma(2, size=(400, dim)) * np.linspace(1, 2, dim)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("seed", range(2))
def test_filled_clouds_that_share_points(dim, seed):
    x = lumpy(dim, seed)
    x = x[x[:, 0].argsort()]
    y, truth = moved(x[120:])
    assert (gw.match(x[:280], y, mass=160 / 280).indices[120:] == truth[:160]).all()
    noisy = y + 0.02 * np.random.default_rng(seed).normal(size=y.shape)
    m = gw.match(
        x[:280], noisy, mass=160 / 280, anchors={120 + k: truth[k] for k in range(0, 160, 30)}
    )
    assert (m.indices[120:] == truth[:160]).mean() > 0.9


@pytest.mark.parametrize(
    ("dim", "unbalanced"), [(2, None), (3, None), (3, 0.3), (3, 0.03), (20, 0.3)]
)
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_few_strays_change_nothing(dim, unbalanced, unit):
    x = lumpy(dim)
    y, truth = moved(np.r_[x, 100 * np.random.default_rng(1).normal(size=(5, dim))])
    assert (gw.match(x, unit * y, unbalanced=unbalanced).indices == truth[:400]).mean() > 0.98
