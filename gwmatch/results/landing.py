"""A map between meshes, finer than their vertices: places inside faces, with no triangle folded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..adapters.mesh import Surface
from ..adapters.normals import face_normals, rewinding, unit
from .coupling import on_cpu

if TYPE_CHECKING:
    from ..space import Space

SMOOTH, ROUNDS = 40, 300  # of unfolding: those that smooth, and all
UPRIGHT = 0.2  # the least cosine between a landed triangle and the surface under it


class Barycentric(NamedTuple):
    faces: Any  # for each source vertex, a triangle of the target; -1 if unmatched
    weights: Any  # (n, 3): the shares of that triangle's corners; zeros if unmatched


def _incidence(faces: NDArray, n: int) -> csr_array:
    """Nodes by faces."""
    owners = np.arange(len(faces)).repeat(3)
    return csr_array((np.ones(len(owners), bool), (faces.ravel(), owners)), (n, len(faces)))


class Ground:
    """A mesh to land on. A walk passes only between faces that share a node."""

    def __init__(self, points: NDArray, faces: NDArray, nodes: NDArray) -> None:
        """`nodes` numbers each corner of each face."""
        self.faces = np.ascontiguousarray(nodes)
        self.points = np.zeros((nodes.max() + 1, 3))
        self.points[nodes] = points[faces]
        self.around = _incidence(nodes, len(self.points))

    def land(self, points: NDArray, starts: NDArray) -> Barycentric:
        from .._kernels.landing import land

        around = self.around.indptr.astype(np.int64, copy=False), self.around.indices
        arrays = np.ascontiguousarray(points, float), starts.astype(np.int64)
        return Barycentric(*land(*arrays, self.points, self.faces, around))

    def at(self, places: Barycentric) -> NDArray:
        return np.einsum("ic,ick->ik", places.weights, self.points[self.faces[places.faces]])


def mesh_of(space: Space, name: str) -> tuple[Surface, NDArray]:
    if space.surface is None:
        raise ValueError(f"the {name} is no mesh: it is {space}")
    return space.surface, on_cpu(space.points).astype(float)


def _ground(surface: Surface, points: NDArray) -> Ground:
    return Ground(points, surface.faces, surface.node[surface.faces] % (len(surface.fine) + 1))


def landed(x: Space, y: Space, indices: NDArray, moved: NDArray) -> Barycentric:
    """From where the source's vertices have `moved`, near their partners."""
    (source, _), (target, points) = mesh_of(x, "source"), mesh_of(y, "target")
    ground = _ground(target, points)
    partners = target.node[indices[source.vertex]]
    matched = (indices[source.vertex] >= 0) & (partners >= 0)
    starts = ground.around.indices[ground.around.indptr[partners * matched]]
    places = ground.land(np.nan_to_num(moved[source.vertex]), starts)
    if source.fine.layers == 1:
        Unfolding(source, ground, places, matched).run()
    known = matched[source.node] & (source.node >= 0)
    return Barycentric(
        np.where(known, places.faces[source.node], -1), places.weights[source.node] * known[:, None]
    )


def _wound(faces: NDArray) -> NDArray:
    return np.where(rewinding(faces, faces.max() + 1)[:, None] > 0, faces, faces[:, ::-1])


