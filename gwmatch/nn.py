"""Torch modules."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from .adapters.arrays import as_generator
from .adapters.features import check_alpha
from .api.collections import collect, listed
from .api.inputs import PLAIN_EDGES, as_many
from .autodiff import change, root
from .gromov.measure import Measure
from .gromov.problem import Problem
from .gromov.solvers.base import require_positive
from .linalg.matrices import Dense, wide
from .space import Space

__all__ = ["TemplateDistances"]


class TemplateDistances(nn.Module):
    """Describes graphs by their fused GW distances to learned templates (Vincent-Cuaz et al. 2022).

    Graphs are measured by shortest paths. Gradients reach the templates' `lengths` and `features`,
    and the graphs' node features, so it can follow other layers.

    Args:
        channels: The features of a node.
        templates: How many to learn.
        size: The nodes of each.
        alpha: The weight of structure against features.
        seed: Of the first templates.

    Example:
        >>> from torch_geometric.utils import from_networkx
        >>> layer = gw.nn.TemplateDistances(channels=4, templates=5)
        >>> layer(from_networkx(nx.wheel_graph(6)), torch.rand(6, 4)).shape
        torch.Size([1, 5])
    """

    def __init__(
        self, channels: int, templates: int, size: int = 8, *, alpha: float = 0.5, seed: int = 0
    ) -> None:
        super().__init__()
        for name, value in (("channels", channels), ("templates", templates), ("size", size)):
            require_positive(name, value, Integral)
        check_alpha(alpha)
        rng, self.alpha = as_generator(seed), alpha
        places, features = (
            torch.randn(templates, size, width, generator=rng, device="cpu")
            for width in (2, channels)
        )
        self.lengths = nn.Parameter(torch.cdist(2 * places, 2 * places))
        self.features = nn.Parameter(features / 2)
        self.to(torch.get_default_device())

    @property
    def costs(self) -> Tensor:
        """(templates, size, size): symmetric, not negative, and 0 on the diagonal."""
        upper = self.lengths.abs().triu(1)
        return upper + upper.mT

    def forward(self, batch: Any, x: Tensor | None = None) -> Tensor:
        """(graphs, templates), for a torch-geometric `batch` or Data. `x` replaces its features."""
        x = batch.x if x is None else x
        if x is None or x.shape != (batch.num_nodes, self.features.shape[2]):
            raise ValueError(f"x must have shape {(batch.num_nodes, self.features.shape[2])}")
        named = listed(batch if hasattr(batch, "to_data_list") else [batch], "batch")
        graphs, costs, exact = as_many(named, PLAIN_EDGES), self.costs, wide(x.device)
        if torch.is_grad_enabled() and any(graph.differentiable for graph in graphs):
            raise ValueError("no gradient flows through shortest paths; detach the edge weights")
        templates = [Space.from_matrix(cost) for cost in costs.detach().cpu()]
        named += [(f"template {k}", None) for k in range(len(templates))]
        own = x.split(list(map(len, graphs)))
        every = collect(named, graphs + templates, [*own, *self.features], self.alpha, False)
        rows = []
        for i, (graph, f) in enumerate(zip(graphs, own)):
            shape = len(graph), costs.shape[1]
            others = range(len(graphs), len(named))
            losses, plans = zip(*(every.in_order(i, j, x.device, shape) for j in others))
            plan = Dense(torch.stack([plan.dense() for plan in plans]))
            sides = graph.cost.to(exact, x.device), Dense(costs.to(exact))
            ours, theirs = map(Measure, sides, plan.marginals())
            structure = Problem(ours, theirs).loss(plan)
            gaps = (f[:, None] - self.features[:, None]).square().sum(3)
            varying = self.alpha * structure + (1 - self.alpha) * plan.inner(Dense(gaps))
            rows.append(varying.new_tensor(losses) + change(varying))
        return root(torch.stack(rows)).to(self.features.dtype)
