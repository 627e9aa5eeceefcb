"""`match` between surfaces, against planted answers."""

import numpy as np
import pytest
import torch
import trimesh
from helpers import box, loss_by_definition, moved
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

import gwmatch as gw
from gwmatch import _kernels, datasets
from gwmatch._kernels.rigid import rotations
from gwmatch.metrics import geodesic_error


@pytest.mark.parametrize("solver", [None, gw.LowRank(20)], ids=repr)
def test_a_bent_mesh(solver):
    source, target, truth = datasets.mesh_pair()
    m = gw.match(source, target, solver=solver)
    gaps = np.linalg.norm(target.vertices[m.indices] - target.vertices[truth], axis=1)
    assert gaps.mean() < 0.01 * target.area**0.5
    rows, columns = m.coupling.marginals()
    np.testing.assert_allclose(rows, m.source.weights, rtol=1e-4)
    assert columns.min() > 0


def test_a_mesh_keeps_its_numbering_with_unused_vertices():
    source, target, truth = datasets.mesh_pair(3)
    padded = trimesh.Trimesh(np.r_[[[9.0, 9, 9]], source.vertices], source.faces + 1, process=False)
    data = Data(pos=torch.tensor(target.vertices), face=torch.tensor(target.faces.T))
    m = gw.match(padded, data)
    assert m.indices[0] == -1
    assert (m.indices[1:] == truth).mean() > 0.8


def test_tiny_meshes_and_mixed_kinds():
    cube = trimesh.creation.box([1, 2, 3])
    m = gw.match(cube, cube)
    assert m.indices.min() >= 0 and m.loss < 0.1
    assert gw.match(cube, trimesh.PointCloud(box())).indices.shape == (8,)


def mesh(points, faces):
    return trimesh.Trimesh(points, faces, process=False)


def renumbered(original, seed=1):
    points, truth = moved(np.array(original.vertices), seed)
    return mesh(points, truth[original.faces]), truth


def creature(limbs, seed=0, subdivisions=4):
    """A sphere with limbs, given as (direction, length), and a triangulation of its own."""
    sphere = trimesh.creation.icosphere(subdivisions)
    unit = Rotation.random(random_state=seed).apply(np.array(sphere.vertices))
    ways = np.array([way for way, _ in limbs], float)
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    reach = np.exp(25 * (unit @ ways.T - 1)) * [length for _, length in limbs]
    return mesh(unit + reach @ ways, sphere.faces)


ANIMAL = [
    *(((side, 0.9, -0.8), 1.6) for side in (-1, 1)),
    *(((side, -0.9, -0.8), 2.2) for side in (-1, 1)),
    ((0, 1, 0.7), 1.1),
]
PROPELLER = [((np.cos(t), np.sin(t), -0.4), 2) for t in 2 * np.pi / 3 * np.arange(3)]


def error_in_place(source, target, m):
    """For two samplings of one surface in one pose, in % of the root of its area."""
    gaps = np.linalg.norm(target.vertices[m.indices] - source.vertices, axis=1)
    return 100 * gaps[m.indices >= 0].mean() / target.area**0.5


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("winding", ["outward", "inward", "mixed"])
def test_left_is_told_from_right(seed, winding):
    source, other = creature(ANIMAL), creature(ANIMAL, seed + 1)
    target, truth = renumbered(other, seed)
    odds = {"outward": 0, "inward": 1, "mixed": 0.5}[winding]
    flipped = np.random.default_rng(seed).random((len(target.faces), 1)) < odds
    m = gw.match(
        source, mesh(target.vertices, np.where(flipped, target.faces[:, ::-1], target.faces))
    )
    assert error_in_place(source, mesh(other.vertices[truth.argsort()], target.faces), m) < 2
    assert not m.ambiguous and m.alternatives == () and m.confidence.mean() > 0.8


def test_the_mirror_image_of_a_symmetric_shape_is_not_mirrored_back():
    source = creature(ANIMAL)
    target = mesh(source.vertices * [-1, 1, 1], source.faces[:, ::-1])
    assert error_in_place(source, target, gw.match(source, target)) < 2


def test_anchors_can_ask_for_a_mirrored_map():
    source = creature(ANIMAL)
    paws = {
        int(k): int(k) for k in (source.vertices @ np.array([w for w, _ in ANIMAL]).T).argmax(0)
    }
    m = gw.match(source, mesh(source.vertices * [-1, 1, 1], source.faces), anchors=paws)
    assert (m.indices == np.arange(len(m.indices))).all()
    assert "mirrored" in m.stages[-1].method


def test_a_flat_shape_keeps_its_winding():
    grid = trimesh.Trimesh([[0, 0, 0], [2, 0, 0], [1, 3, 0]], [[0, 1, 2]])
    source = grid.subdivide().subdivide().subdivide().subdivide()
    for seed in range(4):
        target, truth = renumbered(source, seed)
        assert (gw.match(source, target).indices == truth).all()