class Unfolding:
    """Moves the `places` of the nodes around folded triangles, and leaves all others be."""

    def __init__(
        self, source: Surface, ground: Ground, places: Barycentric, matched: NDArray
    ) -> None:
        faces = _wound(source.fine.faces)
        self.faces = faces[matched[faces].all(1)]
        self.incidence = _incidence(self.faces, len(matched))
        rings = csr_array((self.incidence @ self.incidence.T).astype(float))
        rings.setdiag(0)
        rings.eliminate_zeros()
        self.rings = csr_array(rings / np.maximum(rings.sum(1), 1)[:, None])
        self.ground = ground
        self.places = places
        self.x = ground.at(places)
        self.up = unit(face_normals(ground.points, _wound(ground.faces)))
        self.up *= 1 if self.cosines(slice(None)).sum() >= 0 else -1  # the map may be mirrored

    def cosines(self, some: NDArray | slice) -> NDArray:
        """Between each triangle and the target: the lesser, of its corners' and its middle's."""
        faces = self.faces[some]
        normals, under = unit(face_normals(self.x, faces)), self.places.faces[faces]
        middles = self.ground.land(self.x[faces].mean(1), under[:, 0]).faces
        ups = np.stack([self.up[under].mean(1), self.up[middles]])
        return np.einsum("fk,sfk->sf", normals, ups).min(0)

    def put(self, nodes: NDArray, places: Barycentric) -> None:
        self.places.faces[nodes], self.places.weights[nodes] = places
        self.x[nodes] = self.ground.at(places)

    def smooth(self, nodes: NDArray) -> None:
        """To the middle of their neighbours, which flattens a wide fold."""
        self.put(nodes, self.ground.land(self.rings[nodes] @ self.x, self.places.faces[nodes]))

    def faults(self, nodes: NDArray) -> NDArray:
        around = self.incidence[nodes]
        short = (UPRIGHT - self.cosines(around.indices)).clip(0)
        return np.add.reduceat(np.sqrt(short), around.indptr[:-1])

    def shake(self, nodes: NDArray, rng: np.random.Generator) -> None:
        """To a random place near a neighbour, if that leaves less folded."""
        luck = np.zeros(len(self.x))  # so that no two neighbours move at once
        luck[nodes] = rng.random(len(nodes))
        rings = self.rings[nodes]
        alone = luck[nodes] > np.maximum.reduceat(luck[rings.indices], rings.indptr[:-1])
        nodes, rings = nodes[alone], rings[alone]
        guide = rings.indices[rng.integers(rings.indptr[:-1], rings.indptr[1:])]
        middle = rings @ self.x
        reach = np.linalg.norm(self.x[guide] - middle, axis=1, keepdims=True)
        goal = middle + (self.x[guide] - middle) * rng.random((len(nodes), 1))
        goal += reach * rng.normal(size=goal.shape) * rng.uniform(0, 0.7, reach.shape)
        before, faces, weights = self.faults(nodes), *(x[nodes] for x in self.places)
        self.put(nodes, self.ground.land(goal, self.places.faces[guide]))
        worse = self.faults(nodes) > before
        self.put(nodes[worse], Barycentric(faces[worse], weights[worse]))

    def run(self) -> None:
        rng = np.random.default_rng(0)
        doubtful = np.arange(len(self.faces))
        for step in range(ROUNDS):
            folded = self.faces[doubtful[self.cosines(doubtful) < UPRIGHT / 2]]
            if not len(nodes := np.unique(folded)):
                break
            if step < SMOOTH or step % 2 == 0:
                nodes = np.union1d(nodes, self.rings[nodes].indices)
            if step < SMOOTH:
                self.smooth(nodes)
            else:
                self.shake(nodes, rng)
            doubtful = np.unique(self.incidence[nodes].indices)


def carried_uvs(x: Space, y: Space, places: Barycentric) -> NDArray:
    """For each corner of the source's triangles, from those of the target's.

    A triangle that lands across a seam stays on the side of its middle, so it spans no atlas.
    """
    faces, (target, points) = mesh_of(x, "source")[0].faces, mesh_of(y, "target")
    if (uvs := y.uvs) is None:
        raise ValueError("the target has no UVs")
    whole = _ground(target, points)
    cuts = np.unique(np.c_[whole.faces.ravel(), uvs.reshape(-1, 2)], axis=0, return_inverse=True)[1]
    charts = Ground(points, target.faces, cuts.reshape(-1, 3))
    corners = whole.at(places)[faces]
    known = (places.faces[faces] >= 0).all(1)
    middles = whole.land(corners.mean(1), places.faces[faces[:, 0]] * known).faces
    found = charts.land(corners.reshape(-1, 3), middles.repeat(3))
    carried = np.einsum("ic,ick->ik", found.weights, uvs[found.faces]).reshape(-1, 3, 2)
    return carried * known[:, None, None]
