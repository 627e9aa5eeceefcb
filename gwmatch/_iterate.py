"""The one driver of every solver: the stopping rule, the status and the history."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Status = Literal["converged", "max_iter"]

NEGLIGIBLE = 1e-3  # losses below this share of the problem's scale are judged as if that large


class Step[State](NamedTuple):
    state: State
    loss: Tensor  # per batch item
    pending: Tensor | float = 0.0  # a fall in loss that the solver knows is still to come


@dataclass(frozen=True, eq=False)
class Run[State]:
    state: State
    loss: Tensor
    status: Status
    history: list[float]  # the batch's lowest loss, at the start and after each step


def looks_every(x: Tensor) -> int:
    """Steps between two tests of whether to stop. A test makes the host wait for a device."""
    return 1 if x.is_cpu else 3


def iterate[State](
    steps: Iterator[Step[State]], max_iter: int, tol: float, scale: float
) -> Run[State]:
    """Take steps until the last change plus what is pending is within `tol` of each loss.

    The first item is the start. A solver that has nothing left to do may end the steps itself.
    """
    step = next(steps)
    history, stride = [step.loss.min()], looks_every(step.loss)
    status: Status = "converged"
    for following in steps if max_iter > 0 else ():
        change, step = (following.loss - step.loss).abs() + following.pending, following
        history.append(step.loss.min())
        if len(history) % stride and len(history) <= max_iter:
            continue
        if (change <= tol * step.loss.abs().clamp(min=NEGLIGIBLE * scale)).all():
            break
        if len(history) > max_iter:
            status = "max_iter"
            break
    return Run(step.state, step.loss, status, torch.stack(history).tolist())
