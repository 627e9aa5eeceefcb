"""Which way round a body goes, parts that are not announced, and what users do with a map."""

import numpy as np
import potpourri3d
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation
from test_meshes import ANIMAL, creature, error_in_place, mesh, part_of, renumbered

import gwmatch as gw
from gwmatch import datasets
from gwmatch._kernels import patches as kernel
from gwmatch.cli import main
from gwmatch.matching.job import Job
from gwmatch.matching.meshes.growth import Grower
from gwmatch.matching.meshes.pair import Pair
from gwmatch.metrics import geodesic_error


def figure(seed, raised=0.0):
    """Arms, legs and a head in one plane. Only its feet and a belly tell front from back."""
    limbs = [((s, 0, 0.3), 2.0) for s in (-1, 1)] + [((s, 0, -2), 2.6) for s in (-1, 1)]
    body = creature([*limbs, ((0, 0, 1), 0.9)], seed)
    x = np.array(body.vertices)
    x[:, 1] += 2 * (-2.6 - x[:, 2]).clip(0) ** 2 + 0.4 * np.exp(
        -4 * np.square(x - [0, 1, 0]).sum(1)
    )
    posed = x + np.outer((abs(x[:, 0]) - 1.6).clip(0) ** 2 * (x[:, 2] > 0), [0, raised, 0])
    return mesh(x, body.faces), mesh(posed, body.faces)


@pytest.mark.parametrize("seed", range(4))
def test_a_body_is_not_turned_round_to_suit_its_pose(seed):
    (source, forward), (rest, backward) = figure(seed, 0.15), figure(seed + 9, -0.15)
    target, truth = renumbered(backward, seed)
    m = gw.match(forward, target)
    assert error_in_place(source, mesh(rest.vertices[truth.argsort()], target.faces), m) < 3


def test_the_oriented_loss_is_that_of_the_best_turn_of_each_patch():
    sides = (gw.Space.from_mesh(creature(ANIMAL, seed, 1)) for seed in (0, 1))
    reading = Pair(Job.of(*sides, 0, None, None)).readings[0]
    problem, (n, m) = reading.problem, reading.problem.shape
    partner, a = np.random.default_rng(0).integers(m, size=n), problem.x.weights.numpy()
    here, there = problem.here.numpy(), problem.there.numpy()[:, partner][:, :, partner]
    turns = Rotation.from_euler("z", np.arange(720)[:, None] / 2, degrees=True).as_matrix()
    local = (np.square(np.einsum("tpq,qik->tpik", turns, here) - there).sum(1) @ a).min(0)
    far = problem.x.cost.dense().numpy() - problem.y.cost.dense().numpy()[partner][:, partner]
    expected = pytest.approx(a @ (local + np.square(far) @ a), rel=1e-3)
    assert (
        problem.loss_of(torch.from_numpy(np.eye(m, dtype="f4")[partner] * a[:, None])[None])
        == expected
    )
    grower = Grower(reading)
    assert kernel.losses(partner[None], np.arange(n), a, grower.source, grower.target) == expected


def cut(kind):
    source, target, truth = datasets.mesh_pair()
    x, y, _ = source.triangles_center.T
    keep = {
        "half": y > -0.1,
        "two pieces": (y > 0.2) | (y < -1.5),
        "holes": (y > -0.5) & (np.sin(4 * x) * np.sin(4 * y) < 0.7),
    }[kind]
    part, used = part_of(source, keep)
    return part, target, truth[used]


@pytest.mark.parametrize("kind", ["half", "two pieces", "holes"])
def test_a_part_is_found_unasked(kind):
    part, target, truth = cut(kind)
    m = gw.match(part, target)
    assert geodesic_error(target, m, truth) < 4
    assert f"the source is a part, {part.area / target.area:.0%} of the target" in m.reason


def test_a_whole_is_matched_only_where_the_part_is():
    part, whole, truth = cut("half")
    m = gw.match(whole, part)
    assert "the target is a part" in m.reason
    assert ((m.indices >= 0) == np.isin(range(len(m.indices)), truth)).mean() > 0.88
    assert (m.barycentric().faces < 0).tolist() == (m.indices < 0).tolist()
    assert np.isfinite(m.warp()).all()


def test_a_smaller_whole_with_a_hole_is_no_part():
    source, target, truth = datasets.mesh_pair()
    m = gw.match(mesh(0.7 * source.vertices, source.faces[5:]), target)
    assert "both are whole" in m.reason and geodesic_error(target, m, truth) < 1.5


def test_points_on_a_smooth_surface_get_the_triangles_that_potpourri_gives():
    points = np.array(
        trimesh.sample.sample_surface_even(trimesh.creation.icosphere(5), 900, seed=0)[0]
    )
    fans = potpourri3d.PointCloudLocalTriangulation(points).get_local_triangulation().reshape(-1, 3)
    theirs = set(map(frozenset, fans[fans[:, 0] >= 0].tolist()))
    surface = gw.Space.from_mesh(points).surface
    assert len(theirs & set(map(frozenset, surface.faces.tolist()))) > 0.93 * len(theirs)
    assert ((surface.fine.normals * surface.fine.points).sum(1) > 0).all()


def test_a_grid_of_points_has_its_area():
    grid = np.mgrid[:30, :40].reshape(2, -1).T
    assert gw.Space.from_mesh(grid).surface.unit ** 2 == pytest.approx(29 * 39)


def test_sheets_of_points_that_nearly_touch_stay_apart():
    """A hairpin, whose two arms are a spacing and a half apart."""
    along, across = np.random.default_rng(0).random((2, 6000)) * [[6], [1]]
    reach = abs(along - 3)
    gap = 0.025 + 0.25 * np.exp(-np.square(reach))
    points = np.c_[reach, across, np.sign(along - 3) * gap * np.sqrt(np.tanh(4 * reach))]
    ends = torch.tensor([along.argmin(), along.argmax()])
    assert gw.Space.from_mesh(points).metric.rows(ends)[0, ends[1]] > 5.5


