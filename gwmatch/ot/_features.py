"""Sinkhorn in linear time, on products of positive features (Scetbon, Cuturi 2020)."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import log, pi
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from .._kernels.guard import guarded
from .._threads import one_thread
from ..adapters.arrays import as_generator, as_tensor, refuse
from ..gromov.solvers.base import require_positive
from ..linalg.matrices import Factored
from ..linalg.streamed import Index, Streamed
from ._call import Call, Transport
from ._cost import Cost, as_clouds
from ._entropic import Settings, solve
from .core.gibbs import LogFeatures

COUNT = 128


@guarded()
def _normal(dim: int, count: int, seed: int) -> Tensor:
    """Standard normal points, spread more evenly than random ones."""
    require_positive("dim", dim, Integral)
    require_positive("count", count, Integral)
    engine = torch.quasirandom.SobolEngine(dim, True, as_generator(seed).initial_seed())
    return torch.special.ndtri(engine.draw(count, dtype=torch.float64).clamp_(1e-9, 1 - 1e-9))


def _bumps(draws: Tensor, variance: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Anchors, and log heights that undo their density.

    Two points' bumps multiply to a Gaussian of variance epsilon / 8 about their midpoint.
    """
    (count, dim), width = draws.shape, (epsilon / 8 + variance).sqrt()
    density = -draws.square().sum(1) / 2 - (width * (2 * pi) ** 0.5).log().sum()
    return draws * width, (dim / 2 * log(4 / (pi * epsilon)) - density - log(count)) / 2


def _log_bumps(
    x: Tensor, cost: Tensor | float, anchors: Tensor, heights: Tensor, epsilon: float, dtype: Any
) -> Tensor:
    """`heights - (2 |x - anchors|^2 + cost) / epsilon`, as one product."""
    own = (2 * x.square().sum(1) + cost)[:, None] / -epsilon
    theirs = (heights - 2 * anchors.square().sum(1) / epsilon)[:, None]
    left = torch.cat([x * (4 / epsilon**0.5), own, torch.ones_like(own)], 1)
    right = torch.cat([anchors / epsilon**0.5, torch.ones_like(theirs), theirs], 1)
    return left.to(dtype) @ right.to(dtype).mT


