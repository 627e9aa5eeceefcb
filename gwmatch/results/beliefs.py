"""How far a match is to be believed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import sizes
from ..linalg.matrices import Matrix, Sparse

DOUBTFUL = 0.5  # a reliability or a mean confidence below this is remarked on


class Belief(NamedTuple):
    """Each part is worked out when it is first read."""

    confidence: Callable[[], Any]
    reliability: Callable[[], float | None]


def are_rivals_heard(plan: Matrix) -> bool:
    """Whether other plans like this one are cheap enough to finish, only to compare them."""
    n, m = plan.shape
    return n <= sizes.BRUTE_FORCE if isinstance(plan, Sparse) else n * m <= sizes.DENSE_PLAN**2


def advice(reliability: float | None, confidence: float, ambiguous: bool) -> str | None:
    """In plain words, what is doubtful about a match and what would settle it."""
    if ambiguous:
        return (
            "Another arrangement fits about as well. "
            "Compare the alternatives, or give a few known pairs as anchors."
        )
    if reliability is not None and reliability < DOUBTFUL:
        return (
            "Doubtful: quite another arrangement fits about as well. "
            "Check that the inputs correspond, or give shared features or known pairs as anchors."
        )
    if confidence < DOUBTFUL:
        return (
            "Most single partners are uncertain. "
            "Use candidates or averages, or give shared features or known pairs as anchors."
        )
    return None


def tempered(probabilities: Tensor, backing: Tensor) -> Tensor:
    """What does not back a point's own probabilities is spread evenly over the classes."""
    even = probabilities.mean(1, keepdim=True)
    return even + backing.to(probabilities)[:, None] * (probabilities - even)


def backing_of(own: Tensor, share: float, rivals: list[tuple[Tensor, float]]) -> Tensor:
    """The share of the vote that gives each point the same likeliest class."""
    backing = torch.full_like(own[:, 0], share)
    for probabilities, weight in rivals:
        backing += weight * (probabilities.argmax(1) == own.argmax(1))
    return backing.clamp_(max=1)