@pytest.fixture(scope="module")
def unlike():
    """The target has other limbs, another triangulation, and a texture with a seam."""
    source = creature(ANIMAL)
    target = creature([(way, 0.7 * length) for way, length in ANIMAL], 1, 3)
    x = target.triangles
    angles = np.arctan2(x[..., 1], x[..., 0]) / (2 * np.pi)
    angles += np.round(angles[:, :1] - angles)
    uvs = np.stack([angles + 0.5, (x[..., 2] + 3) / 6], 2).reshape(-1, 2)
    soup = mesh(x.reshape(-1, 3), np.arange(len(uvs)).reshape(-1, 3))
    soup.visual = trimesh.visual.TextureVisuals(uvs, image=Image.new("RGB", (4, 4), "red"))
    return source, soup, gw.match(source, soup)


def test_barycentric_places_are_the_warp_and_fold_nothing(unlike):
    source, target, m = unlike
    faces, weights = m.barycentric()
    assert weights.min() >= 0 and np.allclose(weights.sum(1), 1)
    np.testing.assert_allclose(m.warp(), (weights[..., None] * target.triangles[faces]).sum(1))
    assert np.linalg.norm(m.warp() - target.vertices[m.indices], axis=1).mean() < 0.15
    normals = mesh(m.warp(), source.faces).face_normals
    assert ((normals * target.face_normals[faces[source.faces[:, 0]]]).sum(1) <= 0).mean() < 0.005


def test_barycentric_places_are_finer_than_vertices():
    source, target = creature(ANIMAL), creature(ANIMAL, 1, 3)
    m = gw.match(source, target)
    fine, rough = (
        np.linalg.norm(x - source.vertices, axis=1) for x in (m.warp(), target.vertices[m.indices])
    )
    assert fine.mean() < 0.8 * rough.mean()


def test_new_points_move_with_the_surface():
    source, target, truth = datasets.mesh_pair()
    m = gw.match(source, target)
    np.testing.assert_allclose(m.warp(source.vertices), m.warp(), atol=1e-6)
    true = target.vertices[truth[source.faces]].mean(1)
    assert np.linalg.norm(m.warp(source.triangles_center) - true, axis=1).mean() < 0.05
    with pytest.raises(ValueError, match="3 columns"):
        m.warp(np.zeros((4, 2)))


def test_no_triangle_is_torn_across_a_seam(unlike):
    source, target, m = unlike
    faces, weights = m.barycentric()
    plain = (weights[..., None] * target.visual.uv.reshape(-1, 3, 2)[faces]).sum(1)[source.faces]
    off_axis = np.hypot(*m.warp().T[:2])[source.faces].min(1) > 0.3
    assert np.ptp(plain[off_axis], axis=1).max() > 0.8
    assert np.ptp(m.pull_uvs()[off_axis], axis=1).max() < 0.2
    assert np.isclose(m.pull_uvs(), plain).all((1, 2)).mean() > 0.85


def test_a_texture_goes_through_files(unlike, tmp_path):
    source, _, m = unlike
    m.save(tmp_path / "all.npz")
    gw.load(tmp_path / "all.npz").save(tmp_path / "a b.obj")
    np.testing.assert_allclose(gw.read(tmp_path / "a b.obj").uvs, m.pull_uvs(), atol=1e-6)
    assert trimesh.load(tmp_path / "a b.obj").visual.material.image.getpixel((0, 0)) == (255, 0, 0)
    m.target.save(tmp_path / "own.obj")
    names = [str(tmp_path / f"{name}.obj") for name in ("a b", "own", "c.warped", "c.target")]
    main(["match", *names[:2], "-o", names[2], "-o", names[3]])
    warped, back = map(gw.read, names[2:])
    np.testing.assert_allclose(warped.uvs, m.pull_uvs(), atol=1e-6)
    assert np.linalg.norm(warped.points.numpy() - m.warp(), axis=1).mean() < 0.05
    assert np.median(abs(back.uvs - m.target.uvs)) < 0.02 and back.texture().image is not None
    assert len(warped) == len(source.vertices)


@pytest.mark.parametrize("ending", ["ply", "glb", "obj"])
def test_read_keeps_uvs(unlike, tmp_path, ending):
    target = unlike[1]
    target.export(tmp_path / f"a.{ending}")
    found = gw.read(tmp_path / f"a.{ending}").uvs
    np.testing.assert_allclose(found, target.visual.uv[target.faces], atol=1e-6)


def test_a_texture_outside_the_mesh_s_folder_is_not_copied(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "private.png")
    (folder := tmp_path / "mesh").mkdir()
    (folder / "a.mtl").write_text("newmtl a\nmap_Kd ../private.png\n")
    body = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nf 1/1 2/2 3/-1 4/1\n"
    (folder / "a.obj").write_text("mtllib a.mtl\n" + body)
    space = gw.read(folder / "a.obj")
    assert space.uvs.tolist() == [[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 0]]]
    assert space.texture().image is None


def test_what_needs_meshes_or_uvs_says_so(tmp_path):
    clouds = gw.match(*datasets.cloud_pair(50)[:2])
    with pytest.raises(ValueError, match="source is no mesh"):
        clouds.barycentric()
    with pytest.raises(ValueError, match="needs a mesh"):
        clouds.save(tmp_path / "a.obj")
    with pytest.raises(ValueError, match="no UVs"):
        gw.match(*datasets.mesh_pair(2)[:2]).pull_uvs()
