"""Transport without regularisation."""

from __future__ import annotations

from typing import Any

import torch

from .._kernels.guard import guarded
from ..autodiff import change
from ._call import Call, Transport
from ._cost import as_cost, stored
from .core.exact import certified, marginal_error


@guarded()
def exact(
    C: Any, a: Any = None, b: Any = None, *, seed: int = 0, device: Any = None, dtype: Any = None
) -> Transport:
    """Minimise `<C, P>` by the network simplex method (Cunningham 1976), on the CPU.

    Args:
        C: An (n, m) array or tensor of finite values, or a `Cost`, of up to 16,384^2 entries.
        a, b: The two sides' weights, equal by default. They may hold zeros, and are rescaled to sum
            to 1.
        seed, device, dtype: As in `gwmatch.match`.

    Returns:
        A `Transport` with a sparse plan.

    Example:
        >>> gw.ot.exact([[0.0, 1.0], [1.0, 0.0]], a=[3, 1]).value
        0.25
    """
    call = Call([cost := as_cost(C), a, b], seed, device, dtype)
    matrix = stored(call.matrix(cost), "exact")
    a, b = call.weights(a, b, matrix.shape)
    plan, f, g = certified(matrix.values.detach(), a.detach(), b.detach())
    # By the envelope theorem, the plan and the potentials are the gradients of the value.
    total = (plan.values * matrix.at(plan.rows, plan.cols)).sum()
    moved = (change(w) @ potential for w, potential in ((a, f), (b, g)) if w.requires_grad)
    value = call.export(sum(moved, total))
    with torch.no_grad():
        error, shift = marginal_error(plan, a, b), (b @ g - a @ f) / 2
    f, g = (call.export(call.fixed(x, "exact potentials")) for x in (f + shift, g - shift))
    return Transport(value, value, call.fixed_plan(plan, "an exact plan"), (f, g), error)
