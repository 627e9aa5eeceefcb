"""A metric-measure space: any input, in the one form that the pipeline takes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import factorize, sizes
from ._help import made_by_calls
from ._interrupts import whole_imports
from ._kernels.guard import guarded
from .adapters.arrays import as_tensor, as_weights
from .adapters.assays import Assay
from .adapters.frames import by_label
from .adapters.points import as_coordinates, matrix_metric, point_metric
from .adapters.textures import LazyTexture, of_trimesh
from .factorize import Metric
from .linalg.matrices import Factored, Matrix

if TYPE_CHECKING:
    from .adapters.graph import Graph
    from .adapters.mesh import Surface


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class Space:
    """Points with labels, weights and a cost between them: a metric-measure space.

    Every call makes these from its inputs. Make one yourself, with a `from_` method, to choose its
    metric or weights, or to reuse its cost. That is computed once, when first needed.

    Attributes:
        labels: A name for each point.
        weights: A tensor that sums to 1.
        points: The coordinates as a tensor, if there are any.
        attributes: Other values for each point, by name.

    Example:
        >>> gw.Space.from_points(np.eye(4), "cosine", labels="abcd")
        Space(points, 4 points, cosine)
    """

    metric: Metric
    weights: Tensor
    labels: Sequence[Hashable]
    cost_rank: int | None = None
    points: Tensor | None = None
    surface: Surface | None = None
    graph: Graph | None = None
    tensor_dtype: torch.dtype | None = None  # set if the input was a tensor
    differentiable: bool = field(default=False, kw_only=True)  # the input requires grad
    table: Any = field(default=None, kw_only=True)  # coordinates too large to hold dense
    attributes: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    path: Path | None = field(default=None, kw_only=True)  # the file that it was read from
    # The names of the columns, if the points are the X of an AnnData:
    variables: Sequence[Hashable] | None = field(default=None, kw_only=True)
    texture: LazyTexture | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        rank = self.cost_rank
        if rank is not None and not (isinstance(rank, Integral) and 1 <= rank <= 2048):
            raise ValueError(f"cost_rank must be a whole number from 1 to 2048, not {rank!r}")

    @staticmethod
    @whole_imports()
    def from_points(
        points: Any,
        metric: str | Callable = "euclidean",
        *,
        weights: Any = None,
        labels: Iterable[Hashable] | None = None,
        neighbors: int | None = None,
        cost_rank: int | None = None,
        name: str = "points",
    ) -> Space:
        """A cloud of points.

        Args:
            points: An (n, d) array, tensor, frame or SciPy sparse matrix.
            metric: "euclidean", "sqeuclidean", "knn" for shortest paths between near neighbours, a
                SciPy name such as "cosine", or a symmetric function from arrays of k and n points
                to their (k, n) distances.
            weights: One for each point, rescaled to sum to 1. A point of weight 0 is never matched.
            labels: A distinct name for each point.
            neighbors: For "knn". The default is n / 10, kept between 5 and 50.
            cost_rank: Hold the cost as sampled factors of this rank. By default it is exact where
                that is cheap, and has rank 64 elsewhere.
            name: What error messages call the input.
        """
        x = as_coordinates(points, name)
        dense = x if isinstance(x, Tensor) else None
        n, device = x.shape[0], torch.device("cpu") if dense is None else dense.device
        measure = _measure(weights, _labels(labels, n), device)
        distances, table = point_metric(x, metric, neighbors), x if dense is None else None
        return Space(distances, *measure, cost_rank, dense, table=table, **_origin(points))

    @staticmethod
    def from_anndata(
        data: Any,
        obsm: str | None = None,
        metric: str | Callable = "euclidean",
        *,
        weights: Any = None,
        name: str = "data",
    ) -> Space:
        """The cells of an AnnData.

        Args:
            data: Its `obs` and `obsm` become attributes.
            obsm: The key of the coordinates. The default is `X`.
            metric, weights, name: As in `from_points`.
        """
        if obsm is not None and obsm not in list(data.obsm):
            raise ValueError(f"{name} has no obsm {obsm!r}; it has {list(data.obsm)}")
        x = data.X if obsm is None else data.obsm[obsm]
        if x is None:
            raise ValueError(f"{name} has no X; choose among {list(data.obsm)} with obsm")
        if not data.obs_names.is_unique:
            raise ValueError(f"{name} repeats obs_names; call its obs_names_make_unique() first")
        x = x.to_memory() if hasattr(x, "to_memory") else x
        space = Space.from_points(x, metric, weights=weights, labels=data.obs_names, name=name)
        attributes = {**data.obsm, **dict(data.obs.items())}
        if obsm is not None and data.X is not None:
            attributes.setdefault("X", Assay(data.X, list(data.var_names)))
        variables = list(data.var_names) if obsm is None else None
        return replace(space, attributes=attributes, variables=variables)

    @staticmethod
    def from_matrix(
        matrix: Any,
        *,
        weights: Any = None,
        labels: Iterable[Hashable] | None = None,
        cost_rank: int | None = None,
        name: str = "matrix",
    ) -> Space:
        """Any costs.

        Args:
            matrix: An (n, n) array, tensor or SciPy sparse matrix, which need not be symmetric.
            weights, labels, cost_rank, name: As in `from_points`.
        """
        metric, device = matrix_metric(matrix, name)
        measure = _measure(weights, _labels(labels, metric.size), device)
        return Space(metric, *measure, cost_rank, **_origin(matrix))

    @staticmethod
    @whole_imports()
    def from_graph(
        graph: Any,
        *,
        weights: Any = None,
        weighted: bool = True,
        length: str | None = None,
        strength: str | None = None,
        cost_rank: int | None = None,
        name: str = "graph",
    ) -> Space:
        """A graph, under shortest paths.

        Edge weights are lengths here, and strengths in `match` and `cluster`.

        Args:
            graph: A networkx graph, torch-geometric Data or adjacency matrix.
            weighted: If false, ignore edge weights.
            length, strength: The name of the edge attribute to use, with that meaning everywhere.
            weights, cost_rank, name: As in `from_points`.
        """
        from .adapters.graph import as_graph

        held, cpu = as_graph(graph, name, weighted, length, strength), torch.device("cpu")
        measure = _measure(weights, held.edges.labels, cpu)
        return Space(
            held.metric(), *measure, cost_rank, graph=held, differentiable=held.differentiable
        )

    @staticmethod
    @whole_imports()
    def from_mesh(
        mesh: Any,
        faces: Any = None,
        *,
        metric: str = "geodesic",
        weights: Any = None,
        labels: Iterable[Hashable] | None = None,
        cost_rank: int | None = None,
        name: str = "mesh",
    ) -> Space:
        """A surface.

        Args:
            mesh: A trimesh mesh, a torch-geometric Data with faces, or vertices.
            faces: Their triangles or polygons. Points without faces are samples of a surface.
            metric: "geodesic" or "diffusion".
            weights: The default is the vertices' areas.
            labels, cost_rank, name: As in `from_points`.
        """
        from .adapters.mesh import Surface, as_faces, refuse_tetrahedra, triangulate

        if metric not in ("geodesic", "diffusion"):
            raise ValueError(f"metric must be 'geodesic' or 'diffusion', not {metric!r}")
        origin = _origin(mesh)
        if hasattr(mesh, "vertices"):
            origin["texture"] = of_trimesh(mesh) if faces is None else None
            mesh, faces = mesh.vertices, getattr(mesh, "faces", None) if faces is None else faces
        elif getattr(mesh, "pos", None) is not None:
            mesh, faces = mesh.pos, faces if mesh.face is None else mesh.face.T
        x = as_tensor(mesh, name, 2).detach()
        if x.shape[1] not in (2, 3):
            raise ValueError(f"{name} must have 2 or 3 coordinates a vertex, not {x.shape[1]}")
        x = torch.nn.functional.pad(x, (0, 3 - x.shape[1]))
        host = x.cpu().double().numpy()
        if faces is None:
            surface = Surface.of(host, triangulate(host, name), 3, name)
        else:
            triangles = as_faces(faces, len(x), name)
            refuse_tetrahedra(host, faces, name)
            surface = Surface.of(host, triangles, 1, name)
        weights = as_weights(surface.areas if weights is None else weights, len(x), x.device)
        weights = as_weights(weights * weights.new_tensor(surface.node >= 0), len(x), x.device)
        distances = surface_metric(surface, metric, x.device)
        return Space(distances, weights, _labels(labels, len(x)), cost_rank, x, surface, **origin)

    def __len__(self) -> int:
        return self.metric.size

    def __repr__(self) -> str:
        return f"Space({self.kind}, {len(self):,} points, {self.metric.name})"

    @property
    def kind(self) -> str:
        """One of "points", "mesh", "graph" and "matrix"."""
        if self.graph is not None:
            return "graph"
        if self.points is None and self.table is None:
            return "matrix"
        return "points" if self.surface is None else "mesh"

    @cached_property
    def uvs(self) -> NDArray | None:
        """Of a mesh that has them: (triangles, 3, 2), for each corner of `surface.faces`."""
        texture = self.texture and self.texture()
        return texture.uvs if texture else None

    def _table(self) -> NDArray:
        if len(self) > 2 * sizes.DENSE_COST:
            raise ValueError(f"{self} is too large to convert: the limit is 4,096 points")
        table = self.cost.dense().detach().cpu().double().numpy()
        return table.clip(0) ** 0.5 if self.metric.name == "sqeuclidean" else table

    def to_points(self, dim: int = 3) -> NDArray:
        """Coordinates in `dim` dimensions whose distances come closest to the cost."""
        if not (isinstance(dim, Integral) and dim >= 1):
            raise ValueError(f"dim must be a positive whole number, not {dim!r}")
        from .adapters.layouts import coordinates

        return coordinates(self._table(), dim)

    def to_networkx(self) -> Any:
        """A connected graph with the costs as weights, and the attributes.

        It links points within 1.5 times the typical nearest distance, and along a spanning tree.
        """
        from .adapters.layouts import links
        from .results.export import as_networkx

        columns = {k: v for k, v in self.attributes.items() if np.shape(v)[:1] == (len(self),)}
        return as_networkx(self.labels, *links(self._table()), False, columns)

    def save(self, path: str | PathLike) -> None:
        """Write an NPZ, the costs as CSV, GraphML, PLY or OBJ, by the ending of `path`."""
        from .results.saving import save_space

        save_space(self, path)

    def values(self, attribute: str, name: str) -> Any:
        """The values of an `attribute`, with a row for each point. Errors call the input `name`."""
        if self.graph is not None and attribute not in self.attributes:
            return self.graph.node_values(attribute, name)
        if attribute == "X" and self.variables is not None:
            return Assay(self.table if self.points is None else self.points, self.variables)
        if attribute not in self.attributes:
            raise ValueError(f"{name} has no attribute {attribute!r}")
        return self.attributes[attribute]

    @cached_property
    def components(self) -> tuple[Space, str] | None:
        """An AnnData's raw counts as their leading components, and how those were found."""
        if self.variables is None or self.metric.name != "euclidean":
            return None
        if (found := self.values("X", "").components()) is None:
            return None
        points = torch.from_numpy(found[0]).to(self.weights.device)
        metric = point_metric(points, "euclidean")
        return replace(self, metric=metric, points=points, table=None, variables=None), found[1]

    @property
    def reduced(self) -> Space:
        """A large mesh on its coarse nodes, which hold its cost; any other space as it is."""
        return self._coarse or self

    @cached_property
    def _coarse(self) -> Space | None:
        """Never the space itself: one that held itself would keep its memory until collected."""
        if self.surface is None or self.points is None or not self.surface.large:
            return None
        surface, device = self.surface.reduced(), self.weights.device
        points = torch.from_numpy(surface.fine.points * surface.unit).to(self.points)
        weights = self.weights.new_zeros(len(points)).index_add_(0, self.pooling, self.weights)
        metric = surface_metric(surface, self.metric.name, device)
        return Space(metric, weights, range(len(points)), self.cost_rank, points, surface)

    @property
    def pooling(self) -> Tensor:
        """Each point's position in `reduced`."""
        if self.surface is None or not self.surface.large:
            return torch.arange(len(self), device=self.weights.device)
        return torch.from_numpy(self.surface.cell).to(self.weights.device)

    @cached_property
    def _built(self) -> factorize.Cost:
        if self.reduced is not self and isinstance(cost := self.reduced.cost, Factored):
            basis = cost.left[self.pooling]
            return factorize.Cost(Factored(basis, basis, cost.core), self.reduced.cost_error)
        with torch.enable_grad(), guarded():
            return factorize.build(self.metric, self.weights, self.cost_rank)

    @property
    def cost(self) -> Matrix:
        """The n x n cost, dense, sparse or factored. Its `dense()` is a tensor."""
        return self._built.matrix

    @property
    def cost_error(self) -> float:
        """The cost's relative root mean square error, estimated on held-out rows; 0 if exact."""
        return self._built.error