def test_a_true_symmetry_is_reported_and_an_anchor_settles_it():
    source, target = creature(PROPELLER), creature(PROPELLER, 1)
    m = gw.match(source, target)
    assert m.ambiguous and "ambiguous" in repr(m) and m.confidence.mean() < 0.7
    errors = sorted(error_in_place(source, target, each) for each in (m, *m.alternatives))
    assert len(errors) == 3 and errors[0] < 2 and errors[1] > 10
    tip = int(source.vertices[:, 0].argmax())
    for turn in range(3):
        turned = Rotation.from_euler("z", 120 * turn, degrees=True).apply(np.array(source.vertices))
        partner = int(np.linalg.norm(target.vertices - turned[tip], axis=1).argmin())
        pinned = gw.match(source, target, anchors={tip: partner})
        assert pinned.indices[tip] == partner and not pinned.ambiguous
        assert error_in_place(mesh(turned, source.faces), target, pinned) < 2


def test_features_settle_a_symmetry():
    source, target = creature(PROPELLER), creature(PROPELLER, 1)
    for side in (source, target):
        side.vertex_attributes["paint"] = np.where(side.vertices[:, 0] > 1.5, "red", "grey")
    m = gw.match(source, target, features="paint")
    assert not m.ambiguous and error_in_place(source, target, m) < 2


def soup(m):
    jitter = 1e-8 * np.random.default_rng(0).normal(size=(3 * len(m.faces), 3))
    return (
        m.triangles.reshape(-1, 3) + jitter,
        np.arange(len(jitter)).reshape(-1, 3),
        m.faces.ravel(),
    )


def holes(m):
    return m.vertices, m.faces[np.random.default_rng(0).random(len(m.faces)) > 0.03], None


def fins(m):
    faces = np.c_[m.faces[:40, :2], len(m.vertices) + np.arange(40)]
    tips = m.triangles_center[:40] + 0.03 * m.face_normals[:40]
    return np.r_[m.vertices, tips], np.r_[m.faces, faces, m.faces[:50]], None


def slivers(m):
    middles = m.vertices[m.faces[:40, :2]].mean(1)
    flat = np.c_[m.faces[:40, :2], len(m.vertices) + np.arange(40)]
    return np.r_[m.vertices, middles], np.r_[m.faces, flat, m.faces[:40, [0, 0, 1]]], None


def crumbs(m):
    crumb = trimesh.creation.icosphere(1, 0.05)
    joined = trimesh.util.concatenate(
        [m, *(crumb.copy().apply_translation([0, 0, z]) for z in (0.9, 5))]
    )
    return joined.vertices, joined.faces, None


def cracked(m):
    upper = m.triangles_center[:, 1] > 0.2
    faces = m.faces + len(m.vertices) * upper[:, None]
    return np.r_[m.vertices, m.vertices + 0.01], faces, np.tile(np.arange(len(m.vertices)), 2)


@pytest.mark.parametrize("spoil", [soup, holes, fins, slivers, crumbs, cracked])
def test_a_flawed_mesh_in_its_own_numbering(spoil):
    source, target, truth = datasets.mesh_pair()
    points, faces, origin = spoil(source)
    origin = np.arange(len(truth)) if origin is None else origin
    m = gw.match(mesh(points, faces), target)
    used = np.isin(np.arange(len(points)), faces)
    assert ((m.indices >= 0) == used).all() and np.isfinite(m.pull(target.vertices)[used]).all()
    known = np.where(used[: len(origin)], truth[origin], -1)
    assert geodesic_error(target, m.indices[: len(origin)], known) < 1.5
    back = gw.match(target, mesh(points, faces))
    assert np.linalg.norm(points[back.indices[truth]] - source.vertices, axis=1).mean() < 0.05


def test_separate_pieces_find_their_twins():
    one, other = datasets.mesh_pair(3).source, creature(ANIMAL, subdivisions=3)
    source = trimesh.util.concatenate([one, other.copy().apply_translation([20, 0, 0])])
    target, truth = renumbered(trimesh.util.concatenate([one, other.apply_translation([0, 0, 30])]))
    assert (gw.match(source, target).indices == truth).mean() > 0.99


def test_polygons_become_triangles():
    points = [[0, 0], [2, 0], [2, 1], [0, 1], [3, 0.5]]
    mixed = gw.Space.from_mesh(points, [[0, 1, 2, 3], [1, 4, 2]])
    assert mixed.surface.unit**2 == pytest.approx(2.5)
    assert gw.Space.from_mesh(points, np.array([[0, 1, 2, 3]])).surface.unit ** 2 == pytest.approx(
        2
    )


def test_a_large_mesh_goes_from_coarse_to_fine():
    source, target, truth = datasets.mesh_pair(6)
    m = gw.match(source, target)
    assert geodesic_error(target, m, truth) < 1
    assert len(m.source.reduced) < len(truth) / 2
    plan, A, B = (t.to(torch.float64) for t in (m.coupling.matrix, m.source.cost, m.target.cost))
    p, q = plan.marginals()
    loss = p @ A.sq_matvec(p) + q @ B.sq_matvec(q) - 2 * (A @ plan).inner(plan @ B)
    assert m.loss == pytest.approx(float(loss), rel=1e-2)


