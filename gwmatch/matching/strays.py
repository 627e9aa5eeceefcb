"""Points far beyond nearly all others. Their squared distances would decide a match alone."""

from __future__ import annotations

from torch import Tensor

STRAY = 3.0  # times the radius that holds nine points in ten
SAMPLE = 10_000  # points that decide that radius


def excess(x: Tensor, bulk: Tensor) -> Tensor:
    """How far out each point of x is, where strays from the `bulk` are beyond 1."""
    some = bulk[:: len(bulk) // SAMPLE + 1]
    centre = some.median(0).values
    reach = STRAY * (some - centre).norm(dim=1).quantile(0.9)
    return (x - centre).norm(dim=1) / reach if reach > 0 else x.new_zeros(len(x))


def drawn_in(x: Tensor, bulk: Tensor) -> Tensor:
    """Strays keep their direction and their order, at the logarithm of their distance."""
    far = excess(x, bulk).clamp_(min=1)[:, None]
    if far.max() == 1:
        return x
    centre = x[far[:, 0] == 1].mean(0)
    return centre + (x - centre) * ((1 + far.log()) / far)