def surface_metric(surface: Surface, name: str, device: torch.device) -> Metric:
    if name == "geodesic":
        return surface.geodesics(device)
    coordinates = cache(lambda: as_tensor(surface.diffusion(), name, 2).to(device))
    metric = cache(lambda: point_metric(coordinates(), "euclidean"))
    n = len(surface.node)
    return Metric(name, n, lambda index: metric().rows(index), lambda: metric().first(), n)


def _labels(labels: Iterable[Hashable] | None, n: int) -> Sequence[Hashable]:
    if labels is None:
        return range(n)
    listed = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(listed) != n or len(set(listed)) != n:
        raise ValueError(f"labels must hold {n} distinct values, not {len(set(listed))}")
    return listed


def _measure(
    weights: Any, labels: Sequence[Hashable], device: torch.device
) -> tuple[Tensor, Sequence[Hashable]]:
    return as_weights(by_label(weights, labels, "weights"), len(labels), device), labels


def _origin(values: Any) -> dict[str, Any]:
    if hasattr(values, "to_namedtuple"):  # torch-geometric
        moving = getattr(values.pos, "requires_grad", False)
        return {"attributes": values.to_dict(), "differentiable": moving}
    if not isinstance(values, Tensor):
        return {"attributes": getattr(values, "vertex_attributes", {})}
    dtype = values.dtype if values.is_floating_point() else torch.get_default_dtype()
    return {"tensor_dtype": dtype, "differentiable": values.requires_grad}