class GaussianFeatures(nn.Module):
    """A torch module whose features' products approximate `exp(-|x - y|^2 / epsilon)`.

    Each is a bump at an anchor. The anchors and their heights are parameters, so training turns the
    map into a learned cost.

    Args:
        dim: The points' coordinates.
        count: The features.
        epsilon: The kernel's width.
        spread: The points' standard deviation along each axis, about the origin.
        seed: Of the first anchors.

    Example:
        >>> gw.ot.GaussianFeatures(3, 16, epsilon=1.0)(torch.rand(5, 3)).shape
        torch.Size([5, 16])
    """

    def __init__(
        self, dim: int, count: int = COUNT, *, epsilon: float, spread: Any = 1.0, seed: int = 0
    ) -> None:
        super().__init__()
        require_positive("epsilon", epsilon)
        self.epsilon, draws = float(epsilon), _normal(dim, count, seed)
        bumps = _bumps(
            draws, torch.as_tensor(spread, device="cpu").to(draws).expand(dim) ** 2, epsilon
        )
        self.anchors, self.heights = (nn.Parameter(t.to(torch.get_default_dtype())) for t in bumps)
        self.to(torch.get_default_device())

    def log(self, x: Tensor) -> Tensor:
        """The logarithms of the features of the points `x`."""
        return _log_bumps(x, 0.0, self.anchors.to(x), self.heights.to(x), self.epsilon, x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """The features of the points `x`."""
        return self.log(x).exp()


class ArcCosineFeatures(nn.Module):
    """A torch module of features of the arc-cosine kernel (Cho, Saul 2009).

    Args:
        dim: The points' coordinates.
        count: The directions, which are parameters.
        order: The kernel's order.
        floor: Added to the kernel, to keep it positive.
        seed: Of the first directions.

    Example:
        >>> bool((gw.ot.ArcCosineFeatures(3)(torch.rand(5, 3)) >= 0).all())
        True
    """

    def __init__(
        self, dim: int, count: int = COUNT, *, order: int = 1, floor: float = 1e-3, seed: int = 0
    ) -> None:
        super().__init__()
        if order not in (0, 1, 2):
            raise ValueError(f"order must be 0, 1 or 2, not {order!r}")
        require_positive("floor", floor)
        self.order, self.floor = order, floor
        self.directions = nn.Parameter(_normal(dim, count, seed).to(torch.get_default_dtype()))

    def forward(self, x: Tensor) -> Tensor:
        """The features of the points `x`."""
        along = x @ self.directions.to(x).mT
        features = (along > 0) * along**self.order * (2 / len(self.directions)) ** 0.5
        return nn.functional.pad(features, (0, 1), value=self.floor**0.5)


class _Later(Transport):
    """Its value takes quadratic time, so it waits until it is read."""

    _value: Callable[[], Any]

    def __init__(self, known: Transport, value: Callable[[], Any]) -> None:
        self.__dict__.update(vars(known), _value=value)
        del self.__dict__["value"]

    @cached_property
    def value(self) -> Any:  # type: ignore[override]
        return self._value()

    def __repr__(self) -> str:
        return f"Transport({self.coupling}, {self.status})"


@guarded()
def positive_sinkhorn(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float,
    features: int | Callable[[Tensor], Tensor] = COUNT,
    unbalanced: float | tuple[float, float] | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    gradient: str = "implicit",
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Transport:
    """`sinkhorn` in linear time, on the kernel `features(x) @ features(y).T`.

    The cost is `-epsilon * log` of that kernel (Scetbon, Cuturi 2020).

    Args:
        x, y: Two clouds in one space.
        epsilon: The temperature.
        features: A number takes that many Gaussian features, which stand for squared distances if
            `epsilon` is about the clouds' summed variance or more. Or any function or module with
            positive outputs: `value` then takes quadratic time, so train on `objective`.
        a, b, unbalanced, tol, max_iter, gradient, seed, device, dtype: As in `sinkhorn`.

    Returns:
        A `Transport` with a factored plan.

    Example:
        >>> x, y = np.random.default_rng(0).random((2, 5000, 2))
        >>> gw.ot.positive_sinkhorn(x, y, epsilon=0.5).converged
        True
    """
    learned = list(features.parameters()) if isinstance(features, nn.Module) else []
    call = Call([x, y, a, b], seed, device, dtype)
    require_positive("epsilon", epsilon)
    settings = Settings.of((torch.zeros(()), 0.0), epsilon, unbalanced, tol, max_iter, gradient)
    x, y = call.parts(as_clouds(x, y))
    weights = call.weights(a, b, (len(x), len(y)), masses=not settings.balanced)
    working, tracked = call.working(tol < 1e-5), torch.is_grad_enabled() and bool(call.tensors)
    with torch.set_grad_enabled(tracked), one_thread():
        if not callable(features):
            require_positive("features", features, Integral)
            solved = solve(
                call, _gaussian(x, y, weights, epsilon, features, seed, working), weights, settings
            )
            squares = call.matrix(Cost.from_points(x, y))
            assert isinstance(solved.plan, Factored) and isinstance(squares, Factored)
            images = solved.plan.right.mT @ squares.right.to(working)
            value = (images * (solved.plan.left.mT @ squares.left.to(working))).sum(dtype=call.wide)
            return solved.report(call, value)
        given = learned[0].dtype if learned else working
        logs = LogFeatures(*(_logs(features, points.to(given)).to(working) for points in (x, y)))
        call.tensors += [side for side in logs if side.requires_grad]  # from whatever is learned
        solved = solve(call, logs, weights, settings)

    def value_now() -> Any:
        with torch.set_grad_enabled(tracked):
            peaks = [side.detach().amax(1, keepdim=True) for side in logs]
            left, right = ((side - peak).to(call.wide).exp() for side, peak in zip(logs, peaks))

            def entries(rows: Index, cols: Index) -> Tensor:
                kernel = (left[rows] @ right[cols].mT).clamp(min=torch.finfo(call.wide).tiny)
                return -epsilon * (kernel.log() + peaks[0][rows] + peaks[1][cols].mT)

            return call.export(Streamed(entries, logs.shape, left).inner(solved.plan))

    return _Later(solved.report(call, solved.objective), value_now)


def _logs(features: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if isinstance(features, GaussianFeatures):
        return features.log(x)
    found = as_tensor(features(x), "features", 2, copy=False)
    refuse(found < 0, "features", "a negative value")
    if len(found) != len(x):
        raise ValueError(f"features must give a row for each of {len(x)} points, not {len(found)}")
    return found.clamp(min=1e-30).log()


def _gaussian(
    x: Tensor,
    y: Tensor,
    weights: list[Tensor],
    epsilon: float,
    count: int,
    seed: int,
    dtype: torch.dtype,
) -> LogFeatures:
    """Each cloud is centred and the gap put back, exactly, as terms of single points."""
    a, b = (w / w.sum() for w in weights)
    means = a @ x, b @ y
    x, y, gap = x - means[0], y - means[1], means[0] - means[1]
    variance = (a @ x.square() + b @ y.square()) / 2
    anchors, heights = _bumps(_normal(x.shape[1], count, seed).to(x), variance, epsilon)
    extra = 2 * x @ gap + gap @ gap, -2 * y @ gap
    sides = zip((x, y), extra)
    return LogFeatures(*(_log_bumps(*side, anchors, heights, epsilon, dtype) for side in sides))