def test_a_surface_given_as_points():
    source, target, _ = datasets.mesh_pair()
    rng = np.random.default_rng(0)
    faces = rng.choice(len(source.faces), 12_000, p=source.area_faces / source.area)
    mix = rng.dirichlet([1, 1, 1], len(faces))[..., None]
    x, y = ((side.triangles[faces] * mix).sum(1) for side in (source, target))
    m = gw.match(gw.Space.from_mesh(x[:6000]), gw.Space.from_mesh(y[6000:]))
    assert np.linalg.norm(y[6000:][m.indices] - y[:6000], axis=1).mean() < 0.02 * target.area**0.5


@pytest.mark.parametrize(("points", "cause"), [(box(20), "over 30"), (box(99) * [1, 0, 0], "line")])
def test_points_that_are_no_surface(points, cause):
    with pytest.raises(ValueError, match=cause):
        gw.Space.from_mesh(points)


def part_of(whole, keep):
    used, faces = np.unique(whole.faces[keep], return_inverse=True)
    return mesh(whole.vertices[used], faces.reshape(-1, 3)), used


@pytest.mark.parametrize("options", [{"relax": "target"}, {"mass": 1.0}], ids=str)
def test_a_part_lands_in_its_whole(options):
    source, target, truth = datasets.mesh_pair()
    part, used = part_of(source, source.triangles_center[:, 1] > -0.3)
    m = gw.match(part, target, **options)
    assert geodesic_error(target, m, truth[used]) < 2
    assert m.coupling.marginals()[1][truth[used]].sum() > 0.95


def test_the_rest_of_a_whole_is_unmatched():
    source, target, truth = datasets.mesh_pair()
    part, used = part_of(source, source.triangles_center[:, 1] > -0.3)
    m = gw.match(target, part, relax="source")
    assert ((m.indices >= 0) == np.isin(np.arange(len(truth)), truth[used])).mean() > 0.88
    np.testing.assert_allclose(m.coupling.marginals()[1], m.target.weights, rtol=1e-4)


def test_options_keep_the_orientation():
    source, target = creature(ANIMAL, subdivisions=3), creature(ANIMAL, 1, 3)
    rough = gw.match(source, target, refine=False, one_to_one=False)
    assert rough.coupling.form == "factored" and error_in_place(source, target, rough) < 10
    assert error_in_place(source, target, gw.match(source, target, init=rough)) < 4
    paired = gw.match(source, target, one_to_one=True)
    assert len(set(paired.indices)) == 642 and error_in_place(source, target, paired) < 6


def test_the_loss_is_on_geodesics():
    source, target = creature(ANIMAL, subdivisions=1), creature(ANIMAL, 1, 1)
    m = gw.match(source, target)
    costs = (side.cost.dense() for side in (m.source, m.target))
    assert m.loss == pytest.approx(loss_by_definition(*costs, m.coupling.dense()), rel=1e-4)


@pytest.mark.parametrize(("metric", "tolerance"), [("geodesic", 0.03), ("diffusion", 0.08)])
def test_costs_ignore_order_pose_and_triangulation_and_follow_units(metric, tolerance):
    coarse, probes = datasets.mesh_pair(4).source, np.arange(0, 2562, 50)
    finer, truth = renumbered(coarse.subdivide())
    tables = []
    for side, rows in ((coarse, probes), (finer.apply_scale(1e-7), truth[probes])):
        space = gw.Space.from_mesh(side, metric=metric)
        tables.append(space.metric.rows(torch.tensor(rows))[:, rows])
    assert (tables[0] - 1e7 * tables[1]).norm() < tolerance * tables[0].norm()


def test_path_kernels_agree_with_scipy():
    sphere = creature(ANIMAL, subdivisions=3)
    graph = csr_array((sphere.edges_unique_length, sphere.edges_unique.T), (643, 643))
    graph, sources = csr_array(graph + graph.T), np.arange(0, 643, 6)
    expected = dijkstra(graph, indices=sources)
    np.testing.assert_allclose(_kernels.path_lengths(graph, sources), expected)
    np.testing.assert_allclose(_kernels.surface_lengths(graph, sources), expected, rtol=1e-5)
    found = _kernels.pair_lengths(graph, sources, sources[::-1].copy())
    np.testing.assert_allclose(found, expected[np.arange(len(sources)), sources[::-1]])


def test_rotations_agree_with_the_svd():
    moments = np.random.default_rng(0).normal(size=(200, 3, 3))
    moments[:50, 2] = 0
    u, _, vh = np.linalg.svd(moments)
    u[..., 2] *= np.linalg.det(u @ vh)[:, None]
    np.testing.assert_allclose(rotations(moments), u @ vh, atol=1e-4)
    assert (rotations(np.zeros((1, 3, 3))) == np.eye(3)).all()
