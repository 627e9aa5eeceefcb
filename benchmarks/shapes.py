"""Pairs of public meshes with their true maps, and the one evaluator of every method."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import trimesh
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

POSES = ("-reference", "-01", "-03", "-05", "-08")
CLASSES = {
    **{"centaur": "013", "dog": "015", "david": ("0", "1", "10"), "wolf": "012"},
    **{"cat": POSES, "lion": POSES},
}
ALL = [(kind + a, kind + b) for kind, poses in CLASSES.items() for a, b in combinations(poses, 2)]
NINE = [
    *(("centaur0", "centaur1"), ("centaur0", "centaur3"), ("dog0", "dog1"), ("dog0", "dog5")),
    *(("david0", "david1"), ("david0", "david10"), ("wolf0", "wolf1")),
    *(("cat-reference", "cat-05"), ("lion-reference", "lion-03")),
]
STRETCH = 1.2


class Case(NamedTuple):
    source: Any
    target: Any
    rows: np.ndarray  # source vertices whose partners are known
    partners: np.ndarray

    def error(self, indices):
        from gwmatch.metrics import geodesic_error

        return geodesic_error(self.target, np.asarray(indices)[self.rows], self.partners)


def load(data, name):
    """A mesh, and its vertices in an order that all of its class share."""
    if name.startswith(("michael", "gorilla", "man")):
        held = np.load(data / f"meshes/bodies/{name}.npz")
        return trimesh.Trimesh(held["vertices"], held["faces"], process=False), held["truth"]
    kind, _, pose = name.partition("-")
    path = data / (f"meshes/{kind}/{name}.obj" if pose else f"meshes/tosca/{name}.off")
    mesh = trimesh.load(path, process=False, maintain_order=True)
    shared = (
        np.arange(len(mesh.vertices)) if pose else np.loadtxt(path.with_suffix(".vts"), int) - 1
    )
    return mesh, shared


def case(data, names, seed, stretch=False, subdivisions=0, smooth=False):
    """The target is rotated and renumbered."""
    (source, rows), (target, partners) = (load(data, name) for name in names)
    if len(rows) != len(partners):
        rows, partners = np.loadtxt(data / "meshes/cat-lion-markers.txt", int).T
    for _ in range(subdivisions):  # the old vertices keep their numbers
        source, target = (
            m.subdivide_loop(1) if smooth else m.subdivide() for m in (source, target)
        )
    target, place = shuffled(stretched(target, seed) if stretch else target, seed)
    return Case(source, target, rows, place[partners])


def cut(pair, share, seed, kind="one piece"):
    """The source cut by a random plane to about that share of its area.

    It keeps its largest piece, "all pieces", or all and has six "holes" that take a tenth.
    """
    mesh, rng = pair.source, np.random.default_rng(seed)
    order = np.argsort(mesh.triangles_center @ rng.normal(size=3))
    if kind == "holes":
        order = order[mesh.area_faces[order].cumsum() < (share + 0.1) * mesh.area]
        links = csr_array(
            (mesh.edges_unique_length, mesh.edges_unique.T), (len(mesh.vertices),) * 2
        )
        depth = dijkstra(links, False, rng.choice(mesh.faces[order, 0], 6), min_only=True)
        order = order[np.argsort(-depth[mesh.faces[order]].mean(1))]
    kept = order[mesh.area_faces[order].cumsum() < share * mesh.area]
    if kind == "one piece":
        pieces = trimesh.graph.connected_components(mesh.face_adjacency, nodes=kept)
        kept = max(pieces, key=lambda piece: mesh.area_faces[piece].sum())
    faces = mesh.faces[kept]
    used, faces = np.unique(faces, return_inverse=True)
    part = trimesh.Trimesh(mesh.vertices[used], faces.reshape(-1, 3), process=False)
    known = np.isin(pair.rows, used)
    return Case(part, pair.target, np.searchsorted(used, pair.rows[known]), pair.partners[known])


def shuffled(mesh, seed):
    rng = np.random.default_rng(seed)
    place, moved = rng.permutation(len(mesh.vertices)), np.empty(mesh.vertices.shape)
    moved[place] = Rotation.random(random_state=rng).apply(np.array(mesh.vertices))
    return trimesh.Trimesh(moved, rng.permutation(place[mesh.faces]), process=False), place


def stretched(mesh, seed):
    """Another build: longer limbs and a wider trunk, or for odd seeds the other way round."""
    x, (tails, heads) = np.array(mesh.vertices), mesh.edges_unique.T
    n, lengths, edge = len(x), mesh.edges_unique_length, np.arange(len(tails))
    points = mesh.faces[trimesh.sample.sample_surface(mesh, 100, seed=0)[1], 0]
    outward = dijkstra(csr_array((lengths, (tails, heads)), (n, n)), False, points).mean(0)
    ends = np.r_[edge, edge], np.r_[heads, tails]
    difference = csr_array((np.repeat([1.0, -1.0], len(edge)), ends))
    sides, laplacian = difference @ x, difference.T @ difference
    smooth = splu((eye_array(n) + 10 * laplacian).tocsc()).solve
    along = smooth(abs(difference).T @ (sides * ((difference @ outward) / lengths**2)[:, None]))
    along = along[tails] + along[heads]
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    lengthwise = along * (along * sides).sum(1, keepdims=True)
    limb = np.interp(outward, np.quantile(outward[points], [0.35, 0.65]), [0, 1])[tails, None]
    limb = 1 - limb if seed % 2 else limb
    sides = sides + (STRETCH - 1) * (limb * lengthwise + (1 - limb) * (sides - lengthwise))
    x = splu((laplacian + 1e-9 * eye_array(n)).tocsc()).solve(difference.T @ sides)
    return trimesh.Trimesh(x - x.mean(0), mesh.faces, process=False)
