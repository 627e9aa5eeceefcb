"""Scans that only overlap, scans against meshes, bends, and slices of tissue."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.stats import special_ortho_group

import gwmatch as gw
from gwmatch import datasets


def turn(dim, seed=0):
    return special_ortho_group.rvs(dim, random_state=seed)


def degrees(m, rotation):
    return np.degrees(Rotation.from_matrix(m.transform().rotation @ rotation).magnitude())


def samples(n, seed):
    return np.array(trimesh.sample.sample_surface(datasets.mesh_pair().source, n, seed=seed)[0])


@pytest.mark.parametrize("seed", range(3))
def test_the_overlap_is_estimated(seed):
    x, y = samples(12_000, seed), samples(11_000, seed + 9)
    x, y = x[x[:, 0] < 0.6], y[y[:, 0] > -0.4]
    m = gw.match(x, y @ turn(3, seed) + 5)
    assert degrees(m, turn(3, seed)) < 1 and not m.ambiguous
    assert m.overlap == pytest.approx(np.mean(x[:, 0] > -0.4), abs=0.05)
    assert (m.indices[x[:, 0] < -0.6] == -1).all() and f"{m.overlap:.0%} of the source" in m.reason
    np.testing.assert_allclose(m.warp(x[:9] + 0.01), (x[:9] + 0.01) @ turn(3, seed) + 5, atol=0.03)
    assert m.coupling.marginals()[0].sum() == pytest.approx(m.overlap, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"relax": "target"}], ids=str)
def test_a_scan_against_a_mesh_with_few_vertices(options):
    parts = (
        ([1, 0.8, 0.1], [0, 0, 0]),
        ([0.1, 0.8, 0.9], [0.45, 0, 0.5]),
        ([0.5, 0.1, 0.3], [0, 0.35, 0.2]),
    )
    model = trimesh.util.concatenate(
        [trimesh.creation.box(size).apply_translation(at) for size, at in parts]
    )
    scan, faces = trimesh.sample.sample_surface(model, 8000, seed=0)
    scan = np.array(scan)[model.face_normals[faces] @ [-1, -0.7, 1] > 0]
    m = gw.match(scan @ turn(3).T, model, **options)
    assert degrees(m, turn(3)) < 1 and m.overlap > 0.95
    assert np.mean(m.indices == cdist(scan, model.vertices).argmin(1)) > 0.9
    if not options:
        assert degrees(gw.match(model, scan @ turn(3)), turn(3)) < 1


def test_missed_pixels_are_left_out():
    x = samples(1500, 0) + np.array([0, 0, 9])
    y, lost = x @ turn(3), np.random.default_rng(0).random((2, 1500)) < 0.1
    x[lost[0]] = y[lost[1]] = 0
    m = gw.match(x, y)
    assert (m.indices[lost[0]] == -1).all()
    assert (m.indices == np.arange(1500))[~lost.any(0)].mean() > 0.98


def test_repeated_points_at_the_origin_of_a_lattice_are_real():
    x = np.random.default_rng(0).poisson([1, 2, 0.5], (300, 3)).astype(float)
    assert (gw.match(x, x[::-1]).indices >= 0).all()


@pytest.mark.parametrize("dim", [2, 3])
def test_another_scale_with_points_missing_on_both_sides(dim):
    rng = np.random.default_rng(dim)
    stars = rng.random((100, dim))
    found = gw.match(
        stars[:80], 2.7 * (stars[20:] + rng.normal(0, 1e-3, (80, dim))) @ turn(dim)
    ).indices
    assert np.mean(found[20:] == np.arange(60)) > 0.95 and (found[:20] == -1).mean() > 0.9


def waved(x):
    return x + 0.12 * np.sin(x[:, [1, 2, 0]] * 1.2)


def test_a_bend_fitted_on_few_points_moves_them_all():
    full = samples(20_000, 0)
    m = gw.match(full[:2500], waved(samples(2400, 1)) @ turn(3))
    assert "bent" in m.stages[-1].method
    true = waved(full) @ turn(3)
    rigid, smooth = (
        np.linalg.norm(x - true, axis=1).mean() for x in (m.transform()(full), m.warp(full))
    )
    assert smooth < 0.6 * rigid


def test_a_warped_part_with_anchors():
    volume = np.random.default_rng(0).random((4000, 3)) * 3
    seen = np.flatnonzero(volume[:, 2] % 0.6 < 0.15)
    anchors = dict(enumerate(seen[:80].tolist()))
    m = gw.match(waved(volume[seen]) @ turn(3), volume, anchors=anchors, relax="target")
    assert np.mean(m.indices == seen) > 0.97


def tissue(centre, seed, noise=0.7):
    """A round slice on a lattice, and noisy genes that vary smoothly over the plane."""
    rng, waves = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, 20))
    i, j = np.mgrid[-30:31, -22:23].reshape(2, -1)
    spots = np.c_[i + j % 2 / 2, 0.866 * j] + rng.random(2)
    spots = spots[np.hypot(*(spots - centre).T) < 15]
    return spots, np.sin(spots @ waves[:2] / 7 + 3 * waves[2]) + rng.normal(
        0, noise, (len(spots), 20)
    )


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("scale", [1, 40])
def test_features_choose_the_pose_of_a_slice(flip, scale):
    (x, f), (y, g) = tissue([0, 0], 0), tissue([0, 0], 1)
    m = gw.match(x, scale * y @ turn(2, 3) * [1, flip], features=(f, g + 0.5), one_to_one=False)
    assert m.strategy == "slices" and not m.ambiguous
    assert np.linalg.norm(y[m.indices] - x, axis=1).mean() < KDTree(y).query(x)[0].mean() + 0.5


@pytest.mark.parametrize("options", [{}, {"mass": 0.66}], ids=str)
def test_slices_that_overlap_by_two_thirds(options):
    (x, f), (y, g) = tissue([-4, 0], 0), tissue([4, 0], 1)
    m = gw.match(x, y @ turn(2), features=(f, g), **options)
    assert np.linalg.norm(m.transform()(x) - x @ turn(2), axis=1).mean() < 0.03 * 15
    assert 0.6 < m.overlap < 0.78


def test_by_position_alone_a_slice_s_rivals_are_reported():
    x, y = (spots[abs(spots[:, 1]) < 8] for spots, _ in (tissue([0, 0], 0), tissue([0, 0], 1)))
    m = gw.match(x, y[1:] @ turn(2))
    misses = sorted(
        np.linalg.norm(y[1:][k.indices] - x, axis=1).mean() for k in (m, *m.alternatives)
    )
    assert len(misses) == 4 and misses[0] < 1 and misses[1] > 5


def test_cells_are_placed_no_worse_than_by_their_markers():
    rng = np.random.default_rng(0)
    spots, markers = tissue([0, 0], 0, 0)
    cells = np.c_[markers, np.eye(6)[rng.integers(6, size=len(spots))] * 6]
    f, g = (markers[:, :5] + rng.normal(0, 0.4, (len(spots), 5)) for _ in "fg")
    m = gw.match(cells, spots, features=(f, g))
    plain = gw.ot.exact(cdist(f, g, "sqeuclidean")).coupling.dense().argmax(1)
    ours, theirs = (np.linalg.norm(spots[k] - spots, axis=1).mean() for k in (m.indices, plain))
    assert ours < theirs and "features lead" in m.reason
    assert "features lead" not in gw.match(cells, spots, features=(f, g), alpha=0.5).reason
